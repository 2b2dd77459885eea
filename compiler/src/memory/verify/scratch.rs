//! Checks the blocks and the nests' working memory inside a stage's scratch buffer.
//!
//! A task makes its calls in order, and no block outlives one repetition of a run. So it is enough
//! to walk each run once, with the rules that the stages follow: a block is read only while no other
//! has been written over it since its first write. Tasks run at once, so they may share nothing.

use std::collections::BTreeMap;
use std::ops::Range;

use super::FaultKind;
use super::touch::Touch;
use crate::form::{Buffer, BufferId, Home};
use crate::memory::ALIGNMENT;

pub fn check(buffers: &[Buffer], touches: &[Touch]) -> Result<(), FaultKind> {
    let mut inside = Vec::new();
    for touch in touches {
        let Buffer { bytes, ref home, .. } = buffers[touch.buffer.index()];
        if let &Home::Within { parent, offset } = home {
            if offset % ALIGNMENT != 0 || offset + bytes > buffers[parent.index()].bytes {
                return Err(FaultKind::Unplaced(touch.buffer));
            }
            inside.push((touch, parent, offset..offset + bytes));
        }
    }
    // For each task, a block of its own and the bytes from its first block to its last.
    let mut spans = BTreeMap::<(BufferId, usize), (BufferId, Range<usize>)>::new();
    for (touch, parent, range) in &inside {
        let (_, span) = spans.entry((*parent, touch.task)).or_insert((touch.buffer, range.clone()));
        *span = span.start.min(range.start)..span.end.max(range.end);
    }
    for ((a, (first, low)), (b, (second, high))) in spans.iter().zip(spans.iter().skip(1)) {
        if a.0 == b.0 && low.end > high.start {
            return Err(FaultKind::Overlap(*first, *second));
        }
    }
    for run in inside.chunk_by(|a, b| a.0.run == b.0.run) {
        let (mut held, mut begun) = (Vec::<(BufferId, &Range<usize>)>::new(), Vec::new());
        for call in run.chunk_by(|a, b| a.0.call == b.0.call) {
            // Reads come first in a call, and what it reads must still be there at its end.
            for (touch, _, range) in call.iter().chain(call) {
                if touch.writes && !begun.contains(&touch.buffer) {
                    held.retain(|(_, other)| other.end <= range.start || range.end <= other.start);
                    held.push((touch.buffer, range));
                    begun.push(touch.buffer);
                } else if held.iter().all(|&(other, _)| other != touch.buffer) {
                    return Err(FaultKind::Missing(touch.buffer));
                }
            }
        }
    }
    Ok(())
}
