//! The functions that a C program calls, as `graphc.h` declares them.
//!
//! They keep their names only in the static library, so that they never clash in a Rust program.

use std::fmt::Display;

use super::description::{Description, Place, StepDescription, VERSION};
use crate::execute::Step;
use crate::library::Kernel;
use crate::pool::{Pool, default_threads};
use crate::routine::Failure;
use crate::table::{ALIGNMENT, Operand};

/// The one public symbol of an object file.
#[repr(C)]
pub struct Image {
    pub code: *const u8,
    pub constants: *const u8,
    pub description: *const u8,
    pub description_bytes: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub enum Status {
    Ok,
    CheckFailed,
    BadArgument,
    Internal,
}

#[repr(C)]
pub struct Error {
    message: [u8; 512],
}

pub struct Runner {
    image: *const Image,
    pool: Pool,
    steps: Vec<Loaded>,
}

struct Loaded {
    description: StepDescription,
    kernels: Vec<Kernel>,
    bases: Vec<usize>,
}

/// # Safety
/// `image` comes from an object file of graphc's and outlives the runner, and `error` is null or
/// can be written.
#[cfg_attr(feature = "c-symbols", unsafe(no_mangle))]
pub unsafe extern "C" fn graphc_open(
    image: &Image,
    threads: usize,
    error: *mut Error,
) -> Option<Box<Runner>> {
    // SAFETY: passed on from the caller.
    unsafe { Runner::new(image, threads).map_err(|why| explain(error, why)).ok().map(Box::new) }
}

#[cfg_attr(feature = "c-symbols", unsafe(no_mangle))]
pub extern "C" fn graphc_close(runner: Option<Box<Runner>>) {
    drop(runner);
}

/// # Safety
/// The arena, the variables and each input have the sizes that the header gives, none overlaps
/// another that is written, and nothing else uses them or the runner until this returns. `inputs`
/// has a pointer for each input, and `error` is null or can be written.
#[cfg_attr(feature = "c-symbols", unsafe(no_mangle))]
pub unsafe extern "C" fn graphc_run(
    runner: Option<&mut Runner>,
    image: *const Image,
    step: usize,
    arena: *mut u8,
    variables: *mut u8,
    inputs: *const *const u8,
    error: *mut Error,
) -> Status {
    let outcome = match runner.filter(|runner| runner.image == image && step < runner.steps.len()) {
        // SAFETY: passed on from the caller.
        Some(Runner { pool, steps, .. }) => unsafe {
            steps[step].run(pool, arena as usize, variables as usize, inputs)
        },
        None => Err((Status::BadArgument, "the runner was not opened for this step".into())),
    };
    let Err((status, why)) = outcome else { return Status::Ok };
    // SAFETY: passed on from the caller.
    unsafe { explain(error, why) };
    status
}

impl Runner {
    /// # Safety
    /// `image` comes from an object file of graphc's.
    unsafe fn new(image: &Image, threads: usize) -> Result<Self, String> {
        // SAFETY: the object file holds this many bytes there.
        let bytes =
            unsafe { std::slice::from_raw_parts(image.description, image.description_bytes) };
        let Description { instructions, threads: most, steps } = Description::from_bytes(bytes)
            .ok_or_else(|| {
                format!("the object file is not from graphc {VERSION}, as its runtime is")
            })?;
        if let Some(lacking) = instructions.lacking() {
            return Err(format!("the steps need {lacking}, which this processor lacks"));
        }
        let threads = if threads == 0 { default_threads() } else { threads };
        let pool =
            Pool::new(threads.min(most)).map_err(|why| format!("cannot start a thread: {why}"))?;
        // SAFETY: each entry is the first instruction of a function with a kernel's signature.
        let kernel = |&entry: &usize| unsafe {
            std::mem::transmute::<*const u8, Kernel>(image.code.add(entry))
        };
        let load = |description: StepDescription| {
            let mut bases = vec![0; Operand::FIRST_SLOT + description.places.len()];
            bases[Operand::CONSTANTS] = image.constants as usize + description.constants;
            Loaded { kernels: description.entries.iter().map(kernel).collect(), bases, description }
        };
        Ok(Self { image, pool, steps: steps.into_iter().map(load).collect() })
    }
}

impl Loaded {
    /// # Safety
    /// As for [`graphc_run`].
    unsafe fn run(
        &mut self,
        pool: &mut Pool,
        arena: usize,
        variables: usize,
        inputs: *const *const u8,
    ) -> Result<(), (Status, String)> {
        let StepDescription { tables, places, checks, .. } = &self.description;
        self.bases[Operand::ARENA] = aligned(arena, ALIGNMENT, "the arena")?;
        let bases = &mut self.bases[Operand::FIRST_SLOT..];
        for ((base, place), slot) in bases.iter_mut().zip(places).zip(&tables.slots) {
            *base = match place {
                _ if slot.bytes == 0 => 0,
                Place::Variable { offset } => {
                    aligned(variables, ALIGNMENT, "the block of variables")? + offset
                }
                Place::Input { position, name } => {
                    // SAFETY: the header passes one pointer for each input.
                    let address = unsafe { *inputs.add(*position) } as usize;
                    aligned(address, slot.alignment, format_args!("the input `{name}`"))?
                }
            };
        }
        let step = Step { tables, kernels: &self.kernels, bases: &self.bases, exchange: None };
        // SAFETY: the caller vouches for the sizes, and the kernels were written with the tables.
        unsafe { step.run(pool) }.map_err(|failure| match failure {
            Failure::Check { check, value, .. } => {
                let (before, after) = &checks[check];
                (Status::CheckFailed, format!("{before}{value}{after}"))
            }
            Failure::Guard { .. } => (Status::Internal, failure.to_string()),
        })
    }
}

fn aligned(address: usize, to: usize, what: impl Display) -> Result<usize, (Status, String)> {
    match address {
        0 => Err((Status::BadArgument, format!("{what} is null"))),
        _ if address & (to - 1) == 0 => Ok(address),
        _ => Err((Status::BadArgument, format!("{what} is not aligned to {to} bytes"))),
    }
}

/// # Safety
/// `error` is null or can be written. It need not be initialised.
unsafe fn explain(error: *mut Error, why: String) {
    let mut message = [0; size_of::<Error>()];
    let length = why.floor_char_boundary(message.len() - 1);
    message[..length].copy_from_slice(&why.as_bytes()[..length]);
    if !error.is_null() {
        // SAFETY: passed on from the caller.
        unsafe { error.write(Error { message }) };
    }
}
