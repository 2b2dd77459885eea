//! Sizes past which a program is refused. They keep all index arithmetic inside 64 bits.

pub const MAX_RANK: usize = 16;
/// In one tensor, counting an empty axis as one.
pub const MAX_ELEMENTS: usize = 1 << 40;
/// In one random tensor, whose counter has 32 bits.
pub const MAX_RANDOM_ELEMENTS: usize = 1 << 32;
/// For a window's size, stride, padding or dilation, and for a factor of enlargement.
pub const MAX_WINDOW: usize = 1 << 20;
/// The slices that one axis of a pooling window takes.
pub const MAX_TAPS: usize = 4096;
/// The results of one call, such as `split`.
pub const MAX_RESULTS: usize = 1 << 16;
/// Calls in one step.
pub const MAX_STATEMENTS: usize = 2_000_000;
/// Primitives in one step, derivatives included.
pub const MAX_NODES: usize = 4_000_000;
/// How often a derivative can itself be differentiated.
pub const MAX_DERIVATIVE_ORDER: usize = 32;
/// The rounds of one scan.
pub const MAX_ROUNDS: usize = 1 << 31;
/// How deep scans may nest.
pub const MAX_SCAN_DEPTH: usize = 6;
/// The carries, the inputs or the outputs of one scan.
pub const MAX_SCAN_TENSORS: usize = 512;

/// Whether a tensor of this shape is within [`MAX_ELEMENTS`].
pub fn fits(shape: &[usize]) -> bool {
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    count.is_some_and(|count| count <= MAX_ELEMENTS)
}
