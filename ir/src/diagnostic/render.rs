//! Diagnostics as text for people.

use std::ops::Range;

use annotate_snippets::{
    Annotation, AnnotationKind, Group, Level, Origin, Patch, Renderer, Snippet,
};

use super::excerpt::{shorten, underline};
use super::{Diagnostic, Help, Severity, Sources};
use crate::span::Span;
use crate::text;

/// Prose is wrapped at this column. Source lines are shortened by [`shorten`] instead.
const PROSE_WIDTH: usize = 90;
/// Lines farther apart than this get excerpts of their own, since an excerpt costs its height.
const MAX_GAP: u32 = 1000;
const MAX_EDITED_LINES: usize = 4;

/// A place to point at.
struct Mark<'a> {
    span: &'a Span,
    text: String,
    kind: AnnotationKind,
}

impl<'a> Mark<'a> {
    fn new(span: &'a Span, text: &str, kind: AnnotationKind) -> Self {
        let text = match &span.module {
            Some(module) => format!("{text} (in `{module}`)").trim_start().into(),
            None => text.into(),
        };
        Self { span, text, kind }
    }
}

impl Diagnostic {
    /// The whole message, with excerpts of the sources that can be found. No final line feed.
    pub fn render(&self, sources: &mut Sources, color: bool) -> String {
        let mut marks = vec![Mark::new(&self.span, &self.caption, AnnotationKind::Primary)];
        for label in &self.labels {
            marks.push(Mark::new(&label.span, &label.message, AnnotationKind::Context));
        }
        marks.iter().for_each(|mark| sources.find(&mark.span.file));
        let (mut shown, unseen): (Vec<_>, Vec<_>) = marks
            .into_iter()
            .partition(|mark| sources.line(&mark.span.file, mark.span.line).is_some());

        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let mut group = Group::with_title(level.primary_title(&*self.message).id(self.code.name()));
        if self.span.line > 0 && sources.line(&self.span.file, self.span.line).is_none() {
            let origin = Origin::path(&*self.span.file).line(self.span.line as usize);
            group = group.element(origin.char_column(self.span.column as usize));
        }
        shown.sort_by_key(|mark| (&mark.span.file, mark.span.line));
        let near =
            |a: &Mark, b: &Mark| a.span.file == b.span.file && b.span.line - a.span.line <= MAX_GAP;
        let mut clusters: Vec<_> = shown.chunk_by(near).collect();
        clusters.sort_by_key(|marks| marks.iter().all(|mark| mark.kind != AnnotationKind::Primary));
        group = group.elements(clusters.into_iter().map(|marks| excerpt(marks, sources)));

        for Mark { span, text, .. } in unseen.iter().filter(|mark| !mark.text.is_empty()) {
            let place = if span.line > 0 {
                format!("{}:{}: ", span.file, span.line)
            } else {
                String::new()
            };
            group = group.element(Level::NOTE.message(wrap(&format!("{place}{text}"))));
        }
        group = group.elements(self.notes.iter().map(|note| Level::NOTE.message(wrap(note))));

        let mut groups = vec![];
        for help in &self.helps {
            // Once one help has a section of its own, all later ones need one to stay in order.
            match patches(help, sources) {
                None if groups.is_empty() => {
                    group = group.element(Level::HELP.message(wrap(&help.message)))
                }
                patches => groups.push(patches.unwrap_or_else(|| help_title(help))),
            }
        }
        groups.insert(0, group);
        let renderer = if color { Renderer::styled() } else { Renderer::plain() };
        renderer.term_width(1000).render(&groups)
    }
}

/// The lines of one file from the first mark to the last. The renderer folds the unmarked ones.
fn excerpt<'a>(marks: &'a [Mark<'_>], sources: &Sources) -> Snippet<'a, Annotation<'a>> {
    let (file, first) = (&marks[0].span.file, marks[0].span.line);
    let line_at = |number| sources.line(file, number).unwrap_or_default();
    let (mut source, mut next, mut annotations) = (String::new(), first, Vec::new());
    for marks in marks.chunk_by(|a, b| a.span.line == b.span.line) {
        let number = marks[0].span.line;
        if number == next + 1 {
            // A gap of one line is shown, not folded.
            source.push_str(&shorten(line_at(next), &mut []));
        }
        source.extend((next..number).map(|_| '\n'));
        let line = line_at(number);
        let mut ranges: Vec<_> = marks.iter().map(|mark| underline(mark.span, line)).collect();
        let offset = source.len();
        source.push_str(&shorten(line, &mut ranges));
        source.push('\n');
        for (mark, Range { start, end }) in marks.iter().zip(ranges) {
            let label = Some(mark.text.as_str()).filter(|text| !text.is_empty());
            annotations.push(mark.kind.span(offset + start..offset + end).label(label));
        }
        next = number + 1;
    }
    Snippet::source(source).path(&**file).line_start(first as usize).annotations(annotations)
}

fn help_title(help: &Help) -> Group<'static> {
    Group::with_title(Level::HELP.secondary_title(wrap(&help.message)))
}

/// The help with its edits shown on the source, if they can be.
fn patches(help: &Help, sources: &Sources) -> Option<Group<'static>> {
    let file = &help.edits.first()?.span.file;
    if help.edits.iter().any(|edit| edit.span.file != *file) {
        return None;
    }
    let lines = text::splices(&help.edits, |number| sources.line(file, number))?;
    let mut group = help_title(help);
    for (&number, splices) in lines.iter().take(MAX_EDITED_LINES) {
        let mut ranges: Vec<_> = splices.iter().map(|(range, _)| range.clone()).collect();
        let line = shorten(&format!("{}\n", sources.line(file, number)?), &mut ranges);
        let patches = ranges.into_iter().zip(splices).map(|(range, (_, new))| {
            Patch::new(range, shorten(new, &mut [0..0, new.len()..new.len()]))
        });
        group = group.element(Snippet::source(line).line_start(number as usize).patches(patches));
    }
    if lines.len() > MAX_EDITED_LINES {
        let more = format!("and likewise on {} more", lines.len() - MAX_EDITED_LINES);
        group = group.element(Level::NOTE.no_name().message(more));
    }
    Some(group)
}

/// Breaks prose into lines. Control characters go, since the renderer passes them to the terminal.
fn wrap(prose: &str) -> String {
    let (mut wrapped, mut column, mut in_code) = (String::new(), 0, false);
    for word in prose.split(|c: char| c == ' ' || c.is_control()).filter(|word| !word.is_empty()) {
        if column > 0 {
            let breaks = column + word.len() >= PROSE_WIDTH && !in_code;
            wrapped.push(if breaks { '\n' } else { ' ' });
            column = if breaks { 0 } else { column + 1 };
        }
        wrapped.push_str(word);
        column += word.len();
        in_code ^= word.matches('`').count() % 2 == 1;
    }
    wrapped
}
