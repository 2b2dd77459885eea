//! The loop IR: what one sequential function computes, with no vector width, loop order or tiling.

use std::ops::Range;

use graphc_ir::graph::{Binary, Compare, Reduction, Unary};
use graphc_ir::types::Axes;
use graphc_ir::{DType, Scalar};

graphc_ir::entity!(
    /// An entry of [`Nest::body`]. Operands have smaller numbers.
    ExprId, "e"
);

/// Evaluates `body` once at every point of a box, and stores some of the results.
///
/// The function takes `args` machine words, each an address or an integer, and then the address of
/// its scratch memory. Equal nests share their code.
///
/// A store may be given the very memory of a load that has the same strides, so at each point
/// every load comes before any store, and no point is visited twice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Nest {
    /// Each at least 2, outermost in memory first as far as the accesses agree. A scalar has none.
    pub extents: Axes<usize>,
    pub product: Option<Product>,
    pub body: Vec<Expr>,
    pub stores: Vec<Store>,
    pub args: usize,
    /// Its scatter skips the points whose index is outside this range, which is a thread's share.
    pub target_rows: Option<Range<usize>>,
}

/// At point `p` it stands for `args[arg] + p · strides`, in elements. An address is aligned to its
/// element type and no further, though it is usually a multiple of 64.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub arg: usize,
    pub strides: Axes<isize>,
}

/// At each point, the sum over a second box of `left * right`. With sliding windows in the
/// strides this is a convolution. Neither operand overlaps a store.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    pub dtype: DType,
    /// The extents that are summed over, each at least 2.
    pub depth: Axes<usize>,
    /// Strides for the nest's extents, and then for `depth`.
    pub left: Access,
    pub right: Access,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expr {
    pub dtype: DType,
    pub kind: ExprKind,
}

/// Arithmetic means what it does in [`graphc_ir::graph::Op`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ExprKind {
    Const(Scalar),
    Load(Access),
    /// A load from a place that depends on data.
    Gather(Access, Indirect),
    /// The access itself as a number: its argument is an integer. Below 2^31 unless it is `i64`.
    Position(Access),
    /// The value of [`Nest::product`].
    Product,
    /// `key` is the same `i64` at every point, and `counter` is a position modulo 2^32.
    Random {
        key: ExprId,
        stream: u32,
        counter: Access,
    },
    Unary(Unary, ExprId),
    Binary(Binary, ExprId, ExprId),
    Compare(Compare, ExprId, ExprId),
    Select(ExprId, ExprId, ExprId),
    Cast(ExprId),
    MulAdd(ExprId, ExprId, ExprId),
}

/// Moves an access by `stride * clamp(index, 0, extent - 1)` elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Indirect {
    pub index: ExprId,
    pub stride: isize,
    pub extent: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub value: ExprId,
    pub access: Access,
    pub mode: Mode,
}

/// All the `Reduce` stores of a nest reduce the same axes. A nest with a product has only `Write`
/// stores, and one with a `Cumulative` or a `Scatter` has no other store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Every point has a place of its own.
    Write,
    /// Combines along the axes whose stride is 0, of which there may be none. With `resume`, what
    /// the memory already holds takes part too.
    Reduce { kind: Reduction, resume: bool },
    /// Writes the running sum, or the like, along an axis.
    Cumulative { kind: Reduction, axis: usize },
    /// Combines with what the memory holds, or replaces it. Points that differ along one axis meet
    /// in ascending order.
    Scatter(Indirect, Option<Reduction>),
}

impl Nest {
    /// A nest that does nothing yet.
    pub fn over(extents: &[usize]) -> Self {
        Self {
            extents: extents.into(),
            product: None,
            body: Vec::new(),
            stores: Vec::new(),
            args: 0,
            target_rows: None,
        }
    }

    pub fn push(&mut self, dtype: DType, kind: ExprKind) -> ExprId {
        self.body.push(Expr { dtype, kind });
        ExprId::new(self.body.len() - 1)
    }

