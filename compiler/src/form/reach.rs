//! The memory that a kernel touches.

use graphc_ir::DType;

use super::{Access, Buffer, ExprKind, Indirect, Kernel, Mode, Nest, Work};

/// An access to memory, with what the nest does there.
#[derive(Clone, Copy)]
pub struct Reach<'a> {
    pub access: &'a Access,
    pub dtype: DType,
    pub indirect: Option<&'a Indirect>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A side of the product.
    Operand,
    Load,
    Store,
    Reduce,
}

impl Reach<'_> {
    /// At least the bytes that it touches over [`Nest::all_extents`]. Windows count their overlap.
    pub fn bytes(&self, extents: &[usize]) -> usize {
        let each = extents.iter().zip(&self.access.strides);
        let times = |bytes: usize, (&extent, _): (&usize, _)| bytes.saturating_mul(extent);
        let direct =
            each.clone().filter(|&(_, &stride)| stride != 0).fold(self.dtype.bytes(), times);
        // A lookup meets no more elements than it has points, however large its table.
        let at_each_point = each.fold(self.dtype.bytes(), times);
        self.indirect.map_or(direct, |by| direct.saturating_mul(by.extent).min(at_each_point))
    }
}

impl Nest {
    pub fn reaches(&self) -> Vec<Reach<'_>> {
        let reach = |access, dtype, indirect, purpose| Reach { access, dtype, indirect, purpose };
        let operands = self.product.iter().flat_map(|both| {
            [&both.left, &both.right].map(|side| reach(side, both.dtype, None, Purpose::Operand))
        });
        let loads = self.body.iter().filter_map(|expr| match &expr.kind {
            ExprKind::Load(access) => Some(reach(access, expr.dtype, None, Purpose::Load)),
            ExprKind::Gather(access, by) => {
                Some(reach(access, expr.dtype, Some(by), Purpose::Load))
            }
            _ => None,
        });
        let stores = self.stores.iter().map(|store| {
            let (indirect, purpose) = match &store.mode {
                Mode::Scatter(indirect, _) => (Some(indirect), Purpose::Store),
                Mode::Reduce { .. } => (None, Purpose::Reduce),
                Mode::Write | Mode::Cumulative { .. } => (None, Purpose::Store),
            };
            reach(&store.access, self.body[store.value.index()].dtype, indirect, purpose)
        });
        operands.chain(loads).chain(stores).collect()
    }
}

impl Kernel {
    /// The bytes that it reads and writes, each counted once for each argument.
    pub fn bytes_moved(&self, buffers: &[Buffer]) -> usize {
        let whole = |arg: usize| {
            self.args[arg].address().map_or(0, |address| buffers[address.buffer.index()].bytes)
        };
        let Work::Nest(nest) = &self.work else { return (0..self.args.len()).map(whole).sum() };
        let extents = nest.all_extents();
        nest.reaches().iter().map(|reach| reach.bytes(&extents).min(whole(reach.access.arg))).sum()
    }
}
