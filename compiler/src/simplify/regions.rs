//! Which pieces of an assembled tensor overlap, and which piece a view reads.

use std::collections::BTreeMap;

use graphc_ir::graph::{Region, View};
use graphc_ir::types::Axes;

use crate::index::gcd;

/// The positions `first, first + step, ..= last` of one axis. With one position, `step` is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Lattice {
    first: usize,
    last: usize,
    step: usize,
}

impl Lattice {
    fn is_apart(self, other: Self) -> bool {
        let step = gcd(self.step, other.step);
        self.last < other.first
            || other.last < self.first
            || !self.first.abs_diff(other.first).is_multiple_of(step)
    }

    fn holds(self, other: Self) -> bool {
        self.first <= other.first
            && other.last <= self.last
            && (other.first - self.first).is_multiple_of(self.step)
            && other.step.is_multiple_of(self.step)
    }
}

/// The positions of a piece exactly, or a superset of those that a view reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Footprint(Axes<Lattice>);

impl Footprint {
    pub fn of_view(view: &View, shape: &[usize]) -> Self {
        let point = |&start| Lattice { first: start, last: start, step: 0 };
        let mut axes: Axes<Lattice> = view.start.iter().map(point).collect();
        for (walk, &extent) in view.walks.iter().zip(shape).filter(|&(_, &extent)| extent > 1) {
            let Some(walk) = walk else { continue };
            let (lattice, step) = (&mut axes[walk.axis], walk.step.unsigned_abs());
            if walk.step < 0 {
                lattice.first -= step * (extent - 1);
            } else {
                lattice.last += step * (extent - 1);
            }
            lattice.step = gcd(lattice.step, step);
        }
        Self(axes)
    }

    pub fn of_piece(region: &Region, shape: &[usize]) -> Self {
        Self::of_view(&region.view(), shape)
    }

    pub fn is_apart(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(mine, theirs)| mine.is_apart(*theirs))
    }

    pub fn holds(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(mine, theirs)| mine.holds(*theirs))
    }
}

/// `view`, which reads only from `region`, as a view of the region's piece.
pub fn within(view: &View, region: &Region) -> View {
    let mut view = view.clone();
    for (axis, start) in view.start.iter_mut().enumerate() {
        *start = (*start - region.start[axis]) / region.step[axis];
    }
    for walk in view.walks.iter_mut().flatten() {
        walk.step /= region.step[walk.axis] as isize;
    }
    view
}

/// Footprints that are all apart, sorted along one axis so that a new one meets few of them.
pub struct Layer {
    axis: usize,
    longest: usize,
    by_first: BTreeMap<usize, Vec<Footprint>>,
}

impl Layer {
    /// Sorts along the axis of `shape` that `sample` takes the least of.
    pub fn new(sample: &Footprint, shape: &[usize]) -> Self {
        let room = |&axis: &usize| shape[axis] / (sample.0[axis].last - sample.0[axis].first + 1);
        let axis = (0..shape.len()).max_by_key(room).expect("a scalar is never made of pieces");
        Self { axis, longest: 0, by_first: BTreeMap::new() }
    }

    pub fn has_room_for(&self, footprint: &Footprint) -> bool {
        let Lattice { first, last, .. } = footprint.0[self.axis];
        let near = self.by_first.range(first.saturating_sub(self.longest)..=last);
        near.flat_map(|(_, others)| others).all(|other| other.is_apart(footprint))
    }

    pub fn insert(&mut self, footprint: Footprint) {
        let Lattice { first, last, .. } = footprint.0[self.axis];
        self.longest = self.longest.max(last - first);
        self.by_first.entry(first).or_default().push(footprint);
    }
}
