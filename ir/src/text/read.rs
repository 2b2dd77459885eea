//! Gives names their meaning, and hands each call to the program's builder.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::allow::allowed;
use super::fold::fold;
use super::origin::Origin;
use super::parser::{names_given, parse_line};
use super::place::Place;
use super::syntax::{self, Line, Statement, TermId, TermKind, Word};
use super::{HEADER, MAX_ERRORS, noting_limit, source_text};
use crate::diagnostic::{Change, Code, Diagnostic, Edit, closest};
use crate::ops;
use crate::program::{
    self, Action, Arg, Arguments, Builder, DeclKind, Declaration, Operand, Program,
};
use crate::span::Span;
use crate::types::{DType, Shape, TensorType};

/// A search for a near name reads every name, so only the first errors get one.
const MAX_SUGGESTIONS: usize = 10;
/// How many terms may follow an optimizer's groups, each of which gets a copy of them.
const MAX_SHARED_OPTIONS: usize = 64;

/// Reads a `.gir` file. `file` is only for spans. An error does not hide those on other lines.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Program, Vec<Diagnostic>> {
    let file: Arc<str> = file.into();
    let source = source_text(&file, bytes)?;
    let mut lines = (1..).zip(source.lines());
    read_header(&file, &mut lines).map_err(|error| vec![*error])?;

    let (mut builder, mut scope) = (Builder::new(), Scope::default());
    for (number, text) in lines {
        let mut place = Place::new(&file, number, text);
        match parse_line(text) {
            Ok(line) => {
                place.origin = Origin::parse(line.comment.text);
                let (builder, scope) = (&mut builder, &mut scope);
                Reader { builder, scope, line: &line, place, values: vec![], allowed: vec![] }
                    .statement();
            }
            Err(fault) => {
                builder.report(place.diagnose(*fault));
                scope.values.extend(names_given(text).into_iter().map(|name| (name, Arg::Poison)));
            }
        }
        if builder.mistakes().len() >= MAX_ERRORS {
            break;
        }
    }
    builder.finish().map_err(noting_limit)
}

fn read_header<'a>(
    file: &Arc<str>,
    lines: &mut impl Iterator<Item = (usize, &'a str)>,
) -> Result<(), Box<Diagnostic>> {
    let is_code = |text: &str| !matches!(text.trim_start().as_bytes(), [] | [b'#', ..]);
    let (number, text) = lines.find(|(_, text)| is_code(text)).unwrap_or((1, ""));
    let place = Place::new(file, number, text);
    Err(Box::new(match parse_line(text).map(|line| line.statement) {
        Ok(Statement::Header(Word { text: "1", .. })) => return Ok(()),
        Ok(Statement::Header(version)) => {
            let message = format!("this file has format version {:.20}", version.text);
            Diagnostic::new(Code::Unsupported, place.span(&version.range), message)
                .help("this graphc reads version 1")
        }
        _ => {
            let span = place.span(&(0..text.len()));
            let edit = Edit::new(&span, Change::InsertAbove(HEADER.into()));
            Diagnostic::new(Code::Syntax, span, format!("a `.gir` file starts with `{HEADER}`"))
                .fix("add the header", [edit])
        }
    }))
}

#[derive(Default)]
struct Scope<'a> {
    values: FxHashMap<&'a str, Arg>,
    /// Where the names were given that cannot be bound again.
    declared: FxHashMap<&'a str, Span>,
}

/// Reads one line.
struct Reader<'r, 'a> {
    builder: &'r mut Builder,
    scope: &'r mut Scope<'a>,
    line: &'r Line<'a>,
    place: Place<'r>,
    /// One for each term read so far, until the term that holds it takes it.
    values: Vec<Arg>,
    allowed: Vec<Code>,
}

