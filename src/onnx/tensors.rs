//! Stored tensors, and ONNX's element types.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use graphc_ir::{DType, Data};

use super::external::Place;
use super::{Attempt, proto};
use crate::data::encoding::{ByteOrder, Encoding};

/// How many bytes may be read for each one in the files. A small integer is stored in one byte and
/// read as eight; beyond that, a model could only be naming the same bytes again and again.
const GROWTH: u64 = 8;
const LEAST_ALLOWANCE: u64 = 16 << 20;

/// Integers widen to `i64`, and 16-bit floats to `f32`.
pub fn dtype(code: i64) -> Attempt<DType> {
    Ok(match encoding(code)? {
        Encoding::Bool => DType::Bool,
        Encoding::F16 | Encoding::Bf16 | Encoding::F32 => DType::F32,
        Encoding::F64 => DType::F64,
        _ => DType::I64,
    })
}

fn encoding(code: i64) -> Attempt<Encoding> {
    Ok(match code {
        1 => Encoding::F32,
        2 => Encoding::U8,
        3 => Encoding::I8,
        4 => Encoding::U16,
        5 => Encoding::I16,
        6 => Encoding::I32,
        7 => Encoding::I64,
        9 => Encoding::Bool,
        10 => Encoding::F16,
        11 => Encoding::F64,
        12 => Encoding::U32,
        16 => Encoding::Bf16,
        8 => refuse!("strings are not supported"),
        13 => refuse!("`uint64` elements are not supported"),
        14 | 15 => refuse!("complex numbers are not supported"),
        _ => refuse!("the element type {code} is not supported"),
    })
}

/// Reads the tensors of one model.
pub struct Tensors {
    model: PathBuf,
    allowance: Cell<u64>,
    /// The files that have added to the allowance.
    opened: RefCell<HashSet<PathBuf>>,
}

impl Tensors {
    pub fn new(model: &Path, size: usize) -> Self {
        let allowance = Cell::new(LEAST_ALLOWANCE + GROWTH * size as u64);
        Self { model: model.to_owned(), allowance, opened: RefCell::default() }
    }

    pub fn read(&self, tensor: &proto::Tensor) -> Attempt<Data> {
        let encoding = encoding(tensor.data_type.into())?;
        let shape = tensor.dims.iter().map(|&size| usize::try_from(size));
        let shape = shape.collect::<Result<Vec<_>, _>>().map_err(|_| "it has a negative size")?;
        let length = encoding.bytes_of(&shape)?;
        let bytes = if tensor.is_external {
            self.spend(tensor.external_data.iter().map(|note| 1 + note.value.len()).sum())?;
            let place = Place::find(&self.model, &tensor.external_data, length)?;
            if self.opened.borrow_mut().insert(place.path.clone()) {
                self.allowance
                    .update(|left| left.saturating_add(place.file_size.saturating_mul(GROWTH)));
            }
            self.spend(length)?;
            Cow::Owned(place.read()?)
        } else {
            let bytes = embedded(tensor, encoding);
            self.spend(bytes.len())?;
            bytes
        };
        Ok(encoding.decode(ByteOrder::Little, &shape, &bytes)?.view().to_ir())
    }

    /// Every file that was read.
    pub fn into_files(self) -> Vec<PathBuf> {
        self.opened.into_inner().into_iter().chain([self.model]).collect()
    }

    pub fn spend(&self, bytes: usize) -> Attempt<()> {
        let left = self.allowance.get().checked_sub(bytes as u64);
        self.allowance.set(left.ok_or("the model's tensors are far larger than its files")?);
        Ok(())
    }
}

/// The elements as `raw_data` would hold them.
fn embedded(tensor: &proto::Tensor, encoding: Encoding) -> Cow<'_, [u8]> {
    if !tensor.raw_data.is_empty() {
        return Cow::Borrowed(&tensor.raw_data);
    }
    let narrowed = |number: &i32| number.to_le_bytes().into_iter().take(encoding.width());
    match encoding {
        Encoding::F32 => tensor.float_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        Encoding::F64 => tensor.double_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        Encoding::I64 => tensor.int64_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        Encoding::U32 => {
            tensor.uint64_data.iter().flat_map(|&x| (x as u32).to_le_bytes()).collect()
        }
        _ => tensor.int32_data.iter().flat_map(narrowed).collect(),
    }
}
