//! From the bytes that an editor saved to text with plain line feeds.

use std::borrow::Cow;

/// Bytes that are not text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotText {
    pub line: usize,
    pub encoding: &'static str,
}

/// Reads UTF-8 or UTF-16, with or without a byte-order mark, and any kind of line ending.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    // A program starts with an ASCII character, so a zero byte gives UTF-16 away.
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes)?.into(),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes)?.into(),
        [1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes)?.into(),
        [0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes)?.into(),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => Cow::Borrowed(utf8(rest)?),
    };
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text
    })
}

fn utf8(bytes: &[u8]) -> Result<&str, NotText> {
    str::from_utf8(bytes).map_err(|error| not_text(&bytes[..error.valid_up_to()], "UTF-8"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, NotText> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| not_text(text.as_bytes(), "UTF-16"))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(not_text(text.as_bytes(), "UTF-16")) }
}

fn not_text(before: &[u8], encoding: &'static str) -> NotText {
    NotText { line: 1 + before.iter().filter(|&&byte| byte == b'\n').count(), encoding }
}
