//! Turns calls on handles into calls on a program builder.

use std::collections::HashMap;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use graphc_ir::diagnostic::{Code, Diagnostic};
use graphc_ir::program::{Arg, Arguments, Builder, DeclId, DeclKind, Declaration};
use graphc_ir::program::{LocalId, Operand, OptimizerId, Program};
use graphc_ir::{Data, Language, Span, SpanData, TensorType};

use super::scopes::Scopes;
use super::{Give, Given};
use crate::Tensor;
use crate::optim::Optimizer;
use crate::variable::Variable;

type Caller = &'static Location<'static>;

/// Tells one run of a step's closure from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceId(u64);

/// What a variable stands for as an argument.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// Its value, which freezing detaches.
    Read,
    /// The variable itself, or its accumulator.
    Name,
}

pub struct Recorder {
    pub scopes: Scopes,
    id: TraceId,
    builder: Builder,
    files: HashMap<&'static str, Arc<str>>,
    /// By address. Each is held, so that no other takes its address. `None` after a mistake.
    variables: HashMap<usize, (Variable, Option<DeclId>)>,
    optimizers: HashMap<usize, (Optimizer, Option<OptimizerId>)>,
    /// The parameter that each of these locals was read from.
    param_reads: HashMap<LocalId, DeclId>,
}

