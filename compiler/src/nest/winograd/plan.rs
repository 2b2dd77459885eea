//! Finds a 3 x 3 convolution in the strides of a product, cuts it into blocks and estimates its time.

use std::cmp::Reverse;

use graphc_ir::DType;
use graphc_ir::types::Axes;

use super::transform::{POINTS, TAPS, TILE, Tensor};
use crate::Target;
use crate::form::Nest;
use crate::nest::analysis;
use crate::nest::product::Shape;
use crate::nest::tiling::{grow, tile_count};
use crate::vector::{Format, Ty, Width};

/// The direct product is more precise, so it is kept unless this share of its time is enough.
const WORTHWHILE: f64 = 0.8;
/// The share of the peak that the products themselves reach.
const EFFICIENCY: f64 = 0.85;
/// A block is about this wide, and no deeper.
const BLOCK_SIDE: usize = 64;

/// Every field that is a number or a list of them names axes of the [`Shape`].
pub struct Plan<'a> {
    pub shape: Shape<'a>,
    /// The features, or for a weight's gradient the filter.
    pub result: Tensor,
    /// Which operand is the image.
    pub image: usize,
    /// The image's rows and columns, and the filter's.
    pub positions: [usize; 2],
    pub taps: [usize; 2],
    /// The image's channels and those of the features.
    pub channel: usize,
    pub feature: usize,
    /// The axes along which tiles lie: the batch, if there is one, and the positions.
    pub tiles: Axes<usize>,
    /// The extent of a tile along each axis, and of a block.
    pub tile: Axes<usize>,
    pub block: Axes<usize>,
    /// The estimated share of the direct product's time.
    pub share: f64,
}

impl<'a> Plan<'a> {
    /// `None` unless the nest is a convolution that gains by it.
    pub fn new(nest: &'a Nest, target: &Target) -> Option<Self> {
        let product = nest.product.as_ref()?;
        let threes = nest.extents.iter().chain(&product.depth).filter(|&&extent| extent == TAPS);
        if !target.winograd || product.dtype != DType::F32 || threes.count() < 2 {
            return None;
        }
        analysis::lane_type(nest)?;
        let shape = || Shape::new(nest, Format::new(target, Width::Wide(Ty::F32)), target.profile);
        let forms = [Tensor::Features, Tensor::Filter].into_iter();
        let mut forms = forms.flat_map(|result| [(result, 0), (result, 1)]);
        let mut plan = forms.find_map(|(result, image)| Self::recognise(shape(), result, image))?;
        plan.choose_block();
        plan.share = plan.estimate();
        (plan.share < WORTHWHILE).then_some(plan)
    }

    /// A window is a pair of axes that take the same step through the image, forward or backward.
    fn recognise(shape: Shape<'a>, result: Tensor, image: usize) -> Option<Self> {
        let (all, stride) = (0..shape.extents.len(), |axis| shape.stride(image, axis));
        // Which of the image, the filter and the features change along an axis.
        let tensors = |axis: usize| {
            let (other, own) = (shape.varies(1 - image, axis), shape.is_free(axis));
            let [filter, features] =
                if result == Tensor::Filter { [own, other] } else { [other, own] };
            [stride(axis) != 0, filter, features]
        };
        let along = |kind| all.clone().filter(move |&axis| tensors(axis) == kind);
        let (places, inputs) = (along([true, false, true]), along([true, true, false]));
        let mut windows: Axes<[usize; 2]> = (inputs.clone())
            .filter(|&tap| shape.extents[tap] == TAPS && stride(tap).abs() > 1)
            .filter_map(|tap| {
                Some([places.clone().find(|&at| stride(at) == stride(tap).abs())?, tap])
            })
            .collect();
        windows.sort_by_key(|&[position, _]| Reverse(stride(position)));
        windows.dedup_by_key(|[position, _]| *position);
        let &[.., [row, row_tap], [column, column_tap]] = &windows[..] else { return None };
        let channel = inputs.clone().find(|&axis| stride(axis) == 1)?;
        let feature = along([false, true, true]).max_by_key(|&axis| shape.extents[axis])?;
        let batch = places.filter(|axis| ![row, column].contains(axis));
        let batch = batch.max_by_key(|&axis| shape.extents[axis]);

        let mut tile = Axes::from_elem(1, shape.extents.len());
        (tile[row], tile[column], tile[row_tap], tile[column_tap]) = (TILE, TILE, TAPS, TAPS);
        (tile[channel], tile[feature]) = (shape.format.lanes(), shape.format.lanes());
        Some(Self {
            shape,
            result,
            image,
            positions: [row, column],
            taps: [row_tap, column_tap],
            channel,
            feature,
            tiles: batch.into_iter().chain([row, column]).collect(),
            block: tile.clone(),
            tile,
            share: 1.0,
        })
    }

