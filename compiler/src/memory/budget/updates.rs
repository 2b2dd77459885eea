//! Moves writes to variables later, so that more can be computed again from their old values.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::form::{BufferId, Home, Kernel, Kernels, Routine, Work};
use crate::memory::schedule::resolve_updates;
use crate::memory::uses::Uses;

/// An update that keeps fewer bytes than this alive may wait for the end of the step.
const SMALL_BYTES: usize = 4 << 10;

/// Keeps in the arena, until the step ends, the new value of each variable that others read too.
pub fn deferred(mut kernels: Kernels) -> Kernels {
    let uses = Uses::of(&kernels);
    let shared = kernels.buffers.iter().zip(&uses).filter_map(|(buffer, uses)| match buffer.home {
        Home::Slot(slot) if uses.writers.is_empty() && uses.readers.len() > 1 => Some(slot),
        _ => None,
    });
    let shared: FxHashSet<_> = shared.collect();
    for (index, (buffer, uses)) in kernels.buffers.iter_mut().zip(&uses).enumerate() {
        if let Home::Slot(slot) = buffer.home
            && shared.contains(&slot)
            && !uses.writers.is_empty()
        {
            buffer.home = Home::Arena;
            kernels.updates.push((slot, BufferId::new(index)));
        }
    }
    let direct = vec![false; kernels.updates.len()];
    resolve_updates(kernels, &direct)
}

/// A random key or a running mean that changes early would bar everything computed from it.
pub fn with_small_ones_last(mut kernels: Kernels) -> Kernels {
    let (uses, buffers) = (Uses::of(&kernels), &kernels.buffers);
    let arena_bytes = |read: BufferId| buffers[read.index()].arena_bytes();
    // It must not read a variable that another kernel replaces.
    let written_slots: FxHashMap<_, _> = (buffers.iter().zip(&uses))
        .filter_map(|(buffer, uses)| match buffer.home {
            Home::Slot(slot) if !uses.writers.is_empty() => Some((slot, &uses.writers)),
            _ => None,
        })
        .collect();
    let can_wait = |index: usize, kernel: &Kernel| {
        let is_last_word = |written: BufferId| {
            let Uses { writers, amenders, readers } = &uses[written.index()];
            buffers[written.index()].home != Home::Arena
                && writers[..] == [index]
                && amenders.is_empty()
                && readers.is_empty()
        };
        let lasts = |read: BufferId| match buffers[read.index()].home {
            Home::Slot(slot) => {
                written_slots.get(&slot).is_none_or(|writers| writers[..] == [index])
            }
            _ => true,
        };
        kernel.writes().next().is_some()
            && !matches!(kernel.work, Work::Routine(Routine::AllReduce { .. }))
            && kernel.writes().all(is_last_word)
            && kernel.reads().all(lasts)
            && kernel.reads().map(arena_bytes).sum::<usize>() <= SMALL_BYTES
    };
    let mut marked: Vec<_> = kernels
        .kernels
        .iter()
        .enumerate()
        .map(|(index, kernel)| (can_wait(index, kernel), kernel.clone()))
        .collect();
    marked.sort_by_key(|&(waits, _)| waits);
    kernels.kernels = marked.into_iter().map(|(_, kernel)| kernel).collect();
    kernels
}
