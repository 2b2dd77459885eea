//! Finds the cheapest instruction for a rearrangement of lanes.

use iced_x86::{Code as X, Register as R};

use super::Emitter;
use super::assembler::asm;
use super::lifetimes::Class;
use crate::vector::Vreg;

/// Words of four bytes in a block of sixteen.
const BLOCK: usize = 4;

/// Which operand a word comes from, and which word of it.
type Source = (usize, usize);

impl Emitter<'_> {
    pub(super) fn shuffle(&mut self, dst: Vreg, lanes: &[u8], a: Vreg, b: Vreg) {
        let per_lane = self.lane_bytes / 4;
        let count = lanes.len() * per_lane;
        let source = |word: usize| usize::from(lanes[word / per_lane]) * per_lane + word % per_lane;
        let words: Vec<Source> =
            (0..count).map(|word| (source(word) / count, source(word) % count)).collect();
        let from = [self.read(a), self.read(b)];

        let stays_in_block = |(word, &source): (usize, &Source)| {
            let (operand, first) = words[word % BLOCK];
            first < BLOCK && source == (operand, first + word / BLOCK * BLOCK)
        };
        if words.iter().enumerate().all(stays_in_block)
            && self.within_blocks(dst, &words[..BLOCK], from)
        {
            return;
        }
        let is_block = |block: &[Source]| {
            block[0].1.is_multiple_of(BLOCK)
                && (0..BLOCK).all(|at| block[at] == (block[0].0, block[0].1 + at))
        };
        if words.chunks(BLOCK).all(is_block) {
            let blocks: Vec<Source> =
                words.chunks(BLOCK).map(|block| (block[0].0, block[0].1 / BLOCK)).collect();
            if let [low, high] = blocks[..] {
                let [low, high] = [low, high].map(|(operand, block)| (2 * operand + block) as u8);
                return asm!(
                    self,
                    X::VEX_Vperm2f128_ymm_ymm_ymmm256_imm8,
                    self.write(dst),
                    from[0],
                    from[1],
                    low | high << 4
                );
            }
            if self.in_halves(X::EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8, dst, &blocks, from) {
                return;
            }
        }
        self.permute(dst, &words, from);
    }

    fn within_blocks(&mut self, dst: Vreg, words: &[Source], from: [R; 2]) -> bool {
        let code = match *words {
            [(0, 0), (1, 0), (0, 1), (1, 1)] => self
                .either(X::VEX_Vunpcklps_ymm_ymm_ymmm256, X::EVEX_Vunpcklps_zmm_k1z_zmm_zmmm512b32),
            [(0, 2), (1, 2), (0, 3), (1, 3)] => self
                .either(X::VEX_Vunpckhps_ymm_ymm_ymmm256, X::EVEX_Vunpckhps_zmm_k1z_zmm_zmmm512b32),
            _ => {
                let code = self.either(
                    X::VEX_Vshufps_ymm_ymm_ymmm256_imm8,
                    X::EVEX_Vshufps_zmm_k1z_zmm_zmmm512b32_imm8,
                );
                return self.in_halves(code, dst, words, from);
            }
        };
        asm!(self, code, self.write(dst), from[0], from[1]);
        true
    }

    /// Uses an instruction that takes two of four parts from each operand, if that will do.
    fn in_halves(&mut self, code: X, dst: Vreg, parts: &[Source], from: [R; 2]) -> bool {
        let suits = parts[0].0 == parts[1].0 && parts[2].0 == parts[3].0;
        if suits {
            let choice = parts.iter().rev().fold(0, |choice, &(_, part)| choice << 2 | part as u8);
            asm!(self, code, self.write(dst), from[parts[0].0], from[parts[2].0], choice);
        }
        suits
    }

    fn permute(&mut self, dst: Vreg, words: &[Source], from: [R; 2]) {
        let index =
            |&(operand, word): &Source| ((operand * words.len() + word) as u32).to_le_bytes();
        let table = self.out.constant(words.iter().flat_map(index).collect());
        let indices = self.temporary(Class::Vector);
        self.copy(Class::Vector, indices, table.into());
        let single =
            self.either(X::VEX_Vpermps_ymm_ymm_ymmm256, X::EVEX_Vpermps_zmm_k1z_zmm_zmmm512b32);
        if words.iter().all(|&(operand, _)| operand == words[0].0) {
            asm!(self, single, self.write(dst), indices, from[words[0].0]);
        } else if self.is_avx512 {
            asm!(self, X::EVEX_Vpermi2ps_zmm_k1z_zmm_zmmm512b32, indices, from[0], from[1]);
            let to = self.write(dst);
            self.copy(Class::Vector, to, indices.into());
        } else {
            let first = self.temporary(Class::Vector);
            let seconds =
                words.iter().rev().fold(0, |bits, &(operand, _)| bits << 1 | operand as u8);
            asm!(self, single, first, indices, from[0]);
            asm!(self, single, indices, indices, from[1]);
            asm!(
                self,
                X::VEX_Vblendps_ymm_ymm_ymmm256_imm8,
                self.write(dst),
                first,
                indices,
                seconds
            );
        }
    }
}
