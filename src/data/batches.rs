//! Going through a data set a batch at a time.

use std::ops::Range;
use std::sync::Arc;

use graphc_ir::random;
use ndarray::{ArrayRef, ArrayViewD, Dimension};

use crate::Element;

/// Cuts a data set into batches, in order or shuffled anew for each epoch.
///
/// It holds no position. The batches of an epoch depend only on the seed and the epoch's number,
/// so a resumed run needs nothing but its step count to continue where it stopped.
///
/// ```
/// # use graphc::data::Batches;
/// let batches = Batches::new(10, 4).shuffled(7);
/// let sizes: Vec<usize> = batches.epoch(0).map(|batch| batch.indices().len()).collect();
/// assert_eq!(sizes, [4, 4, 2]);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Batches {
    examples: usize,
    size: usize,
    seed: Option<u64>,
    drop_last: bool,
}

impl Batches {
    /// Batches of `size` out of `examples`. The last of each epoch may be shorter.
    ///
    /// # Panics
    /// If `size` is 0.
    #[track_caller]
    pub fn new(examples: usize, size: usize) -> Self {
        assert!(size > 0, "a batch needs at least one example");
        Self { examples, size, seed: None, drop_last: false }
    }

    /// Gives each epoch an order of its own.
    #[must_use]
    pub fn shuffled(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Leaves out a short last batch.
    #[must_use]
    pub fn drop_last(self) -> Self {
        Self { drop_last: true, ..self }
    }

    /// How many batches an epoch has.
    pub fn per_epoch(&self) -> usize {
        if self.drop_last { self.examples / self.size } else { self.examples.div_ceil(self.size) }
    }

    /// The batches of one epoch, counted from 0.
    pub fn epoch(&self, epoch: usize) -> impl ExactSizeIterator<Item = Batch> + use<> {
        let (order, Self { examples, size, .. }) = (self.order(epoch), *self);
        (0..self.per_epoch()).map(move |index| {
            let start = index * size;
            Batch { order: Arc::clone(&order), range: start..start + size.min(examples - start) }
        })
    }

    /// The batches of epoch after epoch without end, leaving out the first `step` of them.
    pub fn starting_at(&self, step: usize) -> impl Iterator<Item = Batch> + use<> {
        let (batches, per_epoch) = (*self, self.per_epoch());
        let epochs = step.checked_div(per_epoch).map_or(0..0, |first| first..usize::MAX);
        epochs.flat_map(move |epoch| batches.epoch(epoch)).skip(step % per_epoch.max(1))
    }

    fn order(&self, epoch: usize) -> Arc<[usize]> {
        let mut order: Vec<usize> = (0..self.examples).collect();
        if let Some(seed) = self.seed {
            for last in (1..order.len()).rev() {
                let draw = random::uniform_f64(random::words(seed, epoch as u32, last as u32));
                order.swap(last, (draw * (last + 1) as f64) as usize);
            }
        }
        order.into()
    }
}

/// Which examples make up one batch.
#[derive(Clone, Debug)]
pub struct Batch {
    order: Arc<[usize]>,
    range: Range<usize>,
}

impl Batch {
    /// The examples' positions in the data set.
    pub fn indices(&self) -> &[usize] {
        &self.order[self.range.clone()]
    }

    /// The batch's rows of an array, as an argument for [`Model::run`](crate::Model::run), which
    /// gathers them without allocating.
    ///
    /// # Panics
    /// If the array's first axis is not as long as the data set.
    #[track_caller]
    pub fn of<'a, T: Element, D: Dimension>(&'a self, array: &'a ArrayRef<T, D>) -> Rows<'a, T> {
        let (examples, shape) = (self.order.len(), array.shape());
        assert!(shape.first() == Some(&examples), "{shape:?} does not hold {examples} examples");
        Rows { array: array.view().into_dyn(), indices: self.indices() }
    }
}

/// Chosen rows of an array: see [`Batch::of`].
#[derive(Clone, Debug)]
pub struct Rows<'a, T> {
    pub(crate) array: ArrayViewD<'a, T>,
    pub(crate) indices: &'a [usize],
}