    /// An access through a further argument.
    pub fn new_access(&mut self, strides: Axes<isize>) -> Access {
        self.args += 1;
        Access { arg: self.args - 1, strides }
    }

    /// The extents, and then the product's depth.
    pub fn all_extents(&self) -> Axes<usize> {
        let depth = self.product.iter().flat_map(|product| &product.depth);
        self.extents.iter().chain(depth).copied().collect()
    }

    /// The axis of its running sum, if it has one.
    pub fn running_axis(&self) -> Option<usize> {
        self.stores.iter().find_map(|store| match store.mode {
            Mode::Cumulative { axis, .. } => Some(axis),
            _ => None,
        })
    }

    /// Gives each access an argument of its own, and returns the one that each had.
    pub fn renumber_args(&mut self) -> Vec<usize> {
        let renumber =
            |(new, access): (usize, &mut Access)| std::mem::replace(&mut access.arg, new);
        let old: Vec<usize> = self.accesses_mut().enumerate().map(renumber).collect();
        self.args = old.len();
        old
    }

    /// The expressions that the stores name.
    pub fn stored_mut(&mut self) -> impl Iterator<Item = &mut ExprId> {
        self.stores.iter_mut().flat_map(|store| {
            let index = match &mut store.mode {
                Mode::Scatter(indirect, _) => Some(&mut indirect.index),
                _ => None,
            };
            index.into_iter().chain([&mut store.value])
        })
    }

    pub fn accesses_mut(&mut self) -> impl Iterator<Item = &mut Access> {
        let operands = self.product.iter_mut().flat_map(|both| [&mut both.left, &mut both.right]);
        let in_body = self.body.iter_mut().filter_map(|expr| match &mut expr.kind {
            ExprKind::Load(access) | ExprKind::Gather(access, _) => Some(access),
            ExprKind::Position(access) | ExprKind::Random { counter: access, .. } => Some(access),
            _ => None,
        });
        operands.chain(in_body).chain(self.stores.iter_mut().map(|store| &mut store.access))
    }

    /// Keeps these of its extents, in this order.
    pub fn with_axes(mut self, axes: &[usize]) -> Self {
        let rank = self.extents.len();
        self.extents = axes.iter().map(|&axis| self.extents[axis]).collect();
        for access in self.accesses_mut() {
            let kept = axes.iter().map(|&axis| access.strides[axis]);
            access.strides = kept.chain(access.strides[rank..].iter().copied()).collect();
        }
        for store in &mut self.stores {
            if let Mode::Cumulative { axis, .. } = &mut store.mode {
                *axis = axes
                    .iter()
                    .position(|kept| kept == axis)
                    .expect("a running sum keeps its axis");
            }
        }
        self
    }

    /// Runs over only the first `extent` positions of one of [`Self::all_extents`].
    pub fn restricted(mut self, axis: usize, extent: usize) -> Self {
        let rank = self.extents.len();
        match &mut self.product {
            Some(product) if axis >= rank && extent > 1 => product.depth[axis - rank] = extent,
            Some(product) if axis >= rank => {
                product.depth.remove(axis - rank);
                product.left.strides.remove(axis);
                product.right.strides.remove(axis);
            }
            _ if extent > 1 => self.extents[axis] = extent,
            _ => {
                return self
                    .with_axes(&(0..rank).filter(|&kept| kept != axis).collect::<Axes<_>>());
            }
        }
        self
    }
}

impl ExprKind {
    pub fn operands_mut(&mut self) -> Vec<&mut ExprId> {
        match self {
            Self::Const(_) | Self::Load(_) | Self::Position(_) | Self::Product => Vec::new(),
            Self::Gather(_, Indirect { index: a, .. }) | Self::Random { key: a, .. } => vec![a],
            Self::Unary(_, a) | Self::Cast(a) => vec![a],
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => vec![a, b],
            Self::Select(a, b, c) | Self::MulAdd(a, b, c) => vec![a, b, c],
        }
    }
}
