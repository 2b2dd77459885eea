//! How a declared tensor gets its first value.

use std::sync::{Arc, Mutex};
use std::thread;

use super::draw::{self, Law};
use super::orthogonal::orthonormalise;
use super::{Arg, Arguments};
use crate::diagnostic::Code;
use crate::random;
use crate::signature::{Result, Signature, element, mistake, refuse};
use crate::types::{DType, Data, Scalar, TensorType};

/// The multiplications that an orthogonal draw may take: those of a square of 4,096.
const MOST_ORTHOGONAL_WORK: usize = 1 << 36;

#[derive(Clone, Debug, PartialEq)]
pub enum Init {
    Uniform {
        low: f64,
        high: f64,
    },
    Normal {
        mean: f64,
        std: f64,
    },
    /// `high` is never drawn.
    Randint {
        low: i64,
        high: i64,
    },
    XavierUniform {
        gain: f64,
    },
    XavierNormal {
        gain: f64,
    },
    /// The first axis is the rows, and the others together are the columns.
    Orthogonal {
        gain: f64,
    },
    Constant(Scalar),
    Values(Arc<Data>),
}

impl Init {
    pub(super) fn from_call(name: &str, arguments: &Arguments, ty: &TensorType) -> Result<Self> {
        let signature = Signature::parse(match name {
            "uniform" | "randint" => "low, high",
            "normal" => "mean, std",
            "xavier_uniform" | "xavier_normal" | "orthogonal" => "gain=1",
            "constant" => "value",
            "values" => "values",
            _ => {
                let known = [
                    "uniform",
                    "normal",
                    "randint",
                    "xavier_uniform",
                    "xavier_normal",
                    "orthogonal",
                    "constant",
                    "values",
                ];
                let unknown = mistake(Code::UnknownName, "is not an initialiser".into());
                return Err(unknown.did_you_mean(name, known).into());
            }
        });
        let given = signature.bind(arguments)?;
        let convert = |arg: &Arg| match *arg {
            Arg::Float(whole) if !ty.dtype.is_float() && whole == (whole as i64) as f64 => {
                element(&Arg::Int(whole as i64), ty.dtype)
            }
            _ => element(arg, ty.dtype),
        };
        let read = |arg, name| convert(arg)?.ok_or_else(|| given.expected(name, "numbers"));
        Ok(match name {
            "uniform" => Self::Uniform { low: given.number("low")?, high: given.number("high")? },
            "normal" => Self::Normal { mean: given.number("mean")?, std: given.number("std")? },
            "randint" => Self::Randint { low: given.int("low")?, high: given.int("high")? },
            "xavier_uniform" => Self::XavierUniform { gain: given.number("gain")? },
            "xavier_normal" => Self::XavierNormal { gain: given.number("gain")? },
            "orthogonal" => Self::Orthogonal { gain: given.number("gain")? },
            "constant" => Self::Constant(read(given.arg("value"), "value")?),
            _ => {
                let items = given.items("values");
                let count =
                    ty.shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
                if count != Some(items.len()) || !crate::limits::fits(&ty.shape) {
                    refuse!(Shape, "has {} numbers, which do not fill {ty}", items.len());
                }
                let elements = items.iter().map(|item| read(item, "values"));
                let elements = elements.collect::<Result<Vec<_>>>()?;
                Self::Values(Data::from_scalars(ty.clone(), elements).into())
            }
        })
    }

    /// The call that makes this initialiser.
    pub fn call(&self) -> (&'static str, Arguments) {
        match *self {
            Self::Uniform { low, high } => ("uniform", Arguments::new([low.into(), high.into()])),
            Self::Normal { mean, std } => ("normal", Arguments::new([mean.into(), std.into()])),
            Self::Randint { low, high } => ("randint", Arguments::new([low.into(), high.into()])),
            Self::XavierUniform { gain } => ("xavier_uniform", Arguments::new([gain.into()])),
            Self::XavierNormal { gain } => ("xavier_normal", Arguments::new([gain.into()])),
            Self::Orthogonal { gain } => ("orthogonal", Arguments::new([gain.into()])),
            Self::Constant(value) => ("constant", Arguments::new([value.into()])),
            Self::Values(ref data) => ("values", Arguments::new([data.scalars().collect()])),
        }
    }

    pub(super) fn check(&self, ty: &TensorType) -> Result<()> {
        match *self {
            Self::Uniform { .. }
            | Self::Normal { .. }
            | Self::XavierUniform { .. }
            | Self::XavierNormal { .. }
            | Self::Orthogonal { .. }
                if !ty.dtype.is_float() =>
            {
                refuse!(Type, "is {ty}, but its initialiser draws fractions")
            }
            Self::XavierUniform { gain }
            | Self::XavierNormal { gain }
            | Self::Orthogonal { gain } => {
                if ty.rank() < 2 {
                    refuse!(Shape, "is {ty}, but its initialiser needs two or more axes");
                } else if !(gain >= 0.0 && gain.is_finite()) {
                    refuse!(Argument, "cannot be drawn with the gain {gain}");
                }
                let [rows, columns] = as_matrix(ty);
                let work = rows.saturating_mul(columns).saturating_mul(rows.min(columns));
                if matches!(self, Self::Orthogonal { .. }) && work > MOST_ORTHOGONAL_WORK {
                    refuse!(Limit, "is {ty}, which is too large to draw as an orthogonal matrix");
                }
                Ok(())
            }
            Self::Uniform { low, high } if !(low <= high && (high - low).is_finite()) => {
                refuse!(Argument, "cannot be drawn uniformly from {low} to {high}")
            }
            Self::Normal { mean, std } if !(std >= 0.0 && (mean + std).is_finite()) => {
                refuse!(Argument, "cannot be drawn with mean {mean} and deviation {std}")
            }
            Self::Randint { low, high } if low >= high => {
                refuse!(Argument, "cannot be drawn from the empty range {low}..{high}")
            }
            Self::Randint { low, high } if ty.dtype == DType::Bool && (low < 0 || high > 2) => {
                refuse!(Type, "is {ty}, and cannot hold the range {low}..{high}")
            }
            Self::Constant(value) if value.dtype() != ty.dtype => {
                refuse!(Type, "is {ty}, but its initial value is `{}`", value.dtype())
            }
            Self::Values(ref data) if data.ty() != ty => {
                refuse!(Shape, "is {ty}, but its initial value is {}", data.ty())
            }
            _ => Ok(()),
        }
    }

