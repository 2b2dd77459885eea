//! The compiled steps that a model keeps.

use super::compiled::Compiled;

/// From the one that was used longest ago to the latest.
pub(super) struct Cache {
    entries: Vec<Compiled>,
    limit: usize,
}

impl Cache {
    pub fn new(limit: usize) -> Self {
        Self { entries: Vec::new(), limit }
    }

    /// Makes the entry that suits the latest, if there is one.
    pub fn promote(&mut self, suits: impl Fn(&Compiled) -> bool) -> bool {
        let Some(found) = self.entries.iter().rposition(suits) else { return false };
        if found + 1 < self.entries.len() {
            self.forget_results();
            self.entries[found..].rotate_left(1);
        }
        true
    }

    pub fn insert(&mut self, compiled: Compiled) {
        if self.entries.len() >= self.limit {
            self.entries.remove(0);
        }
        self.entries.push(compiled);
    }

    pub fn has_step(&self, index: usize) -> bool {
        self.entries.iter().any(|compiled| compiled.step == index)
    }

    pub fn retain(&mut self, is_current: impl Fn(&Compiled) -> bool) {
        self.entries.retain(is_current);
    }

    /// For when the arena is about to be used by something else.
    pub fn forget_results(&mut self) {
        self.latest_mut().into_iter().for_each(|latest| latest.has_results = false);
    }

    pub fn latest(&self) -> Option<&Compiled> {
        self.entries.last()
    }

    pub fn latest_mut(&mut self) -> Option<&mut Compiled> {
        self.entries.last_mut()
    }
}
