//! The ways in which files store numbers, and the element type that each is read as.

use half::{bf16, f16};

use crate::{DType, Data};

/// The most axes that a tensor in a file may have.
const MAX_RANK: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ByteOrder {
    Little,
    Big,
}

impl Encoding {
    pub fn width(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// How many bytes a tensor takes in a file.
    pub fn bytes_of(self, shape: &[usize]) -> Result<usize, String> {
        if shape.len() > MAX_RANK {
            return Err(format!("it has {} axes, and the limit is {MAX_RANK}", shape.len()));
        }
        let widest = DType::F64.bytes_of(shape);
        let widest = widest.ok_or_else(|| format!("the shape {shape:?} is too large"))?;
        Ok(widest / size_of::<f64>() * self.width())
    }

    /// Integers widen to `i64`, and 16-bit floats to `f32`. Both are exact.
    pub fn decode(self, order: ByteOrder, shape: &[usize], bytes: &[u8]) -> Result<Data, String> {
        let (needed, found) = (self.bytes_of(shape)?, bytes.len());
        if found != needed {
            return Err(format!("the shape {shape:?} needs {needed} bytes, and it has {found}"));
        }
        macro_rules! read {
            ($stored:ty, $convert:expr) => {{
                let stored = bytes.as_chunks().0.iter().map(|&chunk| match order {
                    ByteOrder::Little => <$stored>::from_le_bytes(chunk),
                    ByteOrder::Big => <$stored>::from_be_bytes(chunk),
                });
                Data::collect(shape, stored.map($convert))
            }};
        }
        let native = (order == ByteOrder::Little) == cfg!(target_endian = "little");
        Ok(match self {
            Self::F32 if native => Data::from_bytes(DType::F32, shape, bytes),
            Self::Bool => read!(u8, |byte| byte != 0),
            Self::U8 => read!(u8, i64::from),
            Self::I8 => read!(i8, i64::from),
            Self::U16 => read!(u16, i64::from),
            Self::I16 => read!(i16, i64::from),
            Self::U32 => read!(u32, i64::from),
            Self::I32 => read!(i32, i64::from),
            Self::I64 => read!(i64, i64::from),
            Self::F16 => read!(f16, f32::from),
            Self::Bf16 => read!(bf16, f32::from),
            Self::F32 => read!(f32, f32::from),
            Self::F64 => read!(f64, f64::from),
        })
    }
}
