//! Tries a chain from the next kernel along each of its axes, and keeps the best.

mod growth;

use self::growth::Growth;
use super::progress::Progress;
use crate::Target;
use crate::cut::{Cuttable, Sharing, Split, Touch};

/// The most kernels that a chain looks at.
pub const HORIZON: usize = 256;
/// How many of its first kernels a chain is also tried from.
const LOOK_AHEAD: usize = 4;

/// What becomes of a kernel at the front of the queue.
#[derive(Clone, Copy)]
pub enum Membership {
    /// It runs by itself, before the chain.
    Before,
    /// With the number of its cut.
    Member(usize),
    /// It goes back into the queue.
    After,
}

pub struct Chain {
    pub memberships: Vec<Membership>,
    pub split: Split,
    /// The time that it saves over running each member by itself.
    gain: f64,
}

impl Chain {
    fn alone() -> Self {
        Self { memberships: vec![Membership::Before], split: Split::WHOLE, gain: 0.0 }
    }
}

pub fn best(queue: &[Cuttable], progress: &Progress, target: Target) -> Chain {
    let chain = best_from_first(queue, progress, target);
    // A small kernel must not choose the axis for a much larger one after it.
    let mut members = queue.iter().take(chain.memberships.len().min(LOOK_AHEAD));
    match members.position(|later| later.written_bytes() > 4 * queue[0].written_bytes()) {
        Some(place) if best_from_first(&queue[place..], progress, target).gain > chain.gain => {
            Chain::alone()
        }
        _ => chain,
    }
}

fn best_from_first(queue: &[Cuttable], progress: &Progress, target: Target) -> Chain {
    let is_large = |touch: &Touch| {
        touch.writes
            && touch.bytes.max(progress.live.get(touch.buffer).bytes)
                >= target.profile.near_bytes / 128
    };
    let may_start = queue[0].touches.iter().any(is_large);
    let cuts = queue[0].cuts.iter().enumerate();
    let cuts = cuts
        .filter(|(_, cut)| may_start && cut.extent > cut.granule && cut.sharing == Sharing::Rows);
    let chains = cuts.map(|(index, cut)| {
        let split = Split::new(cut.extent, cut.granule, target.threads);
        Growth::new(progress, target, split).grow(queue, index)
    });
    chains.fold(Chain::alone(), |best, next| if next.gain > best.gain { next } else { best })
}
