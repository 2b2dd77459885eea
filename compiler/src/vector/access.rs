//! Loads and stores. `count` is how many lanes, from the first, touch memory.

use super::{Builder, Cache, Inst, Mem, Ty, Vreg};

impl Builder {
    /// The lanes from `count` on are zero.
    pub fn load(&mut self, ty: Ty, from: Mem, count: usize) -> Vreg {
        debug_assert!((1..=self.lanes()).contains(&count));
        let from = self.reachable(from);
        self.vector(ty, |dst| Inst::Load { dst, from, count })
    }

    /// One element in every lane.
    pub fn broadcast(&mut self, ty: Ty, from: Mem) -> Vreg {
        if self.lanes() == 1 {
            return self.load(ty, from, 1);
        }
        let from = self.reachable(from);
        self.vector(ty, |dst| Inst::Broadcast { dst, from })
    }

    /// Lane `i` is the element `i * stride` elements after `from`, for any stride. The lanes from
    /// `count` on hold anything. It may read what lies between the first element and the last.
    pub fn load_strided(&mut self, ty: Ty, from: Mem, stride: isize, count: usize) -> Vreg {
        let size = ty.bytes() as i64;
        if stride == 0 || count == 1 {
            return self.broadcast(ty, from);
        }
        if stride == 1 {
            return self.load(ty, from, count);
        }
        let span = (count - 1) * stride.unsigned_abs() + 1;
        let loads = span.div_ceil(self.lanes());
        if loads <= if self.format().is_avx512() { 4 } else { 2 } {
            let first = if stride < 0 { span - 1 } else { 0 };
            let lowest = from.plus(-(first as i64) * size);
            let position = |lane: usize| first.wrapping_add_signed(lane as isize * stride);
            return self.load_and_pick(ty, lowest, span, count, position);
        }
        if ty != Ty::Mask && count > 3 && self.format().is_wide() && i32::try_from(span).is_ok() {
            let indices = self.iota(ty.integer(), stride as i64);
            let from = self.reachable(from);
            return self.vector(ty, |dst| Inst::Gather { dst, from, indices, count });
        }
        let mut result = self.broadcast(ty, from);
        for lane in 1..count {
            let element = self.broadcast(ty, from.plus(lane as i64 * stride as i64 * size));
            let here = self.lane_bits(Ty::Mask, |other| (other == lane).into());
            result = self.select(here, element, result);
        }
        result
    }

    /// Reads `span` elements, and puts the one at `position(i)` in lane `i`.
    fn load_and_pick(
        &mut self,
        ty: Ty,
        from: Mem,
        span: usize,
        count: usize,
        position: impl Fn(usize) -> usize,
    ) -> Vreg {
        let lanes = self.lanes();
        let position = |lane: usize| position(lane.min(count - 1));
        let first = self.load(ty, from, span.min(lanes));
        if span <= lanes {
            return self.shuffle(first, first, position);
        }
        let mut result = first;
        for start in (lanes..span).step_by(lanes) {
            // The last load overlaps the one before it, so that it is whole.
            let loaded = start.min(span - lanes);
            let next = self.load(ty, from.plus((loaded * ty.bytes()) as i64), lanes);
            result = self.shuffle(result, next, |lane| match position(lane) {
                wanted if (start..start + lanes).contains(&wanted) => lanes + wanted - loaded,
                wanted if wanted < lanes && start == lanes => wanted,
                _ => lane,
            });
        }
        result
    }

    pub fn store(&mut self, value: Vreg, to: Mem, count: usize) {
        debug_assert!((1..=self.lanes()).contains(&count));
        let to = self.reachable(to);
        self.push(Inst::Store { value, to, count });
    }

    /// Writes lane `i` to the element `i * stride` elements after `to`, and nothing between them.
    pub fn store_strided(&mut self, value: Vreg, to: Mem, stride: isize, count: usize) {
        let ty = self.ty(value);
        let step = stride as i64 * ty.bytes() as i64;
        if stride == 1 || count == 1 {
            return self.store(value, to, count);
        }
        if stride == -1 {
            let reversed = self.shuffle(value, value, |lane| (count - 1).saturating_sub(lane));
            return self.store(reversed, to.plus((count - 1) as i64 * step), count);
        }
        let near = i32::try_from(count * stride.unsigned_abs()).is_ok();
        if self.format().is_avx512() && ty != Ty::Mask && count > 4 && near {
            let indices = self.iota(ty.integer(), stride as i64);
            let to = self.reachable(to);
            return self.push(Inst::Scatter { value, to, indices, count });
        }
        for lane in 0..count {
            let element = self.shuffle(value, value, |other| other ^ lane);
            self.store(element, to.plus(lane as i64 * step), 1);
        }
    }

    /// The address need not be valid. Only wide functions prefetch.
    pub fn prefetch(&mut self, at: Mem, cache: Cache) {
        if self.format().is_wide() {
            let at = self.reachable(at);
            self.push(Inst::Prefetch { at, cache });
        }
    }
}
