//! Suggested changes. They speak of statements and arguments, so an analysis needs no source text.
//!
//! `text::rewrite` carries them out on `.gir`. The Python package turns them into splices.

use std::ops::Range;
use std::sync::Arc;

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
    /// Detaches an argument of the call at the span.
    Detach(Argument),
    /// Makes a row of the column that is an argument of the call at the span.
    Squeeze(Argument),
    /// Replaces the call at the span by its first argument.
    Unwrap,
    /// Makes the call at the span call this function.
    Rename(&'static str),
    /// New text for some bytes of the span's line. They may take in the line feed.
    Splice(Range<usize>, String),

    // The rest are for Python alone.
    /// Marks the result of the call at the span.
    RequireGrad,
    DetachResult {
        requires_grad: bool,
    },
    /// Detaches what the span adds to a running total.
    DetachTerms,
    /// Detaches what the span puts into a list or an attribute.
    DetachStored,
    /// Detaches what `path` holds after the pass at the span or, failing that, where it is `stored`.
    DetachAfter {
        path: Arc<str>,
        stored: Option<Span>,
        requires_grad: bool,
    },
    /// Moves the statement that leads to the span into the loop that the call with this stack is in.
    MoveIntoLoop(u32),
    /// Makes the write at the span give a new tensor.
    OutOfPlace,
    /// Clones what the span assigns into.
    WriteIntoCopy,
}

/// A tensor that a call is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    /// Each item of a list counts as an argument.
    pub position: usize,
    /// Finds it in Python, where the user's call may lead to the operation through many others.
    pub name: Option<Arc<str>>,
}

impl Edit {
    pub fn new(span: &Span, change: Change) -> Self {
        Self { span: span.clone(), change }
    }
}
