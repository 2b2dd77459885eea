//! Writes a nest's expressions and stores at the points of a tile.

use graphc_ir::graph::Compare;
use graphc_ir::types::Axes;
use graphc_ir::{DType, Scalar};
use rustc_hash::FxHashMap;

use super::analysis::{self, AxisSet, MODEST_INTEGER, contains};
use super::tiling::{Point, points};
use super::writer::Writer;
use crate::form::{Access, ExprId, ExprKind, Indirect, Mode, Nest, Store};
use crate::vector::{Areg, Builder, Mem, ScalarOp, Ty, Vreg, Width};

/// Lines this many bytes apart compete for one set of the first-level cache.
pub const CACHE_WAY_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug)]
enum Value {
    Lanes(Vreg),
    /// The first lane of an `i64` in a function whose lanes are too narrow for it.
    Integer(Areg),
}

/// The values that are already in registers, by expression and by the offsets that it depends on.
#[derive(Clone, Default)]
pub struct Known(FxHashMap<(ExprId, Axes<usize>), Value>);

/// The value of every expression at one point.
pub struct Values(Vec<Option<Value>>);

impl Values {
    pub fn lanes(&self, id: ExprId) -> Vreg {
        match self.0[id.index()] {
            Some(Value::Lanes(register)) => register,
            _ => unreachable!("`lane_type` admits only expressions whose operands are in lanes"),
        }
    }

    fn integer(&self, code: &mut Builder, id: ExprId) -> Areg {
        match self.0[id.index()] {
            Some(Value::Integer(register)) => register,
            _ => code.first_lane(self.lanes(id)),
        }
    }
}

pub struct Body<'a> {
    nest: &'a Nest,
    dependence: Vec<AxisSet>,
    /// With none, only the first lane is used.
    vector: Option<usize>,
}

impl<'a> Body<'a> {
    pub fn new(nest: &'a Nest, vector: Option<usize>) -> Self {
        Self { nest, dependence: analysis::dependence(nest), vector }
    }

    /// Computes whatever is the same in all the tiles that cover a box.
    pub fn hoist(&self, writer: &mut Writer, extents: &[usize], tile: &[usize], known: &mut Known) {
        let open = analysis::axes_where(extents.len(), |axis| extents[axis] > tile[axis]);
        let closed = |axis| if contains(open, axis) { 1 } else { extents[axis] };
        let part: Axes<usize> = (0..extents.len()).map(closed).collect();
        for point in points(&part, self.vector, writer.code.lanes()) {
            self.evaluate_apart_from(open, writer, &[point], known);
        }
    }

    /// Computes the points side by side, an instruction of each in turn.
    pub fn evaluate(
        &self,
        writer: &mut Writer,
        points: &[Point],
        known: &mut Known,
    ) -> Vec<Values> {
        self.evaluate_apart_from(0, writer, points, known)
    }

    /// Says what the nest's product is at a point.
    pub fn provide_product(&self, point: &Point, product: Vreg, known: &mut Known) {
        for (index, expr) in self.nest.body.iter().enumerate() {
            if expr.kind == ExprKind::Product {
                known.0.insert(self.key(index, point), Value::Lanes(product));
            }
        }
    }

    /// Makes the loads of a tile, one vector wide, that run along `across` instead of the vector.
    pub fn transpose(&self, writer: &mut Writer, tile: &[usize], across: usize, known: &mut Known) {
        let Some(vector) = self.vector else { return };
        let lanes = writer.code.lanes();
        for (index, expr) in self.nest.body.iter().enumerate() {
            let ExprKind::Load(access) = &expr.kind else { continue };
            let mut point = Point { offsets: Axes::from_elem(0, tile.len()), count: tile[vector] };
            if access.strides[across] != 1
                || access.strides[vector].unsigned_abs() <= 1
                || known.0.contains_key(&self.key(index, &point))
            {
                continue;
            }
            let (ty, first) = (Ty::from(expr.dtype), writer.pointer(access.arg));
            let pitch = access.strides[vector] as i64 * ty.bytes() as i64;
            let rows: Vec<Mem> = (0..tile[vector]).map(|i| first.plus(i as i64 * pitch)).collect();
            let code = &mut writer.code;
            let mut columns = Vec::new();
            if pitch % CACHE_WAY_BYTES as i64 == 0 && lanes > 8 {
                // More rows than the set has ways: each line must be read in one go.
                let rows: Vec<_> = rows.iter().map(|&at| code.load(ty, at, tile[across])).collect();
                columns = code.transpose(&rows, tile[across]);
            } else {
                code.load_transposed(ty, &rows, tile[across], |_, _, column| columns.push(column));
            }
            for (offset, column) in columns.into_iter().enumerate() {
                point.offsets[across] = offset;
                known.0.insert(self.key(index, &point), Value::Lanes(column));
            }
        }
    }

