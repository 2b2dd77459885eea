//! Fits a product to the caches: what is packed, how it is blocked, and where its sums are finished.

use std::cmp::Reverse;

use graphc_ir::types::Axes;

use super::prefetch;
use super::register_tile::{RegisterTile, is_scattered};
use super::shape::Shape;
use crate::nest::analysis::{self, contains};
use crate::nest::tiling::{even_part, grow, tile_count};
use crate::target::LINE_BYTES;

/// A panel that fewer tiles read is neither packed nor fitted to the first-level cache.
const MANY_USES: usize = 6;
/// Steps of depth this far apart defeat the processor's own prefetching.
const SCATTERED_PITCH_BYTES: usize = 1 << 10;
/// A gathered block has a row for each KiB of its sums, up to this many.
const GATHERED_ROWS: usize = 256;
/// No register takes more terms than this, which bounds the rounding error.
const CHAIN: usize = 4096;
/// An epilogue of more instructions is not copied for every sum of the tile.
const SHORT_EPILOGUE: usize = 8;
/// The inner loop is unrolled to about this many multiply-adds.
const LOOP_TERMS: usize = 64;

/// A dense block in scratch memory.
#[derive(Clone, Debug)]
pub struct Layout {
    pub strides: Axes<isize>,
    pub bytes: usize,
}

/// The loops, from the outside: panels, blocks of rows, blocks of depth, tiles, depth.
#[derive(Clone, Debug)]
pub struct Plan {
    pub vector: usize,
    pub resident: usize,
    /// The axes of the result along which the resident operand changes, and the others.
    pub panel_axes: Axes<usize>,
    pub row_axes: Axes<usize>,
    pub depth_axes: Axes<usize>,
    /// Along the depth, this is what one round of the inner loop covers.
    pub tile: Axes<usize>,
    pub block: Axes<usize>,
    /// How many registers share each sum, taking the steps of the depth in turn.
    pub ways: usize,
    /// How much of the innermost depth lies between prefetches, if there are any.
    pub stretch: Option<usize>,
    /// Whether a tile starts by fetching the place where its sums go.
    pub fetches_sums: bool,
    /// The copy of the resident operand's panel, if one is made.
    pub packed: Option<Layout>,
    /// The copy of the other operand's block, if a block has several panels that share it.
    pub gathered: Option<Layout>,
    /// Where the sums of a block go, unless the epilogue takes them from the registers.
    pub staged: Option<Layout>,
}

/// How the caches are dealt out, in bytes.
impl Shape<'_> {
    /// A panel's share of the first level. Wider vectors need more for a useful depth.
    fn panel_room(&self) -> usize {
        self.profile.first_bytes / 4 * if self.format.is_avx512() { 3 } else { 2 }
    }

    /// Sums that only wait for their epilogue stay in the first level.
    fn stage_room(&self) -> usize {
        self.profile.first_bytes / 8 * 3
    }

    /// Those that wait between blocks of depth spill into the second.
    fn waiting_room(&self) -> usize {
        self.profile.first_bytes / 2 * 3
    }

    /// The sums of a gathered block take a quarter of the result's size, within these bounds.
    fn gathered_room(&self) -> usize {
        let (near, result) = (self.profile.near_bytes, self.points(self.free()) * self.ty.bytes());
        (result / 4).clamp(near / 16 * 5, 4 * near)
    }

    /// Lines a large power of two apart share their sets, so only those within this span stay cached.
    fn crowded_span(&self) -> usize {
        self.profile.near_bytes / 2
    }
}

impl Plan {
    pub fn new(shape: &Shape) -> Self {
        let mut plan = Self::of_tile(shape, RegisterTile::choose(shape));
        let packs = plan.should_pack(shape);
        plan.block_depth(shape, usize::MAX);
        if !(packs && plan.should_gather(shape)) {
            plan.block_depth(shape, plan.uncrowded_depth(shape));
        }
        if packs && plan.should_gather(shape) {
            plan.block_panels(shape);
        } else {
            plan.block_rows(shape);
        }
        plan.stretch = prefetch::stretch(shape, &plan);
        plan.fetches_sums = plan.cuts_depth(shape) && shape.is_free(plan.vector);
        if packs {
            let axes = plan.panel_axes.iter().chain(&plan.depth_axes).copied();
            let axes = axes.filter(|&a| shape.varies(plan.resident, a));
            plan.packed = Some(plan.layout(shape, &plan.one_panel(), axes));
        }
        plan
    }

    /// With vectors along the result's last axis, and nothing packed, staged or cut.
    pub fn in_cache(shape: &Shape) -> Self {
        let tile = RegisterTile::along(shape, shape.free().end - 1).expect("one sum always fits");
        let mut plan = Self::of_tile(shape, tile);
        shape.depth().for_each(|axis| plan.block[axis] = shape.extents[axis]);
        Self { fetches_sums: true, ..plan }
    }

