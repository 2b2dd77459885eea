//! Tries a chain from the next kernel along each of its axes, and keeps the best.

mod growth;

use self::growth::{Growth, is_fine_enough};
use super::cost::{Model, Split};
use super::cut::{Pending, Touch};
use super::progress::Progress;

/// No chain starts at a smaller buffer.
const LEAST_BYTES: usize = 8 << 10;
/// How many of its first kernels a chain is also tried from.
const LOOK_AHEAD: usize = 4;

/// What becomes of a kernel at the front of the queue.
#[derive(Clone, Copy)]
pub enum Role {
    /// It runs by itself, before the chain.
    Before,
    /// With the number of its cut.
    Member(usize),
    /// It goes back into the queue.
    After,
}

pub struct Chain {
    pub roles: Vec<Role>,
    pub split: Split,
    /// The time that it saves over running each member by itself.
    gain: f64,
}

pub fn best(queue: &[Pending], progress: &Progress, model: &Model) -> Chain {
    let chain = best_from_first(queue, progress, model);
    // A small kernel must not choose the axis for a much larger one after it.
    let members = queue.iter().take(chain.roles.len().min(LOOK_AHEAD));
    let larger =
        members.enumerate().find(|(_, later)| later.written_bytes() > 4 * queue[0].written_bytes());
    match larger {
        Some((place, _)) if best_from_first(&queue[place..], progress, model).gain > chain.gain => {
            Chain::alone()
        }
        _ => chain,
    }
}

impl Chain {
    fn alone() -> Self {
        Self { roles: vec![Role::Before], split: Split::WHOLE, gain: 0.0 }
    }
}

fn best_from_first(queue: &[Pending], progress: &Progress, model: &Model) -> Chain {
    let better = |best: Chain, next: Chain| if next.gain > best.gain { next } else { best };
    candidates(queue, progress, model).reduce(better).unwrap_or_else(Chain::alone)
}

/// For each cut of the first kernel, the best chain along it, if there is any.
pub fn candidates(
    queue: &[Pending],
    progress: &Progress,
    model: &Model,
) -> impl Iterator<Item = Chain> {
    let seed = &queue[0];
    let is_large =
        |touch: &Touch| touch.writes && progress.state(touch.buffer).bytes >= LEAST_BYTES;
    let may_start = seed.touches.iter().any(is_large);
    let cuts = seed.cuts.iter().enumerate();
    let cuts = cuts
        .filter(move |(_, cut)| may_start && cut.extent > cut.granule && is_fine_enough(seed, cut));
    let chains = cuts.map(move |(index, cut)| {
        let split = Split::new(cut.extent, cut.granule, model.target.threads);
        Growth::new(progress, model, split).grow(queue, index)
    });
    chains.filter(|chain| !chain.roles.is_empty())
}
