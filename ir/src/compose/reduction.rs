//! Primitives that combine many elements: reductions and products.

use super::Term;
use crate::graph::{Conv, ConvForm, Einsum, Op, Reduction};
use crate::types::{Axes, TensorType};

impl Term<'_> {
    pub fn all_axes(self) -> Axes<usize> {
        (0..self.rank()).collect()
    }

    /// How many elements a reduction over `axes` combines.
    pub fn count(self, axes: &[usize]) -> f64 {
        axes.iter().map(|&axis| self.size(axis) as f64).product()
    }

    pub fn reduce(self, kind: Reduction, axes: &[usize]) -> Self {
        if axes.is_empty() {
            return self;
        }
        let mut axes = Axes::from_slice(axes);
        axes.sort_unstable();
        self.apply(Op::Reduce { kind, axes: axes[..].into() }, &[])
    }

    pub fn sum(self, axes: &[usize]) -> Self {
        self.reduce(Reduction::Sum, axes)
    }

    pub fn sum_all(self) -> Self {
        self.sum(&self.all_axes())
    }

    /// Undoes a broadcast from `shape`, by summing.
    pub fn sum_to(self, shape: &[usize]) -> Self {
        let own = self.shape();
        let added = own.len() - shape.len();
        let repeated = |&axis: &usize| axis < added || shape[axis - added] != own[axis];
        self.sum(&(0..own.len()).filter(repeated).collect::<Axes<_>>()).reshape(shape)
    }

    pub fn mean(self, axes: &[usize]) -> Self {
        self.sum(axes) / self.count(axes)
    }

    pub fn amax(self, axes: &[usize]) -> Self {
        self.reduce(Reduction::Max, axes)
    }

    pub fn amin(self, axes: &[usize]) -> Self {
        self.reduce(Reduction::Min, axes)
    }

    pub fn prod(self, axes: &[usize]) -> Self {
        self.reduce(Reduction::Product, axes)
    }

    pub fn cumulative(self, kind: Reduction, axis: usize) -> Self {
        self.apply(Op::Cumulative { kind, axis }, &[])
    }

    pub fn cumsum(self, axis: usize) -> Self {
        self.cumulative(Reduction::Sum, axis)
    }

    /// Where along `axis` each element of this term's running maximum or minimum comes from. Of
    /// equal elements it is the last.
    pub fn sources_of(self, running: Self, axis: usize) -> Self {
        let leads = self.eq(running) | self.is_nan();
        leads.select(self.positions(axis), 0).cumulative(Reduction::Max, axis)
    }

    /// `labels` are those of this term, of `right` and of the result.
    pub fn einsum(self, right: Self, labels: [&[u8]; 3]) -> Self {
        let [left_labels, right_labels, result] = labels.map(Axes::from_slice);
        let labels = Einsum { left: left_labels, right: right_labels, result };
        self.apply(Op::Einsum(labels.into()), &[right])
    }

    pub fn conv(self, other: Self, form: ConvForm, conv: Conv, shape: &[usize]) -> Self {
        let ty = TensorType::new(self.dtype(), shape);
        self.tape.push(Op::Conv(form, conv.into()), &[self.value, other.value], ty)
    }
}
