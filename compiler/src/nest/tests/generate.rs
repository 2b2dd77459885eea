//! Seeded random nests.

use crate::form::{Access, ExprId, ExprKind, Indirect, Mode, Product};
use graphc_ir::DType::{self, Bool, F32, F64, I64};
use graphc_ir::graph::{Binary, Compare, Reduction, Unary};

use super::case::{Argument, Case};

const EXTENTS: [usize; 16] = [2, 2, 3, 3, 4, 5, 7, 8, 10, 16, 17, 24, 32, 50, 65, 300];

impl Case {
    /// Up to `rank` extents with at most `most` points.
    fn extents(&mut self, rank: usize, mut most: usize) -> Vec<usize> {
        let mut extents = Vec::new();
        for _ in 0..rank {
            let extent = self.pick(&EXTENTS);
            if extent <= most {
                extents.push(extent);
                most /= extent;
            }
        }
        extents
    }

    /// Strides that give each point of the `present` axes a place of its own.
    fn strides(&mut self, extents: &[usize], present: &[bool]) -> Vec<isize> {
        let mut order: Vec<usize> = (0..extents.len()).filter(|&axis| present[axis]).collect();
        if self.one_in(3) {
            for last in 1..order.len() {
                let other = self.below(last + 1);
                order.swap(last, other);
            }
        }
        let (mut strides, mut size) = (vec![0; extents.len()], 1);
        for &axis in order.iter().rev() {
            size += if self.one_in(8) { 1 + self.below(3) } else { 0 };
            strides[axis] = if self.one_in(10) { -(size as isize) } else { size as isize };
            size *= extents[axis];
        }
        strides
    }

    fn access(&mut self, dtype: DType, present: &[bool]) -> Access {
        let extents = self.nest.extents.clone();
        let strides = self.strides(&extents, present);
        self.array(dtype, &extents, &strides, extents.len())
    }

    fn some_axes(&mut self, absent_one_in: usize) -> Vec<bool> {
        (0..self.nest.extents.len()).map(|_| !self.one_in(absent_one_in)).collect()
    }

    fn all_axes(&self) -> Vec<bool> {
        vec![true; self.nest.extents.len()]
    }

    fn load(&mut self, dtype: DType, absent_one_in: usize) -> ExprId {
        let present = self.some_axes(absent_one_in);
        let access = self.access(dtype, &present);
        self.push(dtype, ExprKind::Load(access))
    }

    fn counter(&mut self) -> Access {
        let strides: Vec<_> =
            (0..self.nest.extents.len()).map(|_| self.pick(&[0, 1, -1, 2])).collect();
        let first = Argument::Integer(self.pick(&[0, 1, -7]));
        self.argument(first, &strides)
    }

    /// An access that an index moves, with axes on which several points may meet.
    fn indirect(&mut self, dtype: DType) -> (Access, Indirect) {
        let (index, rank) = (self.load(I64, 2), self.nest.extents.len());
        let (mut extents, mut present) = (self.nest.extents.to_vec(), self.some_axes(3));
        extents.push(3);
        present.push(true);
        let mut strides = self.strides(&extents, &present);
        if self.one_in(2) {
            strides = vec![0; rank + 1];
            strides[rank.saturating_sub(1)] = 1;
            strides[rank] = extents[rank.saturating_sub(1)] as isize;
        }
        let access = self.array(dtype, &extents, &strides, rank);
        (access, Indirect { index, stride: strides[rank], extent: 3 })
    }

    fn leaf(&mut self, dtype: DType) -> ExprId {
        let kind = match self.below(14) {
            0 => ExprKind::Const(self.value(dtype)),
            1 => ExprKind::Position(self.counter()),
            2 => {
                let (access, indirect) = self.indirect(dtype);
                ExprKind::Gather(access, indirect)
            }
            3 => {
                let from = self.pick(&[Bool, Bool, F32, F64, I64]);
                ExprKind::Cast(self.load(from, 4))
            }
            _ => return self.load(dtype, 4),
        };
        self.push(dtype, kind)
    }

    fn condition(&mut self, value: ExprId) -> ExprId {
        let dtype = self.nest.body[value.index()].dtype;
        let (a, b) = match self.below(4) {
            0 => return self.load(Bool, 4),
            1 => {
                let position = ExprKind::Position(self.counter());
                (self.push(I64, position), self.load(I64, 2))
            }
            2 if dtype.is_float() => {
                let key = self.load(I64, 1);
                let random = ExprKind::Random { key, stream: 5, counter: self.counter() };
                let half = ExprKind::Const(graphc_ir::Scalar::from_f64(dtype, 0.5));
                (self.push(dtype, random), self.push(dtype, half))
            }
            _ => (value, self.leaf(dtype)),
        };
        let op = self.pick(&[Compare::Eq, Compare::Ne, Compare::Lt, Compare::Le]);
        let (a, b) = if self.one_in(2) { (a, b) } else { (b, a) };
        self.push(Bool, ExprKind::Compare(op, a, b))
    }

    /// A few exact operations on `value`.
    fn arithmetic(&mut self, mut value: ExprId, most: usize) -> ExprId {
        let dtype = self.nest.body[value.index()].dtype;
        for _ in 0..self.below(most + 1) {
            let kind = match self.below(6) {
                0 => ExprKind::Unary(self.pick(&[Unary::Neg, Unary::Abs]), value),
                1 => ExprKind::Select(self.condition(value), value, self.leaf(dtype)),
                2 if dtype.is_float() => {
                    ExprKind::MulAdd(self.load(dtype, 4), self.load(dtype, 2), value)
                }
                _ => {
                    let op = self.pick(&[Binary::Add, Binary::Sub, Binary::Max, Binary::Min]);
                    ExprKind::Binary(op, value, self.leaf(dtype))
                }
            };
            value = self.push(dtype, kind);
        }
        value
    }

