//! The standard layout. It changes only spaces and spellings, so comments and nesting stay.

use super::parser::parse_line;
use super::place::Place;
use super::syntax::{Line, Statement, TermKind};
use super::token::{Kind, Token, token_at};
use super::{INDENT, MAX_ERRORS, noting_limit, source_text};
use crate::diagnostic::Diagnostic;
use crate::limits::MAX_SCAN_DEPTH;

/// Lays out any file whose lines parse, even if its names or shapes are wrong.
pub fn format(file: &str, bytes: &[u8]) -> Result<String, Vec<Diagnostic>> {
    let file = file.into();
    let source = source_text(&file, bytes)?;
    let (mut output, mut errors) = (String::with_capacity(source.len()), Vec::new());
    let (mut gap, mut open_scans) = (false, 0_usize);
    for (index, text) in source.lines().enumerate() {
        match parse_line(text) {
            Ok(_) if text.trim().is_empty() => gap = !output.is_empty(),
            Ok(line) => {
                if std::mem::take(&mut gap) {
                    output.push('\n');
                }
                open_scans = open_scans.saturating_sub(calls(&line, "end_scan"));
                output.push_str(&INDENT.repeat(open_scans.min(MAX_SCAN_DEPTH)));
                write_line(&mut output, text, &line);
                open_scans += calls(&line, "scan");
            }
            Err(_) if errors.len() == MAX_ERRORS => break,
            Err(fault) => errors.push(Place::new(&file, index + 1, text).diagnose(*fault)),
        }
    }
    if errors.is_empty() { Ok(output) } else { Err(noting_limit(errors)) }
}

fn calls(line: &Line<'_>, name: &str) -> usize {
    line.terms
        .iter()
        .filter(|term| matches!(term.kind, TermKind::Call(own, _) if own == name))
        .count()
}

fn write_line(output: &mut String, text: &str, line: &Line<'_>) {
    let mut token = token_at(text, 0);
    let (mut depth, mut after_value, mut space) = (0, false, false);
    while token.kind != Kind::End {
        let next = token_at(text, token.range().end);
        let (before, after) = match token.kind {
            Kind::Symbol('(' | '[') => (!after_value, false),
            Kind::Symbol(')' | ']' | ',' | ':') => (false, true),
            Kind::Symbol('=') => (depth == 0, depth == 0),
            Kind::Symbol('-') => (true, after_value),
            _ => (true, true),
        };
        let trailing_comma = token.is(',') && matches!(next.kind, Kind::Symbol(')' | ']' | '='));
        if !trailing_comma {
            if space && before {
                output.push(' ');
            }
            write_token(output, token, next);
        }
        depth +=
            i32::from(token.is('(') || token.is('[')) - i32::from(token.is(')') || token.is(']'));
        after_value = !matches!(token.kind, Kind::Symbol(symbol) if symbol != ')' && symbol != ']');
        (space, token) = (after, next);
    }
    if !line.comment.text.is_empty() && !matches!(line.statement, Statement::Blank) {
        output.push_str("  ");
    }
    output.push_str(line.comment.text.trim_end());
    output.push('\n');
}

fn write_token(output: &mut String, token: Token<'_>, next: Token<'_>) {
    let is_value = !next.is('(') && !next.is('=');
    match token.text {
        "True" | "False" | "None" if is_value => output.push_str(&token.text.to_lowercase()),
        text if token.kind == Kind::Text && !text.contains('"') => {
            output.push_str(&text.replace('\'', "\""));
        }
        text => output.push_str(text),
    }
}
