//! From bytes of a line to spans, which count characters.

use std::ops::Range;
use std::sync::Arc;

use super::origin::Origin;
use super::parser::Fault;
use crate::diagnostic::Diagnostic;
use crate::span::{Span, SpanData};

/// One line of one file.
pub struct Place<'a> {
    file: &'a Arc<str>,
    line: usize,
    /// Where the bytes lie that start no character. Nearly always empty.
    continuations: Vec<usize>,
    pub origin: Origin,
}

impl<'a> Place<'a> {
    pub fn new(file: &'a Arc<str>, line: usize, text: &str) -> Self {
        let end = if text.is_ascii() { 0 } else { text.len() };
        Self {
            file,
            line,
            continuations: (0..end).filter(|&at| !text.is_char_boundary(at)).collect(),
            origin: Origin::default(),
        }
    }

    pub fn span(&self, bytes: &Range<usize>) -> Span {
        let characters = |end| end - self.continuations.partition_point(|&at| at < end);
        let (start, end) = (characters(bytes.start), characters(bytes.end));
        // The limit on a file's size keeps all three within 32 bits.
        Span::new(SpanData {
            file: self.file.clone(),
            line: self.line as u32,
            column: start as u32 + 1,
            length: (end - start).max(1) as u32,
            module: self.origin.module.clone(),
            traced_at: self.origin.traced_at.clone(),
            ..SpanData::default()
        })
    }

    pub fn diagnose(&self, fault: Fault) -> Diagnostic {
        let diagnostic = Diagnostic::new(fault.code, self.span(&fault.range), fault.message);
        match fault.help {
            Some(help) => diagnostic.help(help),
            None => diagnostic,
        }
    }
}

/// The bytes of `line` that `span` covers, cut off at the line's end.
pub fn bytes_of(span: &Span, line: &str) -> Range<usize> {
    let offset = |text: &str, count: u32| {
        text.char_indices().nth(count as usize).map_or(text.len(), |(at, _)| at)
    };
    let start = offset(line, span.column.saturating_sub(1));
    start..start + offset(&line[start..], span.length)
}
