//! When each arena buffer of a staged step is alive, and which buffers follow each other in place.

use super::{Block, aligned};
use crate::form::{BufferId, Home, Stages};

/// The first and the last stage that need a buffer. An output's last is the number of stages.
#[derive(Clone, Copy)]
pub struct Life {
    pub first: usize,
    pub last: usize,
}

pub struct Lifetimes {
    /// For each buffer; `None` unless it needs a place in the arena.
    pub lives: Vec<Option<Life>>,
    pub allocations: Vec<Allocation>,
}

/// A stretch of memory for a stretch of time. Each buffer is written over the one before it.
pub struct Allocation {
    pub block: Block,
    pub buffers: Vec<BufferId>,
}

impl Lifetimes {
    pub fn new(stages: &Stages) -> Self {
        let lives = lives(stages);
        let size = |buffer: BufferId| aligned(stages.buffers[buffer.index()].bytes);

        let mut successors: Vec<Option<BufferId>> = vec![None; lives.len()];
        let mut is_successor = vec![false; lives.len()];
        for (time, stage) in stages.stages.iter().enumerate() {
            for &(written, read) in &stage.in_place {
                if let (Some(new), Some(old)) = (lives[written.index()], lives[read.index()])
                    && (new.first, old.last) == (time, time)
                    && old.first < time
                    && size(written) == size(read)
                    && !is_successor[written.index()]
                    && successors[read.index()].is_none()
                {
                    successors[read.index()] = Some(written);
                    is_successor[written.index()] = true;
                }
            }
        }

        let mut allocations = Vec::new();
        for (index, life) in lives.iter().enumerate() {
            if let (Some(life), false) = (life, is_successor[index]) {
                let first = BufferId::new(index);
                let buffers: Vec<_> =
                    std::iter::successors(Some(first), |buffer| successors[buffer.index()])
                        .collect();
                let last = lives[buffers[buffers.len() - 1].index()].unwrap_or(*life).last;
                let block = Block { lower: life.first, upper: last + 1, size: size(first) };
                allocations.push(Allocation { block, buffers });
            }
        }
        Self { lives, allocations }
    }
}

fn lives(stages: &Stages) -> Vec<Option<Life>> {
    let mut lives = vec![None; stages.buffers.len()];
    let mut touch = |buffer: BufferId, time| {
        if stages.buffers[buffer.index()].home == Home::Arena {
            lives[buffer.index()].get_or_insert(Life { first: time, last: time }).last = time;
        }
    };
    for (time, stage) in stages.stages.iter().enumerate() {
        let touched = stage.reads.iter().chain(&stage.writes).chain(&stage.scratch);
        touched.for_each(|&buffer| touch(buffer, time));
    }
    stages.outputs.iter().for_each(|&output| touch(output, stages.stages.len()));
    lives
}
