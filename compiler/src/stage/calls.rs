//! Writes out a stage: for each task, its blocks, and for each block a call of each kernel.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cost::{Model, Residence, Split};
use super::cut::Pending;
use super::partial::{self, Parts};
use super::progress::Progress;
use super::usage::{Member, Usage, in_place, place_blocks, usage};
use crate::form::{
    Address, Arg, Buffer, BufferId, Call, Callee, Home, Nest, NestId, Operand, Run, Stage, Stages,
    Task, Work,
};
use crate::memory::ALIGNMENT;
use crate::nest;

pub struct StageWriter<'a> {
    model: &'a Model,
    stages: Stages,
    /// With each nest, the scratch memory that it needs.
    known: FxHashMap<Arc<Nest>, (NestId, usize)>,
}

/// A stage while its calls are being written.
struct Draft<'a> {
    members: &'a [Member],
    split: Split,
    usage: &'a FxHashMap<BufferId, Usage>,
    scratch: BufferId,
    /// The bytes of the blocks, and the most that a nest wants after them, in each task's scratch.
    blocks_bytes: usize,
    nest_bytes: usize,
}

impl<'a> StageWriter<'a> {
    pub fn new(buffers: Vec<Buffer>, outputs: Vec<BufferId>, model: &'a Model) -> Self {
        Self {
            model,
            stages: Stages { buffers, outputs, ..Stages::default() },
            known: FxHashMap::default(),
        }
    }

    pub fn finish(self) -> Stages {
        self.stages
    }

    pub fn add_alone(&mut self, pending: Pending, progress: &mut Progress) {
        let (_, cut, split) = self.model.alone(&pending, |touch| progress.residence(touch));
        let Some(cut) = cut else {
            return self.add_chain(
                vec![Member { pending, cut, sums: Vec::new() }],
                split,
                progress,
            );
        };
        let (member, total) = self.member(pending, cut, split.tasks, progress);
        self.add_chain(vec![member], split, progress);
        if let Some(total) = total {
            self.add_alone(total, progress);
        }
    }

    /// Also returns the kernel that totals its partial sums, if it sums along the cut.
    pub fn member(
        &mut self,
        pending: Pending,
        cut: usize,
        tasks: usize,
        progress: &mut Progress,
    ) -> (Member, Option<Pending>) {
        let (Work::Nest(nest), Some(_)) = (&pending.kernel.work, pending.cuts[cut].partial_bytes)
        else {
            return (Member { pending, cut: Some(cut), sums: Vec::new() }, None);
        };
        let allocate = |bytes| {
            self.stages.buffers.push(Buffer {
                bytes,
                home: Home::Arena,
                value: pending.kernel.value,
            });
            progress.add_buffer(bytes)
        };
        let Parts { partial, sums, total } = partial::split(&pending.kernel, nest, tasks, allocate);
        progress.withdraw(&pending.kernel);
        let [partial, total] = [partial, total].map(|kernel| {
            progress.expect(&kernel);
            Pending::new(kernel, pending.live, &self.stages.buffers, self.model)
        });
        // It has the same axes, and so the same cuts.
        (Member { pending: partial, cut: Some(cut), sums }, Some(total))
    }

    pub fn add_chain(&mut self, members: Vec<Member>, split: Split, progress: &mut Progress) {
        let (order, mut usage) = usage(&members);
        let blocks_bytes = place_blocks(&order, &mut usage, split, progress);
        let scratch = BufferId::new(self.stages.buffers.len());
        let mut draft =
            Draft { members: &members, split, usage: &usage, scratch, blocks_bytes, nest_bytes: 0 };
        let mut tasks: Vec<Task> =
            (0..split.tasks).map(|task| self.task(&mut draft, task)).collect();

        let pitch = blocks_bytes + draft.nest_bytes;
        for (index, task) in tasks.iter_mut().enumerate() {
            let operands = task
                .runs
                .iter_mut()
                .flat_map(|run| &mut run.calls)
                .flat_map(|call| &mut call.operands);
            operands
                .filter(|operand| operand.buffer == Some(scratch))
                .for_each(|operand| operand.offset += (index * pitch) as i64);
        }
        if pitch > 0 {
            let value = members[members.len() - 1].pending.kernel.value;
            self.stages.buffers.push(Buffer {
                bytes: pitch * split.tasks,
                home: Home::Arena,
                value,
            });
            progress.add_buffer(0);
        }

        let placed = order.iter().copied().filter(|buffer| usage[buffer].block_at.is_none());
        let (writes, reads): (Vec<_>, Vec<_>) =
            placed.partition(|buffer| usage[buffer].writers > 0);
        let first = self.stages.kernels.len();
        self.stages.stages.push(Stage {
            kernels: first..first + members.len(),
            tasks,
            in_place: in_place(&members, &usage, &writes, &self.stages.buffers),
            reads,
            writes,
            scratch: (pitch > 0).then_some(scratch).into_iter().collect(),
        });
        for member in members {
            for (index, touch) in member.pending.touches.iter().enumerate() {
                let step = member.step(index).filter(|_| split.tasks > 1);
                progress.record(touch, step.map_or(Residence::Caller, Residence::after));
            }
            self.stages.kernels.push(member.pending.kernel);
        }
    }

