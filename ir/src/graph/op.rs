//! The primitives. Every operation that a user can write is composed of these.

use std::sync::Arc;

use super::{Loop, Region, SlotId, View};
use crate::types::{Axes, DType, Data, Scalar};

/// What a node computes. The result's type is on the node. Nothing broadcasts implicitly.
/// Large settings are boxed, since every pass walks all the nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// What an input or a variable holds when the step starts.
    Slot(SlotId),
    /// The same value in every element.
    Fill(Scalar),
    Literal(Arc<Data>),
    /// Each element's position along `axis`, in the node's element type.
    Iota {
        axis: usize,
    },
    /// `[key: i64[]]`: floats uniform in `[0, 1)`, counted in row-major order (see [`crate::random`]).
    Random {
        stream: u32,
    },

    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    /// `[condition, if_true, if_false]`
    Select,
    /// Converts to the node's element type as Rust's `as` does; to `bool`, it tests `!= 0`.
    Cast,
    /// `[a, b, c]`: `a * b + c`, rounded once if the processor can. Only `simplify` makes it.
    MulAdd,

    /// Removes `axes`, which ascend.
    Reduce {
        kind: Reduction,
        axes: Box<[usize]>,
    },
    /// Each element combined with all that come before it along `axis`, as in `cumsum`.
    Cumulative {
        kind: Reduction,
        axis: usize,
    },
    /// The positions that would sort `axis`. Stable, and NaN is the largest value.
    Argsort {
        axis: usize,
        descending: bool,
    },

    /// Transposes, broadcasts, slices and flips.
    View(Box<View>),
    /// The same elements in row-major order.
    Reshape,
    /// `[base, pieces...]`: `base` with each region replaced by its piece. Regions are disjoint.
    /// Padding, concatenation and writing a slice are all this.
    Assemble(Box<[Region]>),
    /// Its operand in memory of its own, perhaps in another layout. Only the back end makes it.
    Copy,
    /// The mean of its operand over the ranks of a data-parallel job.
    AllReduce,

    /// `[left, right]`: a sum of products.
    Einsum(Box<Einsum>),
    Conv(ConvForm, Box<Conv>),

    /// `[source, index]`: as `torch.gather`, but `index` and `source` agree on every other axis.
    /// An index out of range is clamped; a [`Check`](super::Check) reports it.
    Gather {
        axis: usize,
    },
    /// `[base, index, updates]`: combines each update into `base` where `Gather` would read, in
    /// row-major order. With no `combine` it replaces, so the last of several updates stays.
    Scatter {
        axis: usize,
        combine: Option<Reduction>,
    },

    /// A part of a scan.
    Loop(Loop),
}

/// Passes ask for a primitive's class, not for its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Constant,
    Elementwise,
    Reduction,
    Movement,
    Product,
    Index,
}

impl Op {
    pub fn class(&self) -> Class {
        match self {
            Self::Slot(_) | Self::Fill(_) | Self::Literal(_) => Class::Constant,
            Self::Iota { .. } | Self::Random { .. } => Class::Constant,
            Self::Unary(_) | Self::Binary(_) | Self::Compare(_) => Class::Elementwise,
            Self::Select | Self::Cast | Self::MulAdd => Class::Elementwise,
            Self::Reduce { .. } | Self::Cumulative { .. } => Class::Reduction,
            Self::Argsort { .. } | Self::AllReduce | Self::Loop(_) => Class::Reduction,
            Self::View(_) | Self::Reshape | Self::Assemble(_) | Self::Copy => Class::Movement,
            Self::Einsum(_) | Self::Conv(..) => Class::Product,
            Self::Gather { .. } | Self::Scatter { .. } => Class::Index,
        }
    }
}

/// `Neg` and `Abs` take floats and integers, `Not` takes `bool`, and the rest take floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Neg,
    Abs,
    Not,
    Floor,
    /// To the nearest integer, ties to even.
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tanh,
    Erf,
}

/// `And` and `Or` take `bool`, `Pow` and `Rem` take floats, and the rest take floats and
/// integers. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// On integers it truncates, and gives 0 for a divisor of 0.
    Div,
    /// NaN if either operand is.
    Max,
    /// NaN if either operand is.
    Min,
    Pow,
    /// C's `fmod`: exact, and with the sign of the dividend.
    Rem,
    And,
    Or,
}

/// Only `Ne` holds for NaN. `Eq` and `Ne` also take `bool`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
}

/// Over floats and integers. `Max` and `Min` give NaN if any element is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
}

impl Reduction {
    /// How it combines two elements.
    pub fn binary(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Max => Binary::Max,
            Self::Min => Binary::Min,
        }
    }

    /// What it gives for no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        let value = match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        };
        Scalar::from_f64(dtype, value)
    }
}

/// A label for each axis of the operands and of the result; those that the result lacks are
/// summed. Each label stands in two or three of the lists, and at most once in each, so both
/// derivatives are the same primitive with the lists exchanged. Floats only.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Einsum {
    pub left: Axes<u8>,
    pub right: Axes<u8>,
    pub result: Axes<u8>,
}

/// Which of a convolution's three tensors is computed from the other two. They are the image
/// `[n, c, h, w]`, the weight `[o, c / groups, kh, kw]` and the features `[n, o, oh, ow]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvForm {
    /// `[image, weight]`: the convolution itself.
    Features,
    /// `[features, weight]`: the input's gradient, or a transposed convolution.
    Image,
    /// `[image, features]`: the weight's gradient.
    Weight,
}

/// Feature `y` and tap `k` meet the image at `y * stride + k * dilation - padding`, and anything
/// outside the image is zero. The tensors' shapes fix the padding at the far end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
}
