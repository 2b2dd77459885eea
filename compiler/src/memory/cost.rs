//! Estimates of what a kernel costs to run.

use graphc_ir::graph::{Binary, Unary};

use crate::form::{Buffer, ExprKind, Kernel, Routine, Work};

/// The operations that a product performs in the time that another kernel performs one.
const PRODUCT_ADVANTAGE: u64 = 2;
/// The operations of a product that take as long as moving one byte to or from the outer cache.
const FLOPS_PER_BYTE: u64 = 3;
/// The operations of a product that take as long as starting a kernel.
const FLOPS_PER_START: u64 = 20_000;

/// Arithmetic operations, counting a function such as `exp` as the polynomial that computes it.
pub fn flops(kernel: &Kernel) -> u64 {
    let (product, other) = flops_by_kind(kernel);
    product.saturating_add(other)
}

/// A rough running time, in the operations that a large product would perform meanwhile.
pub(super) fn time(kernel: &Kernel, buffers: &[Buffer]) -> u64 {
    let (product, other) = flops_by_kind(kernel);
    // A kernel may use only a slice of a large buffer.
    let most = match &kernel.work {
        Work::Nest(nest) if nest.product.is_none() => count(&nest.extents).saturating_mul(8),
        _ => u64::MAX,
    };
    let touched = kernel.reads().chain(kernel.writes());
    let bytes: u64 = touched.map(|id| most.min(buffers[id.index()].bytes as u64)).sum();
    product
        .saturating_add(other.saturating_mul(PRODUCT_ADVANTAGE))
        .saturating_add(bytes.saturating_mul(FLOPS_PER_BYTE))
        .saturating_add(FLOPS_PER_START)
}

/// The operations in the kernel's product, and all the others.
fn flops_by_kind(kernel: &Kernel) -> (u64, u64) {
    match &kernel.work {
        Work::Nest(nest) => {
            let points = count(&nest.extents);
            let depth = nest.product.as_ref().map_or(0, |product| count(&product.depth));
            let body: u64 = nest.body.iter().map(|expr| operations(&expr.kind)).sum();
            (points.saturating_mul(depth).saturating_mul(2), points.saturating_mul(body))
        }
        Work::Routine(Routine::Argsort { rows, length, .. }) => {
            (0, count(&[*rows, *length, (*length).max(2).ilog2() as usize]))
        }
        Work::Routine(_) => (0, 0),
    }
}

fn count(extents: &[usize]) -> u64 {
    extents.iter().fold(1, |count, &extent| count.saturating_mul(extent as u64))
}

fn operations(kind: &ExprKind) -> u64 {
    match kind {
        ExprKind::Const(_) | ExprKind::Load(_) | ExprKind::Product => 0,
        ExprKind::Unary(Unary::Neg | Unary::Abs | Unary::Not | Unary::Floor | Unary::Round, _) => 1,
        ExprKind::Unary(Unary::Sqrt, _) | ExprKind::Binary(Binary::Div, ..) => 6,
        ExprKind::Unary(..) | ExprKind::Random { .. } => 20,
        ExprKind::Binary(Binary::Pow, ..) => 50,
        ExprKind::MulAdd(..) => 2,
        _ => 1,
    }
}
