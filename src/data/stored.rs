//! A tensor as a file holds it, read straight into the memory where it will stay.

use std::fmt::Display;
use std::io::{self, Read};
use std::path::Path;

use graphc_runtime::OutOfMemory;
use half::{bf16, f16};

use super::encoding::{ByteOrder, Encoding};
use crate::{DType, Data, Element, Error, ErrorKind, TensorType};

/// How many elements are converted at a time.
const PIECE: usize = 1 << 14;

/// Why a tensor was not read.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}")]
    Malformed(String),
    /// The file is right, and holds what graphc cannot use.
    #[error("{0}")]
    Unusable(String),
    #[error("out of memory: {0}")]
    Memory(#[from] OutOfMemory),
    #[error("{0}")]
    Io(io::Error),
}

impl Fault {
    pub fn unsupported(element: impl Display) -> Self {
        Self::Unusable(format!("{element:.60} elements are not supported"))
    }

    pub fn in_file(self, path: &Path, format: &str, tensor: Option<&str>) -> Error {
        let (name, file) = (tensor.map(|name| format!("`{name}`")), path.display());
        let what = name.as_ref().map_or(file.to_string(), |name| format!("{name} in {file}"));
        let refusal = format!("cannot read {what}: {self}").replace(char::is_control, " ");
        match self {
            Self::Malformed(why) => {
                let why = name.map_or(why.clone(), |name| format!("{name}: {why}"));
                Error::malformed(path, format, why)
            }
            Self::Unusable(_) => Error::data(refusal),
            Self::Memory(_) => Error::new(ErrorKind::Memory, refusal),
            Self::Io(source) => Error::io("read", path, source),
        }
    }
}

impl From<String> for Fault {
    fn from(why: String) -> Self {
        Self::Malformed(why)
    }
}

impl From<&str> for Fault {
    fn from(why: &str) -> Self {
        Self::Malformed(why.into())
    }
}

/// An error that the system did not give is a decompressor's, about the contents.
impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => "it is cut short".into(),
            io::ErrorKind::OutOfMemory => Self::Io(error),
            _ if error.raw_os_error().is_some() => Self::Io(error),
            _ => error.to_string().into(),
        }
    }
}

pub(super) struct Stored {
    encoding: Encoding,
    order: ByteOrder,
    shape: Vec<usize>,
    is_column_major: bool,
}

/// Holds any stored element exactly.
#[derive(Clone, Copy)]
enum Number {
    Signed(i64),
    Unsigned(u64),
    Float(f64),
}

impl Stored {
    /// A row-major tensor, whose header is believed only if the file has `size` bytes for it.
    pub fn new(
        encoding: Encoding,
        order: ByteOrder,
        shape: Vec<usize>,
        size: u64,
    ) -> Result<Self, String> {
        match encoding.bytes_of(&shape)? as u64 {
            needed if needed == size => Ok(Self { encoding, order, shape, is_column_major: false }),
            needed => Err(format!("the shape {shape:?} needs {needed} bytes, and it has {size}")),
        }
    }

    pub fn column_major(self) -> Self {
        Self { is_column_major: true, ..self }
    }

    pub fn ty(&self) -> TensorType {
        TensorType::new(self.encoding.dtype(), &self.shape)
    }

    /// Reads it as its own type, or as a float.
    pub fn read(&self, reader: &mut dyn Read, dtype: DType) -> Result<Data, Fault> {
        if dtype != self.encoding.dtype() && !dtype.to_ir().is_float() {
            return Err(Fault::Unusable(format!("it is {}, and not {dtype}", self.ty())));
        }
        let mut data = Data::try_zeros(dtype, &self.shape)?;
        let is_native = (self.order == ByteOrder::Little) == cfg!(target_endian = "little");
        let is_verbatim = is_native && !self.is_column_major && dtype == self.encoding.dtype();
        macro_rules! read {
            ($stored:ty, $kind:ident, $widen:expr) => {
                self.convert(reader, &mut data, |bytes| {
                    Number::$kind($widen(match self.order {
                        ByteOrder::Little => <$stored>::from_le_bytes(bytes),
                        ByteOrder::Big => <$stored>::from_be_bytes(bytes),
                    }))
                })?
            };
        }
        match self.encoding {
            Encoding::F32 | Encoding::F64 | Encoding::I64 if is_verbatim => {
                reader.read_exact(data.bytes_mut())?;
            }
            Encoding::Bool => read!(u8, Signed, |byte| i64::from(byte != 0)),
            Encoding::U8 => read!(u8, Signed, i64::from),
            Encoding::I8 => read!(i8, Signed, i64::from),
            Encoding::U16 => read!(u16, Signed, i64::from),
            Encoding::I16 => read!(i16, Signed, i64::from),
            Encoding::U32 => read!(u32, Signed, i64::from),
            Encoding::I32 => read!(i32, Signed, i64::from),
            Encoding::U64 => read!(u64, Unsigned, u64::from),
            Encoding::I64 => read!(i64, Signed, i64::from),
            Encoding::F16 => read!(f16, Float, f64::from),
            Encoding::Bf16 => read!(bf16, Float, f64::from),
            Encoding::F32 => read!(f32, Float, f64::from),
            Encoding::F64 => read!(f64, Float, f64::from),
        }
        Ok(data)
    }

