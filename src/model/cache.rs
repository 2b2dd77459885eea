//! The compiled steps that a model keeps.
//!
//! Dropping the one that ran longest ago fails when shapes come in rotation, since that is the next
//! to be needed. So the cache remembers how long each took to come back, even after it was dropped,
//! and drops the one that it expects last.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use super::compiled::Compiled;
use crate::job::fingerprint;

/// With no limit given, there is room for this many at first. Each dropped one that comes back adds
/// room for itself, up to the most.
const FIRST_ROOM: usize = 32;
const MOST_ROOM: usize = 256;
/// How many dropped ones are remembered.
const REMEMBERED: usize = 1024;
/// A step that is compiled fewer times than this is not worth a note.
const MANY_COMPILES: usize = 16;

pub(super) struct Cache {
    entries: Vec<Entry>,
    /// The entry that was used last, unless it has gone.
    latest: Option<usize>,
    room: usize,
    most_room: usize,
    /// Counts the changes of the latest entry.
    clock: u64,
    /// The fingerprint of each dropped one, and when it was last used.
    dropped: VecDeque<(u64, u64)>,
    /// By step.
    efforts: HashMap<usize, Effort>,
}

struct Entry {
    compiled: Compiled,
    used_at: u64,
    /// The time between its last two uses.
    interval: Option<u64>,
}

#[derive(Default)]
struct Effort {
    compiles: usize,
    time: Duration,
    is_mentioned: bool,
}

impl Cache {
    pub fn new(limit: Option<usize>) -> Self {
        Self {
            entries: Vec::new(),
            latest: None,
            room: limit.unwrap_or(FIRST_ROOM),
            most_room: limit.unwrap_or(MOST_ROOM),
            clock: 0,
            dropped: VecDeque::new(),
            efforts: HashMap::new(),
        }
    }

    /// Makes the entry that suits the latest, if there is one.
    pub fn promote(&mut self, suits: impl Fn(&Compiled) -> bool) -> bool {
        if self.latest().is_some_and(&suits) {
            return true;
        }
        let Some(found) = self.entries.iter().position(|entry| suits(&entry.compiled)) else {
            return false;
        };
        self.forget_results();
        (self.latest, self.clock) = (Some(found), self.clock + 1);
        let entry = &mut self.entries[found];
        (entry.interval, entry.used_at) = (Some(self.clock - entry.used_at), self.clock);
        true
    }

    /// Makes it the latest. Gives a note, once for each step, if its shapes no longer fit.
    pub fn insert(&mut self, compiled: Compiled, took: Duration) -> Option<String> {
        self.clock += 1;
        let key = key(&compiled);
        let place = self.dropped.iter().position(|&(dropped, _)| dropped == key);
        let interval = place.and_then(|at| self.dropped.remove(at)).map(|(_, at)| self.clock - at);
        if interval.is_some() && self.entries.len() >= self.room {
            self.room = self.most_room.min(self.room + 1);
        }
        let is_full = self.entries.len() >= self.room;
        if is_full {
            self.drop_one();
        }
        let effort = self.efforts.entry(compiled.step).or_default();
        (effort.compiles, effort.time) = (effort.compiles + 1, effort.time + took);
        let is_worth_a_note = is_full && effort.compiles >= MANY_COMPILES && !effort.is_mentioned;
        let note = is_worth_a_note.then(|| effort.describe(&compiled)).flatten();
        effort.is_mentioned |= is_worth_a_note;

        self.latest = Some(self.entries.len());
        self.entries.push(Entry { compiled, used_at: self.clock, interval });
        note
    }

    fn drop_one(&mut self) {
        let wait = |&index: &usize| {
            let Entry { used_at, interval, .. } = self.entries[index];
            let idle = self.clock - used_at;
            match interval {
                Some(interval) if idle < interval => interval - idle,
                // One that is overdue has probably been given up, and the longer the more so.
                Some(_) => idle,
                None => idle.saturating_add(self.room as u64),
            }
        };
        let Some(last_needed) = (0..self.entries.len()).max_by_key(wait) else { return };
        let entry = self.entries.swap_remove(last_needed);
        self.dropped.truncate(REMEMBERED - 1);
        self.dropped.push_front((key(&entry.compiled), entry.used_at));
    }

    pub fn has_step(&self, index: usize) -> bool {
        self.entries.iter().any(|entry| entry.compiled.step == index)
    }

    pub fn retain(&mut self, is_current: impl Fn(&Compiled) -> bool) {
        self.entries.retain(|entry| is_current(&entry.compiled));
        self.latest = self.entries.iter().position(|entry| entry.used_at == self.clock);
    }

    /// For when the arena is about to be used by something else.
    pub fn forget_results(&mut self) {
        self.latest_mut().into_iter().for_each(|latest| latest.has_results = false);
    }

    pub fn latest(&self) -> Option<&Compiled> {
        Some(&self.entries[self.latest?].compiled)
    }

    pub fn latest_mut(&mut self) -> Option<&mut Compiled> {
        Some(&mut self.entries[self.latest?].compiled)
    }
}

impl Effort {
    /// `None` for a step without arguments, whose shapes cannot be the cause.
    fn describe(&self, latest: &Compiled) -> Option<String> {
        let types: Vec<_> = latest.arguments.iter().map(ToString::to_string).collect();
        // The arguments are declared first, where the step is defined.
        let first =
            latest.plan.program().inner.declarations.first().filter(|_| !types.is_empty())?;
        Some(format!(
            "note: the step at {} has been compiled {} times, in {:.1} s, because its shapes keep \
             changing. They are now {}.\n\
             Pad batches to a few sizes with `graphc::data::SequenceBatch` or `GraphBatch`.",
            first.span,
            self.compiles,
            self.time.as_secs_f64(),
            types.join(", ")
        ))
    }
}

fn key(compiled: &Compiled) -> u64 {
    fingerprint((compiled.step, &compiled.arguments))
}
