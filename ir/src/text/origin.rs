//! `# at src/main.rs:12 (in net.fc)` after a statement that was traced.

use std::sync::Arc;

use crate::span::{Language, Span};

/// The line of Rust or Python that a statement came from, and the module that was running.
#[derive(Clone, Default, PartialEq)]
pub struct Origin {
    pub traced_at: Option<Arc<str>>,
    pub module: Option<Arc<str>>,
}

impl Origin {
    pub fn of(span: &Span) -> Self {
        let traced_at = match span.language {
            Language::Gir => span.traced_at.clone(),
            _ => Some(format!("{}:{}", span.file, span.line).into()),
        };
        Self { module: span.module.clone().filter(|_| traced_at.is_some()), traced_at }
    }

    /// Any other comment gives an empty origin.
    pub fn parse(comment: &str) -> Self {
        let text = comment.trim_start_matches('#').trim();
        let after_allow = text.strip_prefix("allow(").and_then(|rest| rest.split_once(')'));
        let text = after_allow.map_or(text, |(_, rest)| rest.trim_start());
        let Some(text) = text.strip_prefix("at ") else { return Self::default() };
        let (place, module) = match text.strip_suffix(')').and_then(|text| text.split_once(" (in "))
        {
            Some((place, module)) => (place, Some(module)),
            None => (text, None),
        };
        let has_line = place.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
        if !has_line || text.contains(char::is_control) {
            return Self::default();
        }
        Self { traced_at: Some(place.into()), module: module.map(Arc::from) }
    }

    /// The words of its comment.
    pub fn comment(&self) -> Option<String> {
        let module = self.module.as_ref().map_or(String::new(), |module| format!(" (in {module})"));
        Some(format!("at {}{module}", self.traced_at.as_ref()?).replace(char::is_control, " "))
    }
}
