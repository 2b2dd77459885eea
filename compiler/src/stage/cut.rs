//! What a kernel looks like when it is cut along each of its axes.

use graphc_ir::types::Axes;
use smallvec::SmallVec;

use super::cost::Model;
use crate::form::{Address, Buffer, BufferId, Kernel, Mode, Nest, Purpose, Reach, Store, Work};
use crate::target::LINE_BYTES;

/// The widest tile of a product, in lines.
const TILE_LINES: usize = 4;

/// A kernel that has no stage yet.
pub struct Pending {
    pub kernel: Kernel,
    /// One for each argument that is an address.
    pub touches: Vec<Touch>,
    pub cuts: Vec<Cut>,
    /// Nanoseconds of arithmetic on one thread.
    pub work: f64,
    /// The bytes that are alive during it in the schedule as it came.
    pub live: usize,
    /// If what it writes must never exist whole, the fewest bytes of it that a block can have.
    pub tile_bytes: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Touch {
    pub arg: usize,
    pub buffer: BufferId,
    pub writes: bool,
    /// How much of the buffer it uses.
    pub bytes: usize,
    /// An operand of a product that is rearranged before each use.
    pub is_packed: bool,
    /// It stores every element of the buffer, each at a point of its own.
    pub fills: bool,
}

pub struct Cut {
    /// One of [`Nest::all_extents`].
    pub axis: usize,
    pub extent: usize,
    /// Shares and blocks are multiples of this many positions.
    pub granule: usize,
    /// If the kernel sums along the axis, the bytes of one thread's partial sums.
    pub partial_bytes: Option<usize>,
    /// For each touch.
    pub moves: SmallVec<[Move; 6]>,
}

/// What a step along the cut's axis does to one touch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Move {
    /// Every block uses the same bytes.
    Shared,
    /// The buffer has an axis of the cut's extent and this stride in bytes, and each position of
    /// the cut keeps to the same position of that axis.
    Rows(usize),
    Other,
    /// It belongs to the kernel that totals the partial sums.
    InTotal,
}

impl Pending {
    pub fn new(kernel: Kernel, live: usize, buffers: &[Buffer], model: &Model) -> Self {
        let whole = |arg: usize| {
            let Address { buffer, is_written: writes, .. } = kernel.args[arg].address()?;
            Some(Touch {
                arg,
                buffer,
                writes,
                bytes: buffers[buffer.index()].bytes,
                is_packed: false,
                fills: false,
            })
        };
        let work = model.work(&kernel);
        let Work::Nest(nest) = &kernel.work else {
            let touches = (0..kernel.args.len()).filter_map(whole).collect();
            return Self { touches, cuts: Vec::new(), work, live, kernel, tile_bytes: None };
        };
        let (extents, reaches) = (nest.all_extents(), nest.reaches());
        let touch = |reach: &Reach| {
            let whole = whole(reach.access.arg).expect("loads and stores have addresses");
            let across = nest.extents.len().checked_sub(1).map(|axis| reach.access.strides[axis]);
            let is_plain = reach.indirect.is_none() && nest.running_axis().is_none();
            let reached = reach.bytes(&extents);
            Touch {
                bytes: whole.bytes.min(reached),
                fills: reach.purpose == Purpose::Store && is_plain && reached == whole.bytes,
                is_packed: reach.purpose == Purpose::Operand
                    && !matches!(across, None | Some(0 | 1)),
                ..whole
            }
        };
        let touches: Vec<Touch> = reaches.iter().map(touch).collect();
        let cutter = Cutter {
            kernel: &kernel,
            nest,
            extents: &extents,
            reaches: &reaches,
            touches: &touches,
            buffers,
        };
        let cuts = (0..extents.len()).filter_map(|axis| cutter.cut(axis)).collect();
        Self { touches, cuts, work, live, kernel, tile_bytes: None }
    }

