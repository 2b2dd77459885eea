//! What a kernel looks like when it is cut along one of its axes, as threads, blocks and tiles do.

use std::ops::Range;

use graphc_ir::DType;
use smallvec::{SmallVec, smallvec};

use crate::cost::LONG_STRETCH;
use crate::form::{
    Address, Arg, Buffer, BufferId, Kernel, Mode, Nest, Purpose, Reach, Routine, Work,
};
use crate::{Profile, Target, nest};

/// The widest register tile of a product, in lines.
const TILE_LINES: usize = 4;

/// A kernel with all the ways to cut it.
pub struct Cuttable {
    pub kernel: Kernel,
    /// One for each argument that is an address.
    pub touches: Vec<Touch>,
    pub cuts: Vec<Cut>,
    /// Nanoseconds of arithmetic on one thread.
    pub work: f64,
}

#[derive(Clone, Copy)]
pub struct Touch {
    pub arg: usize,
    pub buffer: BufferId,
    pub dtype: DType,
    pub writes: bool,
    /// How much of the buffer it uses.
    pub bytes: usize,
    /// An operand of a product that is rearranged before each use.
    pub is_packed: bool,
    /// It stores every element of the buffer, each at a point of its own.
    pub fills: bool,
}

pub struct Cut {
    /// One of [`Nest::all_extents`]. Its positions are called rows.
    pub axis: usize,
    pub extent: usize,
    /// Parts are best made of multiples of this many rows.
    pub granule: usize,
    /// If the kernel sums along the axis, the bytes of one set of partial sums.
    pub partial_bytes: Option<usize>,
    pub sharing: Sharing,
    /// For each touch.
    pub moves: SmallVec<[Move; 6]>,
}

/// How threads can share the parts of a cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Rows,
    /// Different rows may scatter to one element, or they make up one Winograd tile.
    Never,
    /// Of no use to a chain or a tile: the rows are a routine's, or those that a nest scatters to.
    Alone,
}

/// What a step along the cut's axis does to one touch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Move {
    /// Every row uses the same bytes.
    Shared,
    /// The buffer has an axis of the cut's extent and this stride in bytes, and each row keeps to
    /// the same position of that axis.
    Rows(usize),
    Other,
    /// It belongs to the total of the partial sums, and to the epilogue after it.
    InTotal,
}

/// Which cache a buffer was last in.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Residence {
    #[default]
    Unknown,
    Caller,
    /// Shared out by rows of this stride.
    Rows(usize),
    Everywhere,
}

impl Residence {
    pub fn after(step: Move) -> Self {
        match step {
            Move::Rows(stride) => Self::Rows(stride),
            Move::Shared => Self::Everywhere,
            Move::Other | Move::InTotal => Self::Unknown,
        }
    }
}

/// How the rows of a stage are dealt out.
#[derive(Clone, Copy)]
pub struct Split {
    pub extent: usize,
    pub granule: usize,
    pub tasks: usize,
    /// The most rows in a block.
    pub block: usize,
}

impl Split {
    pub const WHOLE: Self = Self { extent: 1, granule: 1, tasks: 1, block: 1 };

    /// One block for each of up to `tasks` tasks.
    pub fn new(extent: usize, granule: usize, tasks: usize) -> Self {
        let units = extent.div_ceil(granule);
        let tasks = units.div_ceil(units.div_ceil(tasks));
        Self { extent, granule, tasks, block: extent.min(units.div_ceil(tasks) * granule) }
    }

    /// The rows of every task but the last, which may have fewer.
    pub fn share(self) -> usize {
        self.extent.min(self.extent.div_ceil(self.granule).div_ceil(self.tasks) * self.granule)
    }

    pub fn rows(self, task: usize) -> Range<usize> {
        task * self.share()..self.extent.min((task + 1) * self.share())
    }

    pub fn fraction(self) -> f64 {
        self.share() as f64 / self.extent as f64
    }

    /// With blocks that are as equal as they can be, and of about `rows` at the most.
    pub fn in_blocks_of(self, rows: usize) -> Self {
        let blocks = self.share().div_ceil(rows.max(1));
        Self {
            block: self.share().div_ceil(blocks).next_multiple_of(self.granule).min(self.share()),
            ..self
        }
    }

