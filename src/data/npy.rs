//! NumPy's `.npy` files.

use std::path::Path;

use npyz::{Endianness, NpyHeader, Order, TypeChar};

use super::encoding::{ByteOrder, Encoding};
use super::file;
use crate::{DType, Data, Element, Error, Result};

/// Reads an array that `numpy.save` wrote.
///
/// `float16` is read as `f32`, and integers as `i64`.
pub fn read_npy(path: impl AsRef<Path>) -> Result<Data> {
    let path = path.as_ref();
    decode(&file::read(path)?).map_err(|why| Error::malformed(path, "NumPy", why))
}

fn decode(mut bytes: &[u8]) -> Result<Data, String> {
    screen_header(bytes)?;
    let header = NpyHeader::from_reader(&mut bytes).map_err(|error| error.to_string())?;
    let unsupported = || format!("{} elements are not supported", header.dtype().descr());
    let npyz::DType::Plain(element) = header.dtype() else { return Err(unsupported()) };
    let encoding = match (element.type_char(), element.size_field()) {
        (TypeChar::Bool, 1) => Encoding::Bool,
        (TypeChar::Uint, 1) => Encoding::U8,
        (TypeChar::Uint, 2) => Encoding::U16,
        (TypeChar::Uint, 4) => Encoding::U32,
        (TypeChar::Int, 1) => Encoding::I8,
        (TypeChar::Int, 2) => Encoding::I16,
        (TypeChar::Int, 4) => Encoding::I32,
        (TypeChar::Int, 8) => Encoding::I64,
        (TypeChar::Float, 2) => Encoding::F16,
        (TypeChar::Float, 4) => Encoding::F32,
        (TypeChar::Float, 8) => Encoding::F64,
        _ => return Err(unsupported()),
    };
    let order = match element.endianness() {
        Endianness::Big => ByteOrder::Big,
        Endianness::Little | Endianness::Irrelevant => ByteOrder::Little,
    };
    let mut shape: Vec<usize> = header.shape().iter().map(|&length| length as usize).collect();
    if header.order() == Order::C {
        return encoding.decode(order, &shape, bytes);
    }
    shape.reverse();
    let reversed = encoding.decode(order, &shape, bytes)?;
    Ok(match reversed.view().dtype() {
        DType::F32 => transposed::<f32>(&reversed),
        DType::F64 => transposed::<f64>(&reversed),
        DType::I64 => transposed::<i64>(&reversed),
        DType::Bool => transposed::<bool>(&reversed),
    })
}

fn transposed<T: Element>(data: &Data) -> Data {
    Data::from(&data.view().as_array::<T>().t())
}

/// Refuses the headers that npyz trusts too far: it allocates whatever length is claimed, parses
/// brackets by backtracking, and multiplies the axes unchecked.
fn screen_header(bytes: &[u8]) -> Result<(), String> {
    const MAX_BRACKETS: usize = 4;
    let (length, rest) = match bytes.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, a, b, ref rest @ ..]) => (u32::from_le_bytes([a, b, 0, 0]), rest),
        Some(&[2 | 3, _, a, b, c, d, ref rest @ ..]) => (u32::from_le_bytes([a, b, c, d]), rest),
        _ => return Err("it does not start as one".into()),
    };
    let text = rest.get(..length as usize).ok_or("its header is cut short")?;
    let text = str::from_utf8(text).map_err(|_| "its header is not text")?;
    if text.len() > usize::from(u16::MAX) || text.matches(['(', '[', '{']).count() > MAX_BRACKETS {
        return Err("its header is not that of a plain array".into());
    }
    let (_, tuple) = text.split_once(['(', '[']).ok_or("its header has no shape")?;
    let (axes, rest) = tuple.split_once([')', ']']).ok_or("its header has no shape")?;
    let axes = axes.split(',').map(str::trim).filter(|axis| !axis.is_empty());
    let shape: Result<Vec<usize>, _> = axes.map(str::parse).collect();
    match shape {
        Ok(shape) if !rest.contains(['(', '[']) => Encoding::F64.bytes_of(&shape).map(drop),
        _ => Err("its header is not that of a plain array".into()),
    }
}
