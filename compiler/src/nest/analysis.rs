//! Facts about a nest's body that the planners and the writers share.

use graphc_ir::graph::Binary;
use graphc_ir::{DType, Scalar};
use smallvec::{SmallVec, smallvec};

use crate::form::{Access, Expr, ExprId, ExprKind, Mode, Nest};
use crate::vector::Ty;

/// A set of axes, one bit each. Extents are at least 2, so no nest has more axes than bits.
pub type AxisSet = u64;

/// An `i64` constant or a position is nearer to zero than this.
pub const MODEST_INTEGER: i64 = 1 << 60;

pub fn axes_where(rank: usize, holds: impl Fn(usize) -> bool) -> AxisSet {
    (0..rank).filter(|&axis| holds(axis)).fold(0, |set, axis| set | 1 << axis)
}

pub fn contains(set: AxisSet, axis: usize) -> bool {
    set >> axis & 1 == 1
}

pub fn operands(kind: &ExprKind) -> SmallVec<[ExprId; 3]> {
    match *kind {
        ExprKind::Const(_) | ExprKind::Load(_) | ExprKind::Position(_) | ExprKind::Product => {
            SmallVec::new()
        }
        ExprKind::Gather(_, indirect) => smallvec![indirect.index],
        ExprKind::Random { key: a, .. } | ExprKind::Unary(_, a) | ExprKind::Cast(a) => smallvec![a],
        ExprKind::Binary(_, a, b) | ExprKind::Compare(_, a, b) => smallvec![a, b],
        ExprKind::Select(a, b, c) | ExprKind::MulAdd(a, b, c) => smallvec![a, b, c],
    }
}

/// The access of an expression, and the bytes in a unit of its strides.
fn access(expr: &Expr) -> Option<(&Access, usize)> {
    match &expr.kind {
        ExprKind::Load(access) | ExprKind::Gather(access, _) => Some((access, expr.dtype.bytes())),
        ExprKind::Position(access) | ExprKind::Random { counter: access, .. } => Some((access, 1)),
        _ => None,
    }
}

/// The accesses of the body and the stores, each with the bytes in a unit of its strides.
pub fn accesses(nest: &Nest) -> impl Iterator<Item = (&Access, usize)> {
    let bytes = |value: ExprId| nest.body[value.index()].dtype.bytes();
    let stores = nest.stores.iter().map(move |store| (&store.access, bytes(store.value)));
    nest.body.iter().filter_map(access).chain(stores)
}

/// The accesses that read memory, each with its element type.
pub fn loads(nest: &Nest) -> impl Iterator<Item = (&Access, DType)> {
    nest.body.iter().filter_map(|expr| match &expr.kind {
        ExprKind::Load(access) | ExprKind::Gather(access, _) => Some((access, expr.dtype)),
        _ => None,
    })
}

/// For each expression, the axes along which its value may change.
pub fn dependence(nest: &Nest) -> Vec<AxisSet> {
    let rank = nest.extents.len();
    let mut sets: Vec<AxisSet> = Vec::with_capacity(nest.body.len());
    for expr in &nest.body {
        let own = match access(expr) {
            Some((access, _)) => axes_where(rank, |axis| access.strides[axis] != 0),
            None => axes_where(rank, |_| expr.kind == ExprKind::Product),
        };
        sets.push(operands(&expr.kind).iter().fold(own, |set, id| set | sets[id.index()]));
    }
    sets
}

/// About how many instructions an expression takes.
pub fn instructions(expr: &Expr) -> usize {
    crate::cost::expr_operations(&expr.kind)
}

/// About how many instructions the body and the stores take at one point.
pub fn size(nest: &Nest) -> usize {
    nest.body.iter().map(instructions).sum::<usize>() + nest.stores.len()
}

