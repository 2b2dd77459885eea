//! A product's inner loop: the sums of one tile, in registers.

use graphc_ir::types::Axes;
use rustc_hash::FxHashMap;

use super::Product;
use super::prefetch::Stream;
use crate::nest::tiling::{Point, points};
use crate::nest::writer::Writer;
use crate::vector::Vreg;

/// A vector or a broadcast element of an operand: its distance in elements, and its lanes.
type Factor = (i64, usize);

struct Term {
    sum: Vreg,
    factors: [Factor; 2],
}

impl Product<'_> {
    /// Sums a box that is one tile of the result over all its depth.
    pub(super) fn sums(
        &self,
        writer: &mut Writer,
        extents: &[usize],
        streams: &[Stream],
    ) -> Vec<(Point, Vreg)> {
        let (shape, plan) = (&self.shape, &self.plan);
        let results = self.points(extents, true);
        let zero = writer.code.bits(shape.ty, 0);
        let ways: Vec<Vec<Vreg>> = (0..plan.ways)
            .map(|_| results.iter().map(|_| writer.code.variable(zero)).collect())
            .collect();
        let mut add_round = |writer: &mut Writer, round: &[usize]| {
            for (step, sums) in self.points(round, false).iter().zip(ways.iter().cycle()) {
                let term = |(result, &sum)| Term { sum, factors: self.factors(result, step) };
                let terms: Vec<Term> = results.iter().zip(sums).map(term).collect();
                self.accumulate(writer, &terms);
            }
        };
        let mut stretches: Axes<usize> = extents.into();
        if let Some(stretch) = plan.stretch.filter(|_| !streams.is_empty()) {
            stretches[plan.inner_axis()] = stretch;
        }
        writer.walk(&self.inner, &plan.depth_axes, extents, &stretches, &mut |writer, stretch| {
            streams.iter().for_each(|stream| stream.fetch(&mut writer.code));
            writer.walk(&self.inner, &plan.depth_axes, stretch, &plan.tile, &mut add_round);
        });
        let total = |(index, point)| {
            let parts = ways.iter().map(|sums: &Vec<Vreg>| sums[index]);
            (point, parts.reduce(|a, b| writer.code.add(a, b)).expect("there is at least one way"))
        };
        results.into_iter().enumerate().map(total).collect()
    }

    /// The vectors of a box along the free axes only, or along the depth only.
    fn points(&self, extents: &[usize], free: bool) -> Vec<Point> {
        let included = |axis: usize| self.shape.is_free(axis) == free;
        let part = (0..extents.len()).map(|axis| if included(axis) { extents[axis] } else { 1 });
        points(&part.collect::<Axes<_>>(), Some(self.plan.vector), self.shape.format.lanes())
    }

    fn factors(&self, result: &Point, step: &Point) -> [Factor; 2] {
        self.operands.each_ref().map(|operand| {
            let distance = result.distance(&operand.strides) + step.distance(&operand.strides);
            let is_vector = operand.strides[self.plan.vector] != 0;
            (distance, step.count.max(if is_vector { result.count } else { 1 }))
        })
    }

    /// Keeps the factors of the operand that has fewer in registers, and reads each of the others
    /// once, just before all the terms that it is in.
    fn accumulate(&self, writer: &mut Writer, terms: &[Term]) {
        let distinct = [0, 1].map(|side| {
            let mut factors: Vec<Factor> = terms.iter().map(|term| term.factors[side]).collect();
            factors.sort_unstable();
            factors.dedup();
            factors
        });
        let held = usize::from(distinct[1].len() <= distinct[0].len());
        let mut registers = FxHashMap::default();
        for &factor in &distinct[1 - held] {
            let own = || terms.iter().filter(|term| term.factors[1 - held] == factor);
            for other in own().map(|term| term.factors[held]) {
                registers.entry(other).or_insert_with(|| self.read(writer, held, other));
            }
            let mut passing = self.read(writer, 1 - held, factor);
            for (index, term) in own().enumerate() {
                if index > 0 && self.shape.format.overwrites_factor() {
                    passing = self.read(writer, 1 - held, factor);
                }
                writer.code.accumulate(term.sum, passing, registers[&term.factors[held]]);
            }
        }
    }

    fn read(&self, writer: &mut Writer, side: usize, (distance, count): Factor) -> Vreg {
        let (operand, ty, vector) = (&self.operands[side], self.shape.ty, self.plan.vector);
        let from = writer.pointer(operand.arg).plus(distance * ty.bytes() as i64);
        let (code, stride) = (&mut writer.code, operand.strides[vector]);
        if self.shape.is_free(vector) {
            // A packed panel is padded to whole vectors, and the extra lanes are never stored.
            let padded = side == self.plan.resident && self.plan.packed.is_some();
            return code.load_strided(ty, from, stride, if padded { code.lanes() } else { count });
        }
        if stride == 1 {
            return code.load(ty, from, count);
        }
        // All the lanes are summed, so those outside the depth must be zero.
        let value = code.load_strided(ty, from, stride, count);
        if count == code.lanes() {
            return value;
        }
        let (inside, zero) = (code.first_lanes(count), code.bits(ty, 0));
        code.select(inside, value, zero)
    }
}
