//! From the bytes that an editor saved to text with plain line feeds.

use std::borrow::Cow;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

/// Bytes that are not text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotText {
    pub line: usize,
    pub encoding: &'static str,
}

/// Reads UTF-8 or UTF-16, with or without a byte-order mark, and any kind of line ending.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    // Version 1 allows UTF-16 with no mark. A program starts with ASCII, so a zero gives that away.
    let unmarked = match bytes {
        [1..=127, 0, ..] => UTF_16LE,
        [0, 1..=127, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (mut text, encoding, is_broken) = unmarked.decode(bytes);
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    if is_broken {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
        return Err(NotText { line: 1 + line.unwrap_or(0), encoding: encoding.name() });
    }
    Ok(text)
}
