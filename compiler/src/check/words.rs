//! How messages speak of tensors, and of edits in the language of a place.

use graphc_ir::diagnostic::{Argument, Change, Diagnostic, Edit, Idiom};
use graphc_ir::program::{Action, Arg, Optimizer};
use graphc_ir::{Language, Span};

use super::history::{Edge, History, Maker, NodeId, Site};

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

/// The code that a help ends in. Nothing for `.gir`, where the edit is shown on the source.
pub fn spelled(span: &Span, idiom: &Idiom) -> String {
    match span.language {
        Language::Gir => String::new(),
        language => format!(" (`{}`)", language.spell(idiom)),
    }
}

/// Adds the help for a warning about something that may be meant.
pub fn or_allow(warning: Diagnostic, condition: &str) -> Diagnostic {
    let language = warning.span.language;
    let how = if language == Language::Rust { "wrap the call in" } else { "end the line with" };
    let allow = language.spell(&Idiom::Allow(warning.code));
    warning.help(format!("if {condition}, {how} `{allow}`"))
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

    /// The edits that change an argument of the call that made `node`. `None` if it has no text.
    pub fn edit_argument(
        &self,
        node: NodeId,
        edge: &Edge,
        change: fn(Argument) -> Change,
    ) -> Option<Vec<Edit>> {
        let (statement, operand) = (self.operation(node)?, edge.operand?);
        let edit = |position| {
            let name = self.name(edge.to).map(Into::into);
            Edit::new(&statement.span, change(Argument { position, name }))
        };
        if let Action::Assign { .. } = statement.action {
            return Some(vec![edit(1)]);
        }
        let arguments = statement.action.arguments();
        let written =
            arguments.positional.iter().chain(arguments.keywords.iter().map(|(_, arg)| arg));
        let items = written.flat_map(|arg| match arg {
            Arg::List(items) => items,
            single => std::slice::from_ref(single),
        });
        let places = items.enumerate().filter(|(_, item)| **item == Arg::Tensor(operand));
        Some(places.map(|(position, _)| edit(position)).collect())
    }

    /// The edit that restricts the `backward` at `site` to these parameters, which are in order.
    pub fn restrict(&self, site: Site, params: &[NodeId]) -> Edit {
        let (span, mut optimizers) = (self.span_at(site), self.steps[site.step].optimizers.iter());
        let holds_all = |optimizer: &&Optimizer| {
            let is_wanted = |id| params.binary_search(&self.variable(site.step, id)).is_ok();
            optimizer.params().count() == params.len() && optimizer.params().all(is_wanted)
        };
        let inputs = match optimizers.find(holds_all).filter(|_| span.language == Language::Python)
        {
            Some(Optimizer { name, groups, .. }) if groups.len() == 1 => {
                format!("{name}.param_groups[0][\"params\"]")
            }
            _ => {
                let names: Vec<_> = params.iter().filter_map(|&param| self.name(param)).collect();
                format!("[{}]", names.join(", "))
            }
        };
        Edit::new(span, Change::Keyword("inputs", Some(inputs)))
    }
}
