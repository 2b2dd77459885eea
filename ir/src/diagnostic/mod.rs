//! What graphc tells the user about a program, as data and as text.

mod code;
mod edit;
mod excerpt;
mod idiom;
mod render;
mod sources;
mod suggest;

pub use self::code::Code;
pub use self::edit::{Argument, Change, Edit};
pub use self::idiom::Idiom;
pub use self::sources::Sources;
pub use self::suggest::closest;
use crate::span::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    Warning,
    Error,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }
}

/// Another place that has a part in a mistake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub span: Span,
    pub message: String,
}

/// One way to mend a mistake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Help {
    pub message: String,
    /// Ends the message once [`Diagnostic::at`] has said which language it is for.
    unspelled: Option<Idiom>,
    /// Together they do what the message says to the source. Empty where no edit is known.
    pub edits: Vec<Edit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub code: Code,
    pub severity: Severity,
    /// Starts in lower case and has no full stop. Names from the program are in backquotes.
    pub message: String,
    pub span: Span,
    /// What is written under `span`. May be empty.
    pub caption: String,
    pub labels: Vec<Label>,
    pub notes: Vec<String>,
    /// Alternatives: any one of them is enough.
    pub helps: Vec<Help>,
}

impl Diagnostic {
    /// A diagnostic with its code's usual severity.
    pub fn new(code: Code, span: Span, message: impl Into<String>) -> Self {
        Self {
            code,
            severity: code.severity(),
            message: message.into(),
            span,
            caption: String::new(),
            labels: Vec::new(),
            notes: Vec::new(),
            helps: Vec::new(),
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn caption(mut self, caption: impl Into<String>) -> Self {
        self.caption = caption.into();
        self
    }

    pub fn label(mut self, span: Span, message: impl Into<String>) -> Self {
        self.labels.push(Label { span, message: message.into() });
        self
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn help(self, message: impl Into<String>) -> Self {
        self.fix(message, [])
    }

    /// A help that a machine can apply.
    pub fn fix(
        mut self,
        message: impl Into<String>,
        edits: impl IntoIterator<Item = Edit>,
    ) -> Self {
        let (message, edits) = (message.into(), edits.into_iter().collect());
        self.helps.push(Help { message, unspelled: None, edits });
        self
    }

    /// A help that ends in code, for a mistake whose place is not known yet.
    pub fn suggest(mut self, start: &str, idiom: Idiom) -> Self {
        self.helps.push(Help { message: start.into(), unspelled: Some(idiom), edits: Vec::new() });
        self
    }

    /// Gives a mistake its place, and its helps the language of that place.
    pub fn at(mut self, span: Span) -> Self {
        for Help { message, unspelled, .. } in &mut self.helps {
            if let Some(idiom) = unspelled.take() {
                *message = format!("{message} `{}`", span.language.spell(&idiom));
            }
        }
        Self { span, ..self }
    }

    /// Adds "did you mean" if one of `known` is close to `written`.
    pub fn did_you_mean<'a>(self, written: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match closest(written, known) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None => self,
        }
    }
}
