//! Errors and warnings about a step.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use graphc_ir::Span;
use graphc_ir::diagnostic::{self as ir, Code, Sources};

use crate::error::did_you_mean;
use crate::{Error, Result};

/// One mistake in a step, or one warning. It prints with its source lines, as rustc's do.
#[derive(Clone)]
pub struct Diagnostic {
    pub(crate) inner: ir::Diagnostic,
    texts: Texts,
}

/// Whether a [`Diagnostic`] stops a step from compiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Severity {
    /// The step runs, but probably does not learn what was meant.
    Warning,
    /// The step cannot be compiled.
    Error,
}

/// A place in Rust or `.gir` source. It prints as `file:line`, with the module if there is one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location(pub(crate) Span);

impl Diagnostic {
    /// The kind of mistake, such as `carried-history`.
    pub fn code(&self) -> &'static str {
        self.inner.code.name()
    }

    /// Whether it is an error or a warning.
    pub fn severity(&self) -> Severity {
        if self.inner.is_error() { Severity::Error } else { Severity::Warning }
    }

    /// What is wrong, in one line.
    pub fn message(&self) -> &str {
        &self.inner.message
    }

    /// Where it is reported.
    pub fn location(&self) -> Location {
        Location(self.inner.span.clone())
    }

    /// The other places that have a part in it, each with what that part is.
    pub fn labels(&self) -> impl Iterator<Item = (Location, &str)> {
        self.inner.labels.iter().map(|label| (Location(label.span.clone()), &*label.message))
    }

    /// Why it is wrong.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.inner.notes.iter().map(String::as_str)
    }

    /// The ways to mend it. Any one of them is enough.
    pub fn helps(&self) -> impl Iterator<Item = &str> {
        self.inner.helps.iter().map(|help| &*help.message)
    }

    /// The same diagnostic as an error.
    #[must_use]
    pub fn denied(mut self) -> Self {
        self.inner.severity = ir::Severity::Error;
        self
    }

    /// What `Display` gives, with ANSI colours.
    pub fn colored(&self) -> String {
        self.texts.with(|sources| self.inner.render(sources, true))
    }

    /// Every code that a diagnostic can have.
    pub fn codes() -> impl Iterator<Item = &'static str> {
        Code::ALL.iter().map(|code| code.name())
    }

    /// What a code means, with a wrong and a right program.
    pub fn explain(code: &str) -> Result<String> {
        let known = Code::from_name(code).ok_or_else(|| {
            let hint = did_you_mean(code, Self::codes());
            Error::usage(format!("no diagnostic is called `{code}`{hint}"))
        })?;
        Ok(graphc_compiler::check::explain(known).to_string())
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.texts.with(|sources| self.inner.render(sources, false)))
    }
}

impl fmt::Debug for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

impl Location {
    /// The file, as rustc or the caller named it.
    pub fn file(&self) -> &str {
        &self.0.file
    }

    /// The line, counted from 1.
    pub fn line(&self) -> u32 {
        self.0.line
    }

    /// The column in characters, counted from 1.
    pub fn column(&self) -> u32 {
        self.0.column
    }

    /// The module that was running, such as `net.blocks.3.attn`: see [`nn::scope`](crate::nn::scope).
    pub fn module(&self) -> Option<&str> {
        self.0.module.as_deref()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The source files that diagnostics quote. Clones share them, and read each file only once.
#[derive(Clone, Default)]
pub(crate) struct Texts(Arc<Mutex<Sources>>);

impl Texts {
    pub fn with<T>(&self, read: impl FnOnce(&mut Sources) -> T) -> T {
        read(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn attach(&self, found: impl IntoIterator<Item = ir::Diagnostic>) -> Vec<Diagnostic> {
        found.into_iter().map(|inner| Diagnostic { inner, texts: self.clone() }).collect()
    }

    pub fn error(&self, found: impl IntoIterator<Item = ir::Diagnostic>) -> Error {
        Error::program(self.attach(found))
    }

    /// The text of a span's line, if its file can be found.
    pub fn line(&self, span: &Span) -> Option<String> {
        self.with(|sources| {
            sources.find(&span.file);
            sources.line(&span.file, span.line).map(|line| line.trim().to_owned())
        })
    }
}
