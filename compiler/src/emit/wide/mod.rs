//! The emitter for AVX2 and AVX-512, which Cranelift lacks.
//!
//! It walks a function once, from top to bottom, giving out registers as it goes. The vector IR is
//! already in the order that it should run in, so nothing is scheduled or selected here.

mod addresses;
mod arithmetic;
mod assembler;
mod forms;
mod frame;
mod lifetimes;
mod memory;
mod registers;
mod shuffle;

use iced_x86::Code as X;

use self::assembler::Assembler;
use self::forms::Forms;
use self::lifetimes::Lifetimes;
use self::registers::Registers;
use super::{Code, Error};
use crate::vector::{Function, Inst};

pub(super) fn compile(function: &Function) -> Result<Code, Error> {
    let lifetimes = Lifetimes::new(function);
    let mut emitter = Emitter {
        function,
        is_avx512: function.format.is_avx512(),
        lanes: function.format.lanes(),
        lane_bytes: function.format.isa.vector_bytes() / function.format.lanes(),
        out: Assembler::new(),
        registers: Registers::new(&lifetimes, function.format),
        lifetimes: &lifetimes,
        position: 0,
        library_calls: Vec::new(),
        skips: Vec::new(),
    };
    for (position, inst) in function.body.iter().enumerate() {
        emitter.position = position + 1;
        emitter.instruction(inst);
        emitter.end_instruction();
    }
    emitter.finish()
}

struct Emitter<'a> {
    function: &'a Function,
    lifetimes: &'a Lifetimes,
    is_avx512: bool,
    lanes: usize,
    lane_bytes: usize,
    out: Assembler,
    registers: Registers,
    /// Of the current instruction, counted from 1.
    position: usize,
    /// The calls of the stub that leads to the runtime's math.
    library_calls: Vec<assembler::Forward>,
    /// For each open condition, the jump over its body.
    skips: Vec<assembler::Forward>,
}

impl Emitter<'_> {
    fn instruction(&mut self, inst: &Inst) {
        match *inst {
            Inst::Loop { count } => self.begin_loop(count),
            Inst::IfBelow { value, bound } => self.begin_if_below(value, bound),
            Inst::End => self.end_loop(),
            Inst::Compute { dst, op, ref operands } => self.compute(dst, op, operands),
            Inst::Library { dst, function, mask, operands } => {
                self.call_library(dst, function, mask, operands);
            }
            Inst::Load { dst, .. } | Inst::Broadcast { dst, .. }
                if self.lifetimes.is_folded(dst) => {}
            Inst::Load { dst, from, count } => self.load(dst, from, count),
            Inst::Broadcast { dst, from } => self.broadcast(dst, from),
            Inst::LoadBlocks { dst, ref from } => self.load_blocks(dst, from),
            Inst::Gather { dst, from, indices, count } => self.gather(dst, from, indices, count),
            Inst::Store { value, to, count } => self.store(value, to, count),
            Inst::Scatter { value, to, indices, count } => self.scatter(value, to, indices, count),
            Inst::Prefetch { at, cache } => self.prefetch(at, cache),
            Inst::Splat { dst, from } => self.splat(dst, from),
            Inst::FirstLane { dst, from } => self.first_lane(dst, from),
            Inst::Argument { dst, index } => self.argument(dst, index),
            Inst::SetInteger { dst, value } => self.set_integer(dst, value),
            Inst::LoadInteger { dst, from } => self.load_integer(dst, from),
            Inst::Scalar { dst, op, left, right } => self.scalar(dst, op, left, right),
        }
    }

    fn form(&self, forms: Forms) -> X {
        forms[2 * usize::from(self.is_avx512) + usize::from(self.lane_bytes == 8)]
    }

    /// One of two encodings of an operation that does not care how wide a lane is.
    fn either(&self, avx2: X, avx512: X) -> X {
        if self.is_avx512 { avx512 } else { avx2 }
    }
}
