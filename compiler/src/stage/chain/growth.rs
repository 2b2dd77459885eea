//! Grows one chain along one axis, kernel by kernel, and estimates what it gains.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Chain, Membership};
use crate::Target;
use crate::cost::{FAR, NEAR, traffic};
use crate::cut::{Cut, Cuttable, Move, Residence, Sharing, Split, Touch};
use crate::form::{BufferId, Work};
use crate::memory::may_overwrite;
use crate::stage::progress::Progress;

/// The search ends when this many kernels in a row have not made the chain better.
const PATIENCE: usize = 12;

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
}

pub struct Growth<'a> {
    progress: &'a Progress,
    target: Target,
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
}

impl<'a> Growth<'a> {
    pub fn new(progress: &'a Progress, target: Target, split: Split) -> Self {
        Self {
            progress,
            target,
            split,
            usage: FxHashMap::default(),
            read_later: FxHashSet::default(),
            written_later: FxHashSet::default(),
            gain: -target.barrier(split.tasks),
            saved_traffic: 0.0,
            per_block: 0.0,
            shared_bytes: 0,
            most_row_bytes: 1,
            made: 0,
            most_made: 0,
            added: 0,
        }
    }

    pub fn grow(mut self, queue: &[Cuttable], seed_cut: usize) -> Chain {
        let mut memberships = Vec::new();
        let (mut length, mut split, mut gain) = (0, self.split, 0.0);
        // Checks and exchanges keep their order.
        let nests = queue.iter().take_while(|next| matches!(next.kernel.work, Work::Nest(_)));
        for (place, whole) in nests.enumerate() {
            if place > length + PATIENCE {
                break;
            }
            let membership = if place == 0 {
                Membership::Member(seed_cut)
            } else {
                self.membership(whole, queue, place)
            };
            memberships.push(membership);
            match membership {
                Membership::Before => self.added += self.claimed_bytes(whole),
                Membership::After => whole.touches.iter().for_each(|touch| self.postpone(touch)),
                Membership::Member(cut) => {
                    self.gain += self.gain_from(whole, cut);
                    self.join(whole, &whole.cuts[cut]);
                    let (blocked, total) = self.in_blocks();
                    if place > 0 && total > gain && self.fits(blocked) {
                        (length, split, gain) = (memberships.len(), blocked, total);
                    }
                }
            }
        }
        memberships.truncate(length);
        Chain { memberships, split, gain }
    }

    /// What a kernel writes. One piece of a new buffer claims all of its memory.
    fn claimed_bytes(&self, whole: &Cuttable) -> usize {
        let claimed = |touch: &Touch| {
            let state = self.progress.live.get(touch.buffer);
            if state.is_born { touch.bytes } else { state.bytes.max(touch.bytes) }
        };
        whole.touches.iter().filter(|touch| touch.writes).map(claimed).sum()
    }

    fn waits(&self, touch: &Touch) -> bool {
        let memory = self.progress.memory(touch);
        self.written_later.contains(&memory) || (touch.writes && self.read_later.contains(&memory))
    }

    /// How the chain uses the touch's memory, if the order of the two matters.
    fn hazard(&self, touch: &Touch) -> Option<&Usage> {
        self.usage
            .get(&self.progress.memory(touch))
            .filter(|usage| usage.is_written || touch.writes)
    }

    fn postpone(&mut self, touch: &Touch) {
        let memory = self.progress.memory(touch);
        if touch.writes { &mut self.written_later } else { &mut self.read_later }.insert(memory);
    }

    fn has_rows(&self, touch: &Touch, step: Move) -> bool {
        self.usage
            .get(&self.progress.memory(touch))
            .is_some_and(|usage| usage.rows.map(Move::Rows) == Some(step))
    }

    fn keeps_to_rows(&self, touch: &Touch, step: Move) -> bool {
        // The verifier can follow a variable's new value over its old one only in one plain store.
        let may_replace =
            |usage: &Usage| usage.buffer == touch.buffer || !touch.writes || touch.fills;
        self.hazard(touch).is_none_or(|usage| self.has_rows(touch, step) && may_replace(usage))
    }

    /// Whether the next reader of what a kernel writes could follow it into the chain.
    fn feeds(&self, whole: &Cuttable, cut: &Cut, later: &[Cuttable]) -> bool {
        let written = whole.touches.iter().zip(&cut.moves).find(|(touch, _)| touch.writes);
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

    fn membership(&self, whole: &Cuttable, queue: &[Cuttable], place: usize) -> Membership {
        let joins = |cut: &Cut| {
            let own =
                || whole.touches.iter().zip(&cut.moves).filter(|(_, step)| **step != Move::InTotal);
            let is_safe = |(touch, &step)| !self.waits(touch) && self.keeps_to_rows(touch, step);
            let read: usize = own().map(|(touch, _)| touch.bytes).sum();
            cut.extent == self.split.extent
                && cut.sharing == Sharing::Rows
                && self.split.share().is_multiple_of(cut.granule.min(self.split.share()))
                && cut.partial_bytes.is_none_or(|bytes| bytes * self.split.tasks * 2 <= read)
                && own().all(is_safe)
                && (own().any(|(touch, &step)| self.has_rows(touch, step))
                    || self.feeds(whole, cut, &queue[place + 1..]))
        };
        let gains = (0..)
            .zip(&whole.cuts)
            .filter(|(_, cut)| joins(cut))
            .map(|(index, _)| (index, self.gain_from(whole, index)));
        let is_free = |touch| !self.waits(touch) && self.hazard(touch).is_none();
        match gains.max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((index, _)) => Membership::Member(index),
            None if !whole.has_product()
                && self.claimed_bytes(whole) <= 2 * self.target.profile.near_bytes
                && whole.touches.iter().all(is_free) =>
            {
                Membership::Before
            }
            None => Membership::After,
        }
    }