    /// The initial value of the tensor called `name`, which depends on nothing else.
    pub fn draw(&self, ty: &TensorType, seed: u64, name: &str) -> Data {
        let mut bytes = vec![0; ty.bytes()];
        self.draw_into(ty, seed, name, 1, &mut bytes);
        Data::from_bytes(ty.clone(), bytes)
    }

    /// As [`Self::draw`], into bytes that are zeros so far. The values do not depend on `threads`.
    pub fn draw_into(
        &self,
        ty: &TensorType,
        seed: u64,
        name: &str,
        threads: usize,
        bytes: &mut [u8],
    ) {
        let key = random::key(seed, name);
        let float = |value| Scalar::from_f64(ty.dtype, value);
        let [rows, columns] = as_matrix(ty);
        // An output has `columns` inputs, and an input feeds each row once for each tap.
        let taps = ty.shape.iter().skip(2).product::<usize>();
        let xavier_std = (2.0 / (columns as f64 + rows as f64 * taps as f64)).sqrt();
        let law = match *self {
            _ if bytes.is_empty() => return,
            Self::Uniform { low, high } => Law::Uniform { low, high },
            Self::Normal { mean, std } => Law::Normal { mean, std },
            Self::XavierUniform { gain } => {
                let high = gain * xavier_std * 3f64.sqrt();
                Law::Uniform { low: -high, high }
            }
            Self::XavierNormal { gain } => Law::Normal { mean: 0.0, std: gain * xavier_std },
            Self::Orthogonal { gain } => {
                let normals = (0..rows * columns).map(|index| draw::normal(key, index, 0.0, 1.0));
                // The shorter side counts the vectors that can be orthogonal.
                let mut vectors: Vec<_> = normals.collect();
                orthonormalise(&mut vectors, rows.max(columns));
                return each(ty.dtype, threads, bytes, |index| match rows <= columns {
                    true => float(gain * vectors[index]),
                    false => float(gain * vectors[index % columns * rows + index / columns]),
                });
            }
            Self::Randint { low, high } => {
                return each(ty.dtype, threads, bytes, |index| {
                    let [upper, lower] = draw::words(key, index, 0).map(u128::from);
                    let offset = ((upper << 32 | lower) * u128::from(high.abs_diff(low))) >> 64;
                    let value = low.wrapping_add_unsigned(offset as u64);
                    if ty.dtype == DType::I64 { Scalar::I64(value) } else { float(value as f64) }
                });
            }
            Self::Constant(value) if value.bits() == 0 => return,
            Self::Constant(value) => return each(ty.dtype, threads, bytes, |_| value),
            Self::Values(ref data) => return bytes.copy_from_slice(data.bytes()),
        };
        if ty.dtype == DType::F32 {
            return in_pieces(ty.dtype, threads, bytes, |start, piece| {
                draw::fill_f32(law, key, start, piece)
            });
        }
        each(ty.dtype, threads, bytes, |index| match law {
            Law::Uniform { low, high } => float(draw::uniform(key, index, low, high)),
            Law::Normal { mean, std } => float(draw::normal(key, index, mean, std)),
        });
    }
}

fn each(dtype: DType, threads: usize, bytes: &mut [u8], element: impl Fn(usize) -> Scalar + Sync) {
    in_pieces(dtype, threads, bytes, |start, piece| {
        let places = (start..).zip(piece.chunks_exact_mut(dtype.bytes()));
        places.for_each(|(index, place)| element(index).write(place));
    });
}

/// Shares out the pieces of a tensor. `fill` is given each, and the index of its first element.
fn in_pieces(
    dtype: DType,
    threads: usize,
    bytes: &mut [u8],
    fill: impl Fn(usize, &mut [u8]) + Sync,
) {
    /// Enough elements to be worth starting a thread for.
    const PIECE: usize = 256 * draw::BLOCK;
    let pieces = bytes.chunks_mut(PIECE * dtype.bytes()).enumerate();
    let (threads, pieces) = (threads.min(pieces.len()), Mutex::new(pieces));
    let next = || pieces.lock().ok()?.next();
    let work = || std::iter::from_fn(next).for_each(|(number, piece)| fill(number * PIECE, piece));
    thread::scope(|scope| {
        // A thread that cannot start leaves more to the others.
        (1..threads).for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, work));
        work();
    });
}

/// The length of the first axis, and of all the others together.
fn as_matrix(ty: &TensorType) -> [usize; 2] {
    let columns = ty.shape.iter().skip(1).fold(1usize, |count, &size| count.saturating_mul(size));
    [ty.shape.first().copied().unwrap_or(1), columns]
}
