//! The machine that a step is compiled for.

pub use graphc_runtime::Isa;

/// The bytes in a line of the cache.
pub const LINE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub isa: Isa,
    /// The most threads that a step uses. It decides how sums are split, and so their last bits.
    pub threads: usize,
}
