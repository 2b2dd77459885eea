//! Builds a program call by call, for every front end alike.

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::scan::{self, Scans};
use super::{Action, Arg, Arguments, DeclId, DeclKind, Declaration, Init};
use super::{Local, LocalId, Opaque, Operand, Optimizer, OptimizerId, Program, Results};
use super::{Statement, StatementId, effect, optimizer};
use crate::compose::Tape;
use crate::diagnostic::{Code, Diagnostic};
use crate::limits::{MAX_NODES, MAX_STATEMENTS};
use crate::ops::{self, Operation};
use crate::signature::{Result, mistake, refuse, within_limits};
use crate::span::Span;
use crate::text::is_literal;
use crate::types::{Data, Scalar, TensorType};

/// A method that meets a mistake collects it and returns `None`. The caller passes
/// [`Arg::Poison`] for the missing result, and a call that is given poison returns `None` in
/// silence, so each independent mistake is reported once.
#[derive(Default)]
pub struct Builder {
    program: Program,
    mistakes: Vec<Diagnostic>,
    /// Declarations and optimizers.
    declared: FxHashMap<Arc<str>, Span>,
    /// Outputs, parameters and states, which share one file of results.
    saved: FxHashMap<Arc<str>, Span>,
    no_grad: bool,
    /// Where operations are tried out to learn their types. It is never locked, and only makes the
    /// builder `Sync`, which Python asks of an object that any thread may collect.
    scratch: Mutex<Tape>,
    /// How many the calls so far compose. One short line can make thousands.
    primitives: usize,
    scans: Scans,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    /// The program so far.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Collects a mistake that the caller found.
    pub fn report(&mut self, diagnostic: Diagnostic) {
        self.mistakes.push(diagnostic);
    }

    /// The mistakes so far.
    pub fn mistakes(&self) -> &[Diagnostic] {
        &self.mistakes
    }

    pub fn finish(mut self) -> std::result::Result<Program, Vec<Diagnostic>> {
        if self.mistakes.is_empty() {
            self.mistakes.extend(self.scans.unended());
        }
        if self.mistakes.is_empty() { Ok(self.program) } else { Err(self.mistakes) }
    }

    pub fn initialiser(
        &mut self,
        name: &str,
        arguments: &Arguments,
        ty: &TensorType,
        span: &Span,
    ) -> Option<Init> {
        unpoisoned(arguments)?;
        self.collect(name, span, Init::from_call(name, arguments, ty))
    }

    pub fn declare(&mut self, declaration: Declaration) -> Option<DeclId> {
        let Declaration { name, kind, span, .. } = &declaration;
        let checked = declaration
            .validate()
            .and_then(|()| self.claim_declared(name, span))
            .and_then(|()| match kind {
                DeclKind::Input => Ok(()),
                DeclKind::Param | DeclKind::State => claim(&mut self.saved, name, span),
            });
        self.collect(name, span, checked)?;
        self.program.declarations.push(declaration);
        Some(DeclId::new(self.program.declarations.len() - 1))
    }

    /// Each group has the arguments of a whole optimizer: its parameters, then its options.
    pub fn optimizer(
        &mut self,
        name: &str,
        algorithm: &str,
        groups: Vec<Arguments>,
        span: Span,
    ) -> Option<OptimizerId> {
        let name = Arc::from(name);
        let claimed = self.claim_declared(&name, &span);
        self.collect(&name, &span, claimed)?;
        groups.iter().try_for_each(unpoisoned)?;
        let checked = optimizer::check(&self.program, algorithm, groups);
        let (algorithm, groups) = self.collect(algorithm, &span, checked)?;
        self.program.optimizers.push(Optimizer { name, algorithm, groups, span });
        Some(OptimizerId::new(self.program.optimizers.len() - 1))
    }

