//! Splits scheduled kernels over the threads, and joins neighbours into chains.
//!
//! A chain is a run of kernels that all treat the positions of one axis, its rows, independently.
//! Each thread takes a share of the rows and runs the whole chain on one block of them at a time.
//! What passes between the kernels then stays in the cache and shrinks to a block, and the chain
//! needs one barrier. This is also what tiles attention and the padded image of a convolution.
//! A kernel by itself is a chain of one.

mod calls;
mod chain;
mod cost;
mod cut;
mod partial;
mod progress;
mod tiles;
mod usage;

use std::collections::VecDeque;

use self::calls::StageWriter;
use self::chain::Role;
use self::cost::Model;
use self::cut::Pending;
use self::progress::Progress;
use crate::form::{Kernels, Stages};
use crate::{Target, memory};

pub fn stage(kernels: Kernels, target: Target) -> Stages {
    let live = memory::live_bytes(&kernels);
    let model = Model::new(target);
    let mut progress = Progress::new(&kernels, live.iter().copied().max().unwrap_or(0));
    let Kernels { buffers, kernels, outputs, .. } = kernels;
    let pending = |(kernel, live)| Pending::new(kernel, live, &buffers, &model);
    let mut queue: VecDeque<Pending> = kernels.into_iter().zip(live).map(pending).collect();
    tiles::mark(queue.make_contiguous(), &progress, &model);
    let mut writer = StageWriter::new(buffers, outputs, &model);

    while !queue.is_empty() {
        let chain = chain::best(queue.make_contiguous(), &progress, &model);
        let (mut members, mut later) = (Vec::new(), Vec::new());
        for (pending, role) in queue.drain(..chain.roles.len()).zip(chain.roles) {
            match role {
                Role::Before => writer.add_alone(pending, &mut progress),
                Role::Member(cut) => {
                    let (member, total) =
                        writer.member(pending, cut, chain.split.tasks, &mut progress);
                    members.push(member);
                    later.extend(total);
                }
                Role::After => later.push(pending),
            }
        }
        if !members.is_empty() {
            writer.add_chain(members, chain.split, &mut progress);
        }
        later.into_iter().rev().for_each(|pending| queue.push_front(pending));
    }
    writer.finish()
}
