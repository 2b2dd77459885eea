//! Diagnostics on their way to Python: their edits are spelled, and they are rendered on its sources.

use std::collections::HashSet;
use std::sync::Arc;

use graphc_ir::diagnostic::{Change, Code, Diagnostic, Edit, Help, Severity, Sources};
use graphc_ir::{Language, Span, SpanData, text};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// A file, a line, a range of it, and the new text. The speller counts bytes, and users characters.
type Splice = (String, u32, usize, usize, String);

/// The fields of `graphc.Diagnostic`.
#[derive(IntoPyObject)]
pub struct Finding {
    code: &'static str,
    severity: &'static str,
    message: String,
    file: String,
    line: u32,
    column: u32,
    labels: Vec<(String, u32, String)>,
    notes: Vec<String>,
    helps: Vec<(String, Vec<Splice>)>,
    _text: String,
    _colored: String,
}

pub struct Findings<'py> {
    read: Bound<'py, PyAny>,
    spell: Bound<'py, PyAny>,
    sources: Sources,
    loaded: HashSet<Arc<str>>,
}

impl<'py> Findings<'py> {
    pub fn new(read: Bound<'py, PyAny>, spell: Bound<'py, PyAny>) -> Self {
        Self { read, spell, sources: Sources::default(), loaded: HashSet::new() }
    }

    pub fn present(mut self, found: Vec<Diagnostic>, denies: bool) -> PyResult<Vec<Finding>> {
        let mut findings = Vec::new();
        for mut found in found {
            for span in found.labels.iter().map(|label| &label.span).chain([&found.span]) {
                self.load(&span.file)?;
            }
            if !found.is_error() && self.is_allowed(found.code, &found.span) {
                continue;
            }
            if denies {
                found.severity = Severity::Error;
            }
            let helps = found.helps.iter_mut().map(|help| self.spelled(help));
            let helps = helps.collect::<PyResult<_>>()?;
            let labels = found.labels.iter();
            let labels = labels.map(|l| (l.span.file.to_string(), l.span.line, l.message.clone()));
            let (labels, (_text, _colored)) = (labels.collect(), self.rendered(found.clone()));
            findings.push(Finding {
                code: found.code.name(),
                severity: found.severity.name(),
                file: found.span.file.to_string(),
                line: found.span.line,
                column: found.span.column,
                message: found.message,
                notes: found.notes,
                labels,
                helps,
                _text,
                _colored,
            });
        }
        Ok(findings)
    }

    fn load(&mut self, file: &Arc<str>) -> PyResult<()> {
        if self.loaded.insert(file.clone()) {
            let text: String = self.read.call1((&**file,))?.extract()?;
            if !text.is_empty() {
                self.sources.add(file, text.as_bytes());
                self.sources.add(&shown(file), text.as_bytes());
            }
        }
        Ok(())
    }

    /// Plain, and with colours.
    fn rendered(&mut self, mut found: Diagnostic) -> (String, String) {
        let edits = found.helps.iter_mut().flat_map(|help| &mut help.edits);
        let spans = found.labels.iter_mut().map(|label| &mut label.span);
        for span in spans.chain(edits.map(|edit| &mut edit.span)).chain([&mut found.span]) {
            Arc::make_mut(span).file = shown(&span.file).into();
        }
        (found.render(&mut self.sources, false), found.render(&mut self.sources, true))
    }

    fn is_allowed(&self, code: Code, span: &Span) -> bool {
        let line = self.sources.line(&span.file, span.line).unwrap_or_default();
        let list = line.split_once("# graphc: allow(").and_then(|(_, rest)| rest.split_once(')'));
        list.is_some_and(|(names, _)| names.split(',').any(|name| name.trim() == code.name()))
    }

    /// Turns the help's edits into splices, or drops them if Python cannot spell them all.
    fn spelled(&mut self, help: &mut Help) -> PyResult<(String, Vec<Splice>)> {
        let py = self.spell.py();
        let changes = std::mem::take(&mut help.edits).into_iter().map(|edit| change(py, edit));
        let changes = changes.collect::<PyResult<Option<Vec<_>>>>()?.unwrap_or_default();
        let mut splices: Vec<Splice> = self.spell.call1((changes,))?.extract()?;
        for (file, line, start, end, new) in &mut splices {
            let (file, language) = (Arc::from(&**file), Language::Python);
            self.load(&file)?;
            let text = format!("{}\n", self.sources.line(&file, *line).unwrap_or_default());
            let span = Span::new(SpanData { file, line: *line, language, ..SpanData::default() });
            help.edits.push(Edit { span, change: Change::Splice(*start..*end, new.clone()) });
            [*start, *end] =
                [*start, *end].map(|at| text.get(..at).map_or(0, |s| s.chars().count()));
        }
        let fits = |edits: &[Edit]| {
            text::splices(edits, |line| self.sources.line(&edits[0].span.file, line)).is_some()
        };
        if !help.edits.chunk_by(|a, b| a.span.file == b.span.file).all(fits) {
            (help.edits, splices) = Default::default();
        }
        Ok((help.message.clone(), splices))
    }
}

/// A file's name from the working folder, if it lies below that.
fn shown(file: &str) -> String {
    let folder = std::env::current_dir().unwrap_or_default();
    let path = std::path::Path::new(file);
    path.strip_prefix(folder).unwrap_or(path).display().to_string()
}

/// The method of `edits.Speller` that makes a change, the stack, and its further arguments.
fn change(py: Python<'_>, edit: Edit) -> PyResult<Option<(&'static str, u32, Bound<'_, PyTuple>)>> {
    let (method, arguments) = match edit.change {
        Change::InsertAbove(code) => ("insert", (code, false).into_pyobject(py)?),
        Change::InsertBelow(code) => ("insert", (code, true).into_pyobject(py)?),
        Change::MoveAbove(line) => ("move", (line, false).into_pyobject(py)?),
        Change::MoveBelow(line) => ("move", (line, true).into_pyobject(py)?),
        Change::Remove => ("remove", PyTuple::empty(py)),
        Change::Keyword(name, Some(value)) => ("keyword", (name, value).into_pyobject(py)?),
        Change::Detach(argument) => ("detach", (argument.name.as_deref(),).into_pyobject(py)?),
        Change::Squeeze(argument) => ("squeeze", (argument.position,).into_pyobject(py)?),
        Change::Unwrap => ("unwrap", PyTuple::empty(py)),
        Change::Rename(name) => ("rename", (name,).into_pyobject(py)?),
        Change::RequireGrad => ("require_grad", PyTuple::empty(py)),
        Change::DetachResult { requires_grad } => {
            ("detach_result", (requires_grad,).into_pyobject(py)?)
        }
        Change::DetachTerms => ("detach_terms", PyTuple::empty(py)),
        Change::DetachStored => ("detach_stored", PyTuple::empty(py)),
        Change::DetachAfter { path, stored, requires_grad } => {
            let stored = stored.map(|span| span.stack);
            ("detach_after", (&*path, stored, requires_grad).into_pyobject(py)?)
        }
        Change::MoveIntoLoop(stack) => ("move_into_loop", (stack,).into_pyobject(py)?),
        Change::OutOfPlace => ("out_of_place", PyTuple::empty(py)),
        Change::WriteIntoCopy => ("write_into_copy", PyTuple::empty(py)),
        Change::Keyword(_, None) | Change::Replace(_) | Change::Splice(..) => return Ok(None),
    };
    Ok(Some((method, edit.span.stack, arguments)))
}