    /// Makes the stores that need nothing from other points.
    pub fn store(&self, writer: &mut Writer, point: &Point, values: &Values) {
        for store in &self.nest.stores {
            match store.mode {
                Mode::Write => self.write(writer, store, point, values.lanes(store.value)),
                Mode::Scatter(indirect, combine) => {
                    let update = values.lanes(store.value);
                    let (ty, stride) = (writer.code.ty(update), self.stride(&store.access));
                    let to = address(writer, &store.access, ty.bytes(), point);
                    let code = &mut writer.code;
                    let to = displace(code, to, indirect, ty, values);
                    let new = combine.map_or(update, |kind| {
                        let old = code.load_strided(ty, to, stride, point.count);
                        code.combine(kind, old, update)
                    });
                    code.store_strided(new, to, stride, point.count);
                }
                Mode::Reduce { .. } | Mode::Cumulative { .. } => {}
            }
        }
    }

    pub fn write(&self, writer: &mut Writer, store: &Store, point: &Point, value: Vreg) {
        let to = address(writer, &store.access, writer.code.ty(value).bytes(), point);
        writer.code.store_strided(value, to, self.stride(&store.access), point.count);
    }

    fn stride(&self, access: &Access) -> isize {
        self.vector.map_or(0, |axis| access.strides[axis])
    }

    fn key(&self, index: usize, point: &Point) -> (ExprId, Axes<usize>) {
        let relevant =
            |(axis, &offset)| offset * usize::from(contains(self.dependence[index], axis));
        (ExprId::new(index), point.offsets.iter().enumerate().map(relevant).collect())
    }

    fn evaluate_apart_from(
        &self,
        open: AxisSet,
        writer: &mut Writer,
        points: &[Point],
        known: &mut Known,
    ) -> Vec<Values> {
        let size = self.nest.body.len();
        let mut all: Vec<Values> = points.iter().map(|_| Values(vec![None; size])).collect();
        for index in (0..size).filter(|&index| self.dependence[index] & open == 0) {
            let mut starts = Axes::new();
            for (point, values) in points.iter().zip(&mut all) {
                let value = *known.0.entry(self.key(index, point)).or_insert_with(|| {
                    starts.push(writer.code.position());
                    self.compute(writer, index, point, values)
                });
                values.0[index] = Some(value);
            }
            if starts.len() > 1 {
                writer.code.interleave(&starts);
            }
        }
        all
    }

