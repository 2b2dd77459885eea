//! Grows one chain along one axis, kernel by kernel, and estimates what it gains.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Chain, Role};
use crate::form::{BufferId, Routine, Work};
use crate::memory::may_overwrite;
use crate::stage::cost::{
    CALL, FAR, MEMORY, Model, NEAR, NEAR_BYTES, OUTER_CACHE_BYTES, Residence, Split, traffic,
};
use crate::stage::cut::{Cut, Move, Pending, Touch};
use crate::stage::progress::Progress;

/// What one kernel of a chain should touch in a block, for the next to find it in the cache.
const BLOCK_BYTES: usize = NEAR_BYTES / 2;
const OVERSIZED_ROW_BYTES: usize = 4 * NEAR_BYTES;
/// The search ends when this many kernels in a row have not made the chain better.
const PATIENCE: usize = 12;
const MOST_KERNELS: usize = 256;
/// A chain keeps its inputs and outputs alive together. That may raise the peak by a quarter, but by
/// no more than this.
const SPARE_BYTES: usize = 1 << 20;

/// Whether a cut can keep a result that must be tiled to about its smallest tile, or to the size
/// of what it is made from. Memory then grows with the operands, and not with their product.
pub fn is_fine_enough(pending: &Pending, cut: &Cut) -> bool {
    let least = pending.written_bytes() / cut.extent * cut.granule;
    pending.tile_bytes.is_none_or(|tile| least <= (2 * tile).max(pending.read_bytes()))
}

/// How the members so far use some memory.
#[derive(Clone, Copy)]
struct Usage {
    /// What it held when the chain first touched it.
    buffer: BufferId,
    /// The stride of its rows, if every member keeps to the same ones.
    rows: Option<usize>,
    is_written: bool,
    touches: usize,
    /// What it adds to the arena for as long as something after the chain needs it.
    charged: usize,
    /// The chain may not end while it is alive.
    is_tiled: bool,
}

pub struct Growth<'a> {
    progress: &'a Progress,
    model: &'a Model,
    split: Split,
    usage: FxHashMap<BufferId, Usage>,
    /// What the kernels that wait for the chain read, and what they write.
    read_later: FxHashSet<BufferId>,
    written_later: FxHashSet<BufferId>,
    gain: f64,
    /// The part of the gain that comes from buffers which shrink to a block.
    saved_traffic: f64,
    /// The time and the bytes that each further block costs.
    per_block: f64,
    shared_bytes: usize,
    most_row_bytes: usize,
    /// Bytes of buffers that members make: those still needed, the most ever, and all else added.
    made: usize,
    most_made: usize,
    added: usize,
    allowed: usize,
    /// What members make is tiled if it has this many bytes, and how many such buffers are alive.
    tiled_bytes: usize,
    open_tiles: usize,
}

impl<'a> Growth<'a> {
    pub fn new(progress: &'a Progress, model: &'a Model, split: Split) -> Self {
        Self {
            progress,
            model,
            split,
            usage: FxHashMap::default(),
            read_later: FxHashSet::default(),
            written_later: FxHashSet::default(),
            gain: -model.barrier(split.tasks),
            saved_traffic: 0.0,
            per_block: 0.0,
            shared_bytes: 0,
            most_row_bytes: 1,
            made: 0,
            most_made: 0,
            added: 0,
            tiled_bytes: usize::MAX,
            open_tiles: 0,
            allowed: progress.peak_bytes + (progress.peak_bytes / 4).min(SPARE_BYTES),
        }
    }

    pub fn grow(mut self, queue: &[Pending], seed_cut: usize) -> Chain {
        let mut roles = Vec::new();
        // Tiles are worth having even where they cost some time.
        let least_gain = if queue[0].tile_bytes.is_some() { f64::MIN } else { 0.0 };
        let (mut length, mut split, mut gain) = (0, self.split, least_gain);
        let mut promising = 0;
        for (place, pending) in queue.iter().enumerate().take(MOST_KERNELS) {
            if self.ends_before(pending) || place > promising + PATIENCE {
                break;
            }
            self.allowed = self.allowed.max(pending.live);
            let role =
                if place == 0 { Role::Member(seed_cut) } else { self.role(pending, queue, place) };
            roles.push(role);
            match role {
                Role::Before => self.added += self.claimed_bytes(pending),
                Role::After => pending.touches.iter().for_each(|touch| self.postpone(touch)),
                Role::Member(cut) => {
                    self.join(pending, &pending.cuts[cut]);
                    let (blocked, total) = self.in_blocks();
                    if self.open_tiles > 0 {
                        promising = roles.len();
                    } else if place > 0 && total > gain && self.fits(blocked) {
                        (length, split, gain) = (roles.len(), blocked, total);
                        promising = length;
                    }
                }
            }
        }
        roles.truncate(length);
        Chain { roles, split, gain }
    }

