//! Which part of a source line to show and to underline.

use std::ops::Range;

use crate::span::{Language, Span};
use crate::text;

/// A line of up to this many bytes is shown whole.
const WIDTH: usize = 110;
/// How much of a longer line is kept on each side of a place that matters.
const CONTEXT: usize = 24;
const GAP: &str = "...";

/// The bytes of `line` to underline for `span`.
pub fn underline(span: &Span, line: &str) -> Range<usize> {
    let range = text::bytes_of(span, line);
    match span.language {
        Language::Rust => range.start..range.start + rust_call(&line[range.start..]),
        Language::Gir | Language::Python => range,
    }
}

/// Rust gives only where a call starts. This takes its name, and its arguments if they close.
fn rust_call(text: &str) -> usize {
    let in_path = |c: char| c.is_alphanumeric() || matches!(c, '_' | ':');
    let name = text.find(|c| !in_path(c)).unwrap_or(text.len());
    if !text[name..].starts_with('(') {
        return name.max(text.ceil_char_boundary(1));
    }
    let mut depth = 0;
    let close = text[name..].find(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    });
    close.map_or(name.max(1), |close| name + close + 1)
}

/// Shortens a long line to its start and the surroundings of both ends of each range, and moves
/// the ranges to match.
pub fn shorten(line: &str, ranges: &mut [Range<usize>]) -> String {
    if line.len() <= WIDTH {
        return line.into();
    }
    let mut places: Vec<usize> = ranges.iter().flat_map(|range| [range.start, range.end]).collect();
    places.push(0);
    places.sort_unstable();

    let (mut short, mut copied) = (String::new(), 0);
    let mut moved = Vec::with_capacity(places.len());
    for &place in &places {
        let start = line.floor_char_boundary(place.saturating_sub(CONTEXT));
        if start > copied + GAP.len() {
            short.push_str(GAP);
            copied = start;
        }
        moved.push(short.len() + place - copied);
        let end = line.ceil_char_boundary(place + CONTEXT);
        short.push_str(&line[copied..end]);
        copied = end;
    }
    short.push_str(if line.len() > copied + GAP.len() { GAP } else { &line[copied..] });
    let new = |old| moved[places.partition_point(|&place| place < old)];
    for range in ranges {
        *range = new(range.start)..new(range.end);
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_keeps_what_is_underlined() {
        let line = format!("y = {0}target{0}", "é + ".repeat(500));
        let start = line.find("target").unwrap();
        let mut ranges = [start..start + 6, 0..1];
        let short = shorten(&line, &mut ranges);
        assert!(short.len() < WIDTH, "{short}");
        assert_eq!(ranges.map(|range| &short[range]), ["target", "y"]);
    }

    #[test]
    fn a_rust_call_is_underlined_to_its_closing_parenthesis() {
        let call = |text: &'static str| &text[..rust_call(text)];
        assert_eq!(call("matmul(w.t()).relu();"), "matmul(w.t())");
        assert_eq!(call("forward("), "forward");
        assert_eq!(call("-x"), "-");
        assert_eq!(call(""), "");
    }
}
