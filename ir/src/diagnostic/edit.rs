//! Suggested changes. They speak of statements and arguments, so an analysis needs no source text.

use crate::span::Span;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub span: Span,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Replaces the span's text.
    Replace(String),
    /// Adds a statement above the one that holds the span.
    InsertAbove(String),
    /// Adds a statement below the one that holds the span.
    InsertBelow(String),
    /// Moves the statement that holds the span above this line.
    MoveAbove(u32),
    /// Moves the statement that holds the span below this line.
    MoveBelow(u32),
    /// Deletes the statement that holds the span.
    Remove,
    /// Gives the call at the span this keyword argument, or with `None` takes it away.
    Keyword(&'static str, Option<String>),
    /// Detaches an argument of the call at the span. Each item of a list counts as an argument.
    Detach(usize),
    /// Replaces the call at the span by its first argument.
    Unwrap,
}

impl Edit {
    pub fn new(span: &Span, change: Change) -> Self {
        Self { span: span.clone(), change }
    }
}
