//! Writes out a stage: for each task, its blocks, and for each block a call of each kernel.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::progress::Progress;
use super::usage::{Member, Usage, in_place, place_blocks, usage};
use crate::cut::{Cuttable, Residence, Split, restrict_both};
use crate::form::{
    Arg, Buffer, BufferId, Call, Callee, Home, Nest, NestId, Operand, Run, Stage, Stages, Task,
    Work,
};
use crate::memory::ALIGNMENT;
use crate::partial::{self, Parts};
use crate::{Target, nest};

pub struct StageWriter {
    target: Target,
    pub stages: Stages,
    /// With each nest, the working memory that it needs.
    known: FxHashMap<Arc<Nest>, (NestId, usize)>,
}

/// A task while its calls are being written.
struct Draft<'a> {
    members: &'a [Member],
    split: Split,
    /// Its number along the split, and along the cut across that.
    task: usize,
    column: usize,
    /// Its own block of each buffer that lives only inside the chain.
    blocks: FxHashMap<BufferId, BufferId>,
    /// The working memory of its nests, once one wants any.
    working: Option<BufferId>,
}

impl StageWriter {
    pub fn new(buffers: Vec<Buffer>, outputs: Vec<BufferId>, target: Target) -> Self {
        let stages = Stages { buffers, outputs, ..Stages::default() };
        Self { target, stages, known: FxHashMap::default() }
    }

    fn add_buffer(&mut self, buffer: Buffer) -> BufferId {
        self.stages.buffers.push(buffer);
        BufferId::new(self.stages.buffers.len() - 1)
    }

    pub fn add_alone(&mut self, whole: Cuttable, progress: &mut Progress) {
        let (_, grid) = self.target.alone(&whole, |touch| progress.residence(touch));
        let (member, total) = match grid.first() {
            Some(&(cut, split)) => self.member(whole, cut, split.tasks, progress),
            None => (Member { whole, cut: None, across: None, sums: Vec::new() }, None),
        };
        let split = grid.first().map_or(Split::WHOLE, |&(_, split)| split);
        self.add_chain(vec![Member { across: grid.get(1).copied(), ..member }], split, progress);
        if let Some(total) = total {
            self.add_alone(total, progress);
        }
    }

    /// Also returns the kernel that totals its partial sums, if it sums along the cut.
    pub fn member(
        &mut self,
        whole: Cuttable,
        cut: usize,
        tasks: usize,
        progress: &mut Progress,
    ) -> (Member, Option<Cuttable>) {
        let (Some(nest), Some(_)) = (whole.kernel.nest(), whole.cuts[cut].partial_bytes) else {
            return (Member { whole, cut: Some(cut), across: None, sums: Vec::new() }, None);
        };
        let allocate = |bytes| {
            let buffer = self.add_buffer(Buffer::temporary(bytes, whole.kernel.value));
            progress.live.add(buffer, bytes);
            buffer
        };
        let Parts { partial, sums, total } = partial::split(&whole.kernel, nest, tasks, allocate);
        whole.kernel.buffers().for_each(|buffer| progress.live.withdraw(buffer));
        let [partial, total] = [partial, total].map(|kernel| {
            kernel.buffers().for_each(|buffer| progress.live.expect(buffer));
            Cuttable::new(kernel, &self.stages.buffers, self.target)
        });
        // It has the same axes, and so the same cuts.
        (Member { whole: partial, cut: Some(cut), across: None, sums }, Some(total))
    }

    pub fn add_chain(&mut self, members: Vec<Member>, split: Split, progress: &mut Progress) {
        let (order, mut usage) = usage(&members);
        let blocks_bytes = place_blocks(&order, &mut usage, split, progress);
        let (tasks, scratch) = self.tasks(&members, split, &order, &usage, blocks_bytes);
        let placed = order.iter().copied().filter(|buffer| usage[buffer].block.is_none());
        let (writes, reads): (SmallVec<_>, _) =
            placed.partition(|buffer| usage[buffer].writers > 0);
        let first = self.stages.kernels.len();
        self.stages.stages.push(Stage {
            kernels: first..first + members.len(),
            tasks: tasks.into(),
            in_place: in_place(&members, &usage, &writes, &self.stages.buffers).into(),
            reads,
            writes,
            scratch,
        });
        for member in members {
            for (index, touch) in member.whole.touches.iter().enumerate() {
                let step = member.step(index).filter(|_| split.tasks > 1);
                progress.record(touch, step.map_or(Residence::Caller, Residence::after));
            }
            self.stages.kernels.push(member.whole.kernel);
        }
    }

