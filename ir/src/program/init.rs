//! How a declared tensor gets its first value.

use std::f64::consts::TAU;
use std::sync::Arc;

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
        self.draw_into(ty, seed, name, &mut bytes);
        Data::from_bytes(ty.clone(), bytes)
    }

    /// As [`Self::draw`], into bytes that are zeros so far.
    pub fn draw_into(&self, ty: &TensorType, seed: u64, name: &str, bytes: &mut [u8]) {
        let key = random::key(seed, name);
        let words = |index: usize, half: u32| {
            random::words(key, (index as u64 >> 32) as u32 * 2 + half, index as u32)
        };
        let uniform = |index, half| random::uniform_f64(words(index, half));
        let float = |value| Scalar::from_f64(ty.dtype, value);
        let normal = |index, std: f64| {
            let radius = (-2.0 * libm::log(1.0 - uniform(index, 0))).sqrt();
            std * radius * libm::cos(TAU * uniform(index, 1))
        };
        let [rows, columns] = as_matrix(ty);
        // The shorter side counts the vectors that can be orthogonal.
        let mut vectors = Vec::new();
        if matches!(self, Self::Orthogonal { .. }) && !bytes.is_empty() {
            vectors.extend((0..rows * columns).map(|index| normal(index, 1.0)));
            orthonormalise(&mut vectors, rows.max(columns));
        }
        // An output has `columns` inputs, and an input feeds each row once for each tap.
        let taps = ty.shape.iter().skip(2).product::<usize>();
        let xavier_std = (2.0 / (columns as f64 + rows as f64 * taps as f64)).sqrt();
        let draw = |index| match *self {
            Self::Uniform { low, high } => float(low + (high - low) * uniform(index, 0)),
            Self::Normal { mean, std } => float(mean + normal(index, std)),
            Self::XavierUniform { gain } => {
                float(gain * xavier_std * 3f64.sqrt() * (2.0 * uniform(index, 0) - 1.0))
            }
            Self::XavierNormal { gain } => float(normal(index, gain * xavier_std)),
            Self::Orthogonal { gain } if rows <= columns => float(gain * vectors[index]),
            Self::Orthogonal { gain } => {
                float(gain * vectors[index % columns * rows + index / columns])
            }
            Self::Randint { low, high } => {
                let [upper, lower] = words(index, 0).map(u128::from);
                let offset = ((upper << 32 | lower) * u128::from(high.abs_diff(low))) >> 64;
                let value = low.wrapping_add_unsigned(offset as u64);
                if ty.dtype == DType::I64 { Scalar::I64(value) } else { float(value as f64) }
            }
            Self::Constant(value) => value,
            Self::Values(ref data) => data.get(index),
        };
        match self {
            Self::Constant(value) if value.bits() == 0 => {}
            Self::Values(data) => bytes.copy_from_slice(data.bytes()),
            _ => bytes
                .chunks_exact_mut(ty.dtype.bytes())
                .enumerate()
                .for_each(|(index, place)| draw(index).write(place)),
        }
    }
}

/// The length of the first axis, and of all the others together.
fn as_matrix(ty: &TensorType) -> [usize; 2] {
    let columns = ty.shape.iter().skip(1).fold(1usize, |count, &size| count.saturating_mul(size));
    [ty.shape.first().copied().unwrap_or(1), columns]
}
