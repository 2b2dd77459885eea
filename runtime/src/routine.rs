//! The work that is not generated code: copies, checks, sorting and the mean over ranks.

use std::ops::DivAssign;
use std::{fmt, slice};

use crate::sort::argsort;
use crate::table::{Element, Routine};

const POISON: u8 = 0xFF;

/// Why a step stopped early.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// Entry `check` of the graph's checks, with its first offending element.
    Check { check: usize, value: Offender },
    /// Only in the poisoning mode, and a fault of the compiler.
    Guard { buffer: usize },
}

// Not derived, so that the static library builds without a procedural macro.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Check { check, value } => write!(f, "check {check} failed on {value}"),
            Self::Guard { buffer } => write!(f, "a kernel wrote outside buffer b{buffer}"),
        }
    }
}

impl std::error::Error for Failure {}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offender {
    Index(i64),
    Float(f64),
}

impl fmt::Display for Offender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Float(float) => float.fmt(f),
        }
    }
}

/// Replaces values by their sum over the ranks of a data-parallel job. It is called on the thread
/// that runs the step, and in the same order on every rank.
pub trait Exchange: Send + Sync {
    fn ranks(&self) -> usize;
    fn sum_f32(&self, values: &mut [f32]);
    fn sum_f64(&self, values: &mut [f64]);
}

/// # Safety
/// `args` are what [`Routine`] documents. Each address is aligned for its elements and has as many
/// as are asked for, and nothing else uses those that are written.
pub(crate) unsafe fn call(
    routine: Routine,
    args: &[usize],
    exchange: Option<&dyn Exchange>,
) -> Result<(), Failure> {
    // SAFETY: the caller vouches for every address and count.
    unsafe {
        match (routine, args) {
            (Routine::Copy, &[source, destination, bytes]) => {
                copy::<u8>(source, destination, bytes)
            }
            (Routine::CheckRange, &[values, count, check, low, high, ignored]) => {
                let (values, low, high) = (read::<i64>(values, count), low as i64, high as i64);
                // Signs alone say that all is well, in a loop that runs in any processor's vectors.
                let outside = |index: i64| index.wrapping_sub(low) | (high - 1).wrapping_sub(index);
                if values.iter().fold(0, |signs, &index| signs | outside(index)) < 0 {
                    let wrong = |index| !(low..high).contains(&index) && index != ignored as i64;
                    return require(check, values, wrong, Offender::Index);
                }
            }
            (Routine::CheckFinite, &[values, count, check, element]) => match Element::ALL[element]
            {
                Element::F32 => {
                    let offender = |value: f32| Offender::Float(value.into());
                    return require(check, read(values, count), |x: f32| !x.is_finite(), offender);
                }
                Element::F64 => {
                    let wrong = |value: f64| !value.is_finite();
                    return require(check, read(values, count), wrong, Offender::Float);
                }
                Element::I64 | Element::Bool => {}
            },
            (Routine::Argsort, &[values, positions, rows, length, descending, element]) => {
                let (count, descending) = (rows * length, descending != 0);
                let positions = write(positions, count);
                match Element::ALL[element] {
                    Element::F32 => {
                        argsort(read::<f32>(values, count), positions, length, descending)
                    }
                    Element::F64 => {
                        argsort(read::<f64>(values, count), positions, length, descending)
                    }
                    Element::I64 => {
                        argsort(read::<i64>(values, count), positions, length, descending)
                    }
                    Element::Bool => {
                        argsort(read::<u8>(values, count), positions, length, descending)
                    }
                }
            }
            (Routine::AllReduce, &[values, means, count, element]) => {
                if Element::ALL[element] == Element::F32 {
                    copy::<f32>(values, means, count);
                    exchange.inspect(|all| {
                        average(write(means, count), all.ranks() as f32, |part| all.sum_f32(part))
                    });
                } else {
                    copy::<f64>(values, means, count);
                    exchange.inspect(|all| {
                        average(write(means, count), all.ranks() as f64, |part| all.sum_f64(part))
                    });
                }
            }
            (Routine::Poison, &[destination, bytes]) => write(destination, bytes).fill(POISON),
            (Routine::Zero, &[destination, bytes]) => write(destination, bytes).fill(0_u8),
            (Routine::Guard, &[guard, bytes, buffer]) => {
                if read::<u8>(guard, bytes).iter().any(|&byte| byte != POISON) {
                    return Err(Failure::Guard { buffer });
                }
            }
            _ => unreachable!("{routine:?} with {} operands", args.len()),
        }
    }
    Ok(())
}

/// # Safety
/// `count` aligned elements lie at `address`, and nothing writes them while the slice lives.
unsafe fn read<'a, T>(address: usize, count: usize) -> &'a [T] {
    // SAFETY: as for `call`. An empty buffer may have any address.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(address as *const T, count) } }
}

/// # Safety
/// `count` aligned elements lie at `address`, and nothing else uses them while the slice lives.
unsafe fn write<'a, T>(address: usize, count: usize) -> &'a mut [T] {
    if count == 0 {
        &mut []
    } else {
        // SAFETY: as for `call`. Only an empty buffer may have any address.
        unsafe { slice::from_raw_parts_mut(address as *mut T, count) }
    }
}

/// # Safety
/// `count` aligned elements lie at each address. The two may overlap.
unsafe fn copy<T>(source: usize, destination: usize, count: usize) {
    if source != destination && count > 0 {
        // SAFETY: as for `call`.
        unsafe { std::ptr::copy(source as *const T, destination as *mut T, count) }
    }
}

/// Dividing first keeps the sum from overflowing.
fn average<T: Copy + DivAssign>(values: &mut [T], ranks: T, sum: impl Fn(&mut [T])) {
    values.iter_mut().for_each(|value| *value /= ranks);
    sum(values);
}

fn require<T: Copy>(
    check: usize,
    values: &[T],
    wrong: impl Fn(T) -> bool,
    offender: impl Fn(T) -> Offender,
) -> Result<(), Failure> {
    let first = values.iter().find(|&&value| wrong(value));
    first.map_or(Ok(()), |&value| Err(Failure::Check { check, value: offender(value) }))
}
