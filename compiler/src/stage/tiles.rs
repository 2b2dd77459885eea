//! Finds the results that must never exist whole, such as the scores of a long attention.
//!
//! Chains are grown for speed, and a long one along the batch would otherwise win over a short one
//! that keeps such a result to a tile.

use super::chain;
use super::cost::{Model, OUTER_CACHE_BYTES};
use super::cut::{Pending, Touch};
use super::progress::Progress;

/// A result swells if it has so many bytes, and is so many times the size of what it is made from.
const SWELLINGS: [(usize, usize); 2] = [(OUTER_CACHE_BYTES, 3), (2 << 20, 12)];

/// Marks each product that swells, if a chain from it can end the life of its result.
pub fn mark(queue: &mut [Pending], progress: &Progress, model: &Model) {
    for place in (0..queue.len()).rev() {
        if swells(&queue[place]) {
            delay(&mut queue[place..], progress);
        }
    }
    // Last to first, so that each chain also tiles the later results that it makes.
    for place in (0..queue.len()).rev() {
        if swells(&queue[place]) {
            let whole = queue[place].written_bytes();
            queue[place].tile_bytes = Some(whole);
            let chains = chain::candidates(&queue[place..], progress, model);
            let tiles = chains.map(|chain| whole / chain.split.extent * chain.split.block);
            queue[place].tile_bytes = tiles.min();
        }
    }
}

fn swells(pending: &Pending) -> bool {
    let (written, read) = (pending.written_bytes(), pending.read_bytes());
    pending.has_product()
        && SWELLINGS.iter().any(|&(least, times)| written >= least.max(times * read))
}

/// Moves the first kernel up to the first that must follow it, so that no barrier parts the two.
fn delay(queue: &mut [Pending], progress: &Progress) {
    let memory = |touch: &Touch| progress.state(touch.buffer).memory;
    let conflicts = |theirs: &Touch| {
        let mut own = queue[0].touches.iter();
        own.any(|own| memory(own) == memory(theirs) && (own.writes || theirs.writes))
    };
    if let Some(passed) = queue[1..].iter().position(|later| later.touches.iter().any(conflicts)) {
        queue[..=passed].rotate_left(1);
    }
}
