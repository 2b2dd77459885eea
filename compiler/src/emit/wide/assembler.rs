//! Encodes instructions, and lays out the constants and the prologue before them.

use iced_x86::{Code as X, Encoder, Instruction, OpKind, Register};
use rustc_hash::FxHashMap;

use crate::emit::{CODE_ALIGNMENT, Code, Error};

/// Where the body is taken to start. The code only uses distances, so any place would do.
const BODY: u64 = 1 << 28;
/// The prologue is written last, and ends where the body starts.
const PROLOGUE_ROOM: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    Memory(Memory),
    Byte(u8),
    /// An immediate of another size.
    Number(OpKind, i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub base: Register,
    pub offset: i64,
    /// A vector of indices and the bytes in a step of one.
    pub index: Option<(Register, usize)>,
    /// One element stands for all the lanes.
    pub is_broadcast: bool,
}

impl Memory {
    pub fn at(base: Register, offset: i64) -> Self {
        Self { base, offset, index: None, is_broadcast: false }
    }

    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as i64, ..self }
    }
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<Memory> for Operand {
    fn from(memory: Memory) -> Self {
        Self::Memory(memory)
    }
}

impl From<u8> for Operand {
    fn from(byte: u8) -> Self {
        Self::Byte(byte)
    }
}

/// An immediate of 32 bits for an operation of 64.
pub fn long(value: i64) -> Operand {
    Operand::Number(OpKind::Immediate32to64, value)
}

/// Which lanes an AVX-512 instruction touches.
#[derive(Clone, Copy)]
pub enum Masking {
    All,
    Merge(Register),
    Zero(Register),
}

/// Writes one instruction: `asm!(self, code, operands..)`, perhaps with `; masking`.
macro_rules! asm {
    ($emitter:expr, $code:expr $(, $operand:expr)*) => {
        asm!($emitter, $code $(, $operand)*; $crate::emit::wide::assembler::Masking::All)
    };
    ($emitter:expr, $code:expr $(, $operand:expr)*; $masking:expr) => {{
        let (code, operands) = ($code, &[$($operand.into()),*]);
        $emitter.out.push(code, operands, $masking)
    }};
}
pub(super) use asm;

/// A jump or a call whose target is not written yet.
pub struct Forward(usize);

pub struct Assembler {
    encoder: Encoder,
    length: usize,
    /// The end of each forward jump, and its target.
    patches: Vec<(usize, usize)>,
    constants: FxHashMap<Vec<u8>, u64>,
    lowest: u64,
    body: Option<Vec<u8>>,
    error: Option<String>,
}

impl Assembler {
    pub fn new() -> Self {
        Self {
            encoder: Encoder::new(64),
            length: 0,
            patches: Vec::new(),
            constants: FxHashMap::default(),
            lowest: BODY - PROLOGUE_ROOM,
            body: None,
            error: None,
        }
    }

    pub fn push(&mut self, code: X, operands: &[Operand], masking: Masking) {
        let mut inst = Instruction::default();
        inst.set_code(code);
        for (place, &operand) in (0..).zip(operands) {
            match operand {
                Operand::Register(register) => inst.set_op_register(place, register),
                Operand::Memory(Memory { base, offset, index, is_broadcast }) => {
                    inst.set_op_kind(place, OpKind::Memory);
                    inst.set_memory_base(base);
                    inst.set_memory_displacement64(offset as u64);
                    inst.set_memory_displ_size(if base == Register::RIP {
                        8
                    } else {
                        (offset != 0).into()
                    });
                    inst.set_is_broadcast(is_broadcast);
                    if let Some((index, scale)) = index {
                        inst.set_memory_index(index);
                        inst.set_memory_index_scale(scale as u32);
                    }
                }
                Operand::Byte(byte) => {
                    inst.set_op_kind(place, OpKind::Immediate8);
                    inst.set_immediate8(byte);
                }
                Operand::Number(kind, value) => {
                    inst.set_op_kind(place, kind);
                    inst.set_immediate_i64(place, value);
                }
            }
        }
        if let Masking::Merge(mask) | Masking::Zero(mask) = masking {
            inst.set_op_mask(mask);
            inst.set_zeroing_masking(matches!(masking, Masking::Zero(_)));
        }
        self.encode(&inst);
    }

    fn encode(&mut self, inst: &Instruction) {
        match self.encoder.encode(inst, BODY + self.length as u64) {
            Ok(length) => self.length += length,
            Err(error) => _ = self.error.get_or_insert_with(|| format!("{inst}: {error}")),
        }
    }

    pub fn here(&self) -> usize {
        self.length
    }

    pub fn jump_to(&mut self, code: X, target: usize) {
        self.encode(
            &Instruction::with_branch(code, BODY + target as u64).expect("a branch's code"),
        );
    }

    /// `code` ends in a distance of four bytes.
    pub fn jump_forward(&mut self, code: X) -> Forward {
        self.jump_to(code, 0);
        Forward(self.length)
    }

    pub fn land(&mut self, jump: Forward) {
        self.patches.push((jump.0, self.length));
    }

    pub fn align(&mut self, alignment: usize) {
        /// The longest instruction that does nothing and needs no prefix.
        const LONG_NOP: [u8; 8] = [0x0F, 0x1F, 0x84, 0, 0, 0, 0, 0];
        let gap = self.length.next_multiple_of(alignment) - self.length;
        let rest = (1..=gap % 8).map(|place| if place == gap % 8 { 0x90 } else { 0x66 });
        LONG_NOP
            .repeat(gap / 8)
            .into_iter()
            .chain(rest)
            .for_each(|byte| self.encoder.write_u8(byte));
        self.length += gap;
    }

    /// Where these bytes lie, aligned to their length, which is a power of two.
    pub fn constant(&mut self, bytes: Vec<u8>) -> Memory {
        let size = bytes.len() as u64;
        let address = *self.constants.entry(bytes).or_insert_with(|| {
            self.lowest = (self.lowest - size) / size * size;
            self.lowest
        });
        Memory::at(Register::RIP, address as i64)
    }

    /// What is written from now on goes before everything so far, and may use no constant.
    pub fn begin_prologue(&mut self) {
        self.body = Some(self.encoder.take_buffer());
        self.length = 0;
    }

    pub fn finish(mut self) -> Result<Code, Error> {
        if let Some(error) = self.error {
            return Err(Error::Backend(error));
        }
        let (prologue, mut body) = (self.encoder.take_buffer(), self.body.unwrap_or_default());
        assert!(prologue.len() as u64 <= PROLOGUE_ROOM);
        for (end, target) in self.patches {
            body[end - 4..end].copy_from_slice(&((target - end) as u32).to_le_bytes());
        }
        let first = self.lowest / CODE_ALIGNMENT as u64 * CODE_ALIGNMENT as u64;
        let entry = (BODY - first) as usize - prologue.len();
        let mut bytes = vec![0; entry];
        for (constant, address) in self.constants {
            bytes[(address - first) as usize..][..constant.len()].copy_from_slice(&constant);
        }
        bytes.extend(prologue);
        bytes.extend(body);
        Ok(Code { bytes, entry })
    }
}
