//! The commands that need only a program's text: `check`, `fmt` and `explain`.

use crate::{Diagnostic, Program, Severity};
use clap::Args;
use serde_json::json;

use super::console;
use super::failure::{Failure, Outcome, WRONG};
use super::options::{Deny, Input};

/// Find freed buffers, broken gradients and other mistakes, without data
#[derive(Args)]
#[command(
    after_help = "Examples:\n  graphc check step.gir\n  graphc check step.gir --eager --json\n  \
                  graphc check [--json] [--watch N] [--wait SECONDS] train.py [ARG ...]\n\n\
                  A .py file is really run, by the Python package. What follows its name is its own."
)]
pub struct Check {
    #[command(flatten)]
    input: Input,
    /// Ask "would PyTorch run this?": every backward frees, unless it has retain_graph=true
    #[arg(long)]
    eager: bool,
    /// Fail on any warning that is not allowed at its line
    #[arg(long)]
    deny: Option<Deny>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn perform(self) -> Outcome {
        let mut found = match Program::parse(&self.input.name(), self.input.bytes()?) {
            Ok(program) if self.eager => program.check_eager(),
            Ok(program) => program.check(),
            Err(error) => error.diagnostics().to_vec(),
        };
        if self.deny.is_some() {
            found = found.into_iter().map(Diagnostic::denied).collect();
        }
        let errors =
            found.iter().filter(|diagnostic| diagnostic.severity() == Severity::Error).count();
        if self.json {
            console::print(json!({ "diagnostics": console::diagnostics_json(&found) }))?;
        } else {
            console::show_diagnostics(&found);
            let count =
                |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
            console::tell(format_args!(
                "{}: {}, {}",
                self.input.name(),
                count(errors, "error"),
                count(found.len() - errors, "warning")
            ));
            if let Some(first) = found.first() {
                console::tell(format_args!("For more, run `graphc explain {}`.", first.code()));
            }
        }
        if errors == 0 { Ok(()) } else { Err(Failure::Exit(WRONG)) }
    }
}

/// Give a .gir file the standard layout, in place, keeping its comments
#[derive(Args)]
#[command(
    after_help = "Examples:\n  graphc fmt step.gir\n  graphc fmt - < step.gir    Print it instead"
)]
pub struct Format {
    #[command(flatten)]
    input: Input,
    /// Change nothing, and fail if the layout differs
    #[arg(long)]
    check: bool,
}

impl Format {
    pub fn perform(self) -> Outcome {
        let (name, bytes) = (self.input.name(), self.input.bytes()?);
        let text = Program::format(&name, &bytes)?;
        match (self.check, text.as_bytes() == bytes) {
            (true, false) => {
                Err(Failure::Wrong(format!("{name} does not have the standard layout")))
            }
            (false, _) if self.input.is_stdin() => console::print(text.trim_end()),
            (_, true) => Ok(()),
            (false, false) => Ok(crate::data::write_atomically(&self.input.file, |out| {
                out.write_all(text.as_bytes())
            })?),
        }
    }
}

/// Say what a diagnostic means, with a wrong and a right program
#[derive(Args)]
#[command(after_help = "Example:\n  graphc explain freed-graph")]
pub struct Explain {
    /// The diagnostic's code; without one, all are listed
    code: Option<String>,
}

impl Explain {
    pub fn perform(self) -> Outcome {
        match self.code {
            Some(code) => console::print(Diagnostic::explain(&code)?.trim_end()),
            None => console::print(Diagnostic::codes().collect::<Vec<_>>().join("\n")),
        }
    }
}
