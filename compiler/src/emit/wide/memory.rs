//! Loads and stores. None touches a byte beyond the lanes that it is asked for.

use iced_x86::{Code as X, Register as R};

use super::Emitter;
use super::assembler::{Masking, Memory, asm};
use super::lifetimes::{Class, is_whole_access};
use crate::vector::{Cache, Mem, Ty, Vreg};

/// The low part of a vector register that holds this many bytes.
pub fn narrowed(register: R, bytes: usize) -> R {
    let number = register as u32 - if register >= R::ZMM0 { R::ZMM0 } else { R::YMM0 } as u32;
    match bytes {
        64 => R::ZMM0 + number,
        32 => R::YMM0 + number,
        _ => R::XMM0 + number,
    }
}

impl Emitter<'_> {
    pub(super) fn load(&mut self, dst: Vreg, from: Mem, count: usize) {
        let (ty, from) = (self.function.ty(dst), self.memory(from));
        if ty == Ty::Mask {
            return self.load_mask(dst, from, count);
        }
        if is_whole_access(count * ty.bytes()) {
            let to = self.write(dst);
            return self.load_bytes(to, from, count * ty.bytes());
        }
        let (tail, to) = (self.read(self.lifetimes.tail(count)), self.write(dst));
        let code = self.form([
            X::VEX_Vmaskmovps_ymm_ymm_m256,
            X::VEX_Vmaskmovpd_ymm_ymm_m256,
            X::EVEX_Vmovups_zmm_k1z_zmmm512,
            X::EVEX_Vmovupd_zmm_k1z_zmmm512,
        ]);
        match self.is_avx512 {
            true => asm!(self, code, to, from; Masking::Zero(tail)),
            false => asm!(self, code, to, tail, from),
        }
    }

    pub(super) fn store(&mut self, value: Vreg, to: Mem, count: usize) {
        let (ty, to, from) = (self.function.ty(value), self.memory(to), self.read(value));
        let bytes = count * ty.bytes();
        if ty == Ty::Mask {
            self.store_mask(to, from, count);
        } else if is_whole_access(bytes) {
            self.store_bytes(to, from, bytes);
        } else if self.is_avx512 {
            let code = if self.lane_bytes == 4 {
                X::EVEX_Vmovups_zmmm512_k1z_zmm
            } else {
                X::EVEX_Vmovupd_zmmm512_k1z_zmm
            };
            let tail = self.read(self.lifetimes.tail(count));
            asm!(self, code, to, from; Masking::Merge(tail));
        } else {
            self.store_in_parts(to, from, bytes);
        }
    }

    /// AVX2's masked store is very slow on some processors.
    fn store_in_parts(&mut self, mut to: Memory, mut from: R, mut bytes: usize) {
        if bytes >= 16 {
            let upper = self.temporary(Class::Vector);
            self.store_bytes(to, from, 16);
            asm!(self, X::VEX_Vextractf128_xmmm128_ymm_imm8, narrowed(upper, 16), from, 1u8);
            (to, from, bytes) = (to.plus(16), upper, bytes - 16);
        }
        self.store_bytes(to, from, bytes.min(8));
        if bytes == 12 {
            asm!(self, X::VEX_Vextractps_rm32_xmm_imm8, to.plus(8), narrowed(from, 16), 2u8);
        }
    }

    fn load_bytes(&mut self, to: R, from: Memory, bytes: usize) {
        let code = match bytes {
            4 => self.either(X::VEX_Vmovss_xmm_m32, X::EVEX_Vmovss_xmm_k1z_m32),
            8 => self.either(X::VEX_Vmovsd_xmm_m64, X::EVEX_Vmovsd_xmm_k1z_m64),
            16 => self.either(X::VEX_Vmovups_xmm_xmmm128, X::EVEX_Vmovups_xmm_k1z_xmmm128),
            32 => self.either(X::VEX_Vmovups_ymm_ymmm256, X::EVEX_Vmovups_ymm_k1z_ymmm256),
            _ => X::EVEX_Vmovups_zmm_k1z_zmmm512,
        };
        asm!(self, code, narrowed(to, bytes), from);
    }

    fn store_bytes(&mut self, to: Memory, from: R, bytes: usize) {
        let code = match bytes {
            4 => self.either(X::VEX_Vmovss_m32_xmm, X::EVEX_Vmovss_m32_k1_xmm),
            8 => self.either(X::VEX_Vmovsd_m64_xmm, X::EVEX_Vmovsd_m64_k1_xmm),
            16 => self.either(X::VEX_Vmovups_xmmm128_xmm, X::EVEX_Vmovups_xmmm128_k1z_xmm),
            32 => self.either(X::VEX_Vmovups_ymmm256_ymm, X::EVEX_Vmovups_ymmm256_k1z_ymm),
            _ => X::EVEX_Vmovups_zmmm512_k1z_zmm,
        };
        asm!(self, code, to, narrowed(from, bytes));
    }

    fn load_mask(&mut self, dst: Vreg, from: Memory, count: usize) {
        let whole = self.temporary(Class::Vector);
        let bytes = narrowed(whole, 16);
        if is_whole_access(count) {
            self.load_bytes(whole, from, count);
        } else if self.is_avx512 {
            let tail = self.read(self.lifetimes.tail(count));
            asm!(self, X::EVEX_Vmovdqu8_xmm_k1z_xmmm128, bytes, from; Masking::Zero(tail));
        } else {
            asm!(self, X::VEX_Vpxor_xmm_xmm_xmmm128, bytes, bytes, bytes);
            for lane in 0..count {
                asm!(
                    self,
                    X::VEX_Vpinsrb_xmm_xmm_r32m8_imm8,
                    bytes,
                    bytes,
                    from.plus(lane),
                    lane as u8
                );
            }
        }
        self.mask_of_bytes(dst, bytes);
    }

    fn mask_of_bytes(&mut self, dst: Vreg, bytes: R) {
        let to = self.write(dst);
        if self.is_avx512 {
            return asm!(self, X::EVEX_Vptestmb_kr_k1_xmm_xmmm128, to, bytes, bytes);
        }
        let code = if self.lane_bytes == 4 {
            X::VEX_Vpmovsxbd_ymm_xmmm64
        } else {
            X::VEX_Vpmovsxbq_ymm_xmmm32
        };
        asm!(self, X::VEX_Vpcmpgtb_xmm_xmm_xmmm128, bytes, bytes, self.out.constant(vec![0; 16]));
        asm!(self, code, to, bytes);
    }

    fn store_mask(&mut self, to: Memory, mask: R, count: usize) {
        let (whole, ones) = (self.temporary(Class::Vector), self.out.constant(vec![1; 16]));
        let bytes = narrowed(whole, 16);
        if self.is_avx512 {
            asm!(self, X::EVEX_Vmovdqu8_xmm_k1z_xmmm128, bytes, ones; Masking::Zero(mask));
        } else {
            asm!(self, X::VEX_Vextractf128_xmmm128_ymm_imm8, bytes, mask, 1u8);
            asm!(self, X::VEX_Vpackssdw_xmm_xmm_xmmm128, bytes, narrowed(mask, 16), bytes);
            if self.lane_bytes == 8 {
                asm!(self, X::VEX_Vpackssdw_xmm_xmm_xmmm128, bytes, bytes, bytes);
            }
            asm!(self, X::VEX_Vpacksswb_xmm_xmm_xmmm128, bytes, bytes, bytes);
            asm!(self, X::VEX_Vpand_xmm_xmm_xmmm128, bytes, bytes, ones);
        }
        if is_whole_access(count) {
            self.store_bytes(to, whole, count);
        } else if self.is_avx512 {
            let tail = self.read(self.lifetimes.tail(count));
            asm!(self, X::EVEX_Vmovdqu8_xmmm128_k1z_xmm, to, bytes; Masking::Merge(tail));
        } else {
            (0..count).for_each(|lane| {
                asm!(self, X::VEX_Vpextrb_r32m8_xmm_imm8, to.plus(lane), bytes, lane as u8)
            });
        }
    }

    pub(super) fn broadcast(&mut self, dst: Vreg, from: Mem) {
        let from = self.memory(from);
        if self.function.ty(dst) != Ty::Mask {
            let to = self.write(dst);
            return self.broadcast_element(to, from);
        }
        let bytes = narrowed(self.temporary(Class::Vector), 16);
        asm!(
            self,
            self.either(X::VEX_Vpbroadcastb_xmm_xmmm8, X::EVEX_Vpbroadcastb_xmm_k1z_xmmm8),
            bytes,
            from
        );
        self.mask_of_bytes(dst, bytes);
    }

    pub(super) fn broadcast_element(&mut self, to: R, from: Memory) {
        let forms = [
            X::VEX_Vbroadcastss_ymm_m32,
            X::VEX_Vbroadcastsd_ymm_m64,
            X::EVEX_Vbroadcastss_zmm_k1z_xmmm32,
            X::EVEX_Vbroadcastsd_zmm_k1z_xmmm64,
        ];
        asm!(self, self.form(forms), to, from);
    }

    pub(super) fn load_blocks(&mut self, dst: Vreg, from: &[Mem]) {
        let to = self.write(dst);
        for (index, &block) in from.iter().enumerate() {
            let block = self.memory(block);
            let insert = self.either(
                X::VEX_Vinsertf128_ymm_ymm_xmmm128_imm8,
                X::EVEX_Vinsertf32x4_zmm_k1z_zmm_xmmm128_imm8,
            );
            match index {
                0 => self.load_bytes(to, block, 16),
                _ => asm!(self, insert, to, to, block, index as u8),
            }
        }
    }

    pub(super) fn gather(&mut self, dst: Vreg, from: Mem, indices: Vreg, count: usize) {
        let (from, mask) = self.indexed(from, indices, count);
        let to = self.write_apart(dst);
        let low = narrowed(to, 16);
        asm!(
            self,
            self.either(X::VEX_Vpxor_xmm_xmm_xmmm128, X::EVEX_Vpxord_xmm_k1z_xmm_xmmm128b32),
            low,
            low,
            low
        );
        let code = self.form([
            X::VEX_Vgatherdps_ymm_vm32y_ymm,
            X::VEX_Vgatherqpd_ymm_vm64y_ymm,
            X::EVEX_Vgatherdps_zmm_k1_vm32z,
            X::EVEX_Vgatherqpd_zmm_k1_vm64z,
        ]);
        match self.is_avx512 {
            true => asm!(self, code, to, from; Masking::Merge(mask)),
            false => asm!(self, code, to, from, mask),
        }
    }

    pub(super) fn scatter(&mut self, value: Vreg, to: Mem, indices: Vreg, count: usize) {
        let ((to, mask), from) = (self.indexed(to, indices, count), self.read(value));
        let code = if self.lane_bytes == 4 {
            X::EVEX_Vscatterdps_vm32z_k1_zmm
        } else {
            X::EVEX_Vscatterqpd_vm64z_k1_zmm
        };
        asm!(self, code, to, from; Masking::Merge(mask));
    }

    /// The addresses of a gather or a scatter, and a mask for it to use up.
    fn indexed(&mut self, at: Mem, indices: Vreg, count: usize) -> (Memory, R) {
        let index = Some((self.read(indices), self.lane_bytes));
        let class = if self.is_avx512 { Class::Mask } else { Class::Vector };
        let (tail, mask) = (self.source(self.lifetimes.tail(count)), self.temporary(class));
        self.copy(class, mask, tail);
        (Memory { index, ..self.memory(at) }, mask)
    }

    pub(super) fn prefetch(&mut self, at: Mem, cache: Cache) {
        let code = if cache == Cache::ToWrite { X::Prefetchw_m8 } else { X::Prefetcht1_m8 };
        asm!(self, code, self.memory(at));
    }
}