    fn of_tile(shape: &Shape, tile: RegisterTile) -> Self {
        let RegisterTile { vector, resident, extents: tile, .. } = tile;
        let vector_last = |axes: &mut Axes<usize>| axes.sort_by_key(|&axis| axis == vector);
        let (mut panel_axes, row_axes) = shape.free().partition(|&a| shape.varies(resident, a));
        let mut depth_axes = shape.depth().collect();
        vector_last(&mut panel_axes);
        vector_last(&mut depth_axes);
        let mut plan = Self {
            vector,
            resident,
            panel_axes,
            row_axes,
            depth_axes,
            block: tile.clone(),
            tile,
            ways: 1,
            stretch: None,
            fetches_sums: false,
            packed: None,
            gathered: None,
            staged: None,
        };
        plan.unroll(shape);
        plan
    }

    pub fn scratch_bytes(&self) -> usize {
        self.packed
            .iter()
            .chain(&self.gathered)
            .chain(&self.staged)
            .map(|layout| layout.bytes)
            .sum()
    }

    /// A block with only one of its panels.
    pub fn one_panel(&self) -> Axes<usize> {
        let mut block = self.block.clone();
        self.panel_axes.iter().for_each(|&axis| block[axis] = self.tile[axis]);
        block
    }

    pub fn inner_axis(&self) -> usize {
        self.depth_axes[self.depth_axes.len() - 1]
    }

    pub fn cuts_depth(&self, shape: &Shape) -> bool {
        shape.depth().any(|axis| self.block[axis] < shape.extents[axis])
    }

    /// How many registers a tile's sums fill.
    fn sums(&self, shape: &Shape) -> usize {
        let unit = |axis| if axis == self.vector { shape.format.lanes() } else { 1 };
        shape.free().map(|axis| self.tile[axis].div_ceil(unit(axis))).product()
    }

    fn unroll(&mut self, shape: &Shape) {
        let (sums, inner) = (self.sums(shape), self.inner_axis());
        let unit = if inner == self.vector { shape.format.lanes() } else { 1 };
        let steps = shape.extents[inner].div_ceil(unit);
        let terms = match shape.format {
            format if format.is_wide() => LOOP_TERMS,
            // Each round ends by moving the sums back to their own registers.
            format if format.overwrites_factor() => LOOP_TERMS * 3 / 2,
            _ => LOOP_TERMS * 3 / 4,
        };
        let unrolled = even_part(steps, (terms / sums).min(8));
        let unrolled = if steps < 2 * unrolled { steps } else { unrolled };
        self.tile[inner] = shape.extents[inner].min(unrolled * unit);
        let in_flight = shape.format.architecture.core().sums_in_flight();
        if shape.points(shape.depth()) / unit >= 4 * in_flight {
            self.ways = (in_flight / sums).clamp(1, unrolled);
        }
    }

    /// The bytes of the resident operand for one tile of the result, and this much of the depth.
    fn panel_bytes(&self, shape: &Shape, depth: &[usize]) -> usize {
        let mut extents: Axes<usize> = depth.into();
        extents[shape.free()].copy_from_slice(&self.tile[shape.free()]);
        extents[self.vector] = extents[self.vector].next_multiple_of(shape.format.lanes());
        shape.elements(self.resident, &extents) * shape.ty.bytes()
    }

    fn should_pack(&self, shape: &Shape) -> bool {
        if is_scattered(shape, self.resident, self.vector) {
            return true;
        }
        if !shape.is_free(self.vector) || shape.varies(1 - self.resident, self.vector) {
            return false;
        }
        // A panel with gaps crowds into few sets of the caches, and is prefetched badly.
        let pitch = shape.stride(self.resident, self.inner_axis()).unsigned_abs();
        let uses = tile_count(&self.tile, &shape.extents, &self.row_axes);
        let is_small =
            shape.elements(self.resident, &shape.extents) * shape.ty.bytes() <= shape.panel_room();
        pitch > self.tile[self.vector]
            && uses >= MANY_USES
            && shape.points(shape.depth()) >= 32
            && !is_small
    }

    /// How much of the depth stays cached when the passing operand is read where it lies.
    fn uncrowded_depth(&self, shape: &Shape) -> usize {
        let pitch =
            shape.stride(1 - self.resident, self.inner_axis()).unsigned_abs() * shape.ty.bytes();
        let is_crowded = pitch > 0 && pitch.is_multiple_of(2048);
        if is_crowded { (shape.crowded_span() / pitch).max(64) } else { usize::MAX }
    }

    fn block_depth(&mut self, shape: &Shape, most: usize) {
        let uses = tile_count(&self.tile, &shape.extents, &self.row_axes);
        let unit = if shape.is_free(self.vector) { 1 } else { shape.format.lanes() };
        let round: usize = shape.depth().map(|axis| self.tile[axis].div_ceil(unit)).product();
        let mut rounds =
            (shape.panel_room() / self.panel_bytes(shape, &self.tile)).min(most / round);
        // A cut sends the sums through memory, which a panel that nearly fits does not repay.
        let stays_near = self.panel_bytes(shape, &shape.extents) <= shape.profile.near_bytes / 2;
        let is_read_in_place = (uses == 1 || (uses < MANY_USES && stays_near))
            && !is_scattered(shape, self.resident, self.vector);
        if is_read_in_place
            || tile_count(&self.tile, &shape.extents, &self.depth_axes) <= 2 * rounds
        {
            rounds = usize::MAX;
        }
        self.block = grow(
            &self.tile,
            &shape.extents,
            &self.depth_axes,
            rounds.min(CHAIN * self.ways / round),
        );
    }

