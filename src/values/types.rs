//! Element types and tensor types.

use std::fmt;

use graphc_ir as ir;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `f32`
    F32,
    /// `f64`
    F64,
    /// `i64`
    I64,
    /// `bool`
    Bool,
}

impl DType {
    pub(crate) fn to_ir(self) -> ir::DType {
        match self {
            Self::F32 => ir::DType::F32,
            Self::F64 => ir::DType::F64,
            Self::I64 => ir::DType::I64,
            Self::Bool => ir::DType::Bool,
        }
    }

    pub(crate) fn from_ir(dtype: ir::DType) -> Self {
        match dtype {
            ir::DType::F32 => Self::F32,
            ir::DType::F64 => Self::F64,
            ir::DType::I64 => Self::I64,
            ir::DType::Bool => Self::Bool,
        }
    }

    pub(crate) fn bytes(self) -> usize {
        self.to_ir().bytes()
    }

    /// The size of a tensor, or `None` if it, or its axes without the empty ones, are too large
    /// to address.
    pub(crate) fn bytes_of(self, shape: &[usize]) -> Option<usize> {
        let full = shape.iter().try_fold(self.bytes(), |bytes, &n| bytes.checked_mul(n.max(1)))?;
        isize::try_from(full).ok().map(|_| if shape.contains(&0) { 0 } else { full })
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_ir().fmt(f)
    }
}

/// An element type and a shape: all that compiling needs to know of an argument.
///
/// It prints as `f32[64, 784]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType(pub(crate) ir::TensorType);

impl TensorType {
    /// The type with these elements and this shape.
    pub fn new(dtype: DType, shape: impl AsRef<[usize]>) -> Self {
        Self(ir::TensorType::new(dtype.to_ir(), shape.as_ref()))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::from_ir(self.0.dtype)
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The type of an `f32` tensor of this shape.
pub fn f32s(shape: impl AsRef<[usize]>) -> TensorType {
    TensorType::new(DType::F32, shape)
}

/// The type of an `f64` tensor of this shape.
pub fn f64s(shape: impl AsRef<[usize]>) -> TensorType {
    TensorType::new(DType::F64, shape)
}

/// The type of an `i64` tensor of this shape.
pub fn i64s(shape: impl AsRef<[usize]>) -> TensorType {
    TensorType::new(DType::I64, shape)
}

/// The type of a `bool` tensor of this shape.
pub fn bools(shape: impl AsRef<[usize]>) -> TensorType {
    TensorType::new(DType::Bool, shape)
}

/// A Rust type that a tensor can hold: `f32`, `f64`, `i64` or `bool`.
pub trait Element: Copy + Send + Sync + 'static + sealed::Element {
    /// The same type as a value.
    const DTYPE: DType;
}

mod sealed {
    use graphc_ir::Scalar;

    pub trait Element: bytemuck::NoUninit + bytemuck::CheckedBitPattern {
        /// Converts as `as` does; to `bool`, it tests for zero.
        fn from_scalar(scalar: Scalar) -> Self;
    }

    macro_rules! number {
        ($($ty:ty),*) => {$(
            impl Element for $ty {
                fn from_scalar(scalar: Scalar) -> Self {
                    match scalar {
                        Scalar::I64(exact) => exact as $ty,
                        other => other.to_f64() as $ty,
                    }
                }
            }
        )*};
    }
    number!(f32, f64, i64);

    impl Element for bool {
        fn from_scalar(scalar: Scalar) -> Self {
            scalar.to_f64() != 0.0
        }
    }
}

impl Element for f32 {
    const DTYPE: DType = DType::F32;
}

impl Element for f64 {
    const DTYPE: DType = DType::F64;
}

impl Element for i64 {
    const DTYPE: DType = DType::I64;
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}
