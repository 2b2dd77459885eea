//! Fetches what a product will need next while its arithmetic runs.
//!
//! A processor keeps only about ten lines in flight, so a burst of prefetches stalls as a load
//! would. The depth is therefore cut into stretches, and each stretch starts with a few of them.

use super::plan::Plan;
use super::shape::Shape;
use crate::form::Access;
use crate::nest::analysis;
use crate::nest::body::address;
use crate::nest::tiling::{even_part, points, tile_count};
use crate::nest::writer::Writer;
use crate::target::LINE_BYTES;
use crate::vector::{Builder, Cache, Mem};

/// The fewest and the most steps of the depth that a stretch aims to cover.
const STRETCH: (usize, usize) = (16, 64);
/// No stretch starts with more prefetches than this for one operand.
const MOST_LINES: usize = 8;
/// More accesses than this would not leave the inner loop its address registers.
const MOST_RESULT_STREAMS: usize = 4;

/// The lines to fetch at the start of each stretch.
#[derive(Clone)]
pub struct Stream {
    at: Mem,
    offsets: Vec<i64>,
    per_stretch: i64,
    cache: Cache,
}

impl Stream {
    pub fn fetch(&self, code: &mut Builder) {
        for &offset in &self.offsets {
            code.prefetch(self.at.plus(offset), self.cache);
        }
        code.advance(self.at.base, self.per_stretch);
    }
}

/// The resident operand's next panel, of which each tile of a block fetches its share.
pub struct NextPanel {
    stream: Stream,
    per_tile: i64,
}

impl NextPanel {
    pub fn new(writer: &mut Writer, shape: &Shape, plan: &Plan, block: &[usize]) -> Option<Self> {
        let (stretch, vector, bytes) = (plan.stretch?, plan.vector, shape.ty.bytes());
        let operand = shape.operands[plan.resident];
        let (depth, across) = (plan.inner_axis(), operand.strides[vector] as i64 * bytes as i64);
        let along = operand.strides[depth] as i64 * bytes as i64;
        let elements = shape.elements(plan.resident, &shape.extents);
        let ahead = match is_in_panels(shape, plan) {
            _ if is_near(shape, elements) => return None,
            true => (shape.elements(plan.resident, &plan.one_panel()) * bytes) as i64,
            false if shape.extents[vector] <= plan.tile[vector] => return None,
            false => plan.tile[vector] as i64 * across,
        };
        // The part of the panel that a stretch covers is a few runs of neighbouring elements.
        let (run, runs, pitch) = match (operand.strides[vector], operand.strides[depth]) {
            (1, _) => (plan.tile[vector], stretch, along),
            (_, 1) => (stretch, plan.tile[vector], across),
            _ => return None,
        };
        let share = runs.div_ceil(tile_count(&plan.tile, block, &plan.row_axes));
        let offsets = lines(run * bytes, share, pitch);
        let first = writer.pointer(operand.arg).plus(ahead);
        let at = copy(&mut writer.code, first);
        let stream = Stream { at, offsets, per_stretch: stretch as i64 * along, cache: Cache::L2 };
        Some(Self { stream, per_tile: share as i64 * pitch })
    }

    pub fn next_share(&self, code: &mut Builder) -> Stream {
        let at = copy(code, self.stream.at);
        code.advance(self.stream.at.base, self.per_tile);
        Stream { at, ..self.stream.clone() }
    }
}

/// Whether the resident operand lies in the very order that it is read, as a packed weight does.
fn is_in_panels(shape: &Shape, plan: &Plan) -> bool {
    let mut axes = plan.depth_axes.iter().chain([&plan.vector]).rev();
    let dense = axes.try_fold(1, |size, &axis| {
        (shape.stride(plan.resident, axis) == size as isize).then(|| size * shape.extents[axis])
    });
    dense.is_some() && shape.extents[plan.vector] == plan.tile[plan.vector]
}

/// How much of the innermost axis of the depth a stretch covers, if it pays to prefetch at all.
pub fn stretch(shape: &Shape, plan: &Plan) -> Option<usize> {
    let depth = plan.inner_axis();
    let (round, rounds) = (plan.tile[depth], plan.block[depth] / plan.tile[depth]);
    // Packed weights come from far away, and a few tiles must fetch all of the next panel.
    let is_packed =
        is_in_panels(shape, plan) && !is_near(shape, shape.elements(plan.resident, &shape.extents));
    let steps =
        if is_packed { STRETCH.0 } else { (plan.block[depth] / 2).clamp(STRETCH.0, STRETCH.1) };
    let stretch = even_part(rounds.max(1), steps.div_ceil(round)) * round;
    let is_plain = shape.format.is_wide()
        && shape.is_free(plan.vector)
        && (is_packed || shape.depth().len() == 1);
    (is_plain && plan.block[depth] >= 2 * stretch).then_some(stretch)
}

/// What the epilogue of a tile will read and write. Its pointers must be at that tile.
pub fn results(writer: &mut Writer, shape: &Shape, plan: &Plan, tile: &[usize]) -> Vec<Stream> {
    let (Some(stretch), Some(&row)) = (plan.stretch, plan.row_axes.last()) else {
        return Vec::new();
    };
    let bytes = shape.ty.bytes();
    if is_near(shape, shape.points(shape.free())) || shape.depth().len() > 1 {
        return Vec::new();
    }
    let share = tile[row].div_ceil((tile[plan.inner_axis()] / stretch).max(1));
    let is_stream = |&(access, size): &(&Access, usize)| {
        size == bytes && access.strides[plan.vector] == 1 && access.strides[row] != 0
    };
    let streams = analysis::accesses(shape.nest).filter(is_stream).take(MOST_RESULT_STREAMS);
    let stream = |(access, _): (&Access, usize)| {
        let (pitch, first) =
            (access.strides[row] as i64 * bytes as i64, writer.pointer(access.arg));
        let offsets = lines(tile[plan.vector] * bytes, share, pitch);
        // Another core may still hold a weight that it has read, and a store would wait for it.
        let (per_stretch, cache) = (share as i64 * pitch, Cache::ToWrite);
        Stream { at: copy(&mut writer.code, first), offsets, per_stretch, cache }
    };
    streams.map(stream).collect()
}

/// Fetches the sums that a tile will add to. Those of a whole block overflow the nearest cache.
pub fn waiting_sums(
    writer: &mut Writer,
    shape: &Shape,
    plan: &Plan,
    sums: &Access,
    tile: &[usize],
) {
    let bytes = shape.ty.bytes();
    for line in points(&tile[shape.free()], Some(plan.vector), LINE_BYTES / bytes) {
        let at = address(writer, sums, bytes, &line);
        writer.code.prefetch(at, Cache::ToWrite);
    }
}

/// Whether a tensor is likely to be in the second-level cache already.
fn is_near(shape: &Shape, elements: usize) -> bool {
    elements * shape.ty.bytes() < shape.profile.near_bytes / 8
}

/// The offsets of the lines in `runs` runs of `bytes` each.
fn lines(bytes: usize, runs: usize, pitch: i64) -> Vec<i64> {
    let run =
        |run: usize| (0..bytes).step_by(LINE_BYTES).map(move |at| run as i64 * pitch + at as i64);
    (0..runs).flat_map(run).take(MOST_LINES).collect()
}

fn copy(code: &mut Builder, pointer: Mem) -> Mem {
    code.integer(pointer.base).at(pointer.offset)
}
