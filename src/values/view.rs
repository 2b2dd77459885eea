//! Borrowed tensors.

use std::fmt;

use graphc_ir::{self as ir, Scalar};
use ndarray::{ArrayD, ArrayViewD};

use super::{DType, Data, Element, TensorType};

/// A borrowed tensor of any element type, in row-major order: a step's result, a variable, or
/// data on its way in.
///
/// A result borrows its [`Model`](crate::Model), since the next run overwrites it. To keep it, copy
/// it out with [`scalar`](Self::scalar), [`to_array`](Self::to_array) or [`to_data`](Self::to_data).
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
    /// Aligned for `dtype`, and exactly as many as `shape` needs.
    pub(crate) bytes: &'a [u8],
}

impl<'a> View<'a> {
    /// Gives a slice a shape.
    ///
    /// # Panics
    /// If the shape does not have as many elements as the slice.
    #[track_caller]
    pub fn new<T: Element>(elements: &'a [T], shape: &'a [usize]) -> Self {
        let bytes = bytemuck::cast_slice(elements);
        let fits = T::DTYPE.bytes_of(shape) == Some(bytes.len());
        assert!(fits, "{} elements cannot have the shape {shape:?}", elements.len());
        Self { dtype: T::DTYPE, shape, bytes }
    }

    pub(crate) fn of_type(ty: &'a ir::TensorType, bytes: &'a [u8]) -> Self {
        Self { dtype: DType::from_ir(ty.dtype), shape: &ty.shape, bytes: &bytes[..ty.bytes()] }
    }

    /// The type of the elements.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(self) -> &'a [usize] {
        self.shape
    }

    /// The element type and the shape together.
    pub fn ty(self) -> TensorType {
        TensorType::new(self.dtype, self.shape)
    }

    /// How many elements it has.
    pub fn numel(self) -> usize {
        self.bytes.len() / self.dtype.bytes()
    }

    /// Its only element, converted to `T` as `as` would.
    ///
    /// # Panics
    /// If it does not have exactly one element.
    #[track_caller]
    pub fn scalar<T: Element>(self) -> T {
        assert!(self.numel() == 1, "`scalar` needs one element, and this is {}", self.ty());
        T::from_scalar(self.element(0))
    }

    /// Its elements in row-major order.
    ///
    /// # Panics
    /// If they are not of type `T`.
    #[track_caller]
    pub fn as_slice<T: Element>(self) -> &'a [T] {
        assert!(self.dtype == T::DTYPE, "cannot read {} as {}", self.ty(), T::DTYPE);
        // The address of an empty slice need not be aligned.
        if self.bytes.is_empty() { &[] } else { bytemuck::checked::cast_slice(self.bytes) }
    }

    /// The same memory as an ndarray view.
    ///
    /// # Panics
    /// If the elements are not of type `T`.
    #[track_caller]
    pub fn as_array<T: Element>(self) -> ArrayViewD<'a, T> {
        ArrayViewD::from_shape(self.shape, self.as_slice()).expect("a view has its shape's size")
    }

    /// A copy as an ndarray array, converted to `T` as `as` would.
    pub fn to_array<T: Element>(self) -> ArrayD<T> {
        let elements = self.elements().map(T::from_scalar).collect();
        ArrayD::from_shape_vec(self.shape, elements).expect("a view has its shape's size")
    }

    /// A copy that owns its elements.
    pub fn to_data(self) -> Data {
        Data::from_bytes(self.dtype, self.shape, self.bytes)
    }

    /// Entry `index` of the first axis, which the result lacks.
    ///
    /// # Panics
    /// If there is no such entry.
    #[track_caller]
    pub fn row(self, index: usize) -> Self {
        let rows = self.shape.first().copied().unwrap_or(0);
        assert!(index < rows, "{} has no row {index}", self.ty());
        let size = self.bytes.len() / rows;
        Self { shape: &self.shape[1..], bytes: &self.bytes[index * size..][..size], ..self }
    }

    /// Piece `index`, when its elements are cut in order into pieces of this shape. So with the
    /// shape of `n` rows, it is the batch that starts at row `index * n`.
    ///
    /// # Panics
    /// If there is no such piece.
    #[track_caller]
    pub fn piece(self, index: usize, shape: &'a [usize]) -> Self {
        let cut = |size: usize| self.bytes.get(index.checked_mul(size)?..)?.get(..size);
        let Some(bytes) = self.dtype.bytes_of(shape).and_then(cut) else {
            panic!("{} has no piece {index} of the shape {shape:?}", self.ty());
        };
        Self { shape, bytes, ..self }
    }

    pub(crate) fn has_type(self, ty: &ir::TensorType) -> bool {
        self.dtype.to_ir() == ty.dtype && self.shape == ty.shape.as_slice()
    }

    pub(crate) fn to_ir(self) -> ir::Data {
        ir::Data::from_bytes(self.ty().0, self.bytes.to_vec())
    }

    pub(crate) fn elements(self) -> impl Iterator<Item = Scalar> {
        (0..self.numel()).map(move |index| self.element(index))
    }

    fn element(self, index: usize) -> Scalar {
        Scalar::read(self.dtype.to_ir(), self.bytes, index)
    }
}

/// Views are equal when their types and their bits are, so NaN equals itself.
impl PartialEq for View<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, self.shape, self.bytes) == (other.dtype, other.shape, other.bytes)
    }
}

impl Eq for View<'_> {}

/// A single number for a tensor without axes; otherwise the type and the first few elements.
impl fmt::Display for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        if self.shape.is_empty() {
            return show(self.element(0), f);
        }
        write!(f, "{} [", self.ty())?;
        for (index, element) in self.elements().take(SHOWN).enumerate() {
            f.write_str(if index == 0 { "" } else { ", " })?;
            show(element, f)?;
        }
        f.write_str(if self.numel() > SHOWN { ", ...]" } else { "]" })
    }
}

/// Follows a width and a precision, as in `{loss:8.3}`.
fn show(element: Scalar, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    use fmt::Display;
    let is_plain = f.precision().is_none() && f.width().is_none();
    match element {
        _ if is_plain => element.fmt(f),
        Scalar::F32(number) => number.fmt(f),
        Scalar::F64(number) => number.fmt(f),
        Scalar::I64(number) => number.fmt(f),
        Scalar::Bool(truth) => write!(f, "{truth:0$}", f.width().unwrap_or(0)),
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
