//! Registers, loops and memory in Cranelift's IR.
//!
//! A mask is a byte, 0 or 1, in a function of one lane, and otherwise an integer lane of all ones
//! or all zeros.

use cranelift::codegen::ir::condcodes::IntCC;
use cranelift::codegen::ir::{
    AbiParam, Block, Endianness, InstBuilder, MemFlagsData, Signature, StackSlot, StackSlotData,
    StackSlotKind, Type, Value, types,
};
use cranelift::codegen::isa::{CallConv, TargetIsa};
use cranelift::frontend::{FunctionBuilder, Variable};
use graphc_runtime::{LIBRARY_STRIDE, LibraryFunction};

use crate::Isa;
use crate::vector::{Areg, Constant, Function, Inst, Integer, Mem, ScalarOp, Ty, Vreg, Width};

const UNALIGNED: MemFlagsData = MemFlagsData::new().with_notrap();

pub(super) fn translate(function: &Function, mut b: FunctionBuilder, backend: &dyn TargetIsa) {
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    b.seal_block(entry);
    let (arguments, library) = (b.block_params(entry)[0], b.block_params(entry)[1]);
    let addresses = (0..function.addresses).map(|_| b.declare_var(types::I64)).collect();
    let mut translator = Translator {
        function,
        b,
        arguments,
        library,
        convention: super::convention(backend),
        library_frame: None,
        vectors: Vec::new(),
        addresses,
        loops: Vec::new(),
    };
    for (register, writes) in function.vectors.iter().zip(function.counts().writes) {
        let ty = translator.type_of(register.ty);
        let variable = (writes > 1).then(|| translator.b.declare_var(ty));
        translator.vectors.push(variable.map_or(Binding::Unset, Binding::Variable));
    }
    function.body.iter().for_each(|inst| translator.instruction(inst));
    translator.b.ins().return_(&[]);
    translator.b.finalize(backend.frontend_config());
}

#[derive(Clone, Copy)]
enum Binding {
    Unset,
    /// A register that is written once needs no search for its definition.
    Value(Value),
    Variable(Variable),
}

pub(super) struct Translator<'a> {
    pub function: &'a Function,
    pub b: FunctionBuilder<'a>,
    arguments: Value,
    library: Value,
    convention: CallConv,
    library_frame: Option<StackSlot>,
    vectors: Vec<Binding>,
    addresses: Vec<Variable>,
    /// The block after each open loop and, if it repeats, its first block and its counter.
    loops: Vec<(Block, Option<(Block, Variable)>)>,
}