    fn compute(&self, writer: &mut Writer, index: usize, point: &Point, values: &Values) -> Value {
        let expr = &self.nest.body[index];
        let ty = Ty::from(expr.dtype);
        let narrow_lanes =
            matches!(writer.code.format().width, Width::Narrow(Ty::F32) | Width::Wide(Ty::F32));
        if narrow_lanes && ty == Ty::I64 {
            return Value::Integer(integer(writer, &expr.kind, point));
        }
        let of = |id| values.lanes(id);
        Value::Lanes(match expr.kind {
            ExprKind::Const(value) => writer.code.constant(value),
            ExprKind::Load(ref access) => {
                let from = address(writer, access, ty.bytes(), point);
                writer.code.load_strided(ty, from, self.stride(access), point.count)
            }
            ExprKind::Gather(ref access, indirect) => {
                let from = address(writer, access, ty.bytes(), point);
                let from = displace(&mut writer.code, from, indirect, ty, values);
                writer.code.load_strided(ty, from, self.stride(access), point.count)
            }
            ExprKind::Position(ref access) => {
                let word = if narrow_lanes { Ty::I32 } else { Ty::I64 };
                let position = self.position(writer, access, word, point);
                writer.code.cast(ty, position)
            }
            ExprKind::Product => unreachable!("the product is provided"),
            ExprKind::Random { key, stream, ref counter } => {
                let counter = self.position(writer, counter, ty.integer(), point);
                let key = values.integer(&mut writer.code, key);
                let key = writer.code.random_key(ty, key);
                writer.code.random(key, stream, counter)
            }
            ExprKind::Unary(op, a) => writer.code.unary(op, of(a)),
            ExprKind::Binary(op, a, b) => writer.code.binary(op, of(a), of(b)),
            ExprKind::Compare(op, a, b)
                if narrow_lanes && self.nest.body[a.index()].dtype == DType::I64 =>
            {
                self.compare_integers(&mut writer.code, op, [a, b], values)
            }
            ExprKind::Compare(op, a, b) => writer.code.compare(op, of(a), of(b)),
            ExprKind::Select(mask, a, b) => writer.code.select(of(mask), of(a), of(b)),
            ExprKind::Cast(a) => writer.code.cast(ty, of(a)),
            ExprKind::MulAdd(a, b, c) => writer.code.mul_add(of(a), of(b), of(c)),
        })
    }

    fn position(&self, writer: &mut Writer, access: &Access, word: Ty, point: &Point) -> Vreg {
        let (Mem { base, offset }, stride) =
            (address(writer, access, 1, point), self.stride(access));
        let base = writer.code.splat(word, base);
        let offsets = writer.code.lane_bits(word, |i| (offset + i as i64 * stride as i64) as u64);
        writer.code.add(base, offsets)
    }

    /// Compares how far the lanes move from the first with the gap at the first. A gap too large
    /// for a lane gives the same answers as the largest that fits.
    fn compare_integers(
        &self,
        code: &mut Builder,
        op: Compare,
        operands: [ExprId; 2],
        values: &Values,
    ) -> Vreg {
        let [(a, a_stride), (b, b_stride)] = operands.map(|id| {
            let first = values.integer(code, id);
            match &self.nest.body[id.index()].kind {
                ExprKind::Position(access) => (first, self.stride(access)),
                _ => (clamp(code, first, -2 * MODEST_INTEGER, 2 * MODEST_INTEGER), 0),
            }
        });
        let gap = code.scalar(ScalarOp::Mul, a, -1);
        code.advance(gap, b);
        let gap = clamp(code, gap, i32::MIN.into(), i32::MAX.into());
        let (moved, gap) =
            (code.iota(Ty::I32, (a_stride - b_stride) as i64), code.splat(Ty::I32, gap));
        code.compare(op, moved, gap)
    }
}

pub fn address(writer: &Writer, access: &Access, bytes: usize, point: &Point) -> Mem {
    writer.pointer(access.arg).plus(point.distance(&access.strides) * bytes as i64)
}

fn integer(writer: &mut Writer, kind: &ExprKind, point: &Point) -> Areg {
    match kind {
        &ExprKind::Const(Scalar::I64(value)) => writer.code.integer(value),
        ExprKind::Load(access) => {
            let from = address(writer, access, Ty::I64.bytes(), point);
            writer.code.load_integer(from)
        }
        ExprKind::Position(access) => {
            let Mem { base, offset } = address(writer, access, 1, point);
            writer.code.scalar(ScalarOp::Add, base, offset)
        }
        _ => unreachable!("`lane_type` admits no integer arithmetic beside `f32`"),
    }
}

fn displace(code: &mut Builder, from: Mem, indirect: Indirect, ty: Ty, values: &Values) -> Mem {
    let index = values.integer(code, indirect.index);
    let index = clamp(code, index, 0, indirect.extent as i64 - 1);
    let moved = code.scalar(ScalarOp::Mul, index, indirect.stride as i64 * ty.bytes() as i64);
    code.advance(moved, from.base);
    moved.at(from.offset)
}

fn clamp(code: &mut Builder, value: Areg, low: i64, high: i64) -> Areg {
    let value = code.scalar(ScalarOp::Min, value, high);
    code.scalar(ScalarOp::Max, value, low)
}
