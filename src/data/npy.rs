//! NumPy's `.npy` files.

use std::io::Read;
use std::path::Path;

use npyz::{Endianness, NpyHeader, Order, TypeChar};

use super::encoding::{ByteOrder, Encoding};
use super::stored::{Fault, Stored};
use super::{Format, TensorFile};
use crate::{Data, Result};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
const NOT_PLAIN: &str = "its header is not that of a plain array";

/// Reads an array that `numpy.save` wrote.
///
/// `float16` is read as `f32`, and integers as `i64`.
pub fn read_npy(path: impl AsRef<Path>) -> Result<Data> {
    let mut file = TensorFile::open_as(path.as_ref(), Some(Format::Npy))?;
    let name: String = file.names().collect();
    file.read(&name)
}

/// Reads as far as the elements of an array that takes `size` bytes with its header.
pub(super) fn read_header(reader: &mut dyn Read, size: u64) -> Result<Stored, Fault> {
    let bytes = screened_header(reader)?;
    let header = NpyHeader::from_reader(bytes.as_slice()).map_err(|error| error.to_string())?;
    let unsupported = || Fault::unsupported(header.dtype().descr());
    let npyz::DType::Plain(element) = header.dtype() else { return Err(unsupported()) };
    let encoding = match (element.type_char(), element.size_field()) {
        (TypeChar::Bool, 1) => Encoding::Bool,
        (TypeChar::Uint, 1) => Encoding::U8,
        (TypeChar::Uint, 2) => Encoding::U16,
        (TypeChar::Uint, 4) => Encoding::U32,
        (TypeChar::Uint, 8) => Encoding::U64,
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
    let shape = header.shape().iter().map(|&length| length as usize).collect();
    let stored = Stored::new(encoding, order, shape, size.saturating_sub(bytes.len() as u64))?;
    Ok(if header.order() == Order::C { stored } else { stored.column_major() })
}

/// Refuses the headers that npyz trusts too far: it allocates whatever length is claimed, parses
/// brackets by backtracking, and multiplies the axes unchecked.
fn screened_header(reader: &mut dyn Read) -> Result<Vec<u8>, Fault> {
    const MAX_BRACKETS: usize = 4;
    /// The magic, the version and the longer form of the length. No header is shorter.
    const START: usize = 12;
    let mut bytes = Vec::new();
    reader.take(START as u64).read_to_end(&mut bytes)?;
    let (start, length) = match bytes.strip_prefix(MAGIC) {
        Some(&[1, _, a, b, ..]) => (START - 2, u32::from_le_bytes([a, b, 0, 0])),
        Some(&[2 | 3, _, a, b, c, d]) => (START, u32::from_le_bytes([a, b, c, d])),
        _ => return Err("it does not start as one".into()),
    };
    let end = start + usize::from(u16::try_from(length).map_err(|_| NOT_PLAIN)?);
    reader.take(end.saturating_sub(START) as u64).read_to_end(&mut bytes)?;
    let text = bytes.get(start..end).ok_or("its header is cut short")?;
    let text = str::from_utf8(text).map_err(|_| "its header is not text")?;
    if text.matches(['(', '[', '{']).count() > MAX_BRACKETS {
        return Err(NOT_PLAIN.into());
    }
    let (_, tuple) = text.split_once(['(', '[']).ok_or("its header has no shape")?;
    let (axes, rest) = tuple.split_once([')', ']']).ok_or("its header has no shape")?;
    let axes = axes.split(',').map(str::trim).filter(|axis| !axis.is_empty());
    let shape: Result<Vec<usize>, _> = axes.map(str::parse).collect();
    let shape = shape.ok().filter(|_| !rest.contains(['(', '['])).ok_or(NOT_PLAIN)?;
    Encoding::F64.bytes_of(&shape)?;
    Ok(bytes)
}
