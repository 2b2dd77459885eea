//! Cuts one line into tokens.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Name,
    /// Anything that starts like a number. The parser finds out whether it is one.
    Number,
    Text,
    UnclosedText,
    /// Any other character.
    Symbol(char),
    /// The end of the line, with the comment if there is one.
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    /// In bytes from the start of the line.
    pub start: usize,
}

impl Token<'_> {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    pub fn is(&self, symbol: char) -> bool {
        self.kind == Kind::Symbol(symbol)
    }
}

/// The first token at or after byte `from`.
pub fn token_at(line: &str, from: usize) -> Token<'_> {
    let rest = line[from..].trim_start();
    let (kind, length) = match rest.as_bytes() {
        [] | [b'#', ..] => (Kind::End, rest.len()),
        [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => (Kind::Name, name_length(rest)),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Kind::Number, number_length(rest)),
        [quote @ (b'"' | b'\''), inside @ ..] => match inside.iter().position(|b| b == quote) {
            Some(close) => (Kind::Text, close + 2),
            None => (Kind::UnclosedText, rest.len()),
        },
        _ => {
            let symbol = rest.chars().next().expect("the rest is not empty");
            (Kind::Symbol(symbol), symbol.len_utf8())
        }
    };
    Token { kind, text: &rest[..length], start: line.len() - rest.len() }
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn name_length(text: &str) -> usize {
    let continues = |(at, character): (usize, char)| {
        is_word(character) || character == '.' && text[at + 1..].starts_with(is_word)
    };
    text.char_indices().find(|&next| !continues(next)).map_or(text.len(), |(at, _)| at)
}

fn number_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let continues = |at: usize| match bytes[at] {
        b'+' | b'-' => matches!(bytes[at - 1], b'e' | b'E'),
        byte => byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_'),
    };
    (1..bytes.len()).find(|&at| !continues(at)).unwrap_or(bytes.len())
}