    fn convert<const WIDTH: usize>(
        &self,
        reader: &mut dyn Read,
        data: &mut Data,
        parse: impl Fn([u8; WIDTH]) -> Number,
    ) -> Result<(), Fault> {
        let unfit = |number: &dyn Display, dtype: DType| {
            Fault::Unusable(format!("it holds {number}, which does not fit in {dtype}"))
        };
        match data.view().dtype() {
            DType::F32 => self.fill(reader, data, |bytes| match parse(bytes) {
                Number::Signed(number) => Ok(number as f32),
                Number::Unsigned(number) => Ok(number as f32),
                Number::Float(number) if number.is_finite() && (number as f32).is_infinite() => {
                    Err(unfit(&format_args!("{number:e}"), DType::F32))
                }
                Number::Float(number) => Ok(number as f32),
            }),
            DType::F64 => self.fill(reader, data, |bytes| match parse(bytes) {
                Number::Signed(number) => Ok(number as f64),
                Number::Unsigned(number) => Ok(number as f64),
                Number::Float(number) => Ok(number),
            }),
            DType::I64 => self.fill(reader, data, |bytes| match parse(bytes) {
                Number::Signed(number) => Ok(number),
                Number::Unsigned(number) => {
                    number.try_into().map_err(|_| unfit(&number, DType::I64))
                }
                Number::Float(number) => Err(unfit(&number, DType::I64)),
            }),
            DType::Bool => self.fill(reader, data, |bytes| Ok(bytes != [0; WIDTH])),
        }
    }

    fn fill<const WIDTH: usize, T: Element>(
        &self,
        reader: &mut dyn Read,
        data: &mut Data,
        element: impl Fn([u8; WIDTH]) -> Result<T, Fault>,
    ) -> Result<(), Fault> {
        let (count, bytes) = (data.view().numel(), data.bytes_mut());
        let mut piece = vec![[0; WIDTH]; count.min(PIECE)];
        let mut columns = self.is_column_major.then(|| ColumnMajor::new(&self.shape));
        for start in (0..count).step_by(PIECE) {
            let piece = &mut piece[..PIECE.min(count - start)];
            reader.read_exact(piece.as_flattened_mut())?;
            for (index, &stored) in (start..).zip(&*piece) {
                let place =
                    columns.as_mut().map_or(index, ColumnMajor::next_place) * size_of::<T>();
                bytes[place..][..size_of::<T>()]
                    .copy_from_slice(bytemuck::bytes_of(&element(stored)?));
            }
        }
        Ok(())
    }
}

/// Goes through a row-major tensor with its first axis changing fastest.
struct ColumnMajor {
    /// The position on each axis, its length and its stride.
    axes: Vec<[usize; 3]>,
    place: usize,
}

impl ColumnMajor {
    fn new(shape: &[usize]) -> Self {
        let axis = |axis: usize| [0, shape[axis], shape[axis + 1..].iter().product()];
        Self { axes: (0..shape.len()).map(axis).collect(), place: 0 }
    }

    fn next_place(&mut self) -> usize {
        let place = self.place;
        for [position, length, stride] in &mut self.axes {
            (*position, self.place) = (*position + 1, self.place + *stride);
            if position < length {
                break;
            }
            (*position, self.place) = (0, self.place - *length * *stride);
        }
        place
    }
}
