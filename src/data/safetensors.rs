//! Named tensors in the safetensors format.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Map, json};

use super::encoding::{ByteOrder, Encoding};
use super::file;
use crate::{DType, Data, Error, Result, View};

/// The header's entry for free text, which no tensor may be called.
const NOTES: &str = "__metadata__";

pub(crate) type Notes = BTreeMap<String, String>;

/// Reads every tensor of a safetensors file.
///
/// `f16` and `bf16` are read as `f32`, and integers as `i64`.
pub fn read_safetensors(path: impl AsRef<Path>) -> Result<BTreeMap<String, Data>> {
    Ok(read_with_notes(path.as_ref())?.0)
}

/// Writes tensors as a safetensors file, [atomically](super::write_atomically).
pub fn write_safetensors<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (&'a str, View<'a>)>,
) -> Result<()> {
    write_with_notes(path.as_ref(), tensors.into_iter().collect(), &Notes::new())
}

pub(crate) fn read_with_notes(path: &Path) -> Result<(BTreeMap<String, Data>, Notes)> {
    decode(&file::read(path)?).map_err(|why| Error::malformed(path, "safetensors", why))
}

fn decode(bytes: &[u8]) -> Result<(BTreeMap<String, Data>, Notes), String> {
    let (header_size, header) = SafeTensors::read_metadata(bytes).map_err(|e| e.to_string())?;
    let body = &bytes[size_of::<u64>() + header_size..];
    let listed: BTreeMap<_, _> = header.tensors().into_iter().collect();
    let mut tensors = BTreeMap::new();
    for (name, info) in listed {
        let data = decode_tensor(info, body).map_err(|why| format!("`{name}`: {why}"))?;
        tensors.insert(name, data);
    }
    Ok((tensors, header.metadata().clone().into_iter().flatten().collect()))
}

fn decode_tensor(info: &TensorInfo, body: &[u8]) -> Result<Data, String> {
    let encoding = match info.dtype {
        Dtype::BOOL => Encoding::Bool,
        Dtype::U8 => Encoding::U8,
        Dtype::I8 => Encoding::I8,
        Dtype::U16 => Encoding::U16,
        Dtype::I16 => Encoding::I16,
        Dtype::U32 => Encoding::U32,
        Dtype::I32 => Encoding::I32,
        Dtype::I64 => Encoding::I64,
        Dtype::F16 => Encoding::F16,
        Dtype::BF16 => Encoding::Bf16,
        Dtype::F32 => Encoding::F32,
        Dtype::F64 => Encoding::F64,
        other => return Err(format!("{other} elements are not supported")),
    };
    let (start, end) = info.data_offsets;
    let bytes = body.get(start..end).ok_or("it lies outside the file")?;
    encoding.decode(ByteOrder::Little, &info.shape, bytes)
}

/// The safetensors crate would hold the whole file in memory, and orders notes by their hashes.
/// This streams the tensors, and gives equal files for equal contents.
pub(crate) fn write_with_notes(
    path: &Path,
    mut tensors: Vec<(&str, View<'_>)>,
    notes: &Notes,
) -> Result<()> {
    // Widest elements first, so that every tensor is aligned in the file.
    tensors.sort_by_key(|&(name, view)| (std::cmp::Reverse(view.dtype.bytes()), name));
    let mut header = Map::new();
    let mut end = 0;
    for &(name, view) in &tensors {
        let dtype = match view.dtype {
            DType::F32 => Dtype::F32,
            DType::F64 => Dtype::F64,
            DType::I64 => Dtype::I64,
            DType::Bool => Dtype::BOOL,
        };
        let data_offsets = (end, end + view.bytes.len());
        end = data_offsets.1;
        let info = TensorInfo { dtype, shape: view.shape.to_vec(), data_offsets };
        if name == NOTES || header.insert(name.to_owned(), json!(info)).is_some() {
            let path = path.display();
            return Err(Error::data(format!("cannot write {path}: the name `{name}` is taken")));
        }
    }
    if !notes.is_empty() {
        header.insert(NOTES.to_owned(), json!(notes));
    }
    file::write_atomically(path, |out| {
        let mut header = serde_json::to_vec(&header)?;
        header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');
        out.write_all(&(header.len() as u64).to_le_bytes())?;
        out.write_all(&header)?;
        tensors.iter().try_for_each(|&(_, view)| write_little_endian(out, view))
    })
}

fn write_little_endian(out: &mut dyn Write, view: View<'_>) -> io::Result<()> {
    if cfg!(target_endian = "little") {
        return out.write_all(view.bytes);
    }
    let elements = view.bytes.chunks(view.dtype.bytes());
    out.write_all(&elements.flat_map(|bytes| bytes.iter().rev().copied()).collect::<Vec<_>>())
}
