//! Carries out suggested edits on `.gir` text.

use std::collections::BTreeMap;
use std::ops::Range;

use super::MAX_BYTES;
use super::parser::parse_line;
use super::place::bytes_of;
use super::syntax::{Argument, Line, Statement, TermKind};
use crate::diagnostic::{Change, Edit};
use crate::span::Language;

/// New text for some bytes of a line. The range may take in the line feed.
pub type Splice = (Range<usize>, String);

/// `source` with the edits made, or `None` if they were not meant for it.
pub fn apply(source: &str, edits: &[Edit]) -> Option<String> {
    let lines: Vec<&str> = source.lines().collect();
    let splices = splices(edits, |number| lines.get((number as usize).checked_sub(1)?).copied())?;
    let mut output = String::with_capacity(source.len());
    for (number, line) in (1..).zip(&lines) {
        let mut line = format!("{line}\n");
        for (range, text) in splices.get(&number).into_iter().flatten().rev() {
            line.replace_range(range.clone(), text);
        }
        output.push_str(&line);
    }
    Some(output)
}

/// For each line that the edits change, its splices from left to right, none overlapping.
///
/// Each edit reads its line anew, so very many edits of one very long line are refused.
pub fn splices<'a>(
    edits: &[Edit],
    line_at: impl Fn(u32) -> Option<&'a str>,
) -> Option<BTreeMap<u32, Vec<Splice>>> {
    let mut lines: BTreeMap<u32, Vec<Splice>> = BTreeMap::new();
    let mut unread = MAX_BYTES;
    for Edit { span, change } in edits {
        let is_spelled = span.language == Language::Gir || matches!(change, Change::Splice(..));
        let text = line_at(span.line).filter(|_| is_spelled)?;
        unread = unread.checked_sub(text.len())?;
        let range = bytes_of(span, text);
        let above = |number, new: &str| Some((number, (0..0, format!("{}\n", new.trim()))));
        let below = |number, new: &str| {
            let end = line_at(number)?.len();
            Some((number, (end..end, format!("\n{}", new.trim()))))
        };
        let removal = (span.line, (0..text.len() + 1, String::new()));
        let made = match change {
            Change::Replace(new) => vec![(span.line, (range, new.clone()))],
            Change::InsertAbove(new) => vec![above(span.line, new)?],
            Change::InsertBelow(new) => vec![below(span.line, new)?],
            Change::MoveAbove(number) => vec![removal, above(*number, text)?],
            Change::MoveBelow(number) => vec![removal, below(*number, text)?],
            Change::Remove => vec![removal],
            Change::Unwrap if only_rebinds(&parse_line(text).ok()?) => vec![removal],
            Change::Splice(range, new) => vec![(span.line, (range.clone(), new.clone()))],
            _ => {
                let made = change_call(&parse_line(text).ok()?, range, change)?;
                made.into_iter().map(|splice| (span.line, splice)).collect()
            }
        };
        for (number, splice) in made {
            lines.entry(number).or_default().push(splice);
        }
    }
    for splices in lines.values_mut() {
        splices.sort_by_key(|(range, _)| (range.start, range.end));
        splices.dedup();
    }
    let disjoint = |splices: &Vec<Splice>| splices.is_sorted_by(|a, b| a.0.end <= b.0.start);
    lines.values().all(disjoint).then_some(lines)
}

/// Whether the line is `a = f(a)`, of which unwrapping would leave `a = a`.
fn only_rebinds(line: &Line<'_>) -> bool {
    let Statement::Bind(names, _) = &line.statement else { return false };
    match (&names[..], &line.terms[..]) {
        ([name], [argument, _]) => {
            matches!(argument.kind, TermKind::Name(read) if read == name.text)
        }
        _ => false,
    }
}

fn change_call(line: &Line<'_>, call: Range<usize>, change: &Change) -> Option<Vec<Splice>> {
    let arguments = line.terms.iter().find_map(|term| match &term.kind {
        TermKind::Call(_, arguments) if term.range == call => {
            Some(&line.arguments[arguments.clone()])
        }
        _ => None,
    })?;
    let (first, last) = (arguments.first()?, arguments.last()?);
    let value = |argument: &Argument<'_>| &line.terms[argument.value];
    Some(match change {
        Change::Keyword(keyword, new) => {
            let is_it =
                |old: &Argument<'_>| old.keyword.as_ref().is_some_and(|k| k.text == *keyword);
            match (arguments.iter().position(is_it), new) {
                (Some(at), Some(new)) => vec![(value(&arguments[at]).range.clone(), new.clone())],
                (None, Some(new)) => {
                    vec![(last.range.end..last.range.end, format!(", {keyword}={new}"))]
                }
                (at, None) => {
                    let before = &arguments[at?.checked_sub(1)?];
                    vec![(before.range.end..arguments[at?].range.end, String::new())]
                }
            }
        }
        Change::Detach(argument) | Change::Squeeze(argument) => {
            let items = arguments.iter().flat_map(|argument| match &value(argument).kind {
                TermKind::List(items) => &line.arguments[items.clone()],
                _ => std::slice::from_ref(argument),
            });
            let Range { start, end } = items.map(value).nth(argument.position)?.range;
            let [open, close] = match change {
                Change::Detach(_) => ["detach(", ")"],
                _ => ["squeeze(", ", 1)"],
            };
            vec![(start..start, open.into()), (end..end, close.into())]
        }
        Change::Rename(name) => vec![(call.start..first.range.start, format!("{name}("))],
        Change::Unwrap => {
            // An operator's result keeps the parentheses, for what stands beside it.
            let inside = value(first);
            let is_operator =
                matches!(inside.kind, TermKind::Call("add" | "sub" | "mul" | "div" | "matmul", _));
            let is_whole = line.terms.last()?.range == call;
            let [open, close] = if is_operator && !is_whole { ["(", ")"] } else { ["", ""] };
            vec![
                (call.start..inside.range.start, open.into()),
                (inside.range.end..call.end, close.into()),
            ]
        }
        _ => return None,
    })
}