    /// Stores `value`, or its sum with what the memory holds, or something made from it.
    fn write(&mut self, mut value: ExprId) {
        let dtype = self.nest.body[value.index()].dtype;
        match self.below(8) {
            0 => value = self.condition(value),
            1 if dtype.is_float() => value = self.push(dtype, ExprKind::Unary(Unary::Tanh, value)),
            _ => {}
        }
        let dtype = self.nest.body[value.index()].dtype;
        let access = self.access(dtype, &self.all_axes());
        if dtype != Bool && self.one_in(4) {
            let same = self.argument(self.arguments[access.arg], &access.strides);
            let old = self.push(dtype, ExprKind::Load(same));
            value = self.push(dtype, ExprKind::Binary(Binary::Add, old, value));
        }
        self.store(value, access, Mode::Write);
    }

    /// A box with one value computed over it.
    fn with_value(seed: u64) -> (Self, ExprId, DType) {
        let mut case = Self::new(seed);
        let (rank, dtype) = (case.below(5), case.pick(&[F32, F32, F32, F64, I64]));
        case.nest.extents = case.extents(rank, 1500).into();
        let first = case.leaf(dtype);
        let value = case.arithmetic(first, 3);
        (case, value, dtype)
    }

    pub fn elementwise(seed: u64) -> Self {
        let (mut case, value, _) = Self::with_value(seed);
        for _ in 0..case.pick(&[1, 1, 2, 3]) {
            let value = case.arithmetic(value, 1);
            case.write(value);
        }
        case
    }

    /// Only integers are multiplied, since their product does not depend on its order.
    fn combiner(&mut self, dtype: DType) -> Reduction {
        let other = if dtype == I64 { Reduction::Product } else { Reduction::Sum };
        self.pick(&[Reduction::Sum, other, Reduction::Max, Reduction::Min])
    }

    pub fn reduction(seed: u64) -> Self {
        let (mut case, value, dtype) = Self::with_value(seed);
        let kept = case.some_axes(2);
        for _ in 0..case.pick(&[1, 1, 2, 3]) {
            let value = case.arithmetic(value, 1);
            let kind = case.combiner(dtype);
            let (access, resume) = (case.access(dtype, &kept), case.one_in(3));
            case.store(value, access, Mode::Reduce { kind, resume });
        }
        if case.one_in(3) {
            case.write(value);
        }
        case
    }

    /// A running sum or a scatter.
    pub fn sequential(seed: u64) -> Self {
        let (mut case, value, dtype) = Self::with_value(seed);
        let rank = case.nest.extents.len();
        if rank > 0 && case.one_in(2) {
            let (access, axis) = (case.access(dtype, &case.all_axes()), case.below(rank));
            let kind = case.combiner(dtype);
            case.store(value, access, Mode::Cumulative { kind, axis });
        } else {
            let replaces = case.one_in(3);
            let value = if replaces && case.one_in(3) { case.condition(value) } else { value };
            let (access, indirect) = case.indirect(case.nest.body[value.index()].dtype);
            let combine = (!replaces).then(|| case.combiner(dtype));
            case.store(value, access, Mode::Scatter(indirect, combine));
        }
        case
    }

    pub fn einsum(seed: u64) -> Self {
        let mut case = Self::new(seed);
        let (free, summed) = (case.pick(&[0, 1, 2, 2, 2, 3, 3, 4]), case.pick(&[0, 1, 1, 1, 2, 3]));
        let extents = case.extents(free, 1200);
        let depth = case.extents(summed, 40_000 / extents.iter().product::<usize>());
        let all = [&extents[..], &depth].concat();
        let sides: Vec<usize> = (0..all.len())
            .map(|axis| {
                if axis < extents.len() {
                    case.pick(&[1, 1, 2, 2, 3])
                } else {
                    case.pick(&[3, 3, 3, 3, 3, 1])
                }
            })
            .collect();
        let [left, right] = [1, 2].map(|side| {
            let present: Vec<bool> = sides.iter().map(|sides| sides & side != 0).collect();
            case.strides(&all, &present)
        });
        let dtype = case.pick(&[F32, F32, F32, F64]);
        case.with_product(dtype, &extents, &depth, [&left, &right]).with_epilogue()
    }

    pub fn with_product(
        mut self,
        dtype: DType,
        extents: &[usize],
        depth: &[usize],
        strides: [&[isize]; 2],
    ) -> Self {
        let all = [extents, depth].concat();
        let [left, right] = strides.map(|strides| self.array(dtype, &all, strides, all.len()));
        self.nest.extents = extents.into();
        self.nest.product = Some(Product { dtype, depth: depth.into(), left, right });
        self.push(dtype, ExprKind::Product);
        self
    }

    pub fn with_epilogue(mut self) -> Self {
        for _ in 0..self.pick(&[1, 1, 1, 2]) {
            let value = self.arithmetic(ExprId::new(0), 2);
            self.write(value);
        }
        self
    }

    /// Stores the product as it is, in row-major order.
    pub fn with_dense_result(mut self) -> Self {
        let (extents, dtype) = (self.nest.extents.clone(), self.nest.body[0].dtype);
        let after = |axis: usize| extents[axis + 1..].iter().product::<usize>() as isize;
        let strides: Vec<isize> = (0..extents.len()).map(after).collect();
        let access = self.array(dtype, &extents, &strides, extents.len());
        self.store(ExprId::new(0), access, Mode::Write);
        self
    }
}