    fn ends_before(&self, pending: &Pending) -> bool {
        match pending.kernel.work {
            Work::Routine(Routine::Copy { .. }) => self.open_tiles == 0,
            // Checks and exchanges keep their order.
            Work::Routine(_) => true,
            // Partial sums last as long as the chain, and would pile up from one attention to the next.
            Work::Nest(_) => {
                pending.tile_bytes.is_some()
                    && self.open_tiles == 0
                    && self.added > pending.read_bytes()
            }
        }
    }

    /// What a kernel writes. One piece of a new buffer claims all of its memory.
    fn claimed_bytes(&self, pending: &Pending) -> usize {
        let claimed = |touch: &Touch| {
            let state = self.progress.state(touch.buffer);
            if state.is_born { touch.bytes } else { state.bytes.max(touch.bytes) }
        };
        pending.touches.iter().filter(|touch| touch.writes).map(claimed).sum()
    }

    fn memory(&self, touch: &Touch) -> BufferId {
        self.progress.state(touch.buffer).memory
    }

    fn waits(&self, touch: &Touch) -> bool {
        let memory = self.memory(touch);
        self.written_later.contains(&memory) || (touch.writes && self.read_later.contains(&memory))
    }

    /// How the chain uses the touch's memory, if the order of the two matters.
    fn hazard(&self, touch: &Touch) -> Option<&Usage> {
        self.usage.get(&self.memory(touch)).filter(|usage| usage.is_written || touch.writes)
    }

    fn postpone(&mut self, touch: &Touch) {
        let memory = self.memory(touch);
        if touch.writes { &mut self.written_later } else { &mut self.read_later }.insert(memory);
    }

    fn has_rows(&self, touch: &Touch, step: Move) -> bool {
        self.usage
            .get(&self.memory(touch))
            .is_some_and(|usage| usage.rows.map(Move::Rows) == Some(step))
    }

    fn keeps_to_rows(&self, touch: &Touch, step: Move) -> bool {
        // The verifier can follow a variable's new value over its old one only in one plain store.
        let may_replace =
            |usage: &Usage| usage.buffer == touch.buffer || !touch.writes || touch.fills;
        self.hazard(touch).is_none_or(|usage| self.has_rows(touch, step) && may_replace(usage))
    }

    /// Whether the next reader of what a kernel writes could follow it into the chain.
    fn feeds(&self, pending: &Pending, cut: &Cut, later: &[Pending]) -> bool {
        let written = pending.touches.iter().zip(&cut.moves).find(|(touch, _)| touch.writes);
        let Some((written, step @ Move::Rows(_))) = written else { return false };
        let reads = |touch: &Touch| touch.buffer == written.buffer && !touch.writes;
        let mut readers = later
            .iter()
            .take(PATIENCE)
            .filter_map(|other| Some((other, other.touches.iter().position(reads)?)));
        let Some((reader, index)) = readers.next() else { return false };
        reader.cuts.iter().any(|theirs| {
            let mut moves = reader.touches.iter().zip(&theirs.moves);
            theirs.extent == cut.extent
                && theirs.moves[index] == *step
                && moves
                    .all(|(touch, &step)| step == Move::InTotal || self.keeps_to_rows(touch, step))
        })
    }

