//! The machine that a step is compiled for.

pub use graphc_runtime::Isa;

/// The bytes in a line of the cache.
pub const LINE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub isa: Isa,
    /// The most threads that a step uses. It decides how sums are split, and so their last bits.
    pub threads: usize,
    pub profile: &'static Profile,
}

impl Target {
    pub fn new(isa: Isa, threads: usize) -> Self {
        Self { isa, threads, profile: &Profile::TYPICAL }
    }
}

/// What the planner assumes of the caches and the thread pool. A profile is fixed and never
/// measured, so that one program gets one plan, and the same bits, on every machine.
#[derive(Debug, PartialEq, Eq)]
pub struct Profile {
    /// Threads keep this many bytes apart where they write to one row.
    pub line_bytes: usize,
    /// What one core keeps close, about half of its second-level cache.
    pub near_bytes: usize,
    /// A larger buffer goes out to memory and back.
    pub outer_bytes: usize,
    /// The nanoseconds that threads take to meet, and that a call takes to start.
    pub barrier: u32,
    pub call: u32,
}

impl Profile {
    pub const TYPICAL: Self = Self {
        line_bytes: LINE_BYTES,
        near_bytes: 512 << 10,
        outer_bytes: 8 << 20,
        barrier: 900,
        call: 25,
    };

    /// For tests: with it, tensors of a hundred elements are tiled, chained and shared out.
    pub const TINY: Self =
        Self { line_bytes: 8, near_bytes: 256, outer_bytes: 1024, barrier: 1, call: 0 };
}