    pub fn blocks(self) -> usize {
        self.share().div_ceil(self.block)
    }
}

/// The cuts of a kernel that its tasks are dealt out along, each with its split. Only the first may
/// be summed along.
pub type Grid = SmallVec<[(usize, Split); 2]>;

pub fn touches(kernel: &Kernel, buffers: &[Buffer]) -> Vec<Touch> {
    let whole = |arg: usize| {
        let Address { buffer, is_written: writes, .. } = kernel.args[arg].address()?;
        let (bytes, dtype) = (buffers[buffer.index()].bytes, DType::Bool);
        Some(Touch { arg, buffer, dtype, writes, bytes, is_packed: false, fills: false })
    };
    let Work::Nest(nest) = &kernel.work else {
        return (0..kernel.args.len()).filter_map(whole).collect();
    };
    let extents = nest.all_extents();
    let touch = |reach: &Reach| {
        let whole = whole(reach.access.arg).expect("loads and stores have addresses");
        let across = nest.extents.len().checked_sub(1).map(|axis| reach.access.strides[axis]);
        let is_plain = reach.indirect.is_none() && nest.running_axis().is_none();
        let reached = reach.bytes(&extents);
        Touch {
            dtype: reach.dtype,
            bytes: whole.bytes.min(reached),
            fills: reach.purpose == Purpose::Store && is_plain && reached == whole.bytes,
            is_packed: reach.purpose == Purpose::Operand && !matches!(across, None | Some(0 | 1)),
            ..whole
        }
    };
    nest.reaches().iter().map(touch).collect()
}

impl Cuttable {
    pub fn new(kernel: Kernel, buffers: &[Buffer], target: Target) -> Self {
        let (touches, work) = (touches(&kernel, buffers), target.work(&kernel));
        let mut whole = Self { kernel, touches, cuts: Vec::new(), work };
        if let Some(nest) = whole.kernel.nest() {
            let (extents, reaches) = (nest.all_extents(), nest.reaches());
            let axes = (0..extents.len()).filter(|&axis| nest.running_axis() != Some(axis));
            let cut = |axis| whole.cut(nest, &reaches, &extents, axis, buffers, target);
            let mut cuts: Vec<Cut> = axes.map(cut).collect();
            cuts.extend(Self::cut_by_targets(nest, &reaches, &cuts, target));
            if let Some(nest::Winograd { tile, .. }) = nest::winograd(nest, &target) {
                for cut in &mut cuts {
                    cut.granule = cut.granule.max(tile[cut.axis]);
                    if cut.extent <= tile[cut.axis] {
                        (cut.sharing, cut.moves) =
                            (Sharing::Never, smallvec![Move::Other; cut.moves.len()]);
                    }
                }
                whole.touches[..2].iter_mut().for_each(|operand| operand.is_packed = true);
            }
            whole.cuts = cuts;
        } else if let Work::Routine(routine) = whole.kernel.work
            && let Some((rows, [bytes, _])) = routine.rows()
            // A copy that is made in place takes no time, and must not pay for a barrier.
            && (rows * bytes > target.profile.near_bytes / 4 || matches!(routine, Routine::Argsort { .. }))
        {
            let granule = target.profile.line_bytes.div_ceil(bytes);
            whole.cuts.push(Cut::alone(rows, granule, whole.touches.iter().map(|_| Move::Other)));
        }
        whole
    }

