//! A call that graphc has only seen PyTorch make.

use super::Operand;
use crate::ops::autograd::Autograd;

/// It can be checked, but not lowered or printed, since nothing says what it computes.
#[derive(Clone, Debug, PartialEq)]
pub struct Opaque {
    pub name: &'static str,
    pub autograd: Autograd,
    /// Whether the result takes the place of the first input.
    pub in_place: bool,
    /// The saved tensors whose memory it writes.
    pub overwrites: Vec<Operand>,
}
