//! A function as text, for `graphc dump`.

use std::fmt;

use super::{Constant, Function, Inst, Integer, Mem, Op, Ty, Vreg};

impl fmt::Display for Mem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.offset {
            0 => write!(f, "[{}]", self.base),
            offset => write!(f, "[{}{offset:+}]", self.base),
        }
    }
}

impl fmt::Display for Integer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Register(register) => register.fmt(f),
            Self::Constant(constant) => constant.fmt(f),
        }
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}, {} lanes", self.format.width, self.format.lanes())?;
        let mut depth = 1;
        for inst in &self.body {
            depth -= usize::from(*inst == Inst::End);
            writeln!(f, "{:indent$}{}", "", self.show(inst), indent = 2 * depth)?;
            depth += usize::from(matches!(inst, Inst::Loop { .. } | Inst::IfBelow { .. }));
        }
        Ok(())
    }
}

impl Function {
    fn show(&self, inst: &Inst) -> String {
        let typed = |dst: &Vreg| format!("{dst}: {}", lowercase(self.ty(*dst)));
        let list = |operands: &[Vreg]| {
            operands.iter().map(|&operand| self.operand(operand)).collect::<Vec<_>>().join(", ")
        };
        let partial = |count: &usize| match *count == self.format.lanes() {
            true => String::new(),
            false => format!(", first {count}"),
        };
        match inst {
            Inst::Loop { count } => format!("loop {count}"),
            Inst::IfBelow { value, bound } => format!("if {value} below {bound}"),
            Inst::End => "end".into(),
            Inst::Compute { dst, op: Op::Shuffle(sources), operands } => {
                let sources = &sources[..self.format.lanes()];
                format!("{} = shuffle {}, {sources:?}", typed(dst), list(operands))
            }
            Inst::Compute { dst, op, operands } => {
                format!("{} = {} {}", typed(dst), lowercase(op), list(operands))
            }
            Inst::Library { dst, function, mask, operands } => {
                let mask = self.operand(*mask);
                format!("{} = {} {} where {mask}", typed(dst), lowercase(function), list(operands))
            }
            Inst::Load { dst, from, count } => {
                format!("{} = load {from}{}", typed(dst), partial(count))
            }
            Inst::Broadcast { dst, from } => format!("{} = broadcast {from}", typed(dst)),
            Inst::LoadBlocks { dst, from } => {
                let from: Vec<_> = from.iter().map(Mem::to_string).collect();
                format!("{} = blocks {}", typed(dst), from.join(", "))
            }
            Inst::Gather { dst, from, indices, count } => {
                format!("{} = gather {from}, {}{}", typed(dst), list(&[*indices]), partial(count))
            }
            Inst::Store { value, to, count } => {
                format!("store {to}, {}{}", self.operand(*value), partial(count))
            }
            Inst::Scatter { value, to, indices, count } => {
                format!("scatter {to}, {}{}", list(&[*indices, *value]), partial(count))
            }
            Inst::Prefetch { at, cache } => format!("prefetch {at}, {cache:?}"),
            Inst::Splat { dst, from } => format!("{} = splat {from}", typed(dst)),
            Inst::FirstLane { dst, from } => format!("{dst} = first lane {}", self.operand(*from)),
            Inst::Argument { dst, index } => format!("{dst} = argument {index}"),
            Inst::SetInteger { dst, value } => format!("{dst} = {value}"),
            Inst::LoadInteger { dst, from } => format!("{dst} = load {from}"),
            Inst::Scalar { dst, op, left, right } => {
                format!("{dst} = {} {left}, {right}", lowercase(op))
            }
        }
    }

    fn operand(&self, register: Vreg) -> String {
        let number = |bits: &u64| match self.ty(register) {
            Ty::F32 => format!("{:?}", f32::from_bits(*bits as u32)),
            Ty::F64 => format!("{:?}", f64::from_bits(*bits)),
            Ty::I32 => (*bits as i32).to_string(),
            Ty::I64 | Ty::Mask => (*bits as i64).to_string(),
        };
        match self.constant(register) {
            None => register.to_string(),
            Some(Constant::Splat(bits)) => number(bits),
            Some(Constant::Lanes(lanes)) => {
                format!("<{}>", lanes.iter().map(number).collect::<Vec<_>>().join(" "))
            }
        }
    }
}

fn lowercase(name: impl fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}
