//! A step as the threads will run it: what `stage` makes, and `place` and `emit` finish.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Body, Buffer, BufferId, Kernel, Nest, Routine};

graphc_ir::entity!(
    /// An entry of [`Stages::nests`].
    NestId, "n"
);

#[derive(Clone, Debug, Default)]
pub struct Stages {
    /// The kernels' buffers under the same numbers, and then scratch buffers. A buffer that only
    /// lives inside a chain is in no operand: each task has a block of its own in its stead.
    pub buffers: Vec<Buffer>,
    /// In the order of the stages. A sum that was split has become two: its parts, and their total.
    pub kernels: Vec<Kernel>,
    /// The functions to compile, all different. In the end the outermost step has its bodies' too.
    pub nests: Vec<Arc<Nest>>,
    pub stages: Vec<Stage>,
    pub outputs: Vec<BufferId>,
    /// Those of its scans.
    pub bodies: Vec<Body>,
}

/// Tasks that may run at the same time. A stage starts when the one before it has ended.
#[derive(Clone, Debug)]
pub struct Stage {
    /// The kernels that it computes: one, or a chain that runs block by block.
    pub kernels: Range<usize>,
    pub tasks: Box<[Task]>,
    pub reads: SmallVec<[BufferId; 4]>,
    pub writes: SmallVec<[BufferId; 4]>,
    /// Its contents mean nothing before or after the stage. Calls name the buffers within it.
    pub scratch: Option<BufferId>,
    /// `(written, read)`: the two may have the same address if this is the last reader.
    pub in_place: Box<[(BufferId, BufferId)]>,
}

/// What one thread does in a stage, in order.
#[derive(Clone, Debug, Default)]
pub struct Task {
    pub runs: SmallVec<[Run; 1]>,
}

/// Makes the calls in order, `repeat` times over.
#[derive(Clone, Debug)]
pub struct Run {
    pub repeat: usize,
    pub calls: Box<[Call]>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub callee: Callee,
    /// One for each argument; for a nest, one more for its scratch memory.
    pub operands: Box<[Operand]>,
    /// The entry of [`Stages::kernels`] that this is a part of.
    pub kernel: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    Nest(NestId),
    Routine(Routine),
}

/// In repetition `i` of its run: the buffer's address, or 0, plus `offset + i * stride` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub buffer: Option<BufferId>,
    pub offset: i64,
    pub stride: i64,
}
