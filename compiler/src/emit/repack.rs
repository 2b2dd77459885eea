//! Runs a plan that reads packed weights for a caller that keeps no copies of them.
//!
//! Each weight is packed behind the arena just before the stage that reads it. The kernels are the
//! plan's own, so the results have the same bits as with copies that are kept.

use std::collections::btree_map::{BTreeMap, Entry};

use graphc_runtime::ALIGNMENT;
use graphc_runtime::table::{Call, Callee, Operand, Run, Tables};

use super::Image;

impl Image {
    /// Drops the last slots, which are packed. For each, `packers` has the slot that it is a copy of,
    /// and a step that has those two slots.
    pub fn repacking(mut self, packers: Vec<(usize, Image)>) -> Self {
        let old = std::mem::take(&mut self.tables);
        let kept = old.slots.len() - packers.len();
        let mut new = Tables {
            arena_bytes: old.arena_bytes,
            slots: old.slots[..kept].into(),
            outputs: old.outputs.clone(),
            ..Tables::default()
        };
        let mut first_kernels = Vec::new();
        for (_, packer) in &packers {
            first_kernels.push(self.functions.len());
            self.functions.extend_from_slice(&packer.functions);
        }
        let copy_of = |operand: &Operand| operand.base.checked_sub(Operand::FIRST_SLOT + kept);
        let in_arena = |operand: Operand, start: usize| Operand {
            base: Operand::ARENA,
            offset: operand.offset + start as i64,
            ..operand
        };
        let mut scans = old.scans.iter().cloned().peekable();
        for stage in 0..old.stages.len() {
            let mut end = old.arena_bytes.next_multiple_of(ALIGNMENT);
            let mut starts = BTreeMap::new();
            for copy in operands(&old, stage).filter_map(copy_of) {
                let bytes = old.slots[kept + copy].bytes.next_multiple_of(ALIGNMENT);
                if let Entry::Vacant(start) = starts.entry(copy) {
                    end = *start.insert(end) + bytes;
                }
            }
            for (&copy, &start) in &starts {
                let (source, Image { tables, .. }) = &packers[copy];
                let moved = |operand: Operand| match operand.base {
                    Operand::ZERO => operand,
                    Operand::ARENA => in_arena(operand, end),
                    Operand::FIRST_SLOT => Operand { base: operand.base + source, ..operand },
                    _ => in_arena(operand, start),
                };
                for own in 0..tables.stages.len() {
                    append(&mut new, tables, own, first_kernels[copy], moved);
                }
                new.arena_bytes = new.arena_bytes.max(end + tables.arena_bytes);
            }
            if let Some(mut scan) = scans.next_if(|scan| scan.stage == stage) {
                scan.stage = new.stages.len();
                new.scans.push(scan);
            }
            let moved = |own| copy_of(&own).map_or(own, |copy| in_arena(own, starts[&copy]));
            append(&mut new, &old, stage, 0, moved);
        }
        Self { tables: new, ..self }
    }
}

fn operands(tables: &Tables, stage: usize) -> impl Iterator<Item = &Operand> {
    let tasks = &tables.tasks[tables.stages[stage].clone()];
    let runs = tasks.iter().flat_map(|task| &tables.runs[task.clone()]);
    let calls = runs.flat_map(|run| &tables.calls[run.calls.clone()]);
    calls.flat_map(|call| &tables.operands[call.operands.clone()])
}

/// Copies a stage, whose kernels are now numbered from `first_kernel`.
fn append(
    new: &mut Tables,
    old: &Tables,
    stage: usize,
    first_kernel: usize,
    moved: impl Fn(Operand) -> Operand,
) {
    let next = |first: usize, count: usize| first..first + count;
    let tasks = &old.tasks[old.stages[stage].clone()];
    new.stages.push(next(new.tasks.len(), tasks.len()));
    for task in tasks {
        new.tasks.push(next(new.runs.len(), task.len()));
        for Run { repeat, calls } in &old.runs[task.clone()] {
            new.runs.push(Run { repeat: *repeat, calls: next(new.calls.len(), calls.len()) });
            for call in &old.calls[calls.clone()] {
                let callee = match call.callee {
                    Callee::Kernel(kernel) => Callee::Kernel(first_kernel + kernel),
                    routine => routine,
                };
                let operands = next(new.operands.len(), call.operands.len());
                new.calls.push(Call { callee, operands, label: call.label });
                new.operands.extend(old.operands[call.operands.clone()].iter().map(|&x| moved(x)));
            }
        }
    }
}
