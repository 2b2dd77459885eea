//! Places in the user's source.

use std::fmt;
use std::sync::Arc;

/// What the user writes, and so what a help is written in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Language {
    #[default]
    Gir,
    Rust,
    Python,
}

/// Where the user wrote something. It is shared by all that comes from there.
pub type Span = Arc<SpanData>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SpanData {
    pub file: Arc<str>,
    /// Counted from 1; 0 when there is no source.
    pub line: u32,
    /// In characters, counted from 1.
    pub column: u32,
    /// In characters; 0 when only the start is known, as in traced Rust.
    pub length: u32,
    /// The `nn` module that was running, such as `net.blocks.3.attn`.
    pub module: Option<Arc<str>>,
    /// For a line of `.gir` that was printed from a trace, where that came from: `src/main.rs:12`.
    pub traced_at: Option<Arc<str>>,
    pub language: Language,
    /// Tells apart the call stacks that lead to one line of Python. The front end numbers them.
    pub stack: u32,
}

impl fmt::Display for SpanData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        match (&self.module, &self.traced_at) {
            (Some(module), Some(place)) => write!(f, " (in {module}, from {place})"),
            (Some(module), None) => write!(f, " (in {module})"),
            (None, Some(place)) => write!(f, " (from {place})"),
            (None, None) => Ok(()),
        }
    }
}
