//! How messages speak of tensors, and of edits to `.gir` text or to Rust.

use graphc_ir::Span;
use graphc_ir::diagnostic::{Change, Diagnostic, Edit};
use graphc_ir::program::{Action, Arg};

use super::history::{Edge, History, Maker, NodeId};

/// A longer list of names ends in a count.
const MAX_LISTED: usize = 4;

/// "`a`", "`a` and `b`", or "`a`, `b`, `c` and 5 more".
pub fn list<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    let count = names.len();
    let shown = if count > MAX_LISTED { MAX_LISTED - 1 } else { count };
    let mut parts: Vec<_> = names.take(shown).map(|name| format!("`{name}`")).collect();
    if shown < count {
        parts.push(format!("{} more", count - shown));
    }
    match parts.split_last() {
        Some((last, before @ [_, ..])) => format!("{} and {last}", before.join(", ")),
        _ => parts.concat(),
    }
}

/// The form that agrees with the number of `items`.
pub fn agree<'a, T>(items: &[T], one: &'a str, several: &'a str) -> &'a str {
    if items.len() == 1 { one } else { several }
}

/// Whether the span is in Rust, for which a help spells its edit out in words.
pub fn is_traced(span: &Span) -> bool {
    span.language != graphc_ir::Language::Gir
}

/// Nothing for `.gir`, where the edit is shown on the source.
pub fn in_rust(span: &Span, code: &str) -> String {
    if is_traced(span) { format!(" (`{code}`)") } else { String::new() }
}

/// Adds the help for a warning about something that may be meant.
pub fn or_allow(warning: Diagnostic, condition: &str) -> Diagnostic {
    let how = match is_traced(&warning.span) {
        true => format!("wrap the call in `allow(\"{}\", || ..)`", warning.code),
        false => format!("end the line with `# allow({})`", warning.code),
    };
    warning.help(format!("if {condition}, {how}"))
}

impl<'a> History<'a> {
    pub fn name(&self, node: NodeId) -> Option<&'a str> {
        let name = self.steps[self[node].step].name(self[node].tensor).map(|name| &**name);
        name.filter(|_| !matches!(self[node].maker, Maker::Derivative { .. }))
    }

    /// The names of variables.
    pub fn names(&self, nodes: &[NodeId]) -> String {
        list(nodes.iter().map(|&node| self.name(node).unwrap_or_default()))
    }

    /// "`a` then learns", or "`a` and `b` then learn".
    pub fn then_learn(&self, params: &[NodeId]) -> String {
        format!("{} then {}", self.names(params), agree(params, "learns", "learn"))
    }

    /// The name of the operation that made the node, or that it is the derivative of.
    pub fn operation_name(&self, node: NodeId) -> &'static str {
        self.operation(node).map_or("read", |statement| statement.action.name())
    }

    /// "`h`", or where it has no name, "the result of `tanh`".
    pub fn describe(&self, node: NodeId) -> String {
        match (self.name(node), self[node].maker, self.operation_name(node)) {
            (Some(name), ..) => format!("`{name}`"),
            (_, Maker::Derivative { .. }, operation) => format!("a gradient through `{operation}`"),
            (.., "read") => self.describe(self[node].base),
            (.., operation) => format!("the result of `{operation}`"),
        }
    }

    /// The edits that detach an argument of the call that made `node`. `None` if it has no text.
    pub fn detach_argument(&self, node: NodeId, edge: &Edge) -> Option<Vec<Edit>> {
        let (statement, operand) = (self.operation(node)?, edge.operand?);
        let detach = |position| Edit::new(&statement.span, Change::Detach(position));
        let Action::Call { arguments, .. } = &statement.action else {
            return Some(vec![detach(1)]);
        };
        let written =
            arguments.positional.iter().chain(arguments.keywords.iter().map(|(_, arg)| arg));
        let items = written.flat_map(|arg| match arg {
            Arg::List(items) => items,
            single => std::slice::from_ref(single),
        });
        let places = items.enumerate().filter(|(_, item)| **item == Arg::Tensor(operand));
        Some(places.map(|(position, _)| detach(position)).collect())
    }

    /// The edit that restricts the `backward` at `span` to these parameters.
    pub fn restrict(&self, span: &Span, params: &[NodeId]) -> Edit {
        let names: Vec<_> = params.iter().filter_map(|&param| self.name(param)).collect();
        Edit::new(span, Change::Keyword("inputs", Some(format!("[{}]", names.join(", ")))))
    }
}
