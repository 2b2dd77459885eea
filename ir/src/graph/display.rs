//! A graph as text, one node a line, for dumps and tests.

use std::fmt::{self, Display, Formatter};

use super::{Graph, Op, Phase, Region, Rule, SlotId, SlotKind, View};

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, slot) in self.slots.iter().enumerate() {
            let kind = if slot.kind == SlotKind::Input { "input" } else { "variable" };
            writeln!(f, "{kind} {}: {}  # {}", SlotId::new(index), slot.ty, slot.name)?;
        }
        for value in self.values() {
            let (node, origin) = (&self[value], self.origin(value));
            write!(f, "{value}: {} = {}", node.ty, node.op)?;
            node.operands.iter().try_for_each(|operand| write!(f, " {operand}"))?;
            write!(f, "  # {}, line {}", origin.operation, origin.span.line)?;
            match origin.phase {
                Phase::Backward(pass) => writeln!(f, ", pass {pass}")?,
                Phase::Forward | Phase::Update => writeln!(f)?,
            }
        }
        for check in &self.checks {
            match check.rule {
                Rule::Finite => writeln!(f, "check {} finite", check.value)?,
                Rule::Never(what) => writeln!(f, "check {} never {what}", check.value)?,
                Rule::InRange { low, high, ignored } => {
                    let ignored = ignored.map(|index| format!(" or {index}")).unwrap_or_default();
                    writeln!(f, "check {} in {low}..{high}{ignored}", check.value)?;
                }
            }
        }
        self.outputs.iter().try_for_each(|(name, value)| writeln!(f, "output {name} = {value}"))?;
        self.updates.iter().try_for_each(|(slot, value)| writeln!(f, "update {slot} = {value}"))
    }
}

impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = |kind: &dyn fmt::Debug| format!("{kind:?}").to_lowercase();
        match self {
            Self::Slot(slot) => write!(f, "read {slot}"),
            Self::Fill(value) => write!(f, "fill {value}"),
            Self::Literal(data) => write!(f, "literal {data:?}"),
            Self::Iota { axis } => write!(f, "iota[{axis}]"),
            Self::Random { stream } => write!(f, "random[{stream}]"),
            Self::Unary(kind) => f.write_str(&name(kind)),
            Self::Binary(kind) => f.write_str(&name(kind)),
            Self::Compare(kind) => f.write_str(&name(kind)),
            Self::Select | Self::Cast | Self::Reshape | Self::Copy => f.write_str(&name(self)),
            Self::MulAdd => f.write_str("mul_add"),
            Self::AllReduce => f.write_str("all_reduce"),
            Self::Reduce { kind, axes } => write!(f, "reduce_{}{axes:?}", name(kind)),
            Self::Cumulative { kind, axis } => write!(f, "cumulative_{}[{axis}]", name(kind)),
            Self::Argsort { axis, descending: false } => write!(f, "argsort[{axis}]"),
            Self::Argsort { axis, descending: true } => write!(f, "argsort_descending[{axis}]"),
            Self::View(view) => write!(f, "view{view}"),
            Self::Assemble(regions) => {
                f.write_str("assemble")?;
                regions.iter().map(Region::view).try_for_each(|view| view.fmt(f))
            }
            Self::Einsum(einsum) => {
                let [left, right, result] =
                    [&einsum.left, &einsum.right, &einsum.result].map(|labels| {
                        labels.iter().map(|&label| letter(label.into())).collect::<String>()
                    });
                write!(f, "einsum[{left},{right}->{result}]")
            }
            Self::Conv(form, conv) => write!(
                f,
                "conv_{}[stride {:?}, padding {:?}, dilation {:?}, groups {}]",
                name(form),
                conv.stride,
                conv.padding,
                conv.dilation,
                conv.groups
            ),
            Self::Loop(op) => op.fmt(f),
            Self::Gather { axis } => write!(f, "gather[{axis}]"),
            Self::Scatter { axis, combine: None } => write!(f, "scatter[{axis}]"),
            Self::Scatter { axis, combine: Some(kind) } => {
                write!(f, "scatter_{}[{axis}]", name(kind))
            }
        }
    }
}

/// The source position on each axis, with `a`, `b` and so on for the view's own.
impl Display for View {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let position = |(source, &start): (usize, &usize)| {
            let mut text = if start > 0 { start.to_string() } else { String::new() };
            for (axis, walk) in self.walks.iter().enumerate() {
                match walk.filter(|walk| walk.axis == source).map(|walk| walk.step) {
                    None => {}
                    Some(1) => text += &format!("+{}", letter(axis)),
                    Some(step) => text += &format!("{step:+}{}", letter(axis)),
                }
            }
            if text.is_empty() { "0".into() } else { text.trim_start_matches('+').to_owned() }
        };
        write!(
            f,
            "[{}]",
            self.start.iter().enumerate().map(position).collect::<Vec<_>>().join(", ")
        )
    }
}

fn letter(index: usize) -> String {
    let found = ('a'..='z').chain('A'..='Z').nth(index);
    found.map_or_else(|| format!("({index})"), String::from)
}
