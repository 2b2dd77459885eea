//! The builder's registers, constants, loops and address arithmetic.

use graphc_ir::Scalar;
use rustc_hash::FxHashMap;

use super::{
    Areg, Constant, Format, Function, Inst, Integer, Mem, Op, Register, ScalarOp, Ty, Vreg, Width,
};

/// Writes a [`Function`] from top to bottom.
///
/// Each method returns a new register, which may be read until the enclosing loop ends. Only those
/// from [`Self::variable`], and address registers, may be written again. Instructions keep their
/// order, and nothing is moved out of a loop or shared, but for constants. Unread results go.
pub struct Builder {
    function: Function,
    constants: FxHashMap<(Ty, Constant), Vreg>,
    /// The counts of the loops that are open.
    loops: Vec<usize>,
}

impl Builder {
    pub fn new(format: Format) -> Self {
        let function = Function { format, vectors: Vec::new(), addresses: 0, body: Vec::new() };
        Self { function, constants: FxHashMap::default(), loops: Vec::new() }
    }

    pub fn finish(mut self) -> Function {
        assert!(self.loops.is_empty(), "every loop is ended");
        self.function.tidy();
        self.function
    }

    pub fn format(&self) -> Format {
        self.function.format
    }

    pub fn lanes(&self) -> usize {
        self.format().lanes()
    }

    pub fn ty(&self, register: Vreg) -> Ty {
        self.function.ty(register)
    }

    /// Opens a loop that runs `count` times, at least once. A count of 1 costs nothing.
    pub fn begin_loop(&mut self, count: usize) {
        assert!(count > 0, "a loop runs at least once");
        self.loops.push(count);
        if count > 1 {
            self.push(Inst::Loop { count });
        }
    }

    /// Opens a loop that runs once if `value` is in `0..bound`, and otherwise never.
    pub fn begin_if_below(&mut self, value: Areg, bound: usize) {
        let bound = self.short(Integer::Constant(bound as i64));
        self.loops.push(usize::MAX);
        self.push(Inst::IfBelow { value, bound });
    }

    pub fn end_loop(&mut self) {
        if self.loops.pop().expect("a loop is open") > 1 {
            self.push(Inst::End);
        }
    }

    /// Runs `body` `count` times, which may be 0.
    pub fn repeat(&mut self, count: usize, body: impl FnOnce(&mut Self)) {
        if count > 0 {
            self.begin_loop(count);
            body(self);
            self.end_loop();
        }
    }

    /// How many instructions have been written.
    pub fn position(&self) -> usize {
        self.function.body.len()
    }

    /// Takes one instruction in turn from the runs that start at these positions, so that each
    /// hides the latency of the others. No run holds a loop or reads what another writes.
    pub fn interleave(&mut self, starts: &[usize]) {
        let body = &mut self.function.body;
        let mut runs: Vec<_> =
            starts.iter().rev().map(|&at| body.split_off(at).into_iter()).collect();
        while runs.iter().any(|run| run.len() > 0) {
            body.extend(runs.iter_mut().rev().filter_map(Iterator::next));
        }
    }

    /// A register that starts as `initial` and may be assigned.
    pub fn variable(&mut self, initial: Vreg) -> Vreg {
        self.compute(self.ty(initial), Op::Move, &[initial])
    }

    /// Costs nothing when `value` is the result of the last instruction and has no other reader.
    pub fn assign(&mut self, variable: Vreg, value: Vreg) {
        debug_assert_eq!(self.ty(variable), self.ty(value));
        debug_assert!(self.function.constant(variable).is_none());
        self.push(Inst::Compute { dst: variable, op: Op::Move, operands: [value][..].into() });
    }

    pub fn constant(&mut self, value: Scalar) -> Vreg {
        self.bits(value.dtype().into(), value.bits())
    }

    /// `value` in every lane, converted to `ty`.
    pub fn number(&mut self, ty: Ty, value: f64) -> Vreg {
        let bits = match ty {
            Ty::F32 => (value as f32).to_bits().into(),
            Ty::F64 => value.to_bits(),
            Ty::I32 => (value as i32) as u64,
            Ty::I64 => (value as i64) as u64,
            Ty::Mask => (value != 0.0).into(),
        };
        self.bits(ty, bits)
    }

    /// The low bits of `bits` in every lane.
    pub fn bits(&mut self, ty: Ty, bits: u64) -> Vreg {
        self.intern(ty, Constant::Splat(truncate(ty, bits)))
    }

    /// The low bits of `bits(i)` in lane `i`.
    pub fn lane_bits(&mut self, ty: Ty, bits: impl Fn(usize) -> u64) -> Vreg {
        let lanes: Box<[u64]> = (0..self.lanes()).map(|lane| truncate(ty, bits(lane))).collect();
        if lanes.iter().all(|&bits| bits == lanes[0]) {
            return self.bits(ty, lanes[0]);
        }
        self.intern(ty, Constant::Lanes(lanes))
    }

