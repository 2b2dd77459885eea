//! The passes that decide a step's memory. [`crate::pipeline`] drives them.

mod lifetimes;
mod live;
mod overwrite;
mod pack;
mod place;
pub(crate) mod poison;
pub(crate) mod remat;
mod report;
mod schedule;
pub(crate) mod tile;
mod uses;
mod verify;

pub use graphc_runtime::ALIGNMENT;

pub(crate) use self::live::{Live, peak_bytes};
pub(crate) use self::overwrite::may_overwrite;
pub use self::pack::{Block, PackError, Packing, pack, pack_quickly};
pub use self::place::{Placement, place};
pub use self::report::{BufferReport, Bytes, Line, Reason, Report, Source, StageReport, report};
pub(crate) use self::schedule::schedule;
pub use self::verify::{Fault, FaultKind, verify};
use crate::form::Stages;

/// A step whose every buffer has its place.
#[derive(Clone, Debug)]
pub struct Plan {
    pub stages: Stages,
    pub placement: Placement,
}

fn aligned(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}