impl Translator<'_> {
    fn instruction(&mut self, inst: &Inst) {
        match *inst {
            Inst::Loop { count } => self.begin_loop(count),
            Inst::IfBelow { value, bound } => self.begin_if_below(value, bound),
            Inst::End => self.end_loop(),
            Inst::Compute { dst, op, ref operands } => {
                let value = self.compute(self.function.ty(dst), op, operands);
                self.write(dst, value);
            }
            Inst::Library { dst, function, mask, operands } => {
                self.call_library(dst, function, mask, operands);
            }
            Inst::Load { dst, from, count } => {
                let value = self.load(self.function.ty(dst), from, count);
                self.write(dst, value);
            }
            Inst::Broadcast { dst, from } => {
                let (ty, base) = (self.function.ty(dst), self.address(from.base));
                let element = self.load_element(ty, base, from.offset);
                let value = self.splat(ty, element);
                self.write(dst, value);
            }
            Inst::Store { value, to, count } => self.store(value, to, count),
            Inst::Splat { dst, from } => {
                let (ty, mut element) = (self.function.ty(dst), self.address(from));
                if ty == Ty::I32 {
                    element = self.b.ins().ireduce(types::I32, element);
                }
                let value = self.splat(ty, element);
                self.write(dst, value);
            }
            Inst::LoadBlocks { .. }
            | Inst::Gather { .. }
            | Inst::Scatter { .. }
            | Inst::Prefetch { .. } => {
                unreachable!("only wide functions have {inst:?}")
            }
            Inst::FirstLane { dst, from } => {
                let vector = self.read(from);
                let value = self.first_lane(vector);
                self.set_address(dst, value);
            }
            Inst::Argument { dst, index } => {
                let value = self.load_element(Ty::I64, self.arguments, 8 * index as i64);
                self.set_address(dst, value);
            }
            Inst::SetInteger { dst, value } => {
                let value = self.integer(value);
                self.set_address(dst, value);
            }
            Inst::LoadInteger { dst, from } => {
                let base = self.address(from.base);
                let value = self.load_element(Ty::I64, base, from.offset);
                self.set_address(dst, value);
            }
            Inst::Scalar { dst, op, left, right } => {
                let (left, right) = (self.address(left), self.integer(right));
                let value = match op {
                    ScalarOp::Add => self.b.ins().iadd(left, right),
                    ScalarOp::Mul => self.b.ins().imul(left, right),
                    ScalarOp::Min => self.b.ins().smin(left, right),
                    ScalarOp::Max => self.b.ins().smax(left, right),
                    ScalarOp::ShiftRight => self.b.ins().ushr(left, right),
                };
                self.set_address(dst, value);
            }
        }
    }

    /// The test comes first. What a round computes then has one user, the next round, and only such
    /// an instruction can take in the loads that it reads.
    fn begin_loop(&mut self, count: usize) {
        let (head, counter) = (self.b.create_block(), self.b.declare_var(types::I64));
        let count = self.b.ins().iconst(types::I64, count as i64);
        self.b.def_var(counter, count);
        self.b.ins().jump(head, &[]);
        self.b.switch_to_block(head);
        let left = self.b.use_var(counter);
        let after = self.enter_if(left);
        self.loops.push((after, Some((head, counter))));
    }

    fn begin_if_below(&mut self, value: Areg, bound: Integer) {
        let (value, bound) = (self.address(value), self.integer(bound));
        let is_below = self.b.ins().icmp(IntCC::UnsignedLessThan, value, bound);
        let after = self.enter_if(is_below);
        self.loops.push((after, None));
    }

    /// Gives the block that is taken otherwise.
    fn enter_if(&mut self, condition: Value) -> Block {
        let (body, after) = (self.b.create_block(), self.b.create_block());
        self.b.ins().brif(condition, body, &[], after, &[]);
        self.b.seal_block(body);
        self.b.switch_to_block(body);
        after
    }

    fn end_loop(&mut self) {
        let (after, repetition) = self.loops.pop().expect("a loop is open");
        if let Some((head, counter)) = repetition {
            let before = self.b.use_var(counter);
            let left = self.b.ins().iadd_imm_s(before, -1);
            self.b.def_var(counter, left);
            self.b.ins().jump(head, &[]);
            self.b.seal_block(head);
        } else {
            self.b.ins().jump(after, &[]);
        }
        self.b.seal_block(after);
        self.b.switch_to_block(after);
    }

    fn load(&mut self, ty: Ty, from: Mem, count: usize) -> Value {
        let base = self.address(from.base);
        if count == self.lanes() && ty != Ty::Mask {
            let whole = self.type_of(ty);
            if self.lanes() == 1 || self.function.format.isa != Isa::Portable {
                return self.b.ins().load(whole, UNALIGNED, base, from.offset as i32);
            }
            // Cranelift would fold the load into an SSE comparison, which faults unless it is aligned.
            let bytes = self.b.ins().load(types::I8X16, UNALIGNED, base, from.offset as i32);
            return self.bitcast(whole, bytes);
        }
        self.assemble(ty, count, |this, lane| {
            this.load_element(ty, base, from.offset + (lane * ty.bytes()) as i64)
        })
    }

    fn load_element(&mut self, ty: Ty, base: Value, offset: i64) -> Value {
        let lane = self.type_of(ty).lane_type();
        if ty != Ty::Mask {
            return self.b.ins().load(lane, UNALIGNED, base, offset as i32);
        }
        let byte = self.b.ins().load(types::I8, UNALIGNED, base, offset as i32);
        let truth = self.b.ins().icmp_imm_u(IntCC::NotEqual, byte, 0);
        if self.lanes() == 1 {
            return truth;
        }
        let one = self.b.ins().uextend(lane, truth);
        self.b.ins().ineg(one)
    }

    fn store(&mut self, register: Vreg, to: Mem, count: usize) {
        let ty = self.function.ty(register);
        let (value, base) = (self.read(register), self.address(to.base));
        if self.lanes() == 1 || (count == self.lanes() && ty != Ty::Mask) {
            self.b.ins().store(UNALIGNED, value, base, to.offset as i32);
            return;
        }
        for lane in 0..count {
            let mut element = self.b.ins().extractlane(value, lane as u8);
            if ty == Ty::Mask {
                let byte = self.b.ins().ireduce(types::I8, element);
                element = self.b.ins().ineg(byte);
            }
            let offset = to.offset + (lane * ty.bytes()) as i64;
            self.b.ins().store(UNALIGNED, element, base, offset as i32);
        }
    }

    fn call_library(
        &mut self,
        dst: Vreg,
        function: LibraryFunction,
        mask: Vreg,
        [x, y]: [Vreg; 2],
    ) {
        let ty = self.function.ty(dst);
        let mask = self.read(mask);
        let lanes = match self.lanes() {
            1 => self.b.ins().uextend(types::I32, mask),
            _ => self.b.ins().vhigh_bits(types::I32, mask),
        };
        let (rare, after) = (self.b.create_block(), self.b.create_block());
        self.b.set_cold_block(rare);
        self.b.ins().brif(lanes, rare, &[], after, &[]);
        self.b.seal_block(rare);
        self.b.switch_to_block(rare);

        let frame = *self.library_frame.get_or_insert_with(|| {
            let bytes = 3 * LIBRARY_STRIDE as u32;
            self.b.create_sized_stack_slot(StackSlotData::new(
                StackSlotKind::ExplicitSlot,
                bytes,
                4,
            ))
        });
        let frame = self.b.ins().stack_addr(types::I64, frame, 0);
        for (index, register) in [dst, x, y].into_iter().enumerate() {
            let value = self.read(register);
            self.b.ins().store(UNALIGNED, value, frame, (index * LIBRARY_STRIDE) as i32);
        }
        let mut signature = Signature::new(self.convention);
        signature.params.push(AbiParam::new(types::I64));
        signature.params.extend([AbiParam::new(types::I32).uext(); 3]);
        let signature = self.b.import_signature(signature);
        let [function, bytes] =
            [function as i64, ty.bytes() as i64].map(|word| self.b.ins().iconst(types::I32, word));
        self.b.ins().call_indirect(signature, self.library, &[frame, lanes, function, bytes]);
        let whole = self.type_of(ty);
        let result = self.b.ins().load(whole, UNALIGNED, frame, 0);
        self.write(dst, result);

        self.b.ins().jump(after, &[]);
        self.b.seal_block(after);
        self.b.switch_to_block(after);
    }

    /// The first `count` lanes from `element`, and zeros.
    fn assemble(
        &mut self,
        ty: Ty,
        count: usize,
        mut element: impl FnMut(&mut Self, usize) -> Value,
    ) -> Value {
        if self.lanes() == 1 {
            return element(self, 0);
        }
        let zeros = self.constant(ty, &Constant::Splat(0));
        (0..count).fold(zeros, |vector, lane| {
            let element = element(self, lane);
            self.b.ins().insertlane(vector, element, lane as u8)
        })
    }

    fn splat(&mut self, ty: Ty, element: Value) -> Value {
        let whole = self.type_of(ty);
        if self.lanes() == 1 { element } else { self.b.ins().splat(whole, element) }
    }

    /// The first of some integers, in 64 bits.
    fn first_lane(&mut self, vector: Value) -> Value {
        let element = match self.lanes() {
            1 => vector,
            _ => self.b.ins().extractlane(vector, 0),
        };
        match self.b.func.dfg.value_type(element) {
            types::I64 => element,
            _ => self.b.ins().sextend(types::I64, element),
        }
    }

    /// Made anew at each use, so that it holds no register in between.
    fn constant(&mut self, ty: Ty, constant: &Constant) -> Value {
        let whole = self.type_of(ty);
        if self.lanes() == 1 {
            let bits = constant.lane(0);
            return match ty {
                Ty::F32 => self.b.ins().f32const(f32::from_bits(bits as u32)),
                Ty::F64 => self.b.ins().f64const(f64::from_bits(bits)),
                _ => self.b.ins().iconst(whole, bits as i64),
            };
        }
        let bytes = constant.to_bytes(ty, self.lanes(), 16 / self.lanes());
        let handle = self.b.func.dfg.constants.insert(bytes.into());
        self.b.ins().vconst(whole, handle)
    }

    pub(super) fn read(&mut self, register: Vreg) -> Value {
        match (self.vectors[register.index()], self.function.constant(register)) {
            (Binding::Value(value), _) => value,
            (Binding::Variable(variable), _) => self.b.use_var(variable),
            (Binding::Unset, Some(constant)) => self.constant(self.function.ty(register), constant),
            (Binding::Unset, None) => unreachable!("{register} is read before it is written"),
        }
    }

    fn write(&mut self, register: Vreg, value: Value) {
        match &mut self.vectors[register.index()] {
            Binding::Variable(variable) => self.b.def_var(*variable, value),
            binding => *binding = Binding::Value(value),
        }
    }

    fn address(&mut self, register: Areg) -> Value {
        self.b.use_var(self.addresses[register.index()])
    }

    fn set_address(&mut self, register: Areg, value: Value) {
        self.b.def_var(self.addresses[register.index()], value);
    }

    fn integer(&mut self, integer: Integer) -> Value {
        match integer {
            Integer::Register(register) => self.address(register),
            Integer::Constant(value) => self.b.ins().iconst(types::I64, value),
        }
    }

    pub(super) fn bitcast(&mut self, to: Type, value: Value) -> Value {
        let from = self.b.func.dfg.value_type(value);
        let flags = MemFlagsData::new();
        match from.lane_count() == to.lane_count() {
            _ if from == to => value,
            true => self.b.ins().bitcast(to, flags, value),
            false => self.b.ins().bitcast(to, flags.with_endianness(Endianness::Little), value),
        }
    }

    pub(super) fn lanes(&self) -> usize {
        self.function.format.lanes()
    }

    pub(super) fn type_of(&self, ty: Ty) -> Type {
        let lane = match (ty, self.function.format.width) {
            (Ty::F32, _) => types::F32,
            (Ty::F64, _) => types::F64,
            (Ty::I32, _) => types::I32,
            (Ty::I64, _) => types::I64,
            (Ty::Mask, Width::Scalar) => types::I8,
            (Ty::Mask, Width::Narrow(float) | Width::Wide(float)) => {
                return self.type_of(float.integer());
            }
        };
        lane.by(self.lanes() as u32).expect("the lanes fill 128 bits")
    }
}