    /// Also returns the scratch buffer, in which each task has its blocks and then working memory.
    fn tasks(
        &mut self,
        members: &[Member],
        split: Split,
        order: &[BufferId],
        usage: &FxHashMap<BufferId, Usage>,
        blocks_bytes: usize,
    ) -> (Vec<Task>, Option<BufferId>) {
        // The buffers inside the scratch buffer, each with its offset there.
        let (mut tasks, mut parts, mut end) = (Vec::with_capacity(split.tasks), Vec::new(), 0);
        let columns = members[0].across.map_or(1, |(_, across)| across.tasks);
        for (task, column) in (0..split.tasks * columns).map(|n| (n / columns, n % columns)) {
            let mut draft =
                Draft { members, split, task, column, blocks: Default::default(), working: None };
            for &buffer in order {
                if let Some((offset, bytes)) = usage[&buffer].block {
                    let value = self.stages.buffers[buffer.index()].value;
                    let block = self.add_buffer(Buffer::temporary(bytes, value));
                    draft.blocks.insert(buffer, block);
                    parts.push((block, end + offset));
                }
            }
            tasks.push(self.task(&mut draft));
            end += blocks_bytes;
            if let Some(working) = draft.working {
                parts.push((working, end));
                end += self.stages.buffers[working.index()].bytes;
            }
        }
        let value = members[members.len() - 1].whole.kernel.value;
        let parent = (end > 0).then(|| self.add_buffer(Buffer::temporary(end, value)));
        for ((part, offset), parent) in parts.into_iter().zip(parent.into_iter().cycle()) {
            self.stages.buffers[part.index()].home = Home::Within { parent, offset };
        }
        (tasks, parent)
    }

    fn task(&mut self, draft: &mut Draft) -> Task {
        let (block, own) = (draft.split.block, draft.split.rows(draft.task));
        let (start, rows) = (own.start, own.len());
        // With several blocks, each adds to the task's partial sums in turn.
        let resumes = rows > block;
        let (mut runs, mut calls) = (SmallVec::new(), Vec::new());
        for (index, member) in draft.members.iter().enumerate().filter(|_| resumes) {
            for sums in &member.sums {
                let mut sum = operand(member.whole.kernel.args[sums.arg]);
                sum.offset += (draft.task * sums.pitch) as i64;
                calls.push(self.call(draft, index, partial::starting(sums), vec![sum]));
            }
        }
        runs.extend((!calls.is_empty()).then_some(Run { repeat: 1, calls: calls.into() }));
        let (whole, members) = (rows / block, draft.members.len());
        for (first, rows, repeat) in
            [(start, block, whole), (start + whole * block, rows % block, 1)]
        {
            if rows > 0 && repeat > 0 {
                let call = |index| self.block_call(draft, index, first..first + rows, resumes);
                runs.push(Run { repeat, calls: (0..members).map(call).collect() });
            }
        }
        Task { runs }
    }

    /// `rows` are those of the run's first block.
    fn block_call(
        &mut self,
        draft: &mut Draft,
        index: usize,
        rows: Range<usize>,
        resumes: bool,
    ) -> Call {
        let Member { whole, cut, across, sums } = &draft.members[index];
        let mut operands: Vec<Operand> = whole.kernel.args.iter().copied().map(operand).collect();
        let (nest, cut) = match (&whole.kernel.work, *cut) {
            (Work::Nest(nest), Some(cut)) => (nest, &whole.cuts[cut]),
            (Work::Nest(nest), None) => {
                return self.call(draft, index, Nest::clone(nest), operands);
            }
            (&Work::Routine(routine), _) => {
                let kernel = self.stages.kernels.len() + index;
                let (_, row_bytes) = routine.rows().unwrap_or_default();
                for (operand, bytes) in operands.iter_mut().zip(row_bytes) {
                    operand.offset += (rows.start * bytes) as i64;
                }
                let routine = if cut.is_some() { routine.with_rows(rows.len()) } else { routine };
                return Call {
                    callee: Callee::Routine(routine),
                    operands: operands.into(),
                    kernel,
                };
            }
        };
        let block = draft.split.block;
        let held = |buffer| draft.blocks.contains_key(&buffer).then_some(block);
        let (mut nest, places) = match *across {
            None => cut.restrict(nest, &whole.kernel.args, rows, held),
            Some((other, split)) => restrict_both(
                nest,
                &whole.kernel.args,
                [(cut, rows), (&whole.cuts[other], split.rows(draft.column))],
            ),
        };
        for (operand, (offset, step)) in operands.iter_mut().zip(places) {
            let buffer = operand.buffer.map(|whole| *draft.blocks.get(&whole).unwrap_or(&whole));
            *operand = Operand { buffer, offset, stride: step * block as i64 };
        }
        sums.iter().for_each(|sums| operands[sums.arg].offset += (draft.task * sums.pitch) as i64);
        if let Some(first) = sums.first().filter(|_| resumes) {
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
        operands: Vec<Operand>,
    ) -> Call {
        let (id, bytes) = *self.known.entry(Arc::new(nest)).or_insert_with_key(|nest| {
            self.stages.nests.push(nest.clone());
            let bytes = nest::scratch_bytes(nest, &self.target).next_multiple_of(ALIGNMENT);
            (NestId::new(self.stages.nests.len() - 1), bytes)
        });
        let buffer = (bytes > 0).then(|| {
            let new = Buffer::temporary(0, draft.members[index].whole.kernel.value);
            let working = *draft.working.get_or_insert_with(|| self.add_buffer(new));
            let size = &mut self.stages.buffers[working.index()].bytes;
            *size = bytes.max(*size);
            working
        });
        let operands = [&operands[..], &[Operand { buffer, offset: 0, stride: 0 }]].concat().into();
        Call { callee: Callee::Nest(id), operands, kernel: self.stages.kernels.len() + index }
    }
}

fn operand(arg: Arg) -> Operand {
    Operand { buffer: arg.address().map(|address| address.buffer), offset: arg.offset(), stride: 0 }
}
