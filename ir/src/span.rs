//! Places in the user's source.

use std::fmt;
use std::sync::Arc;

/// Where the user wrote something: a line of Rust or of a `.gir` file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub file: Arc<str>,
    /// Counted from 1; 0 when there is no source.
    pub line: u32,
    /// In characters, counted from 1.
    pub column: u32,
    /// In characters; 0 when only the start is known, as in traced Rust.
    pub length: u32,
    /// The `nn` module that was running, such as `net.blocks.3.attn`.
    pub module: Option<Arc<str>>,
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        match &self.module {
            Some(module) => write!(f, " (in {module})"),
            None => Ok(()),
        }
    }
}
