//! Writes loops, and moves the pointers with them.

use graphc_ir::types::Axes;

use crate::Profile;
use crate::form::Access;
use crate::vector::{Areg, Builder, Format, Function, Mem};

/// Each pointer lives in one register, which loops advance and never rewind. What a loop has added
/// is taken off the constant offset instead, so after any loop a pointer means what it did before.
pub struct Writer {
    pub code: Builder,
    pub profile: &'static Profile,
    pointers: Vec<Mem>,
}

/// The pointers that follow a box's axes, each with its strides in bytes.
pub struct Motion(Vec<(usize, Axes<i64>)>);

impl Motion {
    /// Takes each access with the bytes in a unit of its strides.
    pub fn new<'a>(accesses: impl IntoIterator<Item = (&'a Access, usize)>) -> Self {
        let in_bytes = |(access, bytes): (&Access, usize)| {
            (access.arg, access.strides.iter().map(|&by| by as i64 * bytes as i64).collect())
        };
        let mut pointers: Vec<_> = accesses.into_iter().map(in_bytes).collect();
        // A load and a store may share their pointer, which must move only once.
        pointers.dedup();
        Self(pointers)
    }

    fn along(&self, axis: usize) -> impl Iterator<Item = (usize, i64)> + '_ {
        self.0.iter().filter_map(move |(pointer, strides)| Some((*pointer, *strides.get(axis)?)))
    }
}

impl Writer {
    /// Pointer `i` starts at argument `arguments[i]`.
    pub fn new(format: Format, profile: &'static Profile, arguments: &[usize]) -> Self {
        let mut code = Builder::new(format);
        let pointers = arguments.iter().map(|&index| code.argument(index).at(0)).collect();
        Self { code, profile, pointers }
    }

    pub fn finish(self) -> Function {
        self.code.finish()
    }

    pub fn pointer(&self, pointer: usize) -> Mem {
        self.pointers[pointer]
    }

    /// A new pointer, `offset` bytes after an argument. No loop may be open.
    pub fn add_pointer(&mut self, argument: usize, offset: usize) -> usize {
        self.pointers.push(self.code.argument(argument).at(offset as i64));
        self.pointers.len() - 1
    }

    /// Covers `extent` points of an axis in parts of `step`. Calls `part` with the size of a part:
    /// once inside a loop for the whole ones, and once more for what remains.
    pub fn split(
        &mut self,
        motion: &Motion,
        axis: usize,
        extent: usize,
        step: usize,
        part: &mut dyn FnMut(&mut Self, usize),
    ) {
        let (count, rest) = (extent / step, extent % step);
        if count == 1 {
            part(self, step);
        } else if count > 1 {
            self.code.begin_loop(count);
            self.round(|writer| {
                part(writer, step);
                writer.shift(motion, axis, step as i64);
            });
            self.shift(motion, axis, -((count * step) as i64));
        }
        if rest > 0 {
            self.shift(motion, axis, (count * step) as i64);
            part(self, rest);
            self.shift(motion, axis, -((count * step) as i64));
        }
    }

    /// Splits a box along `axes`, outermost first, and calls `part` with each shape of part.
    pub fn walk(
        &mut self,
        motion: &Motion,
        axes: &[usize],
        extents: &[usize],
        steps: &[usize],
        part: &mut dyn FnMut(&mut Self, &[usize]),
    ) {
        let Some((&axis, inner)) = axes.split_first() else { return part(self, extents) };
        self.split(motion, axis, extents[axis], steps[axis], &mut |writer, size| {
            let mut extents: Axes<usize> = extents.into();
            extents[axis] = size;
            writer.walk(motion, inner, &extents, steps, part);
        });
    }

    /// Runs `then` if `value` is in `0..bound`.
    pub fn if_below(&mut self, value: Areg, bound: usize, then: impl FnOnce(&mut Self)) {
        self.code.begin_if_below(value, bound);
        self.round(then);
    }

    /// Writes the body and the end of the loop that has just been opened.
    fn round(&mut self, body: impl FnOnce(&mut Self)) {
        let start = self.pointers.clone();
        body(self);
        for (pointer, start) in self.pointers.iter_mut().zip(start) {
            self.code.advance(pointer.base, pointer.offset - start.offset);
            *pointer = start;
        }
        self.code.end_loop();
    }

    pub fn shift(&mut self, motion: &Motion, axis: usize, points: i64) {
        for (pointer, stride) in motion.along(axis) {
            self.pointers[pointer].offset += stride * points;
        }
    }
}
