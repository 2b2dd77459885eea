//! The stack frame, and the call from a kernel into the runtime's math.

use graphc_runtime::{LIBRARY_STRIDE, LibraryFunction};
use iced_x86::{Code as X, OpKind, Register as R};

use super::Emitter;
use super::assembler::{Memory, Operand, asm, long};
use super::lifetimes::Class;
use crate::emit::{Code, Error};
use crate::vector::Vreg;

/// The registers for addresses: the one that holds the first argument, the others that a function
/// may destroy, and those that it must restore. `rax` is kept for single instructions.
pub const GENERAL: [R; 14] = [
    R::RDI,
    R::RSI,
    R::RDX,
    R::RCX,
    R::R8,
    R::R9,
    R::R10,
    R::R11,
    R::RBX,
    R::RBP,
    R::R12,
    R::R13,
    R::R14,
    R::R15,
];
const DESTROYED: usize = 8;

/// The fixed part of the frame, in bytes from the stack pointer.
const CALLER_STACK: i64 = 0;
const LIBRARY: i64 = 8;
const FUNCTION: i64 = 16;
const VECTORS: i64 = 64;
pub const FIRST_SLOT: usize = VECTORS as usize + 3 * LIBRARY_STRIDE;

const PAGE: i64 = 4096;

fn stack(offset: i64) -> Memory {
    Memory::at(R::RSP, offset)
}

fn word(value: i64) -> Operand {
    Operand::Number(OpKind::Immediate32, value)
}

impl Emitter<'_> {
    pub(super) fn call_library(
        &mut self,
        dst: Vreg,
        function: LibraryFunction,
        mask: Vreg,
        [x, y]: [Vreg; 2],
    ) {
        let [mask, x, y] = [mask, x, y].map(|operand| self.read(operand));
        let result = self.write_over(dst, dst);
        let forms = [
            X::VEX_Vmovmskps_r32_ymm,
            X::VEX_Vmovmskpd_r32_ymm,
            X::VEX_Kmovw_r32_kr,
            X::VEX_Kmovb_r32_kr,
        ];
        asm!(self, self.form(forms), R::EAX, mask);
        asm!(self, X::Test_rm32_r32, R::EAX, R::EAX);
        let usual = self.out.jump_forward(X::Je_rel32_64);
        for (index, register) in [result, x, y].into_iter().enumerate() {
            self.store_whole(stack(VECTORS).plus(index * LIBRARY_STRIDE), register);
        }
        asm!(self, X::Mov_rm32_imm32, stack(FUNCTION), word(function as i64));
        self.library_calls.push(self.out.jump_forward(X::Call_rel32_64));
        self.copy(Class::Vector, result, stack(VECTORS).into());
        self.out.land(usual);
    }

    fn store_whole(&mut self, to: Memory, register: R) {
        asm!(
            self,
            self.either(X::VEX_Vmovups_ymmm256_ymm, X::EVEX_Vmovups_zmmm512_k1z_zmm),
            to,
            register
        );
    }

    pub(super) fn finish(mut self) -> Result<Code, Error> {
        let saved: Vec<R> = self
            .registers
            .general_used()
            .filter(|used| GENERAL[DESTROYED..].contains(used))
            .collect();
        asm!(self, X::VEX_Vzeroupper);
        asm!(self, X::Mov_r64_rm64, R::RSP, stack(CALLER_STACK));
        saved.iter().rev().for_each(|&register| asm!(self, X::Pop_r64, register));
        asm!(self, X::Retnq);
        let calls_library = !self.library_calls.is_empty();
        if calls_library {
            self.library_stub();
        }

        self.out.begin_prologue();
        saved.iter().for_each(|&register| asm!(self, X::Push_r64, register));
        let bytes = self.registers.frame_bytes as i64;
        asm!(self, X::Mov_r64_rm64, R::RAX, R::RSP);
        if bytes > PAGE / 2 {
            // Touching each page in turn meets the stack's guard instead of leaping over it.
            asm!(self, X::Lea_r64_m, R::R11, stack(-bytes));
            let again = self.out.here();
            asm!(self, X::Sub_rm64_imm32, R::RSP, long(PAGE));
            asm!(self, X::Mov_rm64_r64, stack(0), R::RAX);
            asm!(self, X::Cmp_r64_rm64, R::RSP, R::R11);
            self.out.jump_to(X::Ja_rel32_64, again);
        } else {
            asm!(self, X::Sub_rm64_imm32, R::RSP, long(bytes));
        }
        asm!(self, X::And_rm64_imm32, R::RSP, long(-64));
        asm!(self, X::Mov_rm64_r64, stack(CALLER_STACK), R::RAX);
        if calls_library {
            asm!(self, X::Mov_rm64_r64, stack(LIBRARY), R::RSI);
        }
        self.out.finish()
    }

    /// Calls the library for the lanes in `eax`, and leaves every other register as it was.
    fn library_stub(&mut self) {
        std::mem::take(&mut self.library_calls).into_iter().for_each(|call| self.out.land(call));
        let (first, count) = if self.is_avx512 { (R::ZMM0, 32) } else { (R::YMM0, 16) };
        let vectors = (0..count).map(|index: u32| (Class::Vector, first + index));
        let masks = (0..7u32).filter(|_| self.is_avx512).map(|index| (Class::Mask, R::K1 + index));
        let general = GENERAL[..DESTROYED].iter().map(|&register| (Class::Address, register));
        let kept: Vec<_> = vectors.chain(masks).chain(general).zip((0..).step_by(64)).collect();
        // With the return address, this keeps the stack aligned.
        let bytes = 64 * kept.len() as i64 + 56;
        let frame = |offset| stack(bytes + 8 + offset);

        asm!(self, X::Sub_rm64_imm32, R::RSP, long(bytes));
        for &((class, register), at) in &kept {
            match class {
                Class::Vector => self.store_whole(stack(at), register),
                Class::Mask => asm!(self, X::VEX_Kmovw_m16_kr, stack(at), register),
                Class::Address => asm!(self, X::Mov_rm64_r64, stack(at), register),
            }
        }
        asm!(self, X::VEX_Vzeroupper);
        asm!(self, X::Lea_r64_m, R::RDI, frame(VECTORS));
        asm!(self, X::Mov_r32_rm32, R::ESI, R::EAX);
        asm!(self, X::Mov_r32_rm32, R::EDX, frame(FUNCTION));
        asm!(self, X::Mov_r32_imm32, R::ECX, word(self.lane_bytes as i64));
        asm!(self, X::Call_rm64, frame(LIBRARY));
        kept.iter()
            .for_each(|&((class, register), at)| self.copy(class, register, stack(at).into()));
        asm!(self, X::Add_rm64_imm32, R::RSP, long(bytes));
        asm!(self, X::Retnq);
    }
}
