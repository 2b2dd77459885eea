//! Index arithmetic: which elements of a tensor a view reads or a piece replaces.

use crate::types::Axes;

/// One step along an axis of a view moves `step` along `axis` of its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Walk {
    pub axis: usize,
    pub step: isize,
}

/// An affine map from the positions of a view to those of its source.
///
/// Two axes walk the same source axis only in the sliding windows that `simplify` makes, so
/// differentiation never meets that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// The source position of the view's first element.
    pub start: Axes<usize>,
    /// For each axis of the view; `None` repeats the source along it.
    pub walks: Axes<Option<Walk>>,
}

impl View {
    pub fn identity(rank: usize) -> Self {
        Self::of_axes(rank, (0..rank).map(Some))
    }

    /// Each axis of the view is a whole axis of the source, or a repetition.
    pub fn of_axes(source_rank: usize, axes: impl IntoIterator<Item = Option<usize>>) -> Self {
        let walk = |axis| Walk { axis, step: 1 };
        Self {
            start: Axes::from_elem(0, source_rank),
            walks: axes.into_iter().map(|axis| axis.map(walk)).collect(),
        }
    }

    /// The view of this one's source that equals `outer` taken of this one.
    pub fn then(&self, outer: &Self) -> Self {
        let mut start = self.start.clone();
        for (walk, &skipped) in self.walks.iter().zip(&outer.start) {
            if let Some(Walk { axis, step }) = *walk {
                start[axis] = start[axis].wrapping_add_signed(step * skipped as isize);
            }
        }
        let through = |outer: Walk| {
            self.walks[outer.axis].map(|inner| Walk { step: inner.step * outer.step, ..inner })
        };
        Self { start, walks: outer.walks.iter().map(|walk| walk.and_then(through)).collect() }
    }
}

/// Element `i` of a piece lies at `start + i * step` on each axis. The piece gives the extents.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    pub start: Axes<usize>,
    pub step: Axes<usize>,
}

impl Region {
    /// A region that leaves no gaps.
    pub fn dense(start: &[usize]) -> Self {
        Self { start: start.into(), step: Axes::from_elem(1, start.len()) }
    }

    /// The view that reads this region.
    pub fn view(&self) -> View {
        let walk = |(axis, &step)| Some(Walk { axis, step: step as isize });
        View { start: self.start.clone(), walks: self.step.iter().enumerate().map(walk).collect() }
    }
}