    /// The ways to share it among several tasks, up to `most`, in a stage of its own.
    pub fn grids(&self, most: usize, profile: &Profile) -> Vec<Grid> {
        let has_its_own = self.cuts.iter().any(|cut| cut.sharing == Sharing::Alone);
        let sharing = if has_its_own { Sharing::Alone } else { Sharing::Rows };
        // Partial sums that outweigh what is summed would make a small step's arena jump.
        let room = |cut: &Cut| {
            let summed =
                self.touches.iter().zip(&cut.moves).filter(|(_, step)| **step != Move::InTotal);
            summed.map(|(touch, _)| touch.bytes).sum::<usize>().max(profile.near_bytes / 4)
        };
        let splits = |tasks: usize| {
            let cuts = self.cuts.iter().enumerate().filter(move |(_, cut)| cut.sharing == sharing);
            let splits =
                cuts.map(move |(index, cut)| (index, Split::new(cut.extent, cut.granule, tasks)));
            splits.filter(move |&(index, split)| {
                let cut = &self.cuts[index];
                split.tasks > 1
                    && cut
                        .partial_bytes
                        .is_none_or(|bytes| split.share() > 1 && bytes * split.tasks <= room(cut))
            })
        };
        let mut grids: Vec<Grid> = splits(most).map(|only| [only][..].into()).collect();
        let is_full = |grid: &Grid| grid[0].1.fraction() * (most as f64) < 1.1;
        if self.has_product() || !grids.iter().any(is_full) {
            for first in (2..=most / 2).filter(|tasks| most % tasks <= most / 8).flat_map(splits) {
                let suits = |&(cut, _): &(usize, _)| {
                    cut != first.0 && self.cuts[cut].partial_bytes.is_none()
                };
                grids.extend(
                    splits(most / first.1.tasks)
                        .filter(suits)
                        .map(|second| Grid::from([first, second])),
                );
            }
        }
        grids
    }

    pub fn has_product(&self) -> bool {
        self.kernel.nest().is_some_and(|nest| nest.product.is_some())
    }

    pub fn written_bytes(&self) -> usize {
        self.touches.iter().filter(|touch| touch.writes).map(|touch| touch.bytes).sum()
    }

    /// For a scatter whose other cuts would give each thread only a sliver of every row.
    fn cut_by_targets(
        nest: &Nest,
        reaches: &[Reach],
        others: &[Cut],
        target: Target,
    ) -> Option<Cut> {
        let extent = nest::scattered_rows(nest, target.profile)?;
        let store = reaches.last()?;
        let is_ample = |cut: &Cut| {
            let stride = store.access.strides[cut.axis].unsigned_abs() * store.dtype.bytes();
            cut.sharing == Sharing::Rows && cut.extent / target.threads * stride >= LONG_STRETCH
        };
        let step =
            |reach: &Reach| if reach.dtype == DType::I64 { Move::Shared } else { Move::Other };
        (!others.iter().any(is_ample)).then(|| Cut::alone(extent, 1, reaches.iter().map(step)))
    }

    fn cut(
        &self,
        nest: &Nest,
        reaches: &[Reach],
        extents: &[usize],
        axis: usize,
        buffers: &[Buffer],
        target: Target,
    ) -> Cut {
        let in_depth = axis >= nest.extents.len();
        let in_total = |reach: &Reach| match in_depth {
            true => reach.purpose != Purpose::Operand,
            false => reach.purpose == Purpose::Reduce && reach.access.strides[axis] == 0,
        };
        let each = || reaches.iter().zip(&self.touches);
        let moves = each().map(|(reach, touch)| {
            let offset = self.kernel.args[touch.arg].address().map_or(0, |at| at.offset);
            let bytes = buffers[touch.buffer.index()].bytes;
            if in_total(reach) { Move::InTotal } else { step(reach, extents, axis, offset, bytes) }
        });
        let partial_bytes = match &nest.product {
            Some(product) if in_depth => {
                nest.extents.iter().product::<usize>() * product.dtype.bytes()
            }
            _ => each().filter(|(reach, _)| in_total(reach)).map(|(_, touch)| touch.bytes).sum(),
        };
        let largest = self.touches.iter().map(|touch| touch.bytes).max().unwrap_or(0);
        let is_inner = |(reach, touch): &(&Reach, &Touch)| {
            reach.access.strides.get(axis).is_some_and(|stride| stride.abs() == 1)
                && touch.bytes * 16 >= largest
        };
        // Threads never share a line of the cache, or a vector.
        let line = |(reach, _): (&Reach, _)| target.profile.line_bytes / reach.dtype.bytes().max(4);
        let granule = match each().filter(is_inner).map(line).max() {
            Some(lanes)
                if nest.product.is_some()
                    && axis + 1 == nest.extents.len()
                    && extents[axis] >= 2 * TILE_LINES * lanes =>
            {
                TILE_LINES * lanes
            }
            lanes => lanes.unwrap_or(1),
        };
        let mut scatters = nest.stores.iter().filter(|s| matches!(s.mode, Mode::Scatter(..)));
        let meet = scatters.any(|store| store.access.strides[axis] == 0);
        Cut {
            axis,
            extent: extents[axis],
            granule,
            partial_bytes: (partial_bytes > 0).then_some(partial_bytes),
            sharing: if meet { Sharing::Never } else { Sharing::Rows },
            moves: moves.collect(),
        }
    }
}