    pub fn has_product(&self) -> bool {
        matches!(&self.kernel.work, Work::Nest(nest) if nest.product.is_some())
    }

    pub fn read_bytes(&self) -> usize {
        self.touches.iter().filter(|touch| !touch.writes).map(|touch| touch.bytes).sum()
    }

    pub fn written_bytes(&self) -> usize {
        self.touches.iter().filter(|touch| touch.writes).map(|touch| touch.bytes).sum()
    }
}

struct Cutter<'a> {
    kernel: &'a Kernel,
    nest: &'a Nest,
    extents: &'a Axes<usize>,
    reaches: &'a [Reach<'a>],
    touches: &'a [Touch],
    buffers: &'a [Buffer],
}

impl Cutter<'_> {
    fn cut(&self, axis: usize) -> Option<Cut> {
        let is_ordered = |store: &Store| match store.mode {
            Mode::Cumulative { axis: along, .. } => along == axis,
            Mode::Scatter(..) => store.access.strides[axis] == 0,
            _ => false,
        };
        if self.nest.stores.iter().any(is_ordered) {
            return None;
        }
        let in_depth = axis >= self.nest.extents.len();
        let in_total = |reach: &Reach| {
            if in_depth {
                reach.purpose != Purpose::Operand
            } else {
                reach.purpose == Purpose::Reduce && reach.access.strides[axis] == 0
            }
        };
        let each = || self.reaches.iter().zip(self.touches);
        let moves =
            each().map(
                |(reach, touch)| {
                    if in_total(reach) { Move::InTotal } else { self.step(reach, touch, axis) }
                },
            );
        let partial_bytes = match &self.nest.product {
            Some(product) if in_depth => {
                self.nest.extents.iter().product::<usize>() * product.dtype.bytes()
            }
            _ => each().filter(|(reach, _)| in_total(reach)).map(|(_, touch)| touch.bytes).sum(),
        };
        let extent = self.extents[axis];
        let largest = self.touches.iter().map(|touch| touch.bytes).max().unwrap_or(0);
        let is_inner = |(reach, touch): &(&Reach, &Touch)| {
            reach.access.strides.get(axis).is_some_and(|stride| stride.abs() == 1)
                && touch.bytes * 16 >= largest
        };
        // Threads never share a line of the cache, or a vector.
        let lanes =
            each().filter(is_inner).map(|(reach, _)| LINE_BYTES / reach.dtype.bytes().max(4)).max();
        let granule = match lanes {
            Some(lanes) if self.nest.product.is_some() && extent >= 2 * TILE_LINES * lanes => {
                TILE_LINES * lanes
            }
            lanes => lanes.unwrap_or(1),
        };
        Some(Cut {
            axis,
            extent,
            granule,
            partial_bytes: (partial_bytes > 0).then_some(partial_bytes),
            moves: moves.collect(),
        })
    }

    fn step(&self, reach: &Reach, touch: &Touch, axis: usize) -> Move {
        let (stride, element) = (reach.access.strides[axis], reach.dtype.bytes() as isize);
        if stride <= 0 || reach.indirect.is_some() {
            return if stride == 0 { Move::Shared } else { Move::Other };
        }
        let period = stride * self.extents[axis] as isize;
        let offset = self.kernel.args[touch.arg].address().map_or(0, |address| address.offset)
            as isize
            / element;
        let (mut low, mut high) = (offset % period, offset % period);
        for (other, (&extent, &step)) in self.extents.iter().zip(&reach.access.strides).enumerate()
        {
            if other != axis && step % period != 0 {
                let span = step * (extent as isize - 1);
                (low, high) = (low + span.min(0), high + span.max(0));
            }
        }
        let bytes = self.buffers[touch.buffer.index()].bytes;
        let is_in_rows =
            bytes.is_multiple_of((period * element) as usize) && low >= 0 && high < stride;
        if is_in_rows { Move::Rows((stride * element) as usize) } else { Move::Other }
    }
}
