//! Element types, shapes and constant data.

use std::fmt;
use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

/// One entry for each axis of a tensor.
pub type Axes<T> = SmallVec<[T; 4]>;
pub type Shape = Axes<usize>;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DType {
    F32,
    F64,
    I64,
    /// One byte, 0 or 1.
    Bool,
}

impl DType {
    pub(crate) const ALL: [Self; 4] = [Self::F32, Self::F64, Self::I64, Self::Bool];

    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I64 => "i64",
            Self::Bool => "bool",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == name)
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F64 | Self::I64 => 8,
            Self::Bool => 1,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Shape,
}

impl TensorType {
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.into() }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.bytes()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape.as_slice())
    }
}

/// One element. Scalars are equal when their bits are, so NaN equals itself and -0 differs from 0.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    F32(f32),
    F64(f64),
    I64(i64),
    Bool(bool),
}

impl Scalar {
    pub fn from_f64(dtype: DType, value: f64) -> Self {
        match dtype {
            DType::F32 => Self::F32(value as f32),
            DType::F64 => Self::F64(value),
            DType::I64 => Self::I64(value as i64),
            DType::Bool => Self::Bool(value != 0.0),
        }
    }

    pub fn dtype(self) -> DType {
        match self {
            Self::F32(_) => DType::F32,
            Self::F64(_) => DType::F64,
            Self::I64(_) => DType::I64,
            Self::Bool(_) => DType::Bool,
        }
    }

    pub fn to_f64(self) -> f64 {
        match self {
            Self::F32(value) => value.into(),
            Self::F64(value) => value,
            Self::I64(value) => value as f64,
            Self::Bool(value) => u8::from(value).into(),
        }
    }

    /// Element `index` of a tensor's bytes.
    pub fn read(dtype: DType, bytes: &[u8], index: usize) -> Self {
        match dtype {
            DType::F32 => Self::F32(f32::from_ne_bytes(bytes.as_chunks().0[index])),
            DType::F64 => Self::F64(f64::from_ne_bytes(bytes.as_chunks().0[index])),
            DType::I64 => Self::I64(i64::from_ne_bytes(bytes.as_chunks().0[index])),
            DType::Bool => Self::Bool(bytes[index] != 0),
        }
    }

    /// Puts it in as many bytes as its type has.
    pub fn write(self, place: &mut [u8]) {
        match self {
            Self::F32(value) => place.copy_from_slice(&value.to_ne_bytes()),
            Self::F64(_) | Self::I64(_) => place.copy_from_slice(&self.bits().to_ne_bytes()),
            Self::Bool(value) => place[0] = value.into(),
        }
    }

    pub fn bits(self) -> u64 {
        match self {
            Self::F32(value) => value.to_bits().into(),
            Self::F64(value) => value.to_bits(),
            Self::I64(value) => value as u64,
            Self::Bool(value) => value.into(),
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype(), self.bits()) == (other.dtype(), other.bits())
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype(), self.bits()).hash(state);
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::F32(value) => write!(f, "{value:?}"),
            Self::F64(value) => write!(f, "{value:?}"),
            Self::I64(value) => write!(f, "{value}"),
            Self::Bool(value) => write!(f, "{value}"),
        }
    }
}

/// A whole tensor: its elements in row-major order, as this machine stores them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Data {
    ty: TensorType,
    bytes: Vec<u8>,
}

impl Data {
    /// Panics unless `bytes` has the size of `ty`.
    pub fn from_bytes(ty: TensorType, bytes: Vec<u8>) -> Self {
        assert_eq!(bytes.len(), ty.bytes(), "the bytes of a {ty}");
        Self { ty, bytes }
    }

    /// Panics unless `elements` has the element type and the count of `ty`.
    pub fn from_scalars(ty: TensorType, elements: impl IntoIterator<Item = Scalar>) -> Self {
        let mut bytes = Vec::with_capacity(ty.bytes());
        for element in elements {
            assert_eq!(element.dtype(), ty.dtype);
            let start = bytes.len();
            bytes.resize(start + ty.dtype.bytes(), 0);
            element.write(&mut bytes[start..]);
        }
        Self::from_bytes(ty, bytes)
    }

    pub fn filled(shape: &[usize], value: Scalar) -> Self {
        let ty = TensorType::new(value.dtype(), shape);
        let one = Self::from_scalars(TensorType::new(ty.dtype, &[]), [value]);
        Self { bytes: one.bytes.repeat(ty.elements()), ty }
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn get(&self, index: usize) -> Scalar {
        Scalar::read(self.ty.dtype, &self.bytes, index)
    }

    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.ty.elements()).map(|index| self.get(index))
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        let first: Vec<_> = self.scalars().take(SHOWN).map(|s| s.to_string()).collect();
        let more = if self.ty.elements() > SHOWN { ", ..." } else { "" };
        write!(f, "{} [{}{more}]", self.ty, first.join(", "))
    }
}
