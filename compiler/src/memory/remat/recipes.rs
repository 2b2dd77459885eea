//! How each buffer of the arena is made, what that costs, and until when it can be done again.

use cranelift::codegen::entity::SecondaryMap;
use graphc_ir::graph::{Compare, Reduction};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::prune::pruned;
use crate::Target;
use crate::form::{
    BufferId, Expr, ExprId, ExprKind, Home, Kernel, Kernels, Mode, Nest, Routine, Store, Work,
};
use crate::memory::aligned;
use crate::memory::uses::Uses;

#[derive(Clone, Default)]
pub struct Recipe {
    /// The kernels that write or amend it, in order.
    pub makers: SmallVec<[usize; 2]>,
    /// The arena buffers that those read, and the buffers that it is an ingredient of.
    pub ingredients: SmallVec<[BufferId; 4]>,
    pub products: SmallVec<[BufferId; 4]>,
    /// The kernels that read it. The caller, which reads outputs, comes after them all.
    pub readers: SmallVec<[usize; 2]>,
    pub time: f64,
    /// The last kernel before which every variable that it comes from still has the right value.
    pub deadline: usize,
}

pub struct Recipes {
    pub of: SecondaryMap<BufferId, Recipe>,
    /// The old values of variables that are worth a copy, by the kernel that replaces them. A random
    /// key or a bias that changes early would otherwise bar everything that came from it.
    pub snapshots: Vec<(usize, BufferId)>,
}

/// The snapshots take up to `room` bytes.
pub fn recipes(step: &Kernels, mut room: usize, target: Target) -> Recipes {
    let (mut uses, end) = (Uses::of(step), step.kernels.len());
    let replaced_at: FxHashMap<_, _> = (step.slots())
        .filter_map(|(buffer, slot)| Some((slot, *uses[buffer].writers.first()?)))
        .collect();
    let mut snapshots: Vec<_> = (step.slots().filter(|&(old, _)| uses[old].writers.is_empty()))
        .filter_map(|(old, slot)| Some((*replaced_at.get(&slot)?, old)))
        .collect();
    snapshots.sort_unstable();
    let mut recipes = SecondaryMap::with_default(Recipe { deadline: end, ..Recipe::default() });
    snapshots.retain(|&(replaced_at, old)| {
        // A variable that only its own update reads is in no recipe.
        if uses[old].readers[..] == [replaced_at]
            && step.kernels[replaced_at]
                .writes()
                .all(|new| step.buffers[new.index()].home != Home::Arena)
        {
            return false;
        }
        let bytes = aligned(step.buffers[old.index()].bytes);
        let fits = bytes <= room / 4;
        if fits {
            room -= bytes
        } else {
            recipes[old].deadline = replaced_at
        }
        fits
    });
    for (buffer, uses) in uses.iter_mut() {
        recipes[buffer].readers = std::mem::take(&mut uses.readers);
    }
    step.outputs.iter().for_each(|&output| recipes[output].readers.push(end));

    let in_arena = |buffer: &BufferId| step.buffers[buffer.index()].arena_bytes() > 0;
    for (index, whole) in step.kernels.iter().enumerate() {
        let repeats = matches!(
            whole.work,
            Work::Nest(_) | Work::Routine(Routine::Copy { .. } | Routine::Argsort { .. })
        );
        for written in whole.writes().filter(in_arena) {
            if recipes[written].makers.last() == Some(&index) {
                continue;
            }
            let kernel = pruned(whole, |other| other == written);
            let repeats = repeats && !kernel.nest().is_some_and(finds_ties);
            let deadline = kernel.reads().map(|read| recipes[read].deadline).min().unwrap_or(end);
            kernel.reads().filter(in_arena).for_each(|read| recipes[read].products.push(written));
            let recipe = &mut recipes[written];
            recipe.makers.push(index);
            recipe.ingredients.extend(kernel.reads().filter(in_arena));
            recipe.time += target.time(&kernel, &step.buffers);
            recipe.deadline = recipe.deadline.min(if repeats { deadline } else { 0 });
        }
    }
    // A sum that is made again may round otherwise, and would then miss its own maximum. So a test
    // of equality runs once, and nothing between it and the nearest sums is evicted.
    let ties = step.kernels.iter().filter(|kernel| kernel.nest().is_some_and(finds_ties));
    let mut pending: Vec<BufferId> = ties.flat_map(Kernel::reads).collect();
    let mut seen = FxHashSet::default();
    while let Some(buffer) = pending.pop() {
        let recipe = &mut recipes[buffer];
        recipe.deadline = 0;
        let is_sum =
            recipe.makers.iter().any(|&maker| step.kernels[maker].nest().is_some_and(sums));
        if !is_sum && seen.insert(buffer) {
            pending.extend(&recipe.ingredients);
        }
    }
    Recipes { of: recipes, snapshots }
}

/// Whether it compares floats for equality with something other than a constant or a position.
fn finds_ties(nest: &Nest) -> bool {
    let varies = |id: ExprId| {
        let side = &nest.body[id.index()];
        side.dtype.is_float() && !matches!(side.kind, ExprKind::Const(_) | ExprKind::Position(_))
    };
    let is_tie = |expr: &Expr| matches!(expr.kind, ExprKind::Compare(Compare::Eq, a, b) if varies(a) && varies(b));
    nest.body.iter().any(is_tie)
}

/// Whether its results depend on the order of its terms, which staging chooses.
fn sums(nest: &Nest) -> bool {
    let rounds = |store: &Store| {
        matches!(store.mode, Mode::Reduce { kind: Reduction::Sum | Reduction::Product, .. })
    };
    nest.product.is_some() || nest.stores.iter().any(rounds)
}
