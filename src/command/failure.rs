//! Why the command stops, and how it says so.

use crate::ErrorKind;
use serde_json::json;

use super::console;

pub type Outcome<T = ()> = Result<T, Failure>;

pub const WRONG: u8 = 1;
pub const USAGE: u8 = 2;

pub enum Failure {
    Library(crate::Error),
    /// The program or its data is wrong.
    Wrong(String),
    /// A mistake in the arguments, or a file that cannot be used.
    Usage(String),
    /// Everything has been said.
    Exit(u8),
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        Self::Library(error)
    }
}

impl Failure {
    /// Says why, and gives the exit status.
    pub fn tell(self, wants_json: bool) -> u8 {
        let (status, message, diagnostics) = match &self {
            Self::Exit(status) => return *status,
            Self::Wrong(message) => (WRONG, message.clone(), &[][..]),
            Self::Usage(message) => (USAGE, message.clone(), &[][..]),
            Self::Library(error) => match error.kind() {
                ErrorKind::Program => {
                    (WRONG, "the step cannot be compiled".into(), error.diagnostics())
                }
                ErrorKind::Io | ErrorKind::Usage => (USAGE, error.to_string(), &[][..]),
                _ => (WRONG, error.to_string(), &[][..]),
            },
        };
        console::show_diagnostics(diagnostics);
        console::tell_error(&message);
        if wants_json {
            _ = console::print(
                json!({ "error": message, "diagnostics": console::diagnostics_json(diagnostics) }),
            );
        }
        status
    }
}