/// About how many registers the body needs at one point, besides its constants.
pub fn pressure(nest: &Nest) -> usize {
    let mut is_live = vec![false; nest.body.len()];
    let (mut live, mut most) = (0, 1);
    let read = |id: ExprId, is_live: &mut [bool]| {
        let is_constant = matches!(nest.body[id.index()].kind, ExprKind::Const(_));
        usize::from(!is_constant && !std::mem::replace(&mut is_live[id.index()], true))
    };
    live += nest.stores.iter().map(|store| read(store.value, &mut is_live)).sum::<usize>();
    for (index, expr) in nest.body.iter().enumerate().rev() {
        let temporaries = if instructions(expr) > 8 { 3 } else { 0 };
        most = most.max(live + temporaries);
        live -= usize::from(is_live[index]);
        live += operands(&expr.kind).iter().map(|&id| read(id, &mut is_live)).sum::<usize>();
    }
    most
}

/// The float type whose vectors can hold all that the nest computes.
///
/// An `i64` does not fit in the lane of an `f32`. Beside those it stays in an address register,
/// which serves for an index, a random key, and a comparison with a position or a constant.
pub fn lane_type(nest: &Nest) -> Option<Ty> {
    let of = |id: ExprId| &nest.body[id.index()];
    let has = |dtype| {
        nest.body.iter().any(|expr| expr.dtype == dtype)
            || nest.product.as_ref().is_some_and(|product| product.dtype == dtype)
    };
    if !has(DType::F32) {
        let fits = |expr: &Expr| match expr.kind {
            ExprKind::Binary(Binary::Div, ..) => expr.dtype != DType::I64,
            ExprKind::Cast(from) => expr.dtype != DType::I64 || !of(from).dtype.is_float(),
            _ => true,
        };
        let float = if has(DType::F64) || has(DType::I64) { Ty::F64 } else { Ty::F32 };
        return nest.body.iter().all(fits).then_some(float);
    }
    let is_modest = |id| match &of(id).kind {
        ExprKind::Const(Scalar::I64(value)) => value.unsigned_abs() < MODEST_INTEGER as u64,
        kind => matches!(kind, ExprKind::Position(_)),
    };
    let fits = |expr: &Expr| match (&expr.kind, expr.dtype) {
        (_, DType::F64) => false,
        (ExprKind::Position(access), DType::I64) => {
            access.strides.iter().all(|stride| stride.unsigned_abs() < 1 << 24)
        }
        (kind, DType::I64) => matches!(kind, ExprKind::Const(_) | ExprKind::Load(_)),
        (&ExprKind::Compare(_, a, b), _) => {
            of(a).dtype != DType::I64 || is_modest(a) || is_modest(b)
        }
        (&ExprKind::Cast(from), _) => of(from).dtype != DType::I64,
        _ => true,
    };
    let stores_fit = nest.stores.iter().all(|store| of(store.value).dtype != DType::I64);
    (stores_fit && nest.body.iter().all(fits)).then_some(Ty::F32)
}

/// The axes that vectors of `float` cannot run along, because something that is held only once for
/// all the lanes changes along them, or because the lanes would depend on each other.
pub fn sequential_axes(nest: &Nest, float: Ty) -> AxisSet {
    let dependence = dependence(nest);
    let reads = nest.body.iter().zip(&dependence).map(|(expr, &set)| match expr.kind {
        ExprKind::Gather(_, indirect) => dependence[indirect.index.index()],
        ExprKind::Load(_) if expr.dtype == DType::I64 && float == Ty::F32 => set,
        _ => 0,
    });
    let writes = nest.stores.iter().map(|store| match store.mode {
        Mode::Write | Mode::Reduce { .. } => 0,
        Mode::Cumulative { axis, .. } => 1 << axis,
        Mode::Scatter(indirect, _) => {
            let meeting = axes_where(nest.extents.len(), |axis| store.access.strides[axis] == 0);
            dependence[indirect.index.index()] | meeting
        }
    });
    reads.chain(writes).fold(0, |all, set| all | set)
}

/// The axes that the `Reduce` stores combine along.
pub fn reduced_axes(nest: &Nest) -> AxisSet {
    let reduce = nest.stores.iter().find(|store| matches!(store.mode, Mode::Reduce { .. }));
    reduce.map_or(0, |store| axes_where(nest.extents.len(), |axis| store.access.strides[axis] == 0))
}
