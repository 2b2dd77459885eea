//! `# allow(no-gradient, late-clip)` after a statement.

use super::place::Place;
use super::syntax::Word;
use crate::diagnostic::{Code, Diagnostic, Severity};

/// The warnings that a comment allows: none, unless it starts with `allow(`.
pub fn allowed(comment: &Word<'_>, place: &Place<'_>) -> Result<Vec<Code>, Box<Diagnostic>> {
    let text = comment.text.trim_start_matches('#').trim_start();
    let Some((names, _)) = text.strip_prefix("allow(").and_then(|rest| rest.split_once(')')) else {
        return Ok(Vec::new());
    };
    let warnings = || Code::ALL.iter().filter(|code| code.severity() == Severity::Warning);
    let mut codes = Vec::new();
    for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        let Some(&code) = warnings().find(|code| code.name() == name) else {
            let message = format!("`{name:.40}` is not a warning, so it cannot be allowed");
            let error = Diagnostic::new(Code::UnknownName, place.span(&comment.range), message);
            return Err(error.did_you_mean(name, warnings().map(|code| code.name())).into());
        };
        if !codes.contains(&code) {
            codes.push(code);
        }
    }
    Ok(codes)
}
