//! Which nodes can share the lanes of a vector.

use graphc_ir::graph::Op;
use graphc_ir::{DType, Graph, Value};

/// Up to this many points, a kernel costs more to call than to run one element at a time.
const FEW_POINTS: usize = 32;

/// The widths of the elements that some nodes compute with. A mask fits either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lanes {
    narrow: bool,
    wide: bool,
}

impl Lanes {
    pub fn of_type(dtype: DType) -> Self {
        Self { narrow: dtype == DType::F32, wide: matches!(dtype, DType::F64 | DType::I64) }
    }

    pub fn of(graph: &Graph, value: Value) -> Self {
        let node = &graph[value];
        let own = Self::of_type(node.ty.dtype);
        match node.op {
            // An index or a key is held once for all the lanes.
            Op::Gather { .. } | Op::Random { .. } => own,
            _ => node.operands.iter().fold(own, |all, &x| all.with(Self::of_type(graph.dtype(x)))),
        }
    }

    pub fn with(self, other: Self) -> Self {
        Self { narrow: self.narrow || other.narrow, wide: self.wide || other.wide }
    }

    pub fn is_wide(self) -> bool {
        self.wide
    }

    pub fn is_mixed(self) -> bool {
        self.narrow && self.wide
    }

    /// Whether work of these widths belongs in one kernel. A mixed one uses no vectors at all.
    pub fn suit(self, points: usize, has_product: bool) -> bool {
        !self.is_mixed() || (points <= FEW_POINTS && !has_product)
    }
}