    /// The operand that is not the image.
    pub fn other(&self) -> Tensor {
        if self.result == Tensor::Filter { Tensor::Features } else { Tensor::Filter }
    }

    /// The axes along which a tensor has its patches. Vectors run along the last.
    pub fn axes(&self, tensor: Tensor) -> Axes<usize> {
        match tensor {
            Tensor::Image => self.tiles.iter().copied().chain([self.channel]).collect(),
            Tensor::Filter => [self.channel, self.feature][..].into(),
            Tensor::Features => self.tiles.iter().copied().chain([self.feature]).collect(),
        }
    }

    /// The same without the last, which are the rows or the depth of the products.
    fn rows(&self, tensor: Tensor) -> Axes<usize> {
        self.axes(tensor).into_iter().filter(|&axis| axis != self.feature).collect()
    }

    /// How many vectors a box of a tensor has at each of the 36 points.
    pub fn vectors(&self, tensor: Tensor, extents: &[usize]) -> usize {
        let axes = self.axes(tensor);
        let [outer @ .., last] = &axes[..] else { unreachable!("a tensor has channels") };
        let rows = outer.iter().map(|&axis| extents[axis].div_ceil(self.step(axis)));
        rows.product::<usize>() * extents[*last].div_ceil(self.tile[*last])
    }

    /// From one patch to the next, along an axis that vectors do not run along.
    pub fn step(&self, axis: usize) -> usize {
        if axis == self.channel { 1 } else { self.tile[axis] }
    }

    /// A block's sums and its two operands fill the second-level cache. The operands are transformed
    /// anew for each block, which costs less the more rows and columns it has.
    fn choose_block(&mut self) {
        let (extents, lanes) = (self.shape.extents.clone(), self.shape.format.lanes());
        let room = self.shape.profile.near_bytes / 4 * 3 / (POINTS * POINTS * Ty::F32.bytes());
        let (rows, depth) = (self.rows(self.result), self.rows(self.other()));
        let unit = |axes: &[usize]| if axes == [self.channel] { lanes } else { 1 };
        let (row_unit, depth_unit) = (unit(&rows), unit(&depth));
        self.block = grow(&self.block, &extents, &rows, room / BLOCK_SIDE / row_unit);
        let height = tile_count(&self.tile, &self.block, &rows) * row_unit;
        let width = (room / height / BLOCK_SIDE).max(1) * BLOCK_SIDE.min(room);
        self.block = grow(&self.block, &extents, &[self.feature], width / lanes);
        let deepest = 2 * room / (height + self.block[self.feature]);
        self.block = grow(&self.block, &extents, &depth, deepest.min(BLOCK_SIDE) / depth_unit);
    }

    fn estimate(&self) -> f64 {
        let Shape { extents, format, profile, .. } = &self.shape;
        let vectors = |tensor| self.vectors(tensor, extents) as f64;
        let blocks = |axes: &[usize]| tile_count(&self.block, extents, axes) as f64;
        let transforms = vectors(Tensor::Image) * blocks(&[self.feature])
            + vectors(self.other()) * blocks(&self.rows(self.result))
            + vectors(self.result);
        let per_cycle = format.architecture.core().multiply_adds as f64 * EFFICIENCY;
        let cycles = |terms: usize| {
            terms as f64 * vectors(Tensor::Features) * extents[self.channel] as f64 / per_cycle
        };
        let places: usize = self.tiles.iter().map(|&axis| extents[axis]).product();
        let per_tile = places as f64 / tile_count(&self.tile, extents, &self.tiles) as f64;
        (cycles(POINTS * POINTS) + transforms * f64::from(profile.transform))
            / (cycles(TAPS * TAPS) * per_tile)
    }
}