impl Recorder {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            scopes: Scopes::default(),
            id: TraceId(NEXT.fetch_add(1, Ordering::Relaxed)),
            builder: Builder::new(),
            files: HashMap::new(),
            variables: HashMap::new(),
            optimizers: HashMap::new(),
            param_reads: HashMap::new(),
        }
    }

    pub fn finish(mut self, results: &[Tensor], at: Caller) -> Result<Program, Vec<Diagnostic>> {
        for (index, &result) in results.iter().enumerate() {
            self.output(&format!("result{index}"), result, at);
        }
        self.builder.finish()
    }

    /// Declares the next argument. All of them come before any other declaration.
    pub fn input(&mut self, ty: &TensorType, at: Caller) -> Tensor {
        let declaration = Declaration {
            name: format!("arg{}", self.builder.program().declarations.len()).into(),
            kind: DeclKind::Input,
            ty: ty.clone(),
            requires_grad: false,
            init: None,
            span: self.span(at),
        };
        let declared = self.builder.declare(declaration);
        self.tensor(declared.map(Operand::Declared), at)
    }

    /// The results, or none after a mistake.
    pub fn call(
        &mut self,
        name: &str,
        positional: &[&dyn Give],
        keywords: &[(&str, Given)],
        variables: Use,
        at: Caller,
    ) -> Vec<Tensor> {
        let positional: Vec<Given> = positional.iter().map(|argument| argument.give()).collect();
        let arguments = self.arguments(&positional, keywords, variables, at);
        let span = self.span(at);
        self.builder.set_no_grad(self.scopes.no_grad);
        let Some(results) = self.builder.call(name, arguments, span) else { return Vec::new() };
        self.scopes.allowed.iter().for_each(|&code| self.builder.allow(code));
        results.iter().map(|&local| self.tensor(Some(Operand::Local(local)), at)).collect()
    }

    pub fn read(&mut self, variable: &Variable, at: Caller) -> Tensor {
        let operand = self.variable(variable, Use::Read, at).map(|operand| match operand {
            Operand::Declared(declared) => {
                let span = self.span(at);
                let local = self.builder.read(declared, span);
                if self.builder.program()[declared].kind == DeclKind::Param {
                    self.param_reads.insert(local, declared);
                }
                Operand::Local(local)
            }
            detached @ Operand::Local(_) => detached,
        });
        self.tensor(operand, at)
    }

    pub fn whole_param(&self, tensor: Tensor) -> Tensor {
        match tensor.operand.filter(|_| tensor.trace == Some(self.id)) {
            Some(Operand::Local(local)) if let Some(&param) = self.param_reads.get(&local) => {
                Tensor { operand: Some(Operand::Declared(param)), ..tensor }
            }
            _ => tensor,
        }
    }

    pub fn constant(&mut self, data: &Data, at: Caller) -> Tensor {
        let span = self.span(at);
        let local = self.builder.constant(data, span);
        self.tensor(local.map(Operand::Local), at)
    }

    pub fn name(&mut self, tensor: Tensor, name: &str, at: Caller) {
        if let Some(Operand::Local(local)) = self.operand(tensor, at) {
            self.builder.name(local, name);
        }
    }

    pub fn output(&mut self, name: &str, tensor: Tensor, at: Caller) {
        let (value, span) = (self.operand(tensor, at), self.span(at));
        self.builder.output(name, value.map_or(Arg::Poison, Arg::Tensor), span);
    }

    pub fn report(&mut self, code: Code, at: Caller, message: String) {
        let mistake = Diagnostic::new(code, self.span(at), message);
        self.builder.report(mistake);
    }

    pub fn tensor(&self, operand: Option<Operand>, made_at: Caller) -> Tensor {
        Tensor { trace: Some(self.id), operand, made_at }
    }

    pub fn type_of(&self, tensor: Tensor) -> Option<TensorType> {
        let operand = tensor.operand.filter(|_| tensor.trace == Some(self.id))?;
        Some(self.builder.program().ty(operand).clone())
    }

    fn span(&mut self, at: Caller) -> Span {
        let file = self.files.entry(at.file()).or_insert_with(|| at.file().into()).clone();
        let module = self.scopes.module.clone();
        Span::new(SpanData {
            file,
            line: at.line(),
            column: at.column(),
            module,
            language: Language::Rust,
            ..SpanData::default()
        })
    }

    fn arguments(
        &mut self,
        positional: &[Given],
        keywords: &[(&str, Given)],
        variables: Use,
        at: Caller,
    ) -> Arguments {
        let mut resolve = |given| self.resolve(given, variables, at);
        Arguments {
            positional: positional.iter().map(&mut resolve).collect(),
            keywords: keywords
                .iter()
                .map(|(name, given)| (Arc::from(*name), resolve(given)))
                .collect(),
        }
    }

    fn resolve(&mut self, given: &Given, variables: Use, at: Caller) -> Arg {
        let resolved = match given {
            Given::Plain(plain) => Some(plain.clone()),
            Given::Tensor(tensor) => self.operand(*tensor, at).map(Arg::Tensor),
            Given::Variable(variable) => self.variable(variable, variables, at).map(Arg::Tensor),
            Given::Optimizer(optimizer) => self.optimizer(optimizer, at).map(Arg::Optimizer),
            Given::List(items) => {
                Some(items.iter().map(|item| self.resolve(item, variables, at)).collect())
            }
        };
        resolved.unwrap_or(Arg::Poison)
    }

    fn operand(&mut self, tensor: Tensor, at: Caller) -> Option<Operand> {
        if tensor.trace == Some(self.id) {
            return tensor.operand;
        }
        let place = match tensor.trace {
            Some(_) => "in another step, or in an earlier trace of this one",
            None => "outside any step",
        };
        let made_at = Span::new(SpanData {
            module: None,
            ..Span::unwrap_or_clone(self.span(tensor.made_at))
        });
        let message = format!("this uses a tensor that was made {place}");
        let mistake = Diagnostic::new(Code::Argument, self.span(at), message)
            .label(made_at, "made here")
            .help("compute it inside this step, so that it follows the parameters as they learn")
            .help("or keep it in a `State`, or pass it as an argument");
        self.builder.report(mistake);
        None
    }

    fn variable(&mut self, variable: &Variable, using: Use, at: Caller) -> Option<Operand> {
        let entry = self.variables.entry(Arc::as_ptr(&variable.0).addr());
        let declare = || (variable.clone(), self.builder.declare(variable.declaration()));
        let declared = Operand::Declared(entry.or_insert_with(declare).1?);
        let name = &variable.0.name;
        if using == Use::Name || !self.scopes.frozen.iter().any(|names| names.contains(name)) {
            return Some(declared);
        }
        let span = self.span(at);
        let detached = self.builder.call("detach", Arguments::new([declared.into()]), span)?;
        Some(Operand::Local(detached[0]))
    }

    fn optimizer(&mut self, optimizer: &Optimizer, at: Caller) -> Option<OptimizerId> {
        let (described, address) = (&optimizer.0, Arc::as_ptr(&optimizer.0).addr());
        if let Some(&(_, known)) = self.optimizers.get(&address) {
            return known;
        }
        let groups = (described.groups.iter())
            .map(|group| self.arguments(&[group.params.give()], &group.keywords(), Use::Name, at))
            .collect();
        let span = described.span.clone();
        let id = self.builder.optimizer(&described.name, described.algorithm, groups, span);
        self.optimizers.insert(address, (optimizer.clone(), id));
        id
    }
}