    /// The integer `i * step` in lane `i`.
    pub fn iota(&mut self, ty: Ty, step: i64) -> Vreg {
        self.lane_bits(ty, |lane| step.wrapping_mul(lane as i64) as u64)
    }

    /// A mask that is true in the first `count` lanes.
    pub fn first_lanes(&mut self, count: usize) -> Vreg {
        self.lane_bits(Ty::Mask, |lane| (lane < count).into())
    }

    /// Word `index` of the function's arguments.
    pub fn argument(&mut self, index: usize) -> Areg {
        self.address(|dst| Inst::Argument { dst, index })
    }

    /// A new address register that holds a constant, or a copy of another.
    pub fn integer(&mut self, value: impl Into<Integer>) -> Areg {
        self.address(|dst| Inst::SetInteger { dst, value: value.into() })
    }

    pub fn load_integer(&mut self, from: Mem) -> Areg {
        let from = self.reachable(from);
        self.address(|dst| Inst::LoadInteger { dst, from })
    }

    pub fn scalar(&mut self, op: ScalarOp, left: Areg, right: impl Into<Integer>) -> Areg {
        let right = self.short(right.into());
        self.address(|dst| Inst::Scalar { dst, op, left, right })
    }

    /// Adds to an address register in place.
    pub fn advance(&mut self, register: Areg, by: impl Into<Integer>) {
        let right = self.short(by.into());
        if right != Integer::Constant(0) {
            self.push(Inst::Scalar { dst: register, op: ScalarOp::Add, left: register, right });
        }
    }

    /// The low bits of `from` in every lane of an integer type.
    pub fn splat(&mut self, ty: Ty, from: Areg) -> Vreg {
        debug_assert!(matches!(ty, Ty::I32 | Ty::I64));
        self.vector(ty, |dst| Inst::Splat { dst, from })
    }

    /// The first lane of a register of integers.
    pub fn first_lane(&mut self, from: Vreg) -> Areg {
        debug_assert!(matches!(self.ty(from), Ty::I32 | Ty::I64));
        self.address(|dst| Inst::FirstLane { dst, from })
    }

    pub(super) fn push(&mut self, inst: Inst) {
        self.function.body.push(inst);
    }

    pub(super) fn compute(&mut self, ty: Ty, op: Op, operands: &[Vreg]) -> Vreg {
        self.vector(ty, |dst| Inst::Compute { dst, op, operands: operands.into() })
    }

    pub(super) fn vector(&mut self, ty: Ty, inst: impl FnOnce(Vreg) -> Inst) -> Vreg {
        let dst = self.declare(Register { ty, constant: None });
        self.push(inst(dst));
        dst
    }

    /// The bits of a constant that is the same in every lane.
    pub(super) fn known_bits(&self, register: Vreg) -> Option<u64> {
        match self.function.constant(register) {
            Some(&Constant::Splat(bits)) => Some(bits),
            _ => None,
        }
    }

    /// The same address with an offset that an instruction can hold, with room for a vector.
    pub(super) fn reachable(&mut self, mem: Mem) -> Mem {
        if mem.offset.unsigned_abs() < 1 << 30 {
            return mem;
        }
        self.scalar(ScalarOp::Add, mem.base, mem.offset).at(0)
    }

    /// The same integer, in a register if it needs more than 32 bits.
    fn short(&mut self, integer: Integer) -> Integer {
        match integer {
            Integer::Constant(value) if i32::try_from(value).is_err() => self.integer(value).into(),
            _ => integer,
        }
    }

    fn address(&mut self, inst: impl FnOnce(Areg) -> Inst) -> Areg {
        let dst = Areg::new(self.function.addresses);
        self.function.addresses += 1;
        self.push(inst(dst));
        dst
    }

    fn intern(&mut self, ty: Ty, constant: Constant) -> Vreg {
        let key = (ty, constant);
        if let Some(&register) = self.constants.get(&key) {
            return register;
        }
        let register = self.declare(Register { ty, constant: Some(key.1.clone()) });
        self.constants.insert(key, register);
        register
    }

    fn declare(&mut self, register: Register) -> Vreg {
        if let Width::Narrow(float) | Width::Wide(float) = self.format().width {
            let ty = register.ty;
            assert!(ty == Ty::Mask || ty.bytes() == float.bytes(), "{ty:?} among {float:?} lanes");
        }
        self.function.vectors.push(register);
        Vreg::new(self.function.vectors.len() - 1)
    }
}

fn truncate(ty: Ty, bits: u64) -> u64 {
    match ty {
        Ty::F32 | Ty::I32 => bits & u64::from(u32::MAX),
        Ty::F64 | Ty::I64 => bits,
        Ty::Mask => bits & 1,
    }
}
