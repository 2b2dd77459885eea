//! A product's axes in one list: first those of the result, then those that are summed.

use std::ops::Range;

use graphc_ir::types::Axes;

use crate::Profile;
use crate::form::{Access, Nest};
use crate::vector::{Format, Ty};

pub struct Shape<'a> {
    pub nest: &'a Nest,
    pub format: Format,
    pub profile: &'static Profile,
    pub ty: Ty,
    pub extents: Axes<usize>,
    pub operands: [&'a Access; 2],
}

impl<'a> Shape<'a> {
    pub fn new(nest: &'a Nest, format: Format, profile: &'static Profile) -> Self {
        let product = nest.product.as_ref().expect("the nest has a product");
        let extents = nest.extents.iter().chain(&product.depth).copied().collect();
        let operands = [&product.left, &product.right];
        Self { nest, format, profile, ty: product.dtype.into(), extents, operands }
    }

    pub fn free(&self) -> Range<usize> {
        0..self.nest.extents.len()
    }

    pub fn depth(&self) -> Range<usize> {
        self.nest.extents.len()..self.extents.len()
    }

    pub fn is_free(&self, axis: usize) -> bool {
        self.free().contains(&axis)
    }

    pub fn stride(&self, side: usize, axis: usize) -> isize {
        self.operands[side].strides[axis]
    }

    pub fn varies(&self, side: usize, axis: usize) -> bool {
        self.stride(side, axis) != 0
    }

    /// How many elements of an operand a box of these extents reads, overlaps counted again.
    pub fn elements(&self, side: usize, extents: &[usize]) -> usize {
        (0..extents.len()).filter(|&axis| self.varies(side, axis)).map(|a| extents[a]).product()
    }

    pub fn points(&self, axes: Range<usize>) -> usize {
        self.extents[axes].iter().product()
    }
}
