//! Which optimizers each `backward` is meant for.
//!
//! It belongs to those stepped before the next `backward`, narrowed to those zeroed since the last
//! one if any of them was. If none is stepped it belongs to those zeroed, and if neither, to all.
//! "Next" and "last" wrap round the end of the step.

use std::collections::BTreeSet;

use graphc_ir::Program;
use graphc_ir::program::{Action, DeclId, Optimizer, OptimizerId, Zeroed};
use rustc_hash::{FxHashMap, FxHashSet};

use super::history::{History, NodeId};
use super::words::list;

#[derive(Clone, Default)]
pub struct Owners<'a> {
    step: usize,
    /// Empty for all optimizers.
    optimizers: Vec<&'a Optimizer>,
}

/// What happens between one `backward` and the next.
#[derive(Default)]
struct Gap {
    stepped: BTreeSet<OptimizerId>,
    zeroed: BTreeSet<OptimizerId>,
    zeroed_params: FxHashSet<DeclId>,
}

impl<'a> Owners<'a> {
    /// One for each pass. A `grad` belongs to all.
    pub fn of_passes(history: &History<'a>) -> Vec<Self> {
        let of_step = |(step, &program): (usize, &&'a Program)| {
            let gaps = gaps(program);
            (0..gaps.len()).map(move |index| {
                let (zeroed, stepped) =
                    (&gaps[index].zeroed, &gaps[(index + 1) % gaps.len()].stepped);
                let both = stepped & zeroed;
                let ids =
                    [&both, stepped].into_iter().find(|ids| !ids.is_empty()).unwrap_or(zeroed);
                Self { step, optimizers: ids.iter().map(|&id| &program[id]).collect() }
            })
        };
        let mut backwards = history.steps.iter().enumerate().flat_map(of_step);
        let passes = history.passes.iter();
        passes
            .map(|pass| pass.is_backward.then(|| backwards.next()).flatten().unwrap_or_default())
            .collect()
    }

    /// In a recording, a line is for each optimizer that any of its runs is for. An optimizer may
    /// be stepped only now and then.
    pub fn share_by_line(owners: &mut [Self], history: &History<'a>) {
        let lines = || history.passes.iter().map(|pass| history.span_at(pass.site).stack);
        let mut shared: FxHashMap<u32, Vec<&Optimizer>> = FxHashMap::default();
        for (line, owners) in lines().zip(&*owners) {
            let all = shared.entry(line).or_default();
            all.extend(&owners.optimizers);
            all.sort_by_key(|optimizer| (&optimizer.name, optimizer.params().next()));
            all.dedup_by_key(|optimizer| std::ptr::from_ref(*optimizer));
        }
        lines().zip(owners).for_each(|(line, owners)| owners.optimizers.clone_from(&shared[&line]));
    }

    pub fn is_all(&self) -> bool {
        self.optimizers.is_empty()
    }

    pub fn include(&self, optimizer: &Optimizer) -> bool {
        self.is_all() || self.optimizers.iter().any(|owner| owner.name == optimizer.name)
    }

    pub fn same_as(&self, other: &Self) -> bool {
        self.optimizers.iter().map(|o| &o.name).eq(other.optimizers.iter().map(|o| &o.name))
    }

    /// The parameters that they train, in order. None if it belongs to all.
    pub fn params(&self, history: &History<'_>) -> Vec<NodeId> {
        let declared = self.optimizers.iter().flat_map(|optimizer| optimizer.params());
        let params: BTreeSet<_> = declared.map(|id| history.variable(self.step, id)).collect();
        params.into_iter().collect()
    }

    pub fn names(&self) -> String {
        list(self.optimizers.iter().map(|optimizer| &*optimizer.name))
    }
}

/// The gap before each `backward`. The first takes in the end of the step.
fn gaps(program: &Program) -> Vec<Gap> {
    let is_backward = |action: &Action| matches!(action, Action::Backward { .. });
    let actions = program.statements.iter().map(|statement| &statement.action);
    let mut gaps: Vec<_> =
        actions.clone().filter(|a| is_backward(a)).map(|_| Gap::default()).collect();
    let (count, mut passed) = (gaps.len(), 0);
    for action in actions.filter(|_| count > 0) {
        let gap = &mut gaps[passed % count];
        match action {
            Action::Step(id) => _ = gap.stepped.insert(*id),
            Action::ZeroGrad(Zeroed::Optimizer(id)) => _ = gap.zeroed.insert(*id),
            Action::ZeroGrad(Zeroed::Params(params)) => gap.zeroed_params.extend(params),
            _ => passed += usize::from(is_backward(action)),
        }
    }
    // Zeroing all of an optimizer's parameters by name zeroes the optimizer.
    let mut by_first_param: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for (index, optimizer) in program.optimizers.iter().enumerate() {
        by_first_param.entry(optimizer.params().next()).or_default().push(OptimizerId::new(index));
    }
    for Gap { zeroed, zeroed_params, .. } in &mut gaps {
        let touched =
            zeroed_params.iter().filter_map(|&id| by_first_param.get(&Some(id))).flatten();
        zeroed.extend(
            touched.filter(|&&id| program[id].params().all(|p| zeroed_params.contains(&p))),
        );
    }
    gaps
}