    fn gain_from(&self, whole: &Cuttable, cut: usize) -> f64 {
        let residence = |touch: &Touch| match self.usage.get(&self.progress.memory(touch)) {
            Some(usage) => usage.rows.map_or(Residence::Everywhere, Residence::Rows),
            None => self.progress.residence(touch),
        };
        let is_at_hand = |touch: &Touch, step| self.has_rows(touch, step);
        self.target.alone(whole, residence).0
            - self.target.share(whole, &[(cut, self.split)], residence, is_at_hand)
    }

    fn join(&mut self, whole: &Cuttable, cut: &Cut) {
        self.split.granule = self.split.granule.max(cut.granule.min(self.split.share()));
        let partial_bytes = cut.partial_bytes.unwrap_or(0);
        self.added += partial_bytes * self.split.tasks;
        self.shared_bytes += partial_bytes;
        self.per_block += self.target.call() + 2.0 * partial_bytes as f64 * NEAR;
        let (mut row_bytes, mut ended) = (0, 0);
        for (touch, &step) in whole.touches.iter().zip(&cut.moves) {
            match step {
                Move::InTotal => {
                    self.postpone(touch);
                    continue;
                }
                Move::Shared => {
                    self.per_block += traffic(touch, touch.bytes as f64, NEAR);
                    self.shared_bytes += if self.usage.contains_key(&self.progress.memory(touch)) {
                        0
                    } else {
                        touch.bytes
                    };
                }
                Move::Rows(_) | Move::Other => row_bytes += touch.bytes / cut.extent,
            }
            ended += self.note(whole, touch, step);
        }
        self.most_made = self.most_made.max(self.made);
        self.made -= ended;
        self.most_row_bytes = self.most_row_bytes.max(row_bytes);
    }

    /// Returns the bytes that the arena is spared if the touch ends a buffer that the chain made.
    fn note(&mut self, whole: &Cuttable, touch: &Touch, step: Move) -> usize {
        let state = self.progress.live.get(touch.buffer);
        let memory = self.progress.memory(touch);
        let rows = if let Move::Rows(stride) = step { Some(stride) } else { None };
        if !self.usage.contains_key(&memory) {
            let takes_over = |read: &Touch| {
                let old = self.progress.live.get(read.buffer);
                let touches = self.usage.get(&read.buffer).map(|usage| usage.touches);
                let own = whole.kernel.reads().filter(|&own| own == read.buffer).count();
                old.is_born
                    && old.bytes == state.bytes
                    && touches == Some(old.uses_left)
                    && own == old.uses_left
                    && may_overwrite(&whole.kernel, touch.buffer, read.buffer)
            };
            let is_new = touch.writes && !state.is_born && !whole.touches.iter().any(takes_over);
            let charged = if is_new { state.bytes } else { 0 };
            self.made += charged;
            self.usage.insert(
                memory,
                Usage { buffer: touch.buffer, rows, is_written: false, touches: 0, charged },
            );
        }
        let Some(usage) = self.usage.get_mut(&memory) else { return 0 };
        usage.rows = usage.rows.filter(|_| usage.rows == rows);
        usage.is_written |= touch.writes;
        usage.touches += 1;
        if state.is_born
            || !usage.is_written
            || usage.touches != state.uses_left
            || state.bytes == 0
        {
            return 0;
        }
        // It is never written beyond the cache. This also makes a smaller arena count for something.
        let trips = if state.bytes > self.target.profile.outer_bytes { 2.0 } else { 1.0 };
        let cost = trips * self.target.far(state.bytes);
        let saved = state.bytes as f64 * self.split.fraction() * (cost - NEAR);
        self.gain += saved;
        self.saved_traffic += saved;
        usage.charged
    }

    /// The split with its blocks, and what the chain gains with it.
    fn in_blocks(&self) -> (Split, f64) {
        // One kernel's block has to be in the cache for the next. But each block also passes over
        // what all blocks share, so it must not be small beside that.
        let block_bytes = (self.target.profile.near_bytes / 2).max(self.shared_bytes);
        let split = self.split.in_blocks_of(block_bytes / self.most_row_bytes);
        let spilled = if self.shared_bytes > self.target.profile.near_bytes {
            self.shared_bytes as f64 * (FAR - NEAR)
        } else {
            0.0
        };
        // What passes between the kernels leaves the cache after all if a single row is that large.
        let unsaved = match self.most_row_bytes > 4 * self.target.profile.near_bytes {
            true => self.saved_traffic,
            false => 0.0,
        };
        (split, self.gain - unsaved - (split.blocks() - 1) as f64 * (self.per_block + spilled))
    }

    fn fits(&self, split: Split) -> bool {
        let blocks = (self.most_made / split.extent) * split.block * split.tasks;
        self.progress.live.bytes + self.added + self.made + blocks <= self.progress.ceiling
    }
}
