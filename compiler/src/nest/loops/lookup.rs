//! Nests that gather or scatter whole rows of a large table.
//!
//! No processor can guess the next row, so each round fetches the rows of a later one. A scatter
//! that is shared among threads also skips the rounds whose row is another thread's.

use std::ops::Range;

use graphc_ir::types::Axes;

use crate::Profile;
use crate::form::{Access, ExprKind, Indirect, Mode, Nest, Reach};
use crate::nest::analysis;
use crate::nest::writer::{Motion, Writer};
use crate::target::LINE_BYTES;
use crate::vector::{Areg, Cache, ScalarOp};

/// About how many lines are on their way at once, and the most that are fetched of one row.
const IN_FLIGHT: usize = 64;
const MOST_LINES: usize = 16;
const FARTHEST: usize = 64;

/// An access that is moved by an index which the nest loads.
struct Lookup<'a> {
    access: &'a Access,
    indirect: &'a Indirect,
    index: &'a Access,
    element_bytes: usize,
    /// The bytes that follow each other from the place that the index gives.
    row_bytes: usize,
}

pub struct Lookups<'a> {
    nest: &'a Nest,
    /// The leading axes, along which an index changes. One position on them is a round.
    outer: usize,
    fetched: Vec<Lookup<'a>>,
    /// The scatter, if it keeps to some of its rows.
    kept: Option<(Lookup<'a>, Range<usize>)>,
}

impl<'a> Lookup<'a> {
    fn new(nest: &'a Nest, reach: &Reach<'a>) -> Option<Self> {
        let (access, indirect, element_bytes) =
            (reach.access, reach.indirect?, reach.dtype.bytes());
        let ExprKind::Load(index) = &nest.body[indirect.index.index()].kind else { return None };
        let inner = (0..nest.extents.len()).rev().take_while(|&axis| index.strides[axis] == 0);
        let row = inner.fold(1, |row, axis| match access.strides[axis] == row as isize {
            true => row * nest.extents[axis],
            false => row,
        });
        Some(Self { access, indirect, index, element_bytes, row_bytes: row * element_bytes })
    }

    fn outer(&self) -> usize {
        self.index.strides.iter().rposition(|&stride| stride != 0).map_or(0, |axis| axis + 1)
    }

    fn is_large(&self, profile: &Profile) -> bool {
        self.row_bytes >= profile.line_bytes
            && self.row_bytes.saturating_mul(self.indirect.extent) > 2 * profile.near_bytes
    }

    /// The index of the round that is `ahead` further along `axis`.
    fn index(&self, writer: &mut Writer, axis: usize, ahead: usize) -> Areg {
        let stride = self.index.strides.get(axis).map_or(0, |&stride| stride as i64);
        let at =
            writer.pointer(self.index.arg).plus(ahead as i64 * stride * size_of::<i64>() as i64);
        writer.code.load_integer(at)
    }

    fn lines(&self) -> usize {
        // A row that is not made of whole lines may start inside one.
        (self.row_bytes.div_ceil(LINE_BYTES)
            + usize::from(!self.row_bytes.is_multiple_of(LINE_BYTES)))
        .min(MOST_LINES)
    }

    /// The address need not be valid, so the index is not clamped.
    fn fetch(&self, writer: &mut Writer, axis: usize, ahead: usize) {
        let (row, first) = (self.index(writer, axis, ahead), writer.pointer(self.access.arg));
        let [per_row, per_round] = [self.indirect.stride, self.access.strides[axis]]
            .map(|stride| stride as i64 * self.element_bytes as i64);
        let start = writer.code.scalar(ScalarOp::Mul, row, per_row);
        writer.code.advance(start, first.base);
        for line in 0..self.lines() {
            let offset = (line * LINE_BYTES).min(self.row_bytes - 1) as i64;
            writer
                .code
                .prefetch(start.at(first.offset + ahead as i64 * per_round + offset), Cache::L2);
        }
    }
}

