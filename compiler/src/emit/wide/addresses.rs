//! Loops, and arithmetic on addresses.

use iced_x86::{Code as X, OpKind, Register as R};

use super::Emitter;
use super::assembler::{Memory, Operand, asm, long};
use super::memory::narrowed;
use crate::vector::{Areg, Integer, Mem, ScalarOp, Vreg};

impl Emitter<'_> {
    pub(super) fn begin_loop(&mut self, count: usize) {
        let body = &self.lifetimes.loops[&self.position];
        let counter = self.write(body.counter.expect("a loop counts"));
        self.set_constant(counter, count as i64);
        self.enter(body);
    }

    pub(super) fn begin_if_below(&mut self, value: Areg, bound: Integer) {
        let value = self.read(self.lifetimes.address(value));
        match bound {
            Integer::Constant(bound) => asm!(self, X::Cmp_rm64_imm32, value, long(bound)),
            Integer::Register(bound) => {
                asm!(self, X::Cmp_r64_rm64, value, self.source(self.lifetimes.address(bound)))
            }
        }
        self.end_instruction();
        // This only moves values, which keeps the flags. It leaves them as the body's end will.
        self.enter(&self.lifetimes.loops[&self.position]);
        self.skips.push(self.out.jump_forward(X::Jae_rel32_64));
    }

    pub(super) fn end_loop(&mut self) {
        let (body, label) = self.end_round();
        if let Some(counter) = body.counter {
            asm!(self, X::Dec_rm64, self.source(counter));
            self.out.jump_to(X::Jne_rel32_64, label);
        } else {
            self.out.land(self.skips.pop().expect("a condition is open"));
        }
        self.leave(body);
    }

    pub(super) fn memory(&mut self, at: Mem) -> Memory {
        Memory::at(self.read(self.lifetimes.address(at.base)), at.offset)
    }

    pub(super) fn argument(&mut self, dst: Areg, index: usize) {
        let from = Memory::at(self.read(self.lifetimes.arguments), 8 * index as i64);
        asm!(self, X::Mov_r64_rm64, self.write(self.lifetimes.address(dst)), from);
    }

    pub(super) fn load_integer(&mut self, dst: Areg, from: Mem) {
        let from = self.memory(from);
        asm!(self, X::Mov_r64_rm64, self.write(self.lifetimes.address(dst)), from);
    }

    pub(super) fn set_integer(&mut self, dst: Areg, value: Integer) {
        let dst = self.lifetimes.address(dst);
        match value {
            Integer::Register(from) => _ = self.write_over(dst, self.lifetimes.address(from)),
            Integer::Constant(value) => {
                let register = self.write(dst);
                self.set_constant(register, value);
            }
        }
    }

    pub(super) fn scalar(&mut self, dst: Areg, op: ScalarOp, left: Areg, right: Integer) {
        let (dst, left) = (self.lifetimes.address(dst), self.lifetimes.address(left));
        match (op, right) {
            (ScalarOp::Add, Integer::Constant(by)) if dst == left => {
                let place = self
                    .update_in_memory(dst)
                    .map_or_else(|| self.write_over(dst, dst).into(), Operand::from);
                return asm!(self, X::Add_rm64_imm32, place, long(by));
            }
            (ScalarOp::Add, Integer::Constant(by)) => {
                return asm!(self, X::Add_rm64_imm32, self.write_over(dst, left), long(by));
            }
            (ScalarOp::ShiftRight, Integer::Constant(by)) => {
                return asm!(self, X::Shr_rm64_imm8, self.write_over(dst, left), by as u8);
            }
            (_, Integer::Constant(value)) => self.set_constant(R::RAX, value),
            (_, Integer::Register(right)) => {
                asm!(self, X::Mov_r64_rm64, R::RAX, self.source(self.lifetimes.address(right)));
            }
        }
        let result = self.write_over(dst, left);
        let code = match op {
            ScalarOp::Add => X::Add_r64_rm64,
            ScalarOp::Mul => X::Imul_r64_rm64,
            ScalarOp::Min => X::Cmovg_r64_rm64,
            ScalarOp::Max => X::Cmovl_r64_rm64,
            ScalarOp::ShiftRight => unreachable!("a shift is by a constant"),
        };
        if matches!(op, ScalarOp::Min | ScalarOp::Max) {
            asm!(self, X::Cmp_r64_rm64, result, R::RAX);
        }
        asm!(self, code, result, R::RAX);
    }

    pub(super) fn splat(&mut self, dst: Vreg, from: Areg) {
        let (from, to) = (self.read(self.lifetimes.address(from)), self.write(dst));
        match (self.is_avx512, self.lane_bytes) {
            (true, 4) => asm!(
                self,
                X::EVEX_Vpbroadcastd_zmm_k1z_r32,
                to,
                R::EAX + (from as u32 - R::RAX as u32)
            ),
            (true, _) => asm!(self, X::EVEX_Vpbroadcastq_zmm_k1z_r64, to, from),
            (false, bytes) => {
                let code = if bytes == 4 {
                    X::VEX_Vpbroadcastd_ymm_xmmm32
                } else {
                    X::VEX_Vpbroadcastq_ymm_xmmm64
                };
                asm!(self, X::VEX_Vmovq_xmm_rm64, narrowed(to, 16), from);
                asm!(self, code, to, narrowed(to, 16));
            }
        }
    }

    pub(super) fn first_lane(&mut self, dst: Areg, from: Vreg) {
        let (from, to) = (narrowed(self.read(from), 16), self.write(self.lifetimes.address(dst)));
        asm!(self, self.either(X::VEX_Vmovq_rm64_xmm, X::EVEX_Vmovq_rm64_xmm), to, from);
        if self.lane_bytes == 4 {
            asm!(self, X::Movsxd_r64_rm32, to, R::EAX + (to as u32 - R::RAX as u32));
        }
    }

    fn set_constant(&mut self, register: R, value: i64) {
        match i32::try_from(value) {
            Ok(_) => asm!(self, X::Mov_rm64_imm32, register, long(value)),
            Err(_) => {
                asm!(self, X::Mov_r64_imm64, register, Operand::Number(OpKind::Immediate64, value))
            }
        }
    }
}