    fn task(&mut self, draft: &mut Draft, task: usize) -> Task {
        let Split { extent, block, .. } = draft.split;
        let start = task * draft.split.share();
        let rows = draft.split.share().min(extent - start);
        let resumes = rows > block;
        let mut runs = Vec::new();
        if resumes {
            let mut calls = Vec::new();
            for (index, member) in draft.members.iter().enumerate() {
                for sums in &member.sums {
                    let operands =
                        vec![at_start(member.pending.kernel.args[sums.arg], task * sums.pitch)];
                    calls.push(self.call(draft, index, partial::starting(sums), operands));
                }
            }
            runs.push(Run { repeat: 1, calls });
        }
        let whole = rows / block;
        for (first, rows, repeat) in
            [(start, block, whole), (start + whole * block, rows % block, 1)]
        {
            if rows > 0 && repeat > 0 {
                let block = Rows { task, first, count: rows, resumes };
                let calls = (0..draft.members.len())
                    .map(|index| self.block_call(draft, index, block))
                    .collect();
                runs.push(Run { repeat, calls });
            }
        }
        runs.retain(|run| !run.calls.is_empty());
        Task { runs }
    }

    fn block_call(&mut self, draft: &mut Draft, index: usize, rows: Rows) -> Call {
        let Member { pending, cut, sums } = &draft.members[index];
        let mut operands: Vec<Operand> =
            pending.kernel.args.iter().map(|&arg| at_start(arg, 0)).collect();
        let whole = match &pending.kernel.work {
            Work::Nest(nest) => nest,
            &Work::Routine(routine) => {
                return Call {
                    callee: Callee::Routine(routine),
                    operands,
                    kernel: self.stages.kernels.len() + index,
                };
            }
        };
        let mut nest = Nest::clone(whole);
        let Some(cut) = cut.map(|cut| &pending.cuts[cut]) else {
            return self.call(draft, index, nest, operands);
        };

        // An integer counts elements; an address, bytes.
        let mut units = vec![1; operands.len()];
        whole
            .reaches()
            .iter()
            .for_each(|reach| units[reach.access.arg] = reach.dtype.bytes() as i64);
        for access in nest.accesses_mut() {
            let (operand, unit) = (&mut operands[access.arg], units[access.arg]);
            let step = access.strides.get(cut.axis).map_or(0, |&stride| stride as i64 * unit);
            let Some(block_at) = operand.buffer.and_then(|buffer| draft.usage[&buffer].block_at)
            else {
                operand.offset += step * rows.first as i64;
                operand.stride = step * draft.split.block as i64;
                continue;
            };
            // Only the axes outside the rows notice that the buffer has fewer of them.
            let (period, short) = (step * cut.extent as i64, step * draft.split.block as i64);
            let shrunk = |bytes: i64| bytes / period * short + bytes % period;
            access
                .strides
                .iter_mut()
                .for_each(|stride| *stride = (shrunk(*stride as i64 * unit) / unit) as isize);
            *operand = Operand {
                buffer: Some(draft.scratch),
                offset: block_at as i64 + shrunk(operand.offset),
                stride: 0,
            };
        }
        sums.iter().for_each(|sums| operands[sums.arg].offset += (rows.task * sums.pitch) as i64);
        nest = nest.restricted(cut.axis, rows.count);
        if let Some(first) = sums.first().filter(|_| rows.resumes) {
            nest = partial::resuming(nest);
            operands.resize(nest.args, operands[first.arg]);
        }
        self.call(draft, index, nest, operands)
    }

    fn call(
        &mut self,
        draft: &mut Draft,
        index: usize,
        nest: Nest,
        mut operands: Vec<Operand>,
    ) -> Call {
        let (id, bytes) = *self.known.entry(Arc::new(nest)).or_insert_with_key(|nest| {
            self.stages.nests.push(nest.clone());
            let bytes =
                nest::scratch_bytes(nest, self.model.target.isa).next_multiple_of(ALIGNMENT);
            (NestId::new(self.stages.nests.len() - 1), bytes)
        });
        draft.nest_bytes = draft.nest_bytes.max(bytes);
        let offset = if bytes > 0 { draft.blocks_bytes as i64 } else { 0 };
        operands.push(Operand { buffer: (bytes > 0).then_some(draft.scratch), offset, stride: 0 });
        Call { callee: Callee::Nest(id), operands, kernel: self.stages.kernels.len() + index }
    }
}

/// The first block of a run.
#[derive(Clone, Copy)]
struct Rows {
    task: usize,
    first: usize,
    count: usize,
    /// Whether the task has several blocks, which add to its partial sums in turn.
    resumes: bool,
}

fn at_start(arg: Arg, skipped: usize) -> Operand {
    match (arg, arg.address()) {
        (_, Some(Address { buffer, offset, .. })) => {
            Operand { buffer: Some(buffer), offset: (offset + skipped) as i64, stride: 0 }
        }
        (Arg::Integer(offset), _) => Operand { buffer: None, offset, stride: 0 },
        _ => unreachable!("an argument is an address or an integer"),
    }
}
