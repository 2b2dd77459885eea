//! A step's calls as flat tables of integers, which hold no address and so fit an object file.

use std::ops::Range;

/// Every buffer starts on a cache line, which is also the widest vector. C has it as
/// `GRAPHC_ALIGNMENT`.
pub const ALIGNMENT: usize = 64;

/// The most operands that a call may have.
pub const MOST_OPERANDS: usize = 2048;

/// Each level lists consecutive entries of the next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tables {
    pub arena_bytes: usize,
    pub slots: Vec<Slot>,
    /// Where in the arena each of the step's outputs is left.
    pub outputs: Vec<Range<usize>>,
    /// The tasks of each stage, which may run at the same time.
    pub stages: Vec<Range<usize>>,
    /// The runs of each task.
    pub tasks: Vec<Range<usize>>,
    pub runs: Vec<Run>,
    pub calls: Vec<Call>,
    pub operands: Vec<Operand>,
    /// In the order of their stages.
    pub scans: Vec<Scan>,
}

impl Tables {
    /// One more than the highest label of any call.
    pub(crate) fn labels(&self) -> usize {
        let own = self.calls.iter().map(|call| call.label + 1);
        own.chain(self.scans.iter().map(|scan| scan.body.labels())).max().unwrap_or(0)
    }
}

/// A step within a step, which runs many times over when the calls of its stage have been made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scan {
    pub stage: usize,
    pub length: usize,
    /// The rounds' positions descend.
    pub reverse: bool,
    /// Empty, or the address of an `i64`: only the positions below it are visited.
    pub count: Vec<Operand>,
    /// Each [`Operand::base`] of the body, where the round's position counts as the repetition.
    pub bases: Vec<Operand>,
    /// It calls the kernels of the step that holds it.
    pub body: Tables,
}

/// An input or a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub bytes: usize,
    pub alignment: usize,
    pub written: bool,
}

/// Makes the calls in order, `repeat` times over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub repeat: usize,
    pub calls: Range<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub callee: Callee,
    pub operands: Range<usize>,
    /// The entry of [`Timings::labels`](crate::Timings::labels) that its time is added to.
    pub label: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    Kernel(usize),
    Routine(Routine),
}

/// Work that the runtime does itself. Its sizes and options are operands too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routine {
    /// `[source, destination, bytes]`
    Copy,
    /// `[values, count, check, low, high, ignored]`: each `i64` is in `low..high` or is ignored.
    CheckRange,
    /// `[values, count, check, element]`
    CheckFinite,
    /// `[values, positions, rows, length, descending, element]`
    Argsort,
    /// `[values, means, count, element]`
    AllReduce,
    /// `[destination, bytes]`
    Poison,
    /// `[guard, bytes, buffer]`: every byte is still poison.
    Guard,
    /// `[destination, bytes]`
    Zero,
}

impl Routine {
    pub const ALL: [Self; 8] = [
        Self::Copy,
        Self::CheckRange,
        Self::CheckFinite,
        Self::Argsort,
        Self::AllReduce,
        Self::Poison,
        Self::Guard,
        Self::Zero,
    ];
}

/// The operand that gives a routine its element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F32,
    F64,
    I64,
    Bool,
}

impl Element {
    pub const ALL: [Self; 4] = [Self::F32, Self::F64, Self::I64, Self::Bool];
}

/// In repetition `i` of its run: the address numbered `base`, plus `offset + i * stride`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub base: usize,
    pub offset: i64,
    pub stride: i64,
}

impl Operand {
    /// The base of an integer.
    pub const ZERO: usize = 0;
    pub const ARENA: usize = 1;
    pub const CONSTANTS: usize = 2;
    /// The other slots follow in order.
    pub const FIRST_SLOT: usize = 3;

    pub fn integer(value: i64) -> Self {
        Self { base: Self::ZERO, offset: value, stride: 0 }
    }
}