/// How a step along `axis` moves an access that starts at `offset` in a buffer of `bytes`.
fn step(reach: &Reach, extents: &[usize], axis: usize, offset: usize, bytes: usize) -> Move {
    let (stride, element) = (reach.access.strides[axis], reach.dtype.bytes() as isize);
    if stride <= 0 {
        return if stride == 0 && reach.indirect.is_none() { Move::Shared } else { Move::Other };
    }
    let period = stride * extents[axis] as isize;
    let start = offset as isize / element % period;
    let others = extents.iter().zip(&reach.access.strides).enumerate();
    let inner = others.filter(|&(other, (_, step))| other != axis && step % period != 0);
    let indirect = reach.indirect.map(|indirect| (&indirect.extent, &indirect.stride));
    let (mut low, mut high) = (start, start);
    for (&extent, &step) in inner.map(|(_, each)| each).chain(indirect) {
        let span = step * (extent as isize - 1);
        (low, high) = (low + span.min(0), high + span.max(0));
    }
    let is_in_rows = bytes.is_multiple_of((period * element) as usize) && low >= 0 && high < stride;
    if is_in_rows { Move::Rows((stride * element) as usize) } else { Move::Other }
}

impl Cut {
    fn alone(extent: usize, granule: usize, moves: impl Iterator<Item = Move>) -> Self {
        let (axis, sharing) = (usize::MAX, Sharing::Alone);
        Self { axis, extent, granule, partial_bytes: None, sharing, moves: moves.collect() }
    }

    /// The nest over only `rows`, and for each argument its offset and how far a row moves that.
    ///
    /// `held` gives the number of rows of a buffer that is replaced by a shorter one, which starts
    /// with the first of `rows`.
    pub fn restrict(
        &self,
        nest: &Nest,
        args: &[Arg],
        rows: Range<usize>,
        held: impl Fn(BufferId) -> Option<usize>,
    ) -> (Nest, Vec<(i64, i64)>) {
        // An integer counts elements; an address, bytes.
        let mut units = vec![1; args.len()];
        for reach in nest.reaches() {
            units[reach.access.arg] = reach.dtype.bytes() as i64;
        }
        let (mut nest, mut places) = (nest.clone(), vec![(0, 0); args.len()]);
        for access in nest.accesses_mut() {
            let (arg, unit) = (args[access.arg], units[access.arg]);
            let step = access.strides.get(self.axis).map_or(0, |&stride| stride as i64 * unit);
            places[access.arg] = (arg.offset() + step * rows.start as i64, step);
            if let Some(held) = arg.address().and_then(|address| held(address.buffer)) {
                // Only the axes outside the rows notice that the buffer has fewer of them.
                let (period, short) = (step * self.extent as i64, step * held as i64);
                let shrunk = |bytes: i64| bytes / period * short + bytes % period;
                for stride in &mut access.strides {
                    *stride = (shrunk(*stride as i64 * unit) / unit) as isize;
                }
                places[access.arg] = (shrunk(arg.offset()), 0);
            }
        }
        if self.sharing == Sharing::Alone {
            return (Nest { target_rows: Some(rows), ..nest }, places);
        }
        (nest.restricted(self.axis, rows.len()), places)
    }
}

/// [`Cut::restrict`] along two cuts. The later axis goes first, since a single row leaves no axis.
pub fn restrict_both(
    nest: &Nest,
    args: &[Arg],
    mut cuts: [(&Cut, Range<usize>); 2],
) -> (Nest, Vec<(i64, i64)>) {
    cuts.sort_by_key(|(cut, _)| cut.axis);
    let [(earlier, rows), (later, columns)] = cuts;
    let (nest, places) = later.restrict(nest, args, columns, |_| None);
    let args: Vec<Arg> =
        args.iter().zip(places).map(|(arg, (at, _))| arg.with_offset(at)).collect();
    earlier.restrict(&nest, &args, rows, |_| None)
}
