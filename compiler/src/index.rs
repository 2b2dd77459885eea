//! Arithmetic on shapes, views and strides that several passes share.

use graphc_ir::graph::{View, Walk};
use graphc_ir::types::Axes;

/// Axes of two shapes that hold the same elements. Axes of extent 1 belong to no run.
pub struct AxisRun {
    pub from: Axes<usize>,
    pub to: Axes<usize>,
    pub extent: usize,
}

/// The shortest runs into which a reshape falls. The shapes have the same, non-zero size.
pub fn matching_runs(from: &[usize], to: &[usize]) -> Vec<AxisRun> {
    let mut from_axes = (0..from.len()).filter(|&axis| from[axis] > 1);
    let mut to_axes = (0..to.len()).filter(|&axis| to[axis] > 1);
    let mut runs = Vec::new();
    while let Some(first) = from_axes.next() {
        let mut run = AxisRun { from: [first][..].into(), to: Axes::new(), extent: from[first] };
        let mut matched = 1;
        while matched != run.extent {
            if matched < run.extent {
                let axis = to_axes.next().expect("a reshape keeps the size");
                matched *= to[axis];
                run.to.push(axis);
            } else {
                let axis = from_axes.next().expect("a reshape keeps the size");
                run.extent *= from[axis];
                run.from.push(axis);
            }
        }
        runs.push(run);
    }
    runs
}

/// Where a tensor's elements lie, in elements from the start of its buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strided {
    pub offset: usize,
    /// 0 for an axis of extent 1.
    pub strides: Axes<isize>,
}

impl Strided {
    /// With no gaps, and the axes in `order` from outermost to innermost.
    pub fn dense(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut strides = Axes::from_elem(0, shape.len());
        let mut stride = 1;
        for axis in order.rev().filter(|&axis| shape[axis] > 1) {
            strides[axis] = stride;
            stride *= shape[axis] as isize;
        }
        Self { offset: 0, strides }
    }

    pub fn row_major(shape: &[usize]) -> Self {
        Self::dense(shape, 0..shape.len())
    }

    pub fn through(&self, view: &View) -> Self {
        let skipped: isize =
            view.start.iter().zip(&self.strides).map(|(&at, s)| at as isize * s).sum();
        let stride =
            |walk: &Option<Walk>| walk.map_or(0, |walk| walk.step * self.strides[walk.axis]);
        Self {
            offset: self.offset.wrapping_add_signed(skipped),
            strides: view.walks.iter().map(stride).collect(),
        }
    }

    /// The same memory after a reshape that only merges axes, if they lie one after another.
    pub fn merged(&self, from: &[usize], to: &[usize]) -> Option<Self> {
        let mut strides = Axes::from_elem(0, to.len());
        for run in matching_runs(from, to) {
            let adjoin = |pair: &[usize]| {
                self.strides[pair[0]] == self.strides[pair[1]] * from[pair[1]] as isize
            };
            if !run.from.windows(2).all(adjoin) {
                return None;
            }
            strides[run.to[0]] = self.strides[*run.from.last()?];
        }
        Some(Self { offset: self.offset, strides })
    }

    /// The axes that move, from outermost to innermost.
    pub fn order(&self) -> Axes<usize> {
        let mut order: Axes<usize> =
            (0..self.strides.len()).filter(|&axis| self.strides[axis] != 0).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].unsigned_abs()));
        order
    }
}

/// Whether a view of shape `extents` reads no element twice.
pub fn is_injective(view: &View, extents: &[usize]) -> bool {
    let mut walks: Axes<(usize, usize, usize)> = Axes::new();
    for (walk, &extent) in view.walks.iter().zip(extents).filter(|&(_, &extent)| extent > 1) {
        let Some(walk) = walk else { return false };
        walks.push((walk.axis, walk.step.unsigned_abs(), extent));
    }
    walks.sort_unstable();
    walks.windows(2).all(|pair| pair[0].0 != pair[1].0 || pair[0].1 * pair[0].2 <= pair[1].1)
}

/// The boxes, as start and shape, that lie around a block of a tensor. The largest come first.
pub fn margins(
    whole: &[usize],
    start: &[usize],
    block: &[usize],
    order: &[usize],
) -> Vec<(Axes<usize>, Axes<usize>)> {
    let mut margins = Vec::new();
    let (mut corner, mut shape) = (Axes::from_elem(0, whole.len()), Axes::from(whole));
    for &axis in order {
        let end = start[axis] + block[axis];
        for (first, extent) in [(0, start[axis]), (end, whole[axis] - end)] {
            (corner[axis], shape[axis]) = (first, extent);
            if extent > 0 {
                margins.push((corner.clone(), shape.clone()));
            }
        }
        (corner[axis], shape[axis]) = (start[axis], block[axis]);
    }
    margins
}

pub fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
