//! Named tensors in the safetensors format.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;

use safetensors::Dtype;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::encoding::{ByteOrder, Encoding};
use super::stored::{Fault, Stored};
use super::{Format, TensorFile, write_atomically};
use crate::{DType, Data, Error, Result, View};

/// The header's entry for free text, which no tensor may be called.
const NOTES: &str = "__metadata__";
/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

pub(crate) type Notes = BTreeMap<String, String>;

/// Reads every tensor of a safetensors file, and a tied one under each of its names.
///
/// `f16` and `bf16` are read as `f32`, and integers as `i64`. [`TensorFile`] reads only some.
pub fn read_safetensors(path: impl AsRef<Path>) -> Result<BTreeMap<String, Data>> {
    let mut file = TensorFile::open_as(path.as_ref(), Some(Format::Safetensors))?;
    let names: Vec<String> = file.names().chain(file.aliases()).map(String::from).collect();
    names.into_iter().map(|name| file.read(&name).map(|data| (name, data))).collect()
}

/// Writes tensors as a safetensors file, [atomically](super::write_atomically).
pub fn write_safetensors<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (&'a str, View<'a>)>,
) -> Result<()> {
    let contents = Contents::new(path.as_ref(), tensors)?;
    write_atomically(path, |out| contents.write(out, &Notes::new()))
}

/// A tensor in the header. The safetensors crate refuses a whole file for one type that it does
/// not know, and holds the whole file in memory, so the header is read here.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

impl Entry {
    /// Where it lies in the file.
    pub fn range(&self) -> Range<u64> {
        self.data_offsets.0..self.data_offsets.1
    }

    pub fn stored(&self) -> Result<Stored, Fault> {
        let encoding = match serde_json::from_value(json!(self.dtype)) {
            Ok(Dtype::BOOL) => Encoding::Bool,
            Ok(Dtype::U8) => Encoding::U8,
            Ok(Dtype::I8) => Encoding::I8,
            Ok(Dtype::U16) => Encoding::U16,
            Ok(Dtype::I16) => Encoding::I16,
            Ok(Dtype::U32) => Encoding::U32,
            Ok(Dtype::I32) => Encoding::I32,
            Ok(Dtype::U64) => Encoding::U64,
            Ok(Dtype::I64) => Encoding::I64,
            Ok(Dtype::F16) => Encoding::F16,
            Ok(Dtype::BF16) => Encoding::Bf16,
            Ok(Dtype::F32) => Encoding::F32,
            Ok(Dtype::F64) => Encoding::F64,
            _ => return Err(Fault::unsupported(&self.dtype)),
        };
        let Range { start, end } = self.range();
        Ok(Stored::new(encoding, ByteOrder::Little, self.shape.clone(), end - start)?)
    }
}

/// Reads the header of a file of `size` bytes.
pub(super) fn read_header(
    reader: &mut dyn Read,
    size: u64,
) -> Result<(Vec<(String, Entry)>, Notes), Fault> {
    let (mut length, mut text) = ([0; size_of::<u64>()], Vec::new());
    reader.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    if length > MAX_HEADER {
        return Err("it does not start as one".into());
    }
    if reader.take(length).read_to_end(&mut text)? as u64 != length {
        return Err("its header is cut short".into());
    }
    let wrong = |why| format!("its header is wrong: {why}");
    let mut header: Map<String, Value> = serde_json::from_slice(&text).map_err(wrong)?;
    let notes: Option<Notes> =
        serde_json::from_value(header.remove(NOTES).unwrap_or_default()).map_err(wrong)?;
    let mut entries = Vec::new();
    for (name, entry) in header {
        entries.push((name, serde_json::from_value::<Entry>(entry).map_err(wrong)?));
    }

    entries.sort_by_key(|(_, entry)| entry.data_offsets);
    let (body, mut reached) = (size_of::<u64>() as u64 + length, 0);
    for (name, Entry { data_offsets: (start, end), .. }) in &mut entries {
        if *start != reached || end < start {
            return Err(format!("`{name}` does not start where the tensor before it ends").into());
        }
        reached = *end;
        (*start, *end) = (body.saturating_add(*start), body.saturating_add(*end));
    }
    match body.saturating_add(reached) {
        needed if needed == size => Ok((entries, notes.unwrap_or_default())),
        needed => Err(format!("its header describes {needed} bytes, and it has {size}").into()),
    }
}

/// The tensors of a file that is yet to be written. Equal contents give equal files.
pub(crate) struct Contents<'a> {
    header: Map<String, Value>,
    tensors: Vec<(&'a str, View<'a>)>,
}

impl<'a> Contents<'a> {
    pub fn new(
        path: &Path,
        tensors: impl IntoIterator<Item = (&'a str, View<'a>)>,
    ) -> Result<Self> {
        let mut tensors: Vec<_> = tensors.into_iter().collect();
        // Widest elements first, so that every tensor is aligned in the file.
        tensors.sort_by_key(|&(name, view)| (std::cmp::Reverse(view.dtype.bytes()), name));
        let (mut header, mut end) = (Map::new(), 0);
        for &(name, view) in &tensors {
            let dtype = match view.dtype {
                DType::F32 => Dtype::F32,
                DType::F64 => Dtype::F64,
                DType::I64 => Dtype::I64,
                DType::Bool => Dtype::BOOL,
            };
            let data_offsets = (end, end + view.bytes.len() as u64);
            end = data_offsets.1;
            let entry =
                Entry { dtype: dtype.to_string(), shape: view.shape.to_vec(), data_offsets };
            if name == NOTES || header.insert(name.to_owned(), json!(entry)).is_some() {
                let why = format!("cannot write {}: the name `{name}` is taken", path.display());
                return Err(Error::data(why));
            }
        }
        Ok(Self { header, tensors })
    }

    pub fn write(&self, out: &mut dyn Write, notes: &Notes) -> io::Result<()> {
        let mut header = self.header.clone();
        header.extend((!notes.is_empty()).then(|| (NOTES.to_owned(), json!(notes))));
        let mut header = serde_json::to_vec(&header)?;
        header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');
        out.write_all(&(header.len() as u64).to_le_bytes())?;
        out.write_all(&header)?;
        self.tensors.iter().try_for_each(|&(_, view)| write_little_endian(out, view))
    }
}

fn write_little_endian(out: &mut dyn Write, view: View<'_>) -> io::Result<()> {
    if cfg!(target_endian = "little") {
        return out.write_all(view.bytes);
    }
    let elements = view.bytes.chunks(view.dtype.bytes());
    out.write_all(&elements.flat_map(|bytes| bytes.iter().rev().copied()).collect::<Vec<_>>())
}
