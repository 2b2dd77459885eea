//! The form of a nest that the planners work on.

use graphc_ir::graph::Binary;

use crate::form::{Access, Expr, ExprId, ExprKind, Mode, Nest};

/// An equal nest with as few axes as possible, with no product that has nothing to sum, and with
/// an argument for each access. Also gives the original argument that each one stands for.
pub fn normalise(nest: &Nest) -> (Nest, Vec<usize>) {
    let mut nest = nest.clone();
    expand_outer_product(&mut nest);
    let mut arguments = Vec::new();
    for access in accesses(&mut nest) {
        arguments.push(access.arg);
        access.arg = arguments.len() - 1;
    }
    nest.args = arguments.len();
    coalesce(&mut nest);
    (nest, arguments)
}

/// Drops axes of one point, and joins neighbours along which every access runs on evenly.
pub fn coalesce(nest: &mut Nest) {
    let free = nest.extents.len();
    let mut extents = nest.extents.clone();
    extents.extend(nest.product.iter().flat_map(|product| product.depth.iter().copied()));
    let mut running = nest.stores.iter().find_map(|store| match store.mode {
        Mode::CumSum { axis } => Some(axis),
        _ => None,
    });
    let mut kept_free = free;
    for axis in (0..extents.len()).rev() {
        let inner = axis + 1;
        let joins = inner < extents.len()
            && inner != free
            && (axis >= free || inner < kept_free)
            && running.is_none_or(|running| running != axis && running != inner)
            && accesses(nest).all(|access| match access.strides.get(axis..=inner) {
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
        for access in accesses(nest).filter(|access| axis < access.strides.len()) {
            access.strides.remove(axis);
        }
        kept_free -= usize::from(axis < free);
        running = running.map(|running| running - usize::from(running > axis));
    }
    nest.extents = extents[..kept_free].into();
    if let Some(product) = &mut nest.product {
        product.depth = extents[kept_free..].into();
    }
    if let Some(axis) = running {
        nest.stores[0].mode = Mode::CumSum { axis };
    }
}

pub fn accesses(nest: &mut Nest) -> impl Iterator<Item = &mut Access> {
    let operands = nest.product.iter_mut().flat_map(|p| [&mut p.left, &mut p.right]);
    let reads = nest.body.iter_mut().filter_map(|expr| match &mut expr.kind {
        ExprKind::Load(access) | ExprKind::Gather(access, _) => Some(access),
        ExprKind::Position(access) | ExprKind::Random { counter: access, .. } => Some(access),
        _ => None,
    });
    operands.chain(reads).chain(nest.stores.iter_mut().map(|store| &mut store.access))
}

/// A product with no depth is two loads and a multiplication.
fn expand_outer_product(nest: &mut Nest) {
    let Some(product) = nest.product.take_if(|product| product.depth.is_empty()) else { return };
    let shift = |id: &mut ExprId| *id = ExprId::new(id.index() + 2);
    for expr in &mut nest.body {
        match &mut expr.kind {
            ExprKind::Const(_) | ExprKind::Load(_) | ExprKind::Position(_) => {}
            ExprKind::Product => {
                expr.kind = ExprKind::Binary(Binary::Mul, ExprId::new(0), ExprId::new(1));
            }
            ExprKind::Gather(_, indirect) => shift(&mut indirect.index),
            ExprKind::Random { key: a, .. } | ExprKind::Unary(_, a) | ExprKind::Cast(a) => shift(a),
            ExprKind::Binary(_, a, b) | ExprKind::Compare(_, a, b) => {
                [a, b].into_iter().for_each(shift);
            }
            ExprKind::Select(a, b, c) | ExprKind::MulAdd(a, b, c) => {
                [a, b, c].into_iter().for_each(shift);
            }
        }
    }
    nest.stores.iter_mut().for_each(|store| shift(&mut store.value));
    let load = |access| Expr { dtype: product.dtype, kind: ExprKind::Load(access) };
    nest.body.splice(0..0, [product.left, product.right].map(load));
}
