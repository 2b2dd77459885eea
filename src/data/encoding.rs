//! The ways in which files store numbers, and the element type that each is read as.

use super::stored::Stored;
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
    U64,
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
            Self::U64 | Self::I64 | Self::F64 => 8,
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

    /// Integers widen to `i64`, and 16-bit floats to `f32`.
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool => DType::Bool,
            Self::F16 | Self::Bf16 | Self::F32 => DType::F32,
            Self::F64 => DType::F64,
            _ => DType::I64,
        }
    }

    /// Reads a row-major tensor that is already in memory.
    pub fn decode(self, order: ByteOrder, shape: &[usize], bytes: &[u8]) -> Result<Data, String> {
        let stored = Stored::new(self, order, shape.to_vec(), bytes.len() as u64)?;
        stored.read(&mut &*bytes, self.dtype()).map_err(|fault| fault.to_string())
    }
}
