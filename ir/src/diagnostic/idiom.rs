//! What a help tells the user to write. An analysis names it, and each language spells it.

use super::Code;
use crate::span::Language;
use crate::types::DType;

/// Names in it are the user's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Idiom {
    Convert(DType),
    Detach,
    /// Replaces what a state holds by its value alone.
    DetachState(String),
    /// A pass's promise about its graph.
    Retain(bool),
    /// Limits a `backward` to some parameters.
    Restrict,
    RequireGrad(String),
    ZeroGrad(String),
    AllowUnused,
    /// Makes a row of a column.
    Squeeze,
    Allow(Code),
}

impl Language {
    pub fn spell(self, idiom: &Idiom) -> String {
        use Language::{Gir, Python, Rust};
        match (idiom, self) {
            (Idiom::Convert(dtype), Gir) => format!("to(x, {dtype})"),
            (Idiom::Convert(dtype), Rust) => format!("x.to(DType::{dtype:?})"),
            (Idiom::Convert(dtype), Python) => match dtype {
                DType::F32 => "x.float()".into(),
                DType::F64 => "x.double()".into(),
                DType::I64 => "x.long()".into(),
                DType::Bool => "x.bool()".into(),
            },
            (Idiom::Detach, Gir) => "detach".into(),
            (Idiom::Detach, Rust | Python) => ".detach()".into(),
            (Idiom::DetachState(name), Gir) => format!("assign({name}, detach({name}))"),
            (Idiom::DetachState(_), Rust) => "state.assign(value.detach())".into(),
            (Idiom::DetachState(name), Python) => format!("{name} = {name}.detach()"),
            (Idiom::Retain(keep), Gir) => format!("retain_graph={keep}"),
            (Idiom::Retain(keep), Rust) => format!(".retain_graph({keep})"),
            (Idiom::Retain(keep), Python) => format!("retain_graph={}", self.flag(*keep)),
            (Idiom::Restrict, Gir | Python) => "inputs=[..]".into(),
            (Idiom::Restrict, Rust) => "backward_with(Backward::new().inputs(..))".into(),
            (Idiom::RequireGrad(name), Gir) => format!("{name} = requires_grad({name})"),
            (Idiom::RequireGrad(name), Rust) => format!("let {name} = {name}.requires_grad();"),
            (Idiom::RequireGrad(name), Python) => format!("{name}.requires_grad_()"),
            (Idiom::ZeroGrad(optimizer), Gir) => format!("zero_grad({optimizer})"),
            (Idiom::ZeroGrad(optimizer), Rust | Python) => format!("{optimizer}.zero_grad()"),
            (Idiom::AllowUnused, Rust) => self.spell(&Idiom::Allow(Code::UnusedTarget)),
            (Idiom::AllowUnused, Gir | Python) => format!("allow_unused={}", self.flag(true)),
            (Idiom::Squeeze, Gir) => "squeeze(x, 1)".into(),
            (Idiom::Squeeze, Rust | Python) => ".squeeze(1)".into(),
            (Idiom::Allow(code), Gir) => format!("# allow({code})"),
            (Idiom::Allow(code), Rust) => format!("allow(\"{code}\", || ..)"),
            (Idiom::Allow(code), Python) => format!("# graphc: allow({code})"),
        }
    }

    pub fn flag(self, value: bool) -> &'static str {
        match (self, value) {
            (Self::Python, true) => "True",
            (Self::Python, false) => "False",
            (_, true) => "true",
            (_, false) => "false",
        }
    }
}
