//! The `.gir` text of a program.

mod allow;
mod encoding;
mod fold;
mod format;
mod origin;
mod parser;
mod place;
mod print;
mod read;
mod rewrite;
mod syntax;
mod token;

use std::borrow::Cow;
use std::sync::Arc;

pub(crate) use self::encoding::decode;
pub use self::format::format;
pub(crate) use self::parser::is_literal;
pub(crate) use self::place::bytes_of;
pub use self::print::{print, print_with_origins};
pub use self::read::parse;
pub use self::rewrite::apply;
pub use self::rewrite::splices;
use crate::diagnostic::{Code, Diagnostic};
use crate::span::{Span, SpanData};

/// The first line of every file.
const HEADER: &str = "graphc 1";
/// What the body of a scan is set in by. It means nothing to the reader.
const INDENT: &str = "    ";
/// The largest file that is read. A caller need read no more than one byte past it.
pub const MAX_BYTES: usize = 64 << 20;
/// How deep calls, lists, parentheses and signs may nest. The parser recurses this far.
const MAX_NESTING: usize = 200;
/// The most names, numbers and calls on one line.
const MAX_TERMS: usize = 1 << 22;
/// Reading stops after this many errors.
const MAX_ERRORS: usize = 100;

/// Says of errors that reached the limit that they may not be all.
fn noting_limit(mut errors: Vec<Diagnostic>) -> Vec<Diagnostic> {
    if errors.len() >= MAX_ERRORS
        && let Some(last) = errors.last_mut()
    {
        let note = format!("reading stopped here, after {MAX_ERRORS} errors; there may be more");
        last.notes.push(note);
    }
    errors
}

fn source_text<'a>(file: &Arc<str>, bytes: &'a [u8]) -> Result<Cow<'a, str>, Vec<Diagnostic>> {
    let at = |line: usize| {
        Span::new(SpanData {
            file: file.clone(),
            line: line as u32,
            column: 1,
            length: 1,
            ..SpanData::default()
        })
    };
    if bytes.len() > MAX_BYTES {
        let message = format!("the file is larger than {} MiB", MAX_BYTES >> 20);
        let help = "keep large tensors in a safetensors file, not in `values(...)`";
        return Err(vec![Diagnostic::new(Code::Limit, at(1), message).help(help)]);
    }
    decode(bytes).map_err(|error| {
        let message = format!("this line is not {} text", error.encoding);
        vec![Diagnostic::new(Code::Syntax, at(error.line), message)]
    })
}