/// The rows of the table, if the nest scatters to a large one and could keep to some of them.
pub fn scattered_rows(nest: &Nest, profile: &Profile) -> Option<usize> {
    scatter(nest).filter(|lookup| lookup.is_large(profile)).map(|lookup| lookup.indirect.extent)
}

fn scatter(nest: &Nest) -> Option<Lookup<'_>> {
    let scatters = matches!(nest.stores[..], [ref only] if matches!(only.mode, Mode::Scatter(..)));
    scatters.then(|| Lookup::new(nest, nest.reaches().last()?))?
}

impl<'a> Lookups<'a> {
    /// `None` if plain loops do as well.
    pub fn new(nest: &'a Nest, prefetches: bool, profile: &Profile) -> Option<Self> {
        let kept = nest.target_rows.clone().map(|rows| {
            (scatter(nest).expect("only a scatter with a loaded index is cut by its rows"), rows)
        });
        let reaches = nest.reaches();
        let all = reaches.iter().filter_map(|reach| Lookup::new(nest, reach));
        let mut fetched: Vec<_> = all.filter(|each| prefetches && each.is_large(profile)).collect();
        let outer =
            fetched.iter().chain(kept.iter().map(|(lookup, _)| lookup)).map(Lookup::outer).max()?;
        fetched.retain(|lookup| outer > 0 && lookup.outer() == outer);
        let are_apart =
            analysis::reduced_axes(nest) & ((1 << outer) - 1) == 0 && nest.running_axis().is_none();
        are_apart.then_some(Self { nest, outer, fetched, kept })
    }

    /// `inner` writes one round.
    pub fn write(&self, writer: &mut Writer, inner: impl Fn(&mut Writer, &Nest)) {
        let mut round = self.nest.clone();
        round.extents[..self.outer].fill(1);
        let Some(axis) = self.outer.checked_sub(1) else {
            return self.if_kept(writer, 0, 0, |writer| inner(writer, &round));
        };
        let (extent, motion) =
            (self.nest.extents[axis], Motion::new(analysis::accesses(self.nest)));
        let ahead = self.distance().min(extent - 1);
        let (axes, ones): (Axes<usize>, _) = ((0..axis).collect(), vec![1; axis]);
        writer.walk(&motion, &axes, &self.nest.extents, &ones, &mut |writer, _| {
            // The last rounds have no later index to read.
            for (first, count, fetches) in
                [(0, extent - ahead, ahead > 0), (extent - ahead, ahead, false)]
            {
                writer.shift(&motion, axis, first as i64);
                writer.split(&motion, axis, count, 1, &mut |writer, _| {
                    if fetches {
                        self.if_kept(writer, axis, ahead, |writer| {
                            self.fetched.iter().for_each(|lookup| lookup.fetch(writer, axis, ahead))
                        });
                    }
                    self.if_kept(writer, axis, 0, |writer| inner(writer, &round));
                });
                writer.shift(&motion, axis, -(first as i64));
            }
        });
    }

    /// How many rounds ahead rows are fetched.
    fn distance(&self) -> usize {
        let lines: usize = self.fetched.iter().map(Lookup::lines).sum();
        let skipped = self.kept.as_ref().map_or(1, |(all, own)| all.indirect.extent / own.len());
        IN_FLIGHT.checked_div(lines).map_or(0, |rounds| (rounds.max(2) * skipped).min(FARTHEST))
    }

    fn if_kept(
        &self,
        writer: &mut Writer,
        axis: usize,
        ahead: usize,
        then: impl FnOnce(&mut Writer),
    ) {
        let Some((lookup, rows)) = &self.kept else { return then(writer) };
        let (mut index, code) = (lookup.index(writer, axis, ahead), &mut writer.code);
        // An index beyond the table counts as its nearest row.
        if rows.start == 0 {
            index = code.scalar(ScalarOp::Max, index, 0);
        }
        if rows.end == lookup.indirect.extent {
            index = code.scalar(ScalarOp::Min, index, rows.end as i64 - 1);
        }
        code.advance(index, -(rows.start as i64));
        writer.if_below(index, rows.len(), then);
    }
}
