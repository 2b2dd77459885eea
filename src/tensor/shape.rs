//! Operations that move or pick elements.

use super::{Int, Ints, Operand, Tensor};
use crate::options::{Combine, PadMode};
use crate::trace::{call, call_for};

operations! {
    /// The same elements in another shape. One length may be -1, to be worked out.
    fn reshape(shape: impl Ints);
    /// Merges the axes from `start_dim` to the last.
    fn flatten(start_dim: impl Int);
    /// Merges the axes from `start_dim` to `end_dim`, both included.
    fn flatten_with(start_dim: impl Int, end_dim: impl Int) as "flatten";
    /// Removes an axis if its length is 1.
    fn squeeze(dim: impl Int);
    /// Inserts an axis of length 1.
    fn unsqueeze(dim: impl Int);
    /// Broadcasts to a shape, in which -1 keeps an axis as it is.
    fn expand(size: impl Ints);
    /// Tiles it this many times along each axis.
    fn repeat(repeats: impl Ints);
    /// Puts the axes in this order.
    fn permute(dims: impl Ints);
    /// Exchanges two axes.
    fn transpose(dim0: impl Int, dim1: impl Int);
    /// Reverses these axes.
    fn flip(dims: impl Ints);
    /// Moves the entries of each of `dims` towards its end, and those that fall off to its start.
    fn roll(shifts: impl Ints, dims: impl Ints);
    /// Windows of `size` along an axis, `step` apart. Their entries lie along a new last axis.
    fn unfold(dimension: impl Int, size: usize, step: usize);
    /// A diagonal of two axes, as a new last axis. The main one has the offset 0.
    fn diagonal(offset: impl Int, dim1: impl Int, dim2: impl Int);
    /// `length` entries of an axis, from `start`.
    fn narrow(dim: impl Int, start: impl Int, length: usize);
    /// Python's `start:end:step` along an axis.
    fn slice(dim: impl Int, start: impl Int, end: impl Int, step: usize);
    /// One entry of an axis, which the result lacks.
    fn select(dim: impl Int, index: impl Int);
    /// Pads with zeros: before and after the last axis, then the one before it, and so on.
    fn pad(pad: impl Ints);
    /// As [`pad`](Self::pad), with the tensor's own elements in place of zeros.
    fn pad_mode(pad: impl Ints, mode: PadMode) as "pad";
    /// Zeroes what lies above a diagonal of the last two axes. The main one is 0.
    fn tril(diagonal: impl Int);
    /// Zeroes what lies below a diagonal of the last two axes. The main one is 0.
    fn triu(diagonal: impl Int);
    /// A copy with `src` in the place of [`slice`](Self::slice).
    fn slice_scatter(src: Tensor, dim: impl Int, start: impl Int, end: impl Int, step: usize);
    /// A copy with `src` in the place of [`select`](Self::select).
    fn select_scatter(src: Tensor, dim: impl Int, index: impl Int);

    /// The rows of `weight` that this tensor of indices names. Here and in every operation that
    /// takes indices, one out of range makes the run return an error and change no variable.
    fn embedding(weight: Tensor);
    /// The entries of an axis that a vector of indices names.
    fn index_select(dim: impl Int, index: Tensor);
    /// For each element of `index`, the element at that position along `dim`.
    fn gather(dim: impl Int, index: Tensor);
    /// A copy with each entry of `source` added to the entry that `index` names.
    fn index_add(dim: impl Int, index: Tensor, source: Tensor);
    /// A copy with each element of `src` added at the position along `dim` that `index` gives it.
    fn scatter_add(dim: impl Int, index: Tensor, src: Tensor);
    /// A copy with each element of `src` at the position along `dim` that `index` gives it. Here
    /// and in the next two, the last of several elements for one position stays.
    fn scatter(dim: impl Int, index: Tensor, src: impl Operand);
    /// A copy with each entry of `source` in the place of the entry that `index` names.
    fn index_copy(dim: impl Int, index: Tensor, source: Tensor);
    /// A copy after Python's `x[indices] = values`, or `+=` with `accumulate`. The indices are
    /// integers for the first axes, which may be negative, or one mask.
    fn index_put(indices: &[Tensor], values: impl Operand, accumulate: bool);
    /// As [`scatter`](Self::scatter), but the elements for one position are combined, with the one
    /// that is there if `include_self`.
    fn scatter_reduce(dim: impl Int, index: Tensor, src: Tensor, reduce: Combine, include_self: bool);
    /// As [`scatter_reduce`](Self::scatter_reduce), for whole entries of an axis. For their sum,
    /// use [`index_add`](Self::index_add).
    fn index_reduce(dim: impl Int, index: Tensor, source: Tensor, reduce: Combine, include_self: bool);
    /// A new last axis of `i64`, 1 at the element's value and 0 elsewhere.
    fn one_hot(num_classes: usize);
}

impl Tensor {
    /// Joins tensors along an axis that they have.
    #[must_use]
    #[track_caller]
    pub fn cat(tensors: impl AsRef<[Tensor]>, dim: impl Int) -> Tensor {
        call("cat", &[&tensors.as_ref(), &dim], Vec::new())
    }

    /// Joins tensors along a new axis.
    #[must_use]
    #[track_caller]
    pub fn stack(tensors: impl AsRef<[Tensor]>, dim: impl Int) -> Tensor {
        call("stack", &[&tensors.as_ref(), &dim], Vec::new())
    }

    /// Cuts an axis into pieces of `split_size`. The last may be shorter.
    #[must_use]
    #[track_caller]
    pub fn split(self, split_size: usize, dim: impl Int) -> Vec<Tensor> {
        let pieces = self.size(dim).div_ceil(split_size.max(1)).max(1);
        call_for(pieces, "split", &[&self, &split_size, &dim], Vec::new())
    }

    /// Cuts an axis into pieces of these sizes: `let [q, k, v] = x.split_sizes([d, d, d], -1);`.
    #[must_use]
    #[track_caller]
    pub fn split_sizes<const N: usize>(self, sizes: [usize; N], dim: impl Int) -> [Tensor; N] {
        let pieces = call_for(N, "split", &[&self, &sizes, &dim], Vec::new());
        std::array::from_fn(|index| pieces[index])
    }

    /// Cuts an axis into at most `chunks` pieces of equal size. The last may be shorter.
    #[must_use]
    #[track_caller]
    pub fn chunk(self, chunks: usize, dim: impl Int) -> Vec<Tensor> {
        let (size, most) = (self.size(dim), chunks.max(1));
        // A poisoned tensor has no size, and its caller may still index the pieces.
        let is_known = size > 0 && self.ty().is_some();
        let pieces = if is_known { size.div_ceil(size.div_ceil(most)) } else { most };
        call_for(pieces, "chunk", &[&self, &chunks, &dim], Vec::new())
    }

    /// Every entry of an axis, which they lack.
    #[must_use]
    #[track_caller]
    pub fn unbind(self, dim: impl Int) -> Vec<Tensor> {
        call_for(self.size(dim), "unbind", &[&self, &dim], Vec::new())
    }

    /// As [`pad`](Self::pad), with `value` in place of zero.
    #[must_use]
    #[track_caller]
    pub fn pad_with(self, pad: impl Ints, value: impl Operand) -> Tensor {
        call("pad", &[&self, &pad], vec![("value", value.give())])
    }
}