    fn role(&self, pending: &Pending, queue: &[Pending], place: usize) -> Role {
        let joins = |cut: &Cut| {
            let own = || {
                pending.touches.iter().zip(&cut.moves).filter(|(_, step)| **step != Move::InTotal)
            };
            let is_safe = |(touch, &step)| !self.waits(touch) && self.keeps_to_rows(touch, step);
            let read: usize = own().map(|(touch, _)| touch.bytes).sum();
            cut.extent == self.split.extent
                && is_fine_enough(pending, cut)
                && self.split.share().is_multiple_of(cut.granule.min(self.split.share()))
                && cut.partial_bytes.is_none_or(|bytes| bytes * self.split.tasks * 2 <= read)
                && own().all(is_safe)
                && (own().any(|(touch, &step)| self.has_rows(touch, step))
                    || self.feeds(pending, cut, &queue[place + 1..]))
        };
        let gains = (0..)
            .zip(&pending.cuts)
            .filter(|(_, cut)| joins(cut))
            .map(|(index, cut)| (index, self.gain_from(pending, cut)));
        let is_free = |touch| !self.waits(touch) && self.hazard(touch).is_none();
        match gains.max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((index, _)) => Role::Member(index),
            None if !pending.has_product()
                && self.claimed_bytes(pending) <= 2 * NEAR_BYTES
                && pending.touches.iter().all(is_free) =>
            {
                Role::Before
            }
            None => Role::After,
        }
    }

    fn gain_from(&self, pending: &Pending, cut: &Cut) -> f64 {
        let residence = |touch: &Touch| match self.usage.get(&self.memory(touch)) {
            Some(usage) => usage.rows.map_or(Residence::Everywhere, Residence::Rows),
            None => self.progress.residence(touch),
        };
        let is_near = |touch: &Touch, step: Move, bytes: f64| {
            let is_there =
                [Residence::after(step), Residence::Everywhere].contains(&residence(touch));
            self.has_rows(touch, step)
                || (is_there && step != Move::Other && bytes <= NEAR_BYTES as f64)
        };
        self.model.alone(pending, residence).0 - self.model.share(pending, cut, self.split, is_near)
    }

    fn join(&mut self, pending: &Pending, cut: &Cut) {
        self.gain += self.gain_from(pending, cut);
        if pending.tile_bytes.is_some() {
            let written =
                pending.touches.iter().filter(|touch| touch.writes).map(|touch| touch.bytes);
            self.tiled_bytes = self.tiled_bytes.min(written.max().unwrap_or(usize::MAX));
        }
        self.split.granule = self.split.granule.max(cut.granule.min(self.split.share()));
        let partial_bytes = cut.partial_bytes.unwrap_or(0);
        self.added += partial_bytes * self.split.tasks;
        self.shared_bytes += partial_bytes;
        self.per_block += CALL + 2.0 * partial_bytes as f64 * NEAR;
        let (mut row_bytes, mut ended) = (0, 0);
        for (touch, &step) in pending.touches.iter().zip(&cut.moves) {
            match step {
                Move::InTotal => {
                    self.postpone(touch);
                    continue;
                }
                Move::Shared => {
                    self.per_block += traffic(touch, touch.bytes as f64, true);
                    self.shared_bytes +=
                        if self.usage.contains_key(&self.memory(touch)) { 0 } else { touch.bytes };
                }
                Move::Rows(_) | Move::Other => row_bytes += touch.bytes / cut.extent,
            }
            ended += self.note(pending, touch, step);
        }
        self.most_made = self.most_made.max(self.made);
        self.made -= ended;
        self.most_row_bytes = self.most_row_bytes.max(row_bytes);
    }

    /// Returns the bytes that the arena is spared if the touch ends a buffer that the chain made.
    fn note(&mut self, pending: &Pending, touch: &Touch, step: Move) -> usize {
        let state = self.progress.state(touch.buffer);
        let rows = if let Move::Rows(stride) = step { Some(stride) } else { None };
        if !self.usage.contains_key(&state.memory) {
            let takes_over = |read: &Touch| {
                let old = self.progress.state(read.buffer);
                let touches = self.usage.get(&read.buffer).map(|usage| usage.touches);
                let own = pending.kernel.reads().filter(|&own| own == read.buffer).count();
                old.is_born
                    && old.bytes == state.bytes
                    && touches == Some(old.touches_left)
                    && own == old.touches_left
                    && may_overwrite(&pending.kernel, touch.buffer, read.buffer)
            };
            let is_new = touch.writes && !state.is_born && !pending.touches.iter().any(takes_over);
            let charged = if is_new { state.bytes } else { 0 };
            self.made += charged;
            let is_tiled = charged >= self.tiled_bytes;
            self.open_tiles += usize::from(is_tiled);
            self.usage.insert(
                state.memory,
                Usage {
                    buffer: touch.buffer,
                    rows,
                    is_written: false,
                    touches: 0,
                    charged,
                    is_tiled,
                },
            );
        }
        let Some(usage) = self.usage.get_mut(&state.memory) else { return 0 };
        usage.rows = usage.rows.filter(|_| usage.rows == rows);
        usage.is_written |= touch.writes;
        usage.touches += 1;
        if state.is_born
            || !usage.is_written
            || usage.touches != state.touches_left
            || state.bytes == 0
        {
            return 0;
        }
        // It is never written beyond the cache. This also makes a smaller arena count for something.
        let cost = if state.bytes > OUTER_CACHE_BYTES { MEMORY } else { FAR };
        let saved = state.bytes as f64 * self.split.fraction() * (cost - NEAR);
        self.gain += saved;
        self.saved_traffic += saved;
        self.open_tiles -= usize::from(usage.is_tiled);
        usage.charged
    }

    /// The split with its blocks, and what the chain gains with it.
    fn in_blocks(&self) -> (Split, f64) {
        // Each block passes over what all blocks share, so it must not be small beside that.
        let block_bytes = BLOCK_BYTES.max(self.shared_bytes);
        let split = self.split.in_blocks_of(block_bytes / self.most_row_bytes);
        let spilled = if self.shared_bytes > NEAR_BYTES {
            self.shared_bytes as f64 * (FAR - NEAR)
        } else {
            0.0
        };
        // What passes between the kernels leaves the cache after all if a single row is that large.
        let unsaved = match self.most_row_bytes > OVERSIZED_ROW_BYTES {
            true => self.saved_traffic,
            false => 0.0,
        };
        (split, self.gain - unsaved - (split.blocks() - 1) as f64 * (self.per_block + spilled))
    }

    fn fits(&self, split: Split) -> bool {
        let blocks = (self.most_made / split.extent) * split.block * split.tasks;
        self.progress.live_bytes + self.added + self.made + blocks <= self.allowed
    }
}
