//! Owned tensors.

use std::fmt;

use graphc_ir::{self as ir, Scalar};
use graphc_runtime::{Buffer, OutOfMemory};
use ndarray::{ArrayBase, Dimension};

use super::{DType, Element, View};

/// A tensor of any element type that owns its elements, such as one read from a file.
///
/// Read it through [`view`](Self::view).
pub struct Data {
    ty: ir::TensorType,
    /// It may be longer than the elements after [`Self::reset`].
    buffer: Buffer,
}

impl Data {
    /// Borrows it.
    pub fn view(&self) -> View<'_> {
        View::of_type(&self.ty, self.buffer.bytes())
    }

    pub(crate) fn empty() -> Self {
        Self::zeros(DType::F32, &[0])
    }

    pub(crate) fn try_zeros(dtype: DType, shape: &[usize]) -> Result<Self, OutOfMemory> {
        let ty = ir::TensorType::new(dtype.to_ir(), shape);
        Ok(Self { buffer: Buffer::zeroed(ty.bytes())?, ty })
    }

    /// For a copy that has no way to fail but a panic, as a `Vec`'s has none.
    fn zeros(dtype: DType, shape: &[usize]) -> Self {
        Self::try_zeros(dtype, shape).unwrap_or_else(|cause| panic!("out of memory: {cause}"))
    }

    /// The elements, without a copy.
    pub(crate) fn into_buffer(self) -> Buffer {
        debug_assert_eq!(self.buffer.len(), self.ty.bytes());
        self.buffer
    }

    pub(crate) fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Self {
        let mut data = Self::zeros(dtype, shape);
        data.bytes_mut().copy_from_slice(bytes);
        data
    }

    pub(crate) fn from_ir(data: &ir::Data) -> Self {
        Self::from_bytes(DType::from_ir(data.ty().dtype), &data.ty().shape, data.bytes())
    }

    pub(crate) fn collect<T: Element>(shape: &[usize], elements: impl Iterator<Item = T>) -> Self {
        let mut data = Self::zeros(T::DTYPE, shape);
        for (place, element) in data.bytes_mut().chunks_exact_mut(size_of::<T>()).zip(elements) {
            place.copy_from_slice(bytemuck::bytes_of(&element));
        }
        data
    }

    /// Converts each element as `as` would.
    pub(crate) fn converted(view: View<'_>, dtype: DType) -> Self {
        fn to<T: Element>(shape: &[usize], elements: impl Iterator<Item = Scalar>) -> Data {
            Data::collect(shape, elements.map(T::from_scalar))
        }
        match dtype {
            DType::F32 => to::<f32>(view.shape, view.elements()),
            DType::F64 => to::<f64>(view.shape, view.elements()),
            DType::I64 => to::<i64>(view.shape, view.elements()),
            DType::Bool => to::<bool>(view.shape, view.elements()),
        }
    }

    /// Gives it another type, with unspecified elements. It allocates only to grow.
    pub(crate) fn reset(&mut self, dtype: DType, shape: impl Iterator<Item = usize>) -> &mut [u8] {
        self.ty.dtype = dtype.to_ir();
        self.ty.shape.clear();
        self.ty.shape.extend(shape);
        if self.buffer.len() < self.ty.bytes() {
            *self = Self::zeros(dtype, &self.ty.shape);
        }
        self.bytes_mut()
    }

    /// Lends a slice the shape that a [`View`] of it must borrow. It has no elements afterwards.
    pub(crate) fn hold_length(&mut self, length: usize) -> &[usize] {
        self.reset(DType::Bool, [length, 0].into_iter());
        &self.ty.shape[..1]
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer.bytes_mut()[..self.ty.bytes()]
    }
}

impl Clone for Data {
    fn clone(&self) -> Self {
        self.view().to_data()
    }
}

impl<T: Element, S: ndarray::Data<Elem = T>, D: Dimension> From<&ArrayBase<S, D>> for Data {
    fn from(array: &ArrayBase<S, D>) -> Self {
        Self::collect(array.shape(), array.iter().copied())
    }
}

/// As for [`View`]: equal types and equal bits.
impl PartialEq for Data {
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view()
    }
}

impl Eq for Data {}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
