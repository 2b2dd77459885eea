//! Splits ordered kernels over the threads, and joins neighbours into chains.
//!
//! A chain is a run of kernels that all treat the positions of one axis, its rows, independently.
//! Each thread takes a share of the rows and runs the whole chain on one block of them at a time.
//! What passes between the kernels then stays in the cache and shrinks to a block, and the chain
//! needs one barrier. Chains are chosen for speed alone. A kernel by itself is a chain of one.
//! A kernel that cannot join is moved before or after the chain, as its dependencies allow.

mod calls;
mod chain;
mod progress;
mod usage;

use std::collections::VecDeque;

use self::calls::StageWriter;
use self::chain::{HORIZON, Membership};
use self::progress::Progress;
use crate::Target;
use crate::cut::{Cuttable, Residence};
use crate::form::{Kernels, Stages};

/// A chain keeps its inputs and outputs alive together. It may do so up to `ceiling` live bytes.
pub fn stage(step: Kernels, ceiling: usize, target: Target) -> Stages {
    staged(&mut Progress::new(&step, ceiling, |_| Residence::Unknown), step, target)
}

/// A round of a scan finds its slots in the caches where the round before has left them.
pub fn stage_round(step: Kernels, ceiling: usize, target: Target) -> Stages {
    let mut first = Progress::new(&step, ceiling, |_| Residence::Caller);
    staged(&mut first, step.clone(), target);
    staged(&mut Progress::new(&step, ceiling, |slot| first.residences[slot]), step, target)
}

fn staged(progress: &mut Progress, step: Kernels, target: Target) -> Stages {
    let mut writer = StageWriter::new(step.buffers, step.outputs, target);
    let mut kernels = step.kernels.into_iter();
    let mut queue: VecDeque<Cuttable> = VecDeque::with_capacity(8 * HORIZON);
    loop {
        let next = kernels.by_ref().take(HORIZON.saturating_sub(queue.len()));
        queue.extend(next.map(|kernel| Cuttable::new(kernel, &writer.stages.buffers, target)));
        if queue.is_empty() {
            return writer.stages;
        }
        let chain = chain::best(queue.make_contiguous(), progress, target);
        let (mut members, mut later) = (Vec::new(), Vec::new());
        for (whole, membership) in queue.drain(..chain.memberships.len()).zip(chain.memberships) {
            match membership {
                Membership::Before => writer.add_alone(whole, progress),
                Membership::Member(cut) => {
                    let (member, total) = writer.member(whole, cut, chain.split.tasks, progress);
                    members.push(member);
                    later.extend(total);
                }
                Membership::After => later.push(whole),
            }
        }
        if !members.is_empty() {
            writer.add_chain(members, chain.split, progress);
        }
        later.into_iter().rev().for_each(|whole| queue.push_front(whole));
    }
}