    /// Calls an operation or an effect.
    pub fn call(&mut self, name: &str, arguments: Arguments, span: Span) -> Option<Results> {
        match name {
            "scan" => return self.start_scan(&arguments, span),
            "end_scan" => return self.end_scan(&arguments, span),
            _ => {}
        }
        let operation = ops::find(name);
        if operation.is_none() && !effect::names().any(|known| known == name) {
            let unknown = Diagnostic::new(
                Code::UnknownName,
                span,
                format!("no operation is called `{name}`"),
            );
            let known = ops::all().map(|operation| operation.name).chain(effect::names());
            self.report(unknown.did_you_mean(name, known.chain(scan::NAMES)));
            return None;
        }
        self.require_usable(name, &arguments, &span)?;
        if let Some(message) = self.passed_limit() {
            if self.mistakes.last().is_none_or(|last| last.code != Code::Limit) {
                self.report(Diagnostic::new(Code::Limit, span, message));
            }
            return None;
        }
        let Some(operation) = operation else {
            let checked = effect::check(&self.program, name, &arguments)?;
            let (action, types) = self.collect(name, &span, checked)?;
            self.collect(name, &span, self.scans.admit(&self.program, &action))?;
            let results = self.push(action, types, span);
            if effect::allows_unused(name, &arguments) {
                self.allow(Code::UnusedTarget);
            }
            return Some(results);
        };
        let types = self.result_types(operation, &arguments);
        let types = self.collect(name, &span, types)?;
        let results = self.push(Action::Call { operation, arguments }, types, span.clone());
        if !self.no_grad || name == "detach" {
            return Some(results);
        }
        let detach = |result: LocalId| match self.program[result].ty.dtype.is_float() {
            true => Some(self.call("detach", Arguments::new([result.into()]), span.clone())?[0]),
            false => Some(result),
        };
        results.into_iter().map(detach).collect()
    }

    fn start_scan(&mut self, arguments: &Arguments, span: Span) -> Option<Results> {
        let checked = self.require_usable("scan", arguments, &span).and_then(|()| {
            self.collect("scan", &span, self.scans.check_start(&self.program, arguments))
        });
        self.scans.begin(&self.program, checked.is_some(), span.clone());
        checked.map(|(action, types)| self.push(action, types, span))
    }

    fn end_scan(&mut self, arguments: &Arguments, span: Span) -> Option<Results> {
        let is_usable = self.require_usable("end_scan", arguments, &span);
        let Some(open) = self.scans.end(&self.program) else {
            self.report(Diagnostic::new(Code::Syntax, span, "this `end_scan` has no `scan`"));
            return None;
        };
        let checked = scan::check_end(&self.program, is_usable.and(open.start)?, arguments);
        let (action, types) = self.collect("scan", &span, checked)?;
        Some(self.push(action, types, span))
    }

    fn require_usable(&mut self, name: &str, arguments: &Arguments, span: &Span) -> Option<()> {
        unpoisoned(arguments)?;
        self.collect(name, span, self.scans.require_visible(arguments))
    }

    /// Adds a call that only the checker can read.
    pub fn opaque(&mut self, call: Opaque, result: Option<TensorType>, span: Span) -> Results {
        self.push(Action::Opaque(Box::new(call)), Vec::from_iter(result), span)
    }

    /// Adds an effect that PyTorch was seen to perform, and so needs no checking. It gives nothing.
    pub fn observed(&mut self, action: Action, span: Span) -> StatementId {
        self.push(action, Vec::new(), span);
        StatementId::new(self.program.statements.len() - 1)
    }

    /// What `declared` holds now, whatever is assigned to it later.
    pub fn read(&mut self, declared: DeclId, span: Span) -> LocalId {
        let ty = self.program[declared].ty.clone();
        self.push(Action::Read(declared), vec![ty], span)[0]
    }

    pub fn constant(&mut self, data: &Data, span: Span) -> Option<LocalId> {
        let TensorType { dtype, shape } = data.ty();
        self.collect("tensor", &span, within_limits(shape))?;
        let (name, first) = match shape.contains(&0) {
            true => ("zeros", shape.iter().copied().collect()),
            false => ("tensor", nested(shape, &mut data.scalars())),
        };
        Some(self.call(name, Arguments::new([first]).with("dtype", *dtype), span)?[0])
    }

    pub fn output(&mut self, name: &str, value: Arg, span: Span) {
        let name = Arc::from(name);
        let checked = claim(&mut self.saved, &name, &span).and_then(|()| match value {
            Arg::Tensor(value) => {
                self.scans.require_outside("cannot be an output")?;
                self.scans.require_visible(&Arguments::new([value.into()])).map(|()| Some(value))
            }
            Arg::Poison => Ok(None),
            _ => refuse!(Argument, "is an output, so it must be a tensor"),
        });
        if let Some(Some(value)) = self.collect(&name, &span, checked) {
            self.push(Action::Output { name, value }, vec![], span);
        }
    }

    /// Gives a local its name, unless it has one.
    pub fn name(&mut self, local: LocalId, name: &str) {
        self.program.locals[local.index()].name.get_or_insert_with(|| name.into());
    }

