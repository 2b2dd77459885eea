//! From a plan to machine code and the tables that call it.
//!
//! A function becomes bytes that refer to nothing outside themselves, so the same [`Image`] can be
//! loaded into this process or written to an object file.

mod cache;
mod clif;
mod dump;
mod jit;
mod object;
mod repack;
mod scan;
mod tables;
#[cfg(test)]
mod tests;
mod wide;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use graphc_ir::Graph;
use graphc_runtime::table::Tables;
use graphc_runtime::{Buffer, OutOfMemory};

pub use self::cache::CodeCache;
pub use self::dump::{Level, dump};
pub(crate) use self::jit::Jitted;
pub use self::object::{Linkage, object};
use crate::form::Nest;
use crate::memory::Plan;
use crate::vector::Function;
use crate::{Isa, Target, nest};

/// Functions start on a cache line, and so do their constants.
const CODE_ALIGNMENT: usize = 64;
/// Starting a thread for fewer functions than this costs more than it saves.
const FUNCTIONS_PER_THREAD: usize = 4;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("this processor lacks {0}")]
    Unsupported(&'static str),
    #[error("a kernel has {0} operands, more than a call can take")]
    TooManyOperands(usize),
    #[error("no memory for the step's constants: {0}")]
    Constants(#[from] OutOfMemory),
    #[error("cannot generate code: {0}")]
    Backend(String),
}

impl Error {
    fn backend(cause: impl std::fmt::Display) -> Self {
        Self::Backend(cause.to_string())
    }
}

/// A compiled step that is not yet anywhere that it can run.
#[derive(Debug)]
pub struct Image {
    target: Target,
    tables: Tables,
    constants: Buffer,
    functions: Vec<Arc<Code>>,
}

impl Image {
    pub fn tables(&self) -> &Tables {
        &self.tables
    }

    /// Makes each task a stage of its own, so that a profile times it.
    pub fn one_task_at_a_time(mut self) -> Self {
        let Tables { stages, tasks, scans, .. } = &mut self.tables;
        scans.iter_mut().for_each(|scan| scan.stage = stages[scan.stage].end - 1);
        *stages = (0..tasks.len()).map(|task| task..task + 1).collect();
        self
    }
}

/// A position-independent function with its constants.
#[derive(Debug)]
struct Code {
    bytes: Vec<u8>,
    entry: usize,
}

/// Adds functions to a block of code, and gives their entries in it.
fn append(block: &mut Vec<u8>, functions: &[Arc<Code>]) -> Vec<usize> {
    let append = |code: &Arc<Code>| {
        let start = block.len().next_multiple_of(CODE_ALIGNMENT);
        block.resize(start, 0);
        block.extend_from_slice(&code.bytes);
        start + code.entry
    };
    functions.iter().map(append).collect()
}

/// `plan` has passed the verifier, and was made from `graph`.
pub fn image(graph: &Graph, plan: &Plan, target: Target) -> Result<Image, Error> {
    let (tables, constants) = tables::flatten(graph, plan)?;
    Ok(Image { target, tables, constants, functions: compile_all(&plan.stages.nests, target)? })
}

fn compile_all(nests: &[Arc<Nest>], target: Target) -> Result<Vec<Arc<Code>>, Error> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut emitter = Emitter::new(target.isa)?;
        let mut compiled = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(nest) = nests.get(index) else { return Ok::<_, Error>(compiled) };
            compiled.push((index, emitter.compile(&nest::lower(nest, &target))?));
        }
    };
    let threads = target.threads.min(nests.len() / FUNCTIONS_PER_THREAD);
    let mut compiled = thread::scope(|scope| {
        // A thread that cannot start leaves more to the others.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
        let others: Vec<_> = (1..threads).filter_map(spawn).collect();
        let mut compiled = work()?;
        for other in others {
            compiled.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok::<_, Error>(compiled)
    })?;
    compiled.sort_unstable_by_key(|(index, _)| *index);
    Ok(compiled.into_iter().map(|(_, code)| Arc::new(code)).collect())
}

/// Hands each function to the emitter that its width calls for.
struct Emitter {
    cranelift: clif::Emitter,
}

impl Emitter {
    fn new(isa: Isa) -> Result<Self, Error> {
        Ok(Self { cranelift: clif::Emitter::new(isa)? })
    }

    fn compile(&mut self, function: &Function) -> Result<Code, Error> {
        match function.format.is_wide() {
            true => wide::compile(function),
            false => self.cranelift.compile(function),
        }
    }
}
