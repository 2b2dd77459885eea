//! The generated code as text.

use std::fmt::Write;

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

use super::{Code, Emitter, Error};
use crate::form::{NestId, Stages};
use crate::{Architecture, Target, nest};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Vector,
    /// Only for the functions that Cranelift compiles.
    Cranelift,
    Assembly,
}

pub fn dump(stages: &Stages, target: &Target, level: Level) -> Result<String, Error> {
    let mut emitter = Emitter::new(target.isa)?;
    let mut text = String::new();
    for (index, nest) in stages.nests.iter().enumerate() {
        let function = nest::lower(nest, target);
        let body = match level {
            Level::Vector => function.to_string(),
            Level::Cranelift if function.format.is_wide() => "from the wide emitter\n".into(),
            Level::Cranelift => emitter.cranelift.text(&function),
            Level::Assembly if target.architecture == Architecture::X86 => {
                disassemble(&emitter.compile(&function)?)
            }
            Level::Assembly => emitter.cranelift.listing(&function)?,
        };
        _ = writeln!(text, "{}:\n{body}", NestId::new(index));
    }
    Ok(text)
}

/// Stops at the last instruction, since constants may follow it.
pub(super) fn disassemble(code: &Code) -> String {
    let bytes = &code.bytes[code.entry..];
    let mut formatter = IntelFormatter::new();
    formatter.options_mut().set_hex_prefix("0x");
    formatter.options_mut().set_hex_suffix("");
    formatter.options_mut().set_uppercase_hex(false);
    formatter.options_mut().set_branch_leading_zeros(false);
    formatter.options_mut().set_space_after_operand_separator(true);
    let mut text = String::new();
    let mut furthest_target = 0;
    for instruction in Decoder::with_ip(64, bytes, code.entry as u64, DecoderOptions::NONE) {
        _ = write!(text, "{:6x}  ", instruction.ip());
        formatter.format(&instruction, &mut text);
        text.push('\n');
        furthest_target = furthest_target.max(instruction.near_branch_target());
        let leaves =
            matches!(instruction.mnemonic(), iced_x86::Mnemonic::Ret | iced_x86::Mnemonic::Jmp);
        if leaves && furthest_target < instruction.next_ip() {
            break;
        }
    }
    text
}
