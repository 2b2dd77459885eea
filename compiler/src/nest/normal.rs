//! The form of a nest that the planners work on.

use graphc_ir::graph::Binary;

use super::analysis::operands;
use crate::form::{Expr, ExprId, ExprKind, Mode, Nest};

/// An equal nest with no product that has nothing to sum, and with an argument for each access.
/// Also gives the original argument that each one stands for.
pub fn normalise(nest: &Nest) -> (Nest, Vec<usize>) {
    let mut nest = nest.clone();
    expand_outer_product(&mut nest);
    delay_leaves(&mut nest);
    let arguments = nest.renumber_args();
    (nest, arguments)
}

/// Drops axes of one point, and joins neighbours along which every access runs on evenly.
pub fn coalesce(nest: &mut Nest) {
    let free = nest.extents.len();
    let mut extents = nest.all_extents();
    let mut running = nest.running_axis();
    let mut kept_free = free;
    for axis in (0..extents.len()).rev() {
        let inner = axis + 1;
        let joins = inner < extents.len()
            && inner != free
            && (axis >= free || inner < kept_free)
            && running.is_none_or(|running| running != axis && running != inner)
            && nest.accesses_mut().all(|access| match access.strides.get(axis..=inner) {
                Some(&[outer, stride]) => outer == stride * extents[inner] as isize,
                _ => true,
            });
        if !joins && (extents[axis] > 1 || running == Some(axis)) {
            continue;
        }
        let extent = extents.remove(axis);
        if joins {
            extents[axis] *= extent;
        }
        for access in nest.accesses_mut().filter(|access| axis < access.strides.len()) {
            access.strides.remove(axis);
        }
        kept_free -= usize::from(axis < free);
        running = running.map(|running| running - usize::from(running > axis));
    }
    nest.extents = extents[..kept_free].into();
    if let Some(product) = &mut nest.product {
        product.depth = extents[kept_free..].into();
    }
    if let Some(running) = running
        && let Mode::Cumulative { axis, .. } = &mut nest.stores[0].mode
    {
        *axis = running;
    }
}

/// A product with no depth is two loads and a multiplication.
fn expand_outer_product(nest: &mut Nest) {
    let Some(product) = nest.product.take_if(|product| product.depth.is_empty()) else { return };
    renumber(nest, |id| ExprId::new(id.index() + 2));
    for expr in nest.body.iter_mut().filter(|expr| expr.kind == ExprKind::Product) {
        expr.kind = ExprKind::Binary(Binary::Mul, ExprId::new(0), ExprId::new(1));
    }
    let load = |access| Expr { dtype: product.dtype, kind: ExprKind::Load(access) };
    nest.body.splice(0..0, [product.left, product.right].map(load));
}

/// Moves each load to just before its first reader, so that it holds a register no longer.
fn delay_leaves(nest: &mut Nest) {
    let size = nest.body.len();
    let inner = nest.body.iter().map(|expr| operands(&expr.kind)).enumerate();
    let inner = inner.filter(|(_, operands)| !operands.is_empty());
    let wanted =
        inner.flat_map(|(index, operands)| operands.into_iter().chain([ExprId::new(index)]));
    let (mut places, mut body) = (vec![None; size], Vec::with_capacity(size));
    for id in wanted.chain((0..size).map(ExprId::new)) {
        places[id.index()].get_or_insert_with(|| {
            body.push(nest.body[id.index()].clone());
            ExprId::new(body.len() - 1)
        });
    }
    nest.body = body;
    renumber(nest, |id| places[id.index()].expect("every expression has a place"));
}

/// Changes every mention of an expression.
fn renumber(nest: &mut Nest, new: impl Fn(ExprId) -> ExprId) {
    for operand in nest.body.iter_mut().flat_map(|expr| expr.kind.operands_mut()) {
        *operand = new(*operand);
    }
    nest.stored_mut().for_each(|id| *id = new(*id));
}