    /// Whether the passing operand is too large or too scattered to be read anew for each panel.
    fn should_gather(&self, shape: &Shape) -> bool {
        let (passing, bytes) = (1 - self.resident, shape.ty.bytes());
        let Some(&row) = self.row_axes.last().filter(|_| self.panel_axes[..] == [self.vector])
        else {
            return false;
        };
        let pitch = shape.stride(passing, self.inner_axis()).unsigned_abs() * bytes;
        let is_scattered = shape.stride(passing, row) == 1 && pitch >= SCATTERED_PITCH_BYTES;
        let size = shape.elements(passing, &shape.extents) * bytes;
        // A convolution's windows overlap, so it is smaller than it looks.
        let is_large = self.depth_axes.len() == 1 && size > 2 * shape.profile.near_bytes;
        self.cuts_depth(shape)
            && !shape.varies(passing, self.vector)
            && shape.extents[self.vector] > self.tile[self.vector]
            && (is_large || (is_scattered && size > shape.crowded_span()))
    }

    /// Makes a block of several panels, which all read one copy of the passing operand's part.
    fn block_panels(&mut self, shape: &Shape) {
        let (passing, bytes) = (1 - self.resident, shape.ty.bytes());
        let sums_bytes = shape.gathered_room();
        let most_rows = GATHERED_ROWS.min(sums_bytes >> 10);
        let rows: usize = self.row_axes.iter().map(|&axis| self.tile[axis]).product();
        self.block = grow(&self.block, &shape.extents, &self.row_axes, most_rows / rows);
        let rows: usize = self.row_axes.iter().map(|&axis| self.block[axis]).product();
        let panels = sums_bytes / (rows * self.tile[self.vector] * bytes);
        self.block = grow(&self.block, &shape.extents, &self.panel_axes, panels);
        self.staged =
            Some(spread(&self.block, &[&self.row_axes[..], &self.panel_axes].concat(), bytes));

        let mut axes: Axes<usize> =
            (0..shape.extents.len()).filter(|&axis| shape.varies(passing, axis)).collect();
        // With the depth innermost, a tile uses all of each line that it fetches.
        axes.sort_by_key(|&axis| {
            (!shape.is_free(axis), Reverse(shape.stride(passing, axis).abs()))
        });
        self.gathered = Some(spread(&self.block, &axes, bytes));
    }

    fn block_rows(&mut self, shape: &Shape) {
        let nest = shape.nest;
        let runs_along =
            |access: &crate::form::Access| matches!(access.strides[self.vector], 0 | 1);
        let in_lanes = shape.is_free(self.vector)
            && analysis::accesses(nest).all(|(access, _)| runs_along(access))
            && !contains(analysis::sequential_axes(nest, shape.ty), self.vector);
        let cuts_depth = self.cuts_depth(shape);
        if in_lanes && !cuts_depth && analysis::size(nest) <= SHORT_EPILOGUE {
            return;
        }
        let axes: Axes<usize> = self.row_axes.iter().chain(&self.panel_axes).copied().collect();
        let tile_bytes = self.layout(shape, &self.block, axes.iter().copied()).bytes;
        let room = match (cuts_depth, in_lanes) {
            (true, _) => shape.waiting_room(),
            (false, true) => tile_bytes,
            (false, false) => shape.stage_room(),
        };
        self.block = grow(&self.block, &shape.extents, &self.row_axes, room / tile_bytes);
        self.staged = Some(self.layout(shape, &self.block, axes.into_iter()));
    }

    /// Lays out a block along `axes`, outermost first, with whole vectors innermost.
    fn layout(&self, shape: &Shape, block: &[usize], axes: impl Iterator<Item = usize>) -> Layout {
        let mut axes: Axes<usize> = axes.collect();
        axes.sort_by_key(|&axis| axis == self.vector);
        let mut block: Axes<usize> = block.into();
        block[self.vector] = block[self.vector].next_multiple_of(shape.format.lanes());
        dense(&block, &axes, shape.ty.bytes())
    }
}

fn dense(block: &[usize], axes: &[usize], bytes: usize) -> Layout {
    let mut strides = Axes::from_elem(0, block.len());
    let mut elements = 1;
    for &axis in axes.iter().rev() {
        strides[axis] = elements as isize;
        elements *= block[axis];
    }
    Layout { strides, bytes: (elements * bytes).next_multiple_of(LINE_BYTES) }
}

/// Gives the innermost axis an odd number of lines, so that the rows use every set of a cache.
fn spread(block: &[usize], axes: &[usize], bytes: usize) -> Layout {
    let mut block: Axes<usize> = block.into();
    if let Some(&inner) = axes.last() {
        block[inner] = ((block[inner] * bytes).div_ceil(LINE_BYTES) | 1) * LINE_BYTES / bytes;
    }
    dense(&block, axes, bytes)
}
