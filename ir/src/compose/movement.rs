//! Primitives that only move elements.

use super::Term;
use crate::graph::{Op, Reduction, Region, View, Walk};
use crate::types::{Axes, Shape, TensorType};

/// The shape that both broadcast to, if there is one.
pub fn broadcast_shapes(left: &[usize], right: &[usize]) -> Option<Shape> {
    let (long, short) = if left.len() >= right.len() { (left, right) } else { (right, left) };
    let mut shape = Shape::from_slice(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            return None;
        }
    }
    Some(shape)
}

impl<'t> Term<'t> {
    pub fn view(self, view: View, shape: &[usize]) -> Self {
        self.tape.push(Op::View(view.into()), &[self.value], TensorType::new(self.dtype(), shape))
    }

    /// An equal value that is a node of its own, so that a pass can tell the two apart.
    pub fn copy(self) -> Self {
        self.view(View::identity(self.rank()), &self.shape())
    }

    /// Broadcasts to `shape`, aligning the last axes.
    pub fn expand(self, shape: &[usize]) -> Self {
        let own = self.shape();
        if own.as_slice() == shape {
            return self;
        }
        let added = shape.len() - own.len();
        let source = |axis: usize| axis.checked_sub(added).filter(|&from| own[from] == shape[axis]);
        self.view(View::of_axes(own.len(), (0..shape.len()).map(source)), shape)
    }

    /// Lays this term's axes on `axes` of `shape`, and repeats it along the others.
    pub fn spread(self, shape: &[usize], axes: &[usize]) -> Self {
        let source = |axis| axes.iter().position(|&laid| laid == axis);
        self.view(View::of_axes(axes.len(), (0..shape.len()).map(source)), shape)
    }

    /// Undoes a reduction of `shape` over `axes`, by repeating this term along them.
    pub fn repeat_along(self, shape: &[usize], axes: &[usize]) -> Self {
        let kept: Axes<usize> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
        self.spread(shape, &kept)
    }

    /// The given axes in the given order. One that is left out is read at position 0.
    pub fn permute(self, order: &[usize]) -> Self {
        let own = self.shape();
        let shape: Shape = order.iter().map(|&axis| own[axis]).collect();
        self.view(View::of_axes(own.len(), order.iter().copied().map(Some)), &shape)
    }

    pub fn unsqueeze(self, axis: usize) -> Self {
        let mut shape = self.shape();
        shape.insert(axis, 1);
        self.repeat_along(&shape, &[axis])
    }

    /// The slice at `position`, without `axis`.
    pub fn at(self, axis: usize, position: usize) -> Self {
        let (mut view, mut shape) = (View::identity(self.rank()), self.shape());
        view.start[axis] = position;
        view.walks.remove(axis);
        shape.remove(axis);
        self.view(view, &shape)
    }

    /// `count` positions of `axis`, `step` apart.
    pub fn slice(self, axis: usize, start: usize, count: usize, step: isize) -> Self {
        let (mut view, mut shape) = (View::identity(self.rank()), self.shape());
        view.start[axis] = if count == 0 { 0 } else { start };
        view.walks[axis] = Some(Walk { axis, step: if count > 1 { step } else { 1 } });
        shape[axis] = count;
        self.view(view, &shape)
    }

    pub fn narrow(self, axis: usize, start: usize, count: usize) -> Self {
        self.slice(axis, start, count, 1)
    }

    pub fn flip(self, axis: usize) -> Self {
        let size = self.size(axis);
        self.slice(axis, size.saturating_sub(1), size, -1)
    }

    /// Moves the elements `by` places towards the end of `axis`, and fills the start with `fill`.
    pub fn shift(self, axis: usize, by: usize, fill: f64) -> Self {
        let mut start = Axes::from_elem(0, self.rank());
        start[axis] = by.min(self.size(axis));
        let kept = self.narrow(axis, 0, self.size(axis) - start[axis]);
        self.filled(fill).assemble([(Region::dense(&start), kept)])
    }

    /// A view if only axes of size 1 come or go, since kernels fuse through views.
    pub fn reshape(self, shape: &[usize]) -> Self {
        let own = self.shape();
        let long = |size: &&usize| **size != 1;
        if own.as_slice() == shape {
            self
        } else if own.iter().filter(long).eq(shape.iter().filter(long)) {
            let mut sources = (0..own.len()).filter(|&axis| own[axis] != 1);
            let axes = shape.iter().map(|&size| if size == 1 { None } else { sources.next() });
            self.view(View::of_axes(own.len(), axes), shape)
        } else {
            self.tape.push(Op::Reshape, &[self.value], TensorType::new(self.dtype(), shape))
        }
    }

    /// This term with each region replaced by its piece.
    pub fn assemble(self, pieces: impl IntoIterator<Item = (Region, Self)>) -> Self {
        let (regions, pieces): (Vec<_>, Vec<_>) = pieces.into_iter().unzip();
        self.apply(Op::Assemble(Vec::into_boxed_slice(regions)), &pieces)
    }

    /// Joins terms that agree on every axis but `axis`. There is at least one.
    pub fn cat(parts: &[Self], axis: usize) -> Self {
        let mut shape = parts[0].shape();
        let mut start = Axes::from_elem(0usize, shape.len());
        let mut pieces = Vec::with_capacity(parts.len());
        for &part in parts {
            pieces.push((Region::dense(&start), part));
            start[axis] = start[axis].saturating_add(part.size(axis));
        }
        shape[axis] = start[axis];
        parts[0].tape.fill(parts[0].dtype(), &shape, 0.0).assemble(pieces)
    }

    /// `index` agrees with this term on every axis but `axis`.
    pub fn gather(self, axis: usize, index: Self) -> Self {
        if self.size(axis) == 0 {
            return self.tape.fill(self.dtype(), &index.shape(), 0.0).tied_to(self);
        }
        self.apply(Op::Gather { axis }, &[index])
    }

    /// With no `combine`, an update replaces its element.
    pub fn scatter(
        self,
        axis: usize,
        index: Self,
        updates: Self,
        combine: Option<Reduction>,
    ) -> Self {
        if self.size(axis) == 0 {
            return self.copy().tied_to(updates);
        }
        self.apply(Op::Scatter { axis, combine }, &[index, updates])
    }

    pub fn scatter_add(self, axis: usize, index: Self, updates: Self) -> Self {
        self.scatter(axis, index, updates, Some(Reduction::Sum))
    }

    /// The slices of `axis` that the vector `index` names.
    pub fn index_select(self, axis: usize, index: Self) -> Self {
        let mut shape = self.shape();
        shape[axis] = index.size(0);
        self.gather(axis, index.spread(&shape, &[axis]))
    }
}