impl<'a> Reader<'_, 'a> {
    fn statement(mut self) {
        let (line, before) = (self.line, self.builder.program().statements.len());
        if !matches!(line.statement, Statement::Blank) {
            match allowed(&line.comment, &self.place) {
                Ok(codes) => self.allowed = codes,
                Err(error) => self.builder.report(*error),
            }
        }
        match &line.statement {
            Statement::Blank => {}
            Statement::Header(_) => self.error(Code::Syntax, &line.range, "the header comes once"),
            Statement::Declare(declaration) => {
                let declared = self.declaration(declaration);
                self.declare(&declaration.name, declared);
            }
            Statement::Optimizer(name, call) => {
                let declared = self.optimizer(name, *call);
                self.declare(name, declared);
            }
            Statement::Output(name, term) => {
                let value = self.value(*term);
                self.builder.output(name.text, value, self.place.span(&line.range));
            }
            Statement::Bind(names, term) => self.bind(names, *term),
            Statement::Effect(term) => {
                let value = self.value(*term);
                if !matches!(
                    (&line.terms[*term].kind, value),
                    (TermKind::Call(..), _) | (_, Arg::Poison)
                ) {
                    self.error(Code::Syntax, &line.range, "a value alone is not a statement");
                }
            }
        }
        if self.builder.program().statements.len() > before {
            self.allow();
        }
    }

    /// The line's comment holds for its last call, and for any effect nested in that.
    fn allow(&mut self) {
        self.allowed.iter().for_each(|&code| self.builder.allow(code));
    }

    fn declare(&mut self, name: &Word<'a>, value: Option<Arg>) {
        if !self.scope.declared.contains_key(name.text) {
            self.scope.declared.insert(name.text, self.place.span(&name.range));
            self.scope.values.insert(name.text, value.unwrap_or(Arg::Poison));
        }
    }

    /// Whether `name` is still free to be declared or bound. If not, that is reported.
    fn is_free(&mut self, name: &Word<'a>, help: &str) -> bool {
        let Some(first) = self.scope.declared.get(name.text) else { return true };
        let message = format!("`{}` is already declared", name.text);
        let error = Diagnostic::new(Code::DuplicateName, self.place.span(&name.range), message);
        self.builder.report(error.label(first.clone(), "declared here").help(help));
        false
    }

    fn declaration(&mut self, written: &syntax::Declaration<'a>) -> Option<Arg> {
        self.is_free(&written.name, "choose another name").then_some(())?;
        let ty =
            TensorType { dtype: self.dtype(&written.dtype)?, shape: self.shape(written.shape)? };
        let init = written.init.and_then(|term| {
            let (name, arguments) =
                self.unmade_call(term, "an initialiser such as `normal(0, 1)`")?;
            self.builder.initialiser(name, &arguments, &ty, &self.span(term))
        });
        let kind = match written.keyword {
            "input" => DeclKind::Input,
            "param" => DeclKind::Param,
            _ => DeclKind::State,
        };
        let span =
            self.place.span(&(self.line.range.start..self.line.terms[written.shape].range.end));
        let (name, requires_grad) = (written.name.text.into(), written.requires_grad);
        self.builder
            .declare(Declaration { name, kind, ty, requires_grad, init, span })
            .map(Arg::from)
    }

    fn dtype(&mut self, word: &Word<'a>) -> Option<DType> {
        let found = DType::from_name(word.text);
        if found.is_none() {
            let message = format!("there is no type `{}`", word.text);
            let error = Diagnostic::new(Code::UnknownName, self.place.span(&word.range), message);
            self.builder.report(error.help("the types are `f32`, `f64`, `i64` and `bool`"));
        }
        found
    }

    fn shape(&mut self, term: TermId) -> Option<Shape> {
        let Arg::List(extents) = self.value(term) else { return None };
        let extent = |arg: &Arg| match *arg {
            Arg::Int(extent) => usize::try_from(extent).ok(),
            _ => None,
        };
        let shape: Option<Shape> = extents.iter().map(extent).collect();
        if shape.is_none() && !extents.contains(&Arg::Poison) {
            let message = "each dimension must be a whole number, 0 or more";
            self.error(Code::Shape, &self.line.terms[term].range, message);
        }
        shape
    }

    /// `adam([a, b], lr=0.1)`, or `adam(group([a], lr=0.1), group([b]), eps=1e-6)`, where the
    /// last keywords hold for each group that does not give its own.
    fn optimizer(&mut self, name: &Word<'a>, term: TermId) -> Option<Arg> {
        self.is_free(name, "choose another name").then_some(())?;
        let (mut groups, mut last_group) = (Vec::new(), 0);
        for inner in 0..term {
            if let TermKind::Call("group", _) = self.line.terms[inner].kind {
                groups.push(self.unmade_call(inner, "a group")?.1);
                self.values.push(Arg::None);
                last_group = inner;
            }
        }
        let (algorithm, shared) =
            self.unmade_call(term, "an optimizer such as `sgd([w], lr=0.1)`")?;
        if groups.is_empty() {
            groups.push(shared);
        } else if shared.positional != vec![Arg::None; groups.len()] {
            let message = "beside groups, an optimizer takes only keyword arguments";
            self.error(Code::Argument, &self.line.terms[term].range, message);
            return None;
        } else if term - last_group > MAX_SHARED_OPTIONS {
            self.error(
                Code::Argument,
                &self.line.terms[term].range,
                "no optimizer has this many options",
            );
            return None;
        } else {
            for group in &mut groups {
                let own = |keyword| group.keywords.iter().any(|(own, _)| own == keyword);
                let inherited: Vec<_> =
                    shared.keywords.iter().filter(|(k, _)| !own(k)).cloned().collect();
                group.keywords.extend(inherited);
            }
        }
        let span = self.place.span(&(self.line.range.start..name.range.end));
        self.builder.optimizer(name.text, algorithm, groups, span).map(Arg::from)
    }

    fn bind(&mut self, names: &[Word<'a>], term: TermId) {
        let (value, range) = (self.value(term), &self.line.terms[term].range);
        let is_call = matches!(self.line.terms[term].kind, TermKind::Call(..));
        let mut values = match value {
            Arg::Poison => vec![Arg::Poison; names.len()],
            Arg::None if is_call => vec![],
            Arg::List(results) if is_call => results,
            Arg::List(_) | Arg::Optimizer(_) => {
                self.error(Code::Type, range, "only a tensor or a number can be given a name");
                vec![Arg::Poison; names.len()]
            }
            Arg::Tensor(Operand::Declared(declared)) => {
                vec![self.builder.read(declared, self.span(term)).into()]
            }
            value => vec![value],
        };
        if values.len() != names.len() {
            let count = |n: usize, noun| format!("{n} {noun}{}", if n == 1 { "" } else { "s" });
            let (given, wanted) = (count(values.len(), "value"), count(names.len(), "name"));
            self.error(Code::Argument, range, format!("this gives {given} for {wanted}"));
            values = vec![Arg::Poison; names.len()];
        }
        let help = "choose another name, or change a parameter or a state with `assign`";
        for (name, value) in names.iter().zip(values) {
            if self.is_free(name, help) {
                if let Arg::Tensor(Operand::Local(local)) = value {
                    self.builder.name(local, name.text);
                }
                self.scope.values.insert(name.text, value);
            }
        }
    }

    /// Reads the terms up to `term`, in order, and takes its value.
    fn value(&mut self, term: TermId) -> Arg {
        self.read_terms(term + 1);
        std::mem::replace(&mut self.values[term], Arg::Poison)
    }

    /// The name and the arguments of something that is written as a call and is no operation.
    fn unmade_call(&mut self, term: TermId, expected: &str) -> Option<(&'a str, Arguments)> {
        let TermKind::Call(name, arguments) = &self.line.terms[term].kind else {
            self.error(Code::Syntax, &self.line.terms[term].range, format!("expected {expected}"));
            return None;
        };
        self.read_terms(term);
        Some((name, self.arguments(arguments)))
    }

    fn read_terms(&mut self, end: TermId) {
        for term in self.values.len()..end {
            let value = match self.line.terms[term].kind {
                _ if self.builder.mistakes().len() >= MAX_ERRORS => Arg::Poison,
                TermKind::Integer(value) => Arg::Int(value),
                TermKind::Float(value) => Arg::Float(value),
                TermKind::Bool(value) => Arg::Bool(value),
                TermKind::None => Arg::None,
                TermKind::Text(text) => text.into(),
                TermKind::Name(name) => self.look_up(name, term),
                TermKind::List(ref items) => Arg::List(self.arguments(items).positional),
                TermKind::Call(name, ref arguments) => self.call(name, arguments, term),
            };
            self.values.push(value);
        }
    }

    fn arguments(&mut self, range: &Range<usize>) -> Arguments {
        let mut arguments =
            Arguments { positional: Vec::with_capacity(range.len()), keywords: vec![] };
        for argument in &self.line.arguments[range.clone()] {
            let value = std::mem::replace(&mut self.values[argument.value], Arg::Poison);
            match &argument.keyword {
                Some(keyword) => arguments.keywords.push((keyword.text.into(), value)),
                None => arguments.positional.push(value),
            }
        }
        arguments
    }

    /// No result is `none`, and several are a list.
    fn call(&mut self, name: &str, arguments: &Range<usize>, term: TermId) -> Arg {
        let arguments = self.arguments(arguments);
        if let Some(folded) = fold(name, &arguments) {
            return folded.unwrap_or_else(|why| {
                self.error(Code::Argument, &self.line.terms[term].range, why);
                Arg::Poison
            });
        }
        let Some(results) = self.builder.call(name, arguments, self.span(term)) else {
            return Arg::Poison;
        };
        if !self.allowed.is_empty() && ops::find(name).is_none() {
            self.allow();
        }
        match results[..] {
            [] => Arg::None,
            [result] => result.into(),
            _ => results.into_iter().collect(),
        }
    }

    fn look_up(&mut self, name: &'a str, term: TermId) -> Arg {
        if let Some(value) =
            self.scope.values.get(name).cloned().or_else(|| DType::from_name(name).map(Arg::DType))
        {
            return value;
        }
        let span = self.span(term);
        let mut error = Diagnostic::new(
            Code::UnknownName,
            span.clone(),
            format!("nothing is named `{name}` here"),
        );
        let known = self.scope.values.keys().copied().chain(DType::ALL.map(DType::name));
        let may_search = self.builder.mistakes().len() < MAX_SUGGESTIONS;
        let is_its_output = |statement: &&program::Statement| match &statement.action {
            Action::Output { name: output, .. } => **output == *name,
            _ => false,
        };
        if may_search
            && let Some(output) = self.builder.program().statements.iter().find(is_its_output)
        {
            error = error
                .label(output.span.clone(), "`output` names a result, and binds nothing")
                .help(format!("bind the value first, and then write `output {name} = {name}`"));
        } else if may_search && let Some(near) = closest(name, known) {
            let edit = Edit::new(&span, Change::Replace(near.into()));
            error = error.fix(format!("did you mean `{near}`?"), [edit]);
        }
        self.builder.report(error);
        Arg::Poison
    }

    fn span(&self, term: TermId) -> Span {
        self.place.span(&self.line.terms[term].range)
    }

    fn error(&mut self, code: Code, range: &Range<usize>, message: impl Into<String>) {
        self.builder.report(Diagnostic::new(code, self.place.span(range), message));
    }
}
