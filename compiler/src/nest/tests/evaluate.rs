//! What a nest means, one point at a time.

use std::collections::HashSet;

use crate::form::{Access, ExprId, ExprKind, Indirect, Mode, Nest, Product};
use crate::interpret::elementwise;
use graphc_ir::graph::{Op, Reduction};
use graphc_ir::{DType, Scalar, random};

use super::case::Argument;

pub fn evaluate(nest: &Nest, arguments: &[Argument], arrays: &mut [Vec<Scalar>]) {
    let memory = Memory { arguments, arrays };
    let mut started = HashSet::new();
    let terms = nest.product.as_ref().map(|product| terms(product, nest.extents.len()));
    for_each_point(&nest.extents, |point| {
        let product = nest.product.as_ref().zip(terms.as_ref());
        let product = product.map(|(product, terms)| memory.product(product, terms, point));
        let values = memory.values(nest, point, product);
        for store in &nest.stores {
            let (value, (array, index)) =
                (values[store.value.index()], memory.place(&store.access, point));
            let array = &mut memory.arrays[array];
            let combine = |kind: Reduction, old| {
                elementwise(&Op::Binary(kind.binary()), &[old, value], value.dtype())
            };
            match store.mode {
                Mode::Reduce { kind, resume }
                    if !started.insert((store.access.arg, index)) || resume =>
                {
                    array[index] = combine(kind, array[index]);
                }
                Mode::Cumulative { kind, axis } if point[axis] > 0 => {
                    let before = index.wrapping_add_signed(-store.access.strides[axis]);
                    array[index] = combine(kind, array[before]);
                }
                Mode::Scatter(indirect, kind) => {
                    let row = displace(0, Indirect { stride: 1, ..indirect }, &values);
                    if nest.target_rows.as_ref().is_some_and(|rows| !rows.contains(&row)) {
                        continue;
                    }
                    let index = displace(index, indirect, &values);
                    array[index] = kind.map_or(value, |kind| combine(kind, array[index]));
                }
                _ => array[index] = value,
            }
        }
    });
}

struct Memory<'a> {
    arguments: &'a [Argument],
    arrays: &'a mut [Vec<Scalar>],
}

impl Memory<'_> {
    fn place(&self, access: &Access, point: &[usize]) -> (usize, usize) {
        let Argument::Element { array, index } = self.arguments[access.arg] else {
            panic!("no address")
        };
        (array, index.wrapping_add_signed(distance(&access.strides, point)))
    }

    fn position(&self, access: &Access, point: &[usize]) -> i64 {
        let Argument::Integer(first) = self.arguments[access.arg] else { panic!("no integer") };
        first + distance(&access.strides, point) as i64
    }

    fn product(&self, product: &Product, terms: &[(isize, isize)], point: &[usize]) -> Scalar {
        let [(left, i), (right, j)] =
            [&product.left, &product.right].map(|side| self.place(side, point));
        let (left, right) = (&self.arrays[left], &self.arrays[right]);
        let mut sum = 0.0;
        for &(a, b) in terms {
            sum += left[(i as isize + a) as usize].to_f64()
                * right[(j as isize + b) as usize].to_f64();
        }
        Scalar::from_f64(product.dtype, sum)
    }

    fn values(&self, nest: &Nest, point: &[usize], product: Option<Scalar>) -> Vec<Scalar> {
        let mut values: Vec<Scalar> = Vec::with_capacity(nest.body.len());
        for expr in &nest.body {
            let apply = |op: Op, operands: &[ExprId]| {
                let operands: Vec<_> = operands.iter().map(|id| values[id.index()]).collect();
                elementwise(&op, &operands, expr.dtype)
            };
            values.push(match expr.kind {
                ExprKind::Const(value) => value,
                ExprKind::Load(ref access) => {
                    let (array, index) = self.place(access, point);
                    self.arrays[array][index]
                }
                ExprKind::Gather(ref access, indirect) => {
                    let (array, index) = self.place(access, point);
                    self.arrays[array][displace(index, indirect, &values)]
                }
                ExprKind::Position(ref access) => {
                    elementwise(&Op::Cast, &[Scalar::I64(self.position(access, point))], expr.dtype)
                }
                ExprKind::Product => product.expect("the nest has a product"),
                ExprKind::Random { key, stream, ref counter } => {
                    let counter = self.position(counter, point) as u32;
                    let words = random::words(values[key.index()].bits(), stream, counter);
                    match expr.dtype {
                        DType::F32 => Scalar::F32(random::uniform_f32(words)),
                        _ => Scalar::F64(random::uniform_f64(words)),
                    }
                }
                ExprKind::Unary(op, a) => apply(Op::Unary(op), &[a]),
                ExprKind::Binary(op, a, b) => apply(Op::Binary(op), &[a, b]),
                ExprKind::Compare(op, a, b) => apply(Op::Compare(op), &[a, b]),
                ExprKind::Select(a, b, c) => apply(Op::Select, &[a, b, c]),
                ExprKind::Cast(a) => apply(Op::Cast, &[a]),
                ExprKind::MulAdd(a, b, c) => apply(Op::MulAdd, &[a, b, c]),
            });
        }
        values
    }
}

/// How far each term of a product's sum lies in each operand.
fn terms(product: &Product, rank: usize) -> Vec<(isize, isize)> {
    let (left, right) = (&product.left.strides[rank..], &product.right.strides[rank..]);
    let mut terms = Vec::new();
    for_each_point(&product.depth, |step| {
        terms.push((distance(left, step), distance(right, step)))
    });
    terms
}

fn displace(index: usize, indirect: Indirect, values: &[Scalar]) -> usize {
    let chosen =
        (values[indirect.index.index()].bits() as i64).clamp(0, indirect.extent as i64 - 1);
    index.wrapping_add_signed(chosen as isize * indirect.stride)
}

fn distance(strides: &[isize], point: &[usize]) -> isize {
    point.iter().zip(strides).map(|(&at, &stride)| at as isize * stride).sum()
}

fn for_each_point(extents: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut point = vec![0; extents.len()];
    loop {
        visit(&point);
        let Some(axis) = (0..point.len()).rfind(|&axis| point[axis] + 1 < extents[axis]) else {
            return;
        };
        point[axis] += 1;
        point[axis + 1..].fill(0);
    }
}
