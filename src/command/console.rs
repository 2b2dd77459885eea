//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use crate::Diagnostic;
use serde_json::{Value, json};

use super::failure::{Failure, Outcome};

/// Writes a line. Once the reader has gone, the command ends quietly.
pub fn print(text: impl Display) -> Outcome {
    let mut out = io::BufWriter::new(io::stdout().lock());
    writeln!(out, "{text}").and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::Exit(0),
        _ => Failure::Usage(format!("cannot write to standard output: {error}")),
    })
}

/// The stream drops colours where they would not show, and under `NO_COLOR`.
pub fn tell(text: impl Display) {
    _ = writeln!(anstream::stderr(), "{text}");
}

pub fn tell_error(message: impl Display) {
    tell(format_args!("\x1b[1;91merror\x1b[0m: {message}"));
}

pub fn warn(message: impl Display) {
    tell(format_args!("\x1b[1;33mwarning\x1b[0m: {message}"));
}

pub fn show_diagnostics(diagnostics: &[Diagnostic]) {
    diagnostics.iter().for_each(|diagnostic| tell(format_args!("{}\n", diagnostic.colored())));
}

pub fn diagnostics_json(diagnostics: &[Diagnostic]) -> Value {
    let each = |diagnostic: &Diagnostic| {
        let labels = diagnostic
            .labels()
            .map(|(at, message)| json!({ "line": at.line(), "message": message }));
        json!({
            "code": diagnostic.code(),
            "severity": diagnostic.severity().to_string(),
            "line": diagnostic.location().line(),
            "column": diagnostic.location().column(),
            "message": diagnostic.message(),
            "labels": labels.collect::<Value>(),
            "notes": diagnostic.notes().collect::<Value>(),
            "help": diagnostic.helps().collect::<Vec<_>>().join("\n"),
        })
    };
    diagnostics.iter().map(each).collect()
}
