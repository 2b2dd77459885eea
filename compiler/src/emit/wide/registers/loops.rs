//! A loop starts with its most used values in registers, as many as its own leave room for, and
//! ends by restoring that state.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::Entry;
use crate::emit::wide::Emitter;
use crate::emit::wide::lifetimes::{Class, Life, Loop, Value};

/// How much more a use counts for each further loop round it.
const LOOP_WEIGHT: u64 = 8;

impl<'a> Emitter<'a> {
    /// Chooses what the loop that starts here keeps in registers, and puts it there.
    pub fn enter(&mut self, body: &Loop) {
        self.registers.files.iter_mut().for_each(|file| file.locked = 0);
        let (outer, pressure) = self.survey(body);
        let mut held = Vec::new();
        for class in Class::ALL {
            let present = self.file(class).holders.clone();
            let used = outer.iter().filter(|(value, _)| self.life(**value).class == class);
            let mut wanted: Vec<_> =
                used.map(|(&value, &(weight, _))| (Reverse(weight), value)).collect();
            let idle = present.iter().flatten().filter(|value| !outer.contains_key(value));
            wanted.extend(idle.map(|&value| (Reverse(0), value)));
            wanted.sort_unstable();
            let room = present.len().saturating_sub(pressure[class as usize]);
            // What stays in memory needs a register to pass through.
            let overflows = wanted.get(room).is_some_and(|(weight, _)| weight.0 > 0);
            wanted.truncate(room.saturating_sub(overflows.into()));
            for (index, holder) in present.into_iter().enumerate() {
                if wanted.iter().all(|&(_, value)| Some(value) != holder) {
                    self.evict(class, index);
                }
            }
            for (_, value) in wanted {
                self.read(value);
                self.place(value).is_dirty |=
                    outer.get(&value).is_some_and(|&(_, is_written)| is_written);
                held.push((value, *self.place(value)));
            }
        }
        if body.is_innermost {
            self.out.align(32);
        }
        self.registers.open.push(Entry { start: body.start, label: self.out.here(), held });
    }

    /// The earlier values that a loop uses, each with its weight and whether the loop writes it, and
    /// for each class the most of the loop's own values that are alive at once.
    fn survey(&self, body: &Loop) -> (FxHashMap<Value, (u64, bool)>, [usize; 3]) {
        let mut outer: FxHashMap<Value, (u64, bool)> = FxHashMap::default();
        let mut changes = vec![[0isize; 3]; body.end - body.start + 2];
        let mut inner_ends = Vec::new();
        for position in body.start + 1..=body.end {
            for &(value, is_written) in &self.lifetimes.uses[position] {
                let Life { class, born, dies, .. } = *self.life(value);
                if born <= body.start {
                    let entry = outer.entry(value).or_default();
                    *entry = (
                        entry.0 + LOOP_WEIGHT.pow(inner_ends.len().min(8) as u32),
                        entry.1 || is_written,
                    );
                } else if born == position {
                    changes[born - body.start][class as usize] += 1;
                    changes[dies.clamp(born + 1, body.end + 1) - body.start][class as usize] -= 1;
                }
            }
            inner_ends.pop_if(|end| *end == position);
            inner_ends.extend(self.lifetimes.loops.get(&position).map(|inner| inner.end));
        }
        let most = |class: usize| {
            let alive = changes.iter().scan(0, |alive, change| {
                *alive += change[class];
                Some(*alive)
            });
            alive.max().unwrap_or(0) as usize
        };
        (outer, [0, 1, 2].map(most))
    }

    /// Puts every value back where the round found it. Gives the loop and the start of its code.
    pub fn end_round(&mut self) -> (&'a Loop, usize) {
        let Entry { start, label, held } = self.registers.open.pop().expect("a loop is open");
        for class in Class::ALL {
            for (index, holder) in self.file(class).holders.clone().into_iter().enumerate() {
                if !held
                    .iter()
                    .any(|&(value, place)| Some(value) == holder && place.register == Some(index))
                {
                    self.evict(class, index);
                }
            }
        }
        for (value, place) in held {
            if let (false, Some(index)) = (self.is_in_register(value), place.register) {
                let (class, from) = (self.life(value).class, self.memory_of(value));
                let to = self.file(class).names[index];
                self.copy(class, to, from.into());
                self.bind(value, index);
            }
            self.place(value).is_dirty = place.is_dirty;
        }
        (&self.lifetimes.loops[&start], label)
    }

    /// Frees what only the loop that has just ended kept alive.
    pub fn leave(&mut self, body: &Loop) {
        for &(value, _) in self.lifetimes.uses[body.start..body.end].iter().flatten() {
            if self.life(value).dies == body.end {
                self.release(value);
            }
        }
    }
}
