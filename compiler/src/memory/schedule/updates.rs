//! Decides which new values are written straight into their variables.

use graphc_ir::graph::SlotId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::dependencies::{Dependencies, Event};
use super::{Problem, positions};
use crate::form::{Buffer, BufferId, Home, Kernels};
use crate::memory::may_overwrite;
use crate::memory::uses::Uses;

/// An update may always wait this many kernels for the last reader of the old value.
const SHORT_WAIT: usize = 16;
/// A variable that costs next to nothing to copy.
const SMALL_BYTES: usize = 256;

/// For each update, whether it can be written straight into its variable. All of them can at once.
pub fn possible_in_place(kernels: &Kernels) -> Vec<bool> {
    let uses = Uses::of(kernels);
    let is_safe = |&(slot, new): &(SlotId, BufferId)| {
        let Uses { writers, amenders, .. } = &uses[new];
        let mut all = writers.iter().chain(amenders);
        !writers.is_empty()
            && all.all(|&index| {
                let kernel = &kernels.kernels[index];
                let mut old = kernel.reads().filter(|&read| holds(kernels, read, slot));
                old.all(|old| writers[..] == [index] && may_overwrite(kernel, new, old))
            })
    };
    let mut direct: Vec<bool> = kernels.updates.iter().map(is_safe).collect();
    // Copying a counter often breaks the cycle that a large variable is in, so those give way first.
    for most_bytes in [SMALL_BYTES, usize::MAX] {
        let cyclic: FxHashSet<_> =
            Dependencies::new(&resolve(kernels.clone(), &direct)).cyclic_slots().collect();
        if cyclic.is_empty() {
            break;
        }
        for ((slot, new), direct) in kernels.updates.iter().zip(&mut direct) {
            *direct &= !cyclic.contains(slot) || kernels.buffers[new.index()].bytes > most_bytes;
        }
    }
    direct
}

/// Clears `direct` where the writer, if it were free to, would run long before the variable is
/// released, and would free more than the new value takes. Says whether there was any such update.
pub fn give_up_long_waits(kernels: &Kernels, direct: &mut [bool]) -> bool {
    let uses = Uses::of(kernels);
    let arena_bytes = |id: BufferId| kernels.buffers[id.index()].arena_bytes();
    let mut holders = FxHashMap::default();
    for (update, &(slot, new)) in kernels.updates.iter().enumerate() {
        if let (true, &[writer]) = (direct[update], &uses[new].writers[..]) {
            let held: usize = kernels.kernels[writer].reads().map(arena_bytes).sum();
            if held > 2 * arena_bytes(new) {
                holders.insert(slot, (update, writer));
            }
        }
    }
    if holders.is_empty() {
        return false;
    }

    let mut free = direct.to_vec();
    holders.values().for_each(|&(update, _)| free[update] = false);
    let impatient = resolve(kernels.clone(), &free);
    let problem = Problem::new(&impatient);
    let order = problem.improved(problem.dependencies.written_order()).nodes;
    let positions = positions(&order);
    let mut changed = false;
    for &node in &order {
        if let Event::Released(slot) = problem.dependencies.node(node)
            && let Some(&(update, writer)) = holders.get(&slot)
        {
            let awaited = problem.dependencies.neighbors(node, petgraph::Direction::Incoming);
            let last = awaited.map(|before| positions[before]).max().unwrap_or(0);
            if last > positions[writer] + SHORT_WAIT {
                direct[update] = false;
                changed = true;
            }
        }
    }
    changed
}

/// Moves each direct update into its variable, and copies the others there at the end.
pub fn resolve(mut kernels: Kernels, direct: &[bool]) -> Kernels {
    for ((slot, new), &direct) in std::mem::take(&mut kernels.updates).into_iter().zip(direct) {
        let in_slot = Buffer { home: Home::Slot(slot), ..kernels.buffers[new.index()].clone() };
        if direct {
            kernels.buffers[new.index()] = in_slot;
        } else if in_slot.bytes > 0 {
            let variable = kernels.add_buffer(in_slot);
            kernels.add_copy(new, variable);
        }
    }
    kernels
}

fn holds(kernels: &Kernels, buffer: BufferId, slot: SlotId) -> bool {
    kernels.buffers[buffer.index()].home == Home::Slot(slot)
}
