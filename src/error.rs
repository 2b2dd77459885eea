//! What can go wrong.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use graphc_compiler::emit;
use graphc_runtime::OutOfMemory;

use crate::Diagnostic;

/// A result whose error is graphc's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something failed.
///
/// `Debug` gives the same text as `Display`, so `unwrap` and a `main` that returns this print
/// diagnostics with their source lines.
#[derive(thiserror::Error)]
#[error(transparent)]
pub struct Error(Cause);

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The step has mistakes, which [`Error::diagnostics`] lists.
    Program,
    /// An argument, a variable's value or the contents of a file are wrong.
    Data,
    /// A run met an index out of range, or a NaN that it was to stop at. No variable has changed.
    Run,
    /// The step does not fit in the budget, or in the machine.
    Memory,
    /// A request that cannot be met, such as for instructions that the processor lacks.
    Usage,
    /// The system could not read or write a file, or start a thread.
    Io,
    /// The ranks of a [`Job`](crate::Job) disagree, or one of them has left it.
    Job,
    /// A fault in graphc.
    Internal,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{}", Listed(.0))]
    Program(Vec<Diagnostic>),
    #[error("cannot {verb} {}: {source}", path.display())]
    File { verb: &'static str, path: PathBuf, source: io::Error },
    #[error("{message}")]
    Other { kind: ErrorKind, message: String },
}

impl Error {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        match self.0 {
            Cause::Program(_) => ErrorKind::Program,
            Cause::File { .. } => ErrorKind::Io,
            Cause::Other { kind, .. } => kind,
        }
    }

    /// The step's mistakes, and any warnings beside them. Empty unless the kind is
    /// [`Program`](ErrorKind::Program).
    pub fn diagnostics(&self) -> &[Diagnostic] {
        match &self.0 {
            Cause::Program(diagnostics) => diagnostics,
            _ => &[],
        }
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Cause::Other { kind, message: message.to_string() })
    }

    pub(crate) fn data(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    pub(crate) fn usage(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub(crate) fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, format!("a fault in graphc, not in your step: {message}"))
    }

    pub(crate) fn memory(cause: OutOfMemory) -> Self {
        Self::new(ErrorKind::Memory, format!("out of memory: {cause}"))
    }

    pub(crate) fn emit(error: emit::Error) -> Self {
        match error {
            emit::Error::Unsupported(_) => Self::usage(error),
            emit::Error::Constants(cause) => Self::memory(cause),
            _ => Self::internal(error),
        }
    }

    pub(crate) fn program(diagnostics: Vec<Diagnostic>) -> Self {
        Self(Cause::Program(diagnostics))
    }

    pub(crate) fn io(verb: &'static str, path: &Path, source: io::Error) -> Self {
        if source.kind() == io::ErrorKind::OutOfMemory {
            let path = path.display();
            return Self::new(ErrorKind::Memory, format!("out of memory: cannot {verb} {path}"));
        }
        Self(Cause::File { verb, path: path.to_owned(), source })
    }

    /// If the file is of another kind that people mistake for this one, that is said instead of `why`.
    pub(crate) fn malformed(path: &Path, format: &str, why: impl fmt::Display) -> Self {
        let why =
            crate::data::foreign::identify(path, format).map_or(why.to_string(), String::from);
        // A reader's message may quote the file, which could then steer a terminal.
        let why = why.replace(char::is_control, " ");
        Self::data(format!("{} is not a valid {format} file: {why}", path.display()))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

struct Listed<'a>(&'a [Diagnostic]);

impl fmt::Display for Listed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the step cannot be compiled")?;
        self.0.iter().try_for_each(|diagnostic| write!(f, "\n\n{diagnostic}"))
    }
}

/// `; did you mean ...?`, or nothing if no known name is close.
pub(crate) fn did_you_mean<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let closest = graphc_ir::diagnostic::closest(written, known);
    closest.map_or(String::new(), |name| format!("; did you mean `{name}`?"))
}

/// Writes a paragraph to standard error, in colour where that shows. A closed stream is no error.
pub(crate) fn notify(text: &str) {
    use std::io::Write;
    _ = writeln!(anstream::stderr(), "{text}\n");
}