    /// Accepts a warning at the latest statement.
    pub fn allow(&mut self, code: Code) {
        if let Some(statement) = self.program.statements.last_mut()
            && !statement.allowed.contains(&code)
        {
            statement.allowed.push(code);
        }
    }

    /// While this is on, the result of every operation is detached. Returns the earlier setting.
    pub fn set_no_grad(&mut self, no_grad: bool) -> bool {
        std::mem::replace(&mut self.no_grad, no_grad)
    }

    fn claim_declared(&mut self, name: &Arc<str>, span: &Span) -> Result<()> {
        if is_literal(name) {
            refuse!(Argument, "is a value in `.gir`, so it cannot be a name");
        }
        claim(&mut self.declared, name, span)
    }

    fn passed_limit(&self) -> Option<String> {
        if self.program.statements.len() >= MAX_STATEMENTS {
            return Some(format!("the step has more than {MAX_STATEMENTS} operations"));
        }
        (self.primitives > MAX_NODES)
            .then(|| format!("the step has more than {MAX_NODES} primitives"))
    }

    fn result_types(
        &mut self,
        operation: &Operation,
        arguments: &Arguments,
    ) -> Result<Vec<TensorType>> {
        let scratch = self.scratch.get_mut().unwrap_or_else(PoisonError::into_inner);
        scratch.clear();
        let (tape, program) = (&*scratch, &self.program);
        let placeholders = Cell::new(0);
        let placeholder = |operand: Operand| {
            placeholders.update(|count| count + 1);
            let ty = program.ty(operand);
            tape.fill(ty.dtype, &ty.shape, 0.0)
        };
        let composed = operation.compose(tape, arguments, &placeholder)?;
        self.primitives += tape.graph().len() - placeholders.get();
        for (target, _) in composed.assigned {
            let Declaration { name, kind, requires_grad, .. } = &program[target];
            self.scans.require_outside(&format!("cannot assign `{name}`"))?;
            if *kind != DeclKind::State || *requires_grad {
                refuse!(
                    Argument,
                    "assigns `{name}`, which must be a state without `requires_grad`"
                );
            }
        }
        Ok(composed.results.iter().map(|result| result.ty()).collect())
    }

    fn push(&mut self, action: Action, types: Vec<TensorType>, span: Span) -> Results {
        let Program { statements, locals, .. } = &mut self.program;
        let statement = StatementId::new(statements.len());
        let results: Results =
            (locals.len()..locals.len() + types.len()).map(LocalId::new).collect();
        locals.extend(types.into_iter().map(|ty| Local { ty, name: None, statement }));
        statements.push(Statement { action, results: results.clone(), allowed: Vec::new(), span });
        results
    }

    fn collect<T>(&mut self, subject: &str, span: &Span, result: Result<T>) -> Option<T> {
        let place = |mistake: Box<Diagnostic>| {
            let message = format!("`{subject}` {}", mistake.message);
            self.report(Diagnostic { message, ..mistake.at(span.clone()) });
        };
        result.map_err(place).ok()
    }
}

fn unpoisoned(arguments: &Arguments) -> Option<()> {
    let mut clean = true;
    arguments.for_each_leaf(|arg| clean &= !matches!(arg, Arg::Poison));
    clean.then_some(())
}

fn claim(names: &mut FxHashMap<Arc<str>, Span>, name: &Arc<str>, span: &Span) -> Result<()> {
    let word =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
    if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        || !name.split('.').all(word)
    {
        refuse!(Argument, "is not a name: use letters, digits and `_`, in parts joined by dots");
    }
    match names.entry(name.clone()) {
        Entry::Occupied(first) => {
            let again = mistake(Code::DuplicateName, "is declared twice".into());
            Err(again.label(first.get().clone(), "first declared here").into())
        }
        Entry::Vacant(entry) => {
            entry.insert(span.clone());
            Ok(())
        }
    }
}

impl Declaration {
    pub fn validate(&self) -> Result<()> {
        let Self { kind, ty, requires_grad, init, .. } = self;
        within_limits(&ty.shape)?;
        if !ty.dtype.is_float() && (*requires_grad || *kind == DeclKind::Param) {
            refuse!(Type, "is {ty}, but only floats can have gradients");
        }
        init.as_ref().map_or(Ok(()), |init| init.check(ty))
    }
}

/// The next elements, as lists within lists.
fn nested(shape: &[usize], elements: &mut impl Iterator<Item = Scalar>) -> Arg {
    match shape.split_first() {
        None => elements.next().into(),
        Some((&size, inner)) => (0..size).map(|_| nested(inner, elements)).collect(),
    }
}
