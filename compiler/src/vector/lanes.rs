//! Moving values between lanes: shuffles, horizontal reductions and transposes.

use graphc_ir::graph::Reduction;

use super::{Builder, Inst, Mem, Op, Ty, Vreg, Width};

/// Shuffles that stay inside aligned blocks of this many bytes are the cheapest.
const BLOCK_BYTES: usize = 16;

impl Builder {
    /// Lane `i` is lane `source(i)` of `first` and `second` laid end to end.
    pub fn shuffle(&mut self, first: Vreg, second: Vreg, source: impl Fn(usize) -> usize) -> Vreg {
        let lanes = self.lanes();
        let mut sources = [0; 16];
        for (lane, slot) in sources[..lanes].iter_mut().enumerate() {
            debug_assert!(source(lane) < 2 * lanes);
            *slot = (source(lane) % if first == second { lanes } else { 2 * lanes }) as u8;
        }
        if (0..lanes).all(|lane| usize::from(sources[lane]) == lane) {
            return first;
        }
        match (self.ty(first), self.format().width) {
            (_, Width::Scalar) => second,
            (Ty::Mask, Width::Narrow(float) | Width::Wide(float)) => {
                let ty = float.integer();
                let left = self.cast(ty, first);
                let right = if first == second { left } else { self.cast(ty, second) };
                let shuffled = self.compute(ty, Op::Shuffle(sources), &[left, right]);
                self.cast(Ty::Mask, shuffled)
            }
            (ty, _) => self.compute(ty, Op::Shuffle(sources), &[first, second]),
        }
    }

    /// Lane `i` combines all the lanes of `values[i]`, always in the same order, for about three
    /// instructions a value. The lanes from `values.len()` on hold anything.
    pub fn reduce_each(&mut self, kind: Reduction, values: &[Vreg]) -> Vreg {
        let lanes = self.lanes();
        debug_assert!((1..=lanes).contains(&values.len()));
        let mut values = values.to_vec();
        for level in (0..lanes.ilog2()).rev() {
            let half = 1 << level;
            for index in 0..half.min(values.len()) {
                let first = values[index];
                let (left, right) = match values.get(index + half) {
                    Some(&second) => self.exchange(first, second, half),
                    None => (first, self.shuffle(first, first, |lane| lane ^ half)),
                };
                values[index] = self.combine(kind, left, right);
            }
            values.truncate(half);
        }
        values[0]
    }

    /// Lane `i` of result `j` is lane `j` of `rows[i]`, for `j` below `columns`. There may be fewer
    /// rows than lanes, and then the remaining lanes hold anything.
    pub fn transpose(&mut self, rows: &[Vreg], columns: usize) -> Vec<Vreg> {
        let lanes = self.lanes();
        let mut vectors: Vec<_> = (0..lanes).map(|row| rows.get(row).copied()).collect();
        let block = (BLOCK_BYTES / self.ty(rows[0]).bytes().max(4)).min(lanes);
        for level in (block.ilog2()..lanes.ilog2()).rev() {
            let half = 1 << level;
            for low in (0..lanes).filter(|low| low & half == 0 && low / half * half < columns) {
                let Some(first) = vectors[low] else { continue };
                let second = vectors[low + half].unwrap_or(first);
                let (left, right) = self.exchange(first, second, half);
                (vectors[low], vectors[low + half]) = (Some(left), Some(right));
            }
        }
        let mut result = Vec::with_capacity(lanes);
        for group in vectors[..columns.next_multiple_of(block)].chunks(block) {
            let group: Vec<_> = group.iter().filter_map(|vector| vector.or(group[0])).collect();
            result.extend(self.transpose_blocks(&group));
        }
        result.truncate(columns);
        result
    }

    /// Reads `columns` elements at each row's address, and calls `each(builder, j, column)` in order
    /// with the vector whose lane `i` is element `j` of row `i`. The lanes from `rows.len()` on
    /// hold anything. It is faster than [`Self::transpose`], and needs only six registers.
    pub fn load_transposed(
        &mut self,
        ty: Ty,
        rows: &[Mem],
        columns: usize,
        mut each: impl FnMut(&mut Self, usize, Vreg),
    ) {
        let (lanes, block) = (self.lanes(), BLOCK_BYTES / ty.bytes());
        debug_assert!((1..=lanes).contains(&rows.len()));
        if !self.format().is_wide() || ty == Ty::Mask || columns < block {
            for start in (0..columns).step_by(lanes) {
                let (count, offset) = (lanes.min(columns - start), (start * ty.bytes()) as i64);
                let load = |row: &Mem| self.load(ty, row.plus(offset), count);
                let loaded: Vec<_> = rows.iter().map(load).collect();
                for (index, column) in self.transpose(&loaded, count).into_iter().enumerate() {
                    each(self, start + index, column);
                }
            }
            return;
        }
        for start in (0..columns).step_by(block) {
            // The last group overlaps the one before it, so that its loads are whole.
            let loaded = start.min(columns - block);
            let offset = (loaded * ty.bytes()) as i64;
            let mut group = Vec::with_capacity(block);
            for first in 0..block.min(rows.len()) {
                let picked = rows[first..].iter().step_by(block);
                let from = picked.map(|row| self.reachable(row.plus(offset))).collect();
                group.push(self.vector(ty, |dst| Inst::LoadBlocks { dst, from }));
            }
            group.resize(block, group[0]);
            let transposed = self.transpose_blocks(&group);
            for (index, column) in transposed.into_iter().enumerate().skip(start - loaded) {
                each(self, loaded + index, column);
            }
        }
    }

    /// Swaps the odd runs of `run` lanes in `first` with the even runs in `second`.
    fn exchange(&mut self, first: Vreg, second: Vreg, run: usize) -> (Vreg, Vreg) {
        let lanes = self.lanes();
        let even = |lane: usize| if lane & run == 0 { lane } else { lanes + lane - run };
        (self.shuffle(first, second, even), self.shuffle(first, second, |lane| even(lane) + run))
    }

    /// Transposes the square in each block of lanes. There are as many rows as a block has lanes.
    fn transpose_blocks(&mut self, rows: &[Vreg]) -> Vec<Vreg> {
        match *rows {
            [a, b] => {
                let (left, right) = self.exchange(a, b, 1);
                vec![left, right]
            }
            [a, b, c, d] => {
                let lanes = self.lanes();
                let low = |lane: usize| lane / 4 * 4 + lane % 4 / 2 + lane % 2 * lanes;
                let high = |lane| low(lane) + 2;
                let (ab_low, ab_high) = (self.shuffle(a, b, low), self.shuffle(a, b, high));
                let (cd_low, cd_high) = (self.shuffle(c, d, low), self.shuffle(c, d, high));
                let (first, second) = self.exchange(ab_low, cd_low, 2);
                let (third, fourth) = self.exchange(ab_high, cd_high, 2);
                vec![first, second, third, fourth]
            }
            _ => rows.to_vec(),
        }
    }
}
