//! A whole program as a layer.

use std::collections::HashMap;

use graphc_ir::program::{Action, Arg, Arguments, DeclKind, Declaration, Operand};

use super::{Module, part, scope};
use crate::trace::{self, Give, Given};
use crate::variable::Variable;
use crate::{Error, Param, Program, Result, State, Tensor};

/// A [`Program`] that only computes outputs from inputs, as a layer to call inside a step.
///
/// Its parameters and states become the layer's, so that it can be trained further. Their values
/// come from their initialisers or from [`Model::load_weights`](crate::Model::load_weights). It
/// runs as it was written, whether or not it is within [`eval`](super::eval).
#[derive(Clone, Debug)]
pub struct Loaded {
    program: Program,
    /// One for each of the program's declarations.
    parts: Vec<Part>,
    name: String,
}

#[derive(Clone, Debug)]
enum Part {
    Input,
    Param(Param),
    State(State),
}

impl Loaded {
    /// Puts `name` and a dot before the name of each variable, unless `name` is empty.
    ///
    /// It is an error if the program has a backward pass, or uses accumulators or optimizers.
    pub fn new(name: impl Into<String>, program: &Program) -> Result<Self> {
        let name = name.into();
        let trains = program.inner.statements.iter().find(|statement| {
            use Action::{Assign, Call, EndScan, Grad, Output, Read, Scan};
            !matches!(
                statement.action,
                Call { .. }
                    | Read(_)
                    | Output { .. }
                    | Grad { .. }
                    | Assign { .. }
                    | Scan(_)
                    | EndScan(_)
            )
        });
        if let Some(statement) = trains {
            let (effect, span) = (statement.action.name(), &statement.span);
            return Err(Error::usage(format!("a layer cannot hold the `{effect}` at {span}")));
        }
        let parts = program.inner.declarations.iter().map(|declared| {
            let name = part(&name, &declared.name).into();
            let variable = Variable(Declaration { name, ..declared.clone() }.into());
            match declared.kind {
                DeclKind::Input => Part::Input,
                DeclKind::Param => Part::Param(Param(variable)),
                DeclKind::State => Part::State(State(variable)),
            }
        });
        Ok(Self { program: program.clone(), parts: parts.collect(), name })
    }

    /// Its parameters, as [`Module::params`] gives them.
    pub fn params(&self) -> Vec<Param> {
        Module::params(self)
    }

    /// From the program's inputs to its outputs, both in the order that it lists them.
    ///
    /// An input may have another shape than was declared, if the program's operations allow it.
    #[must_use]
    #[track_caller]
    pub fn forward(&self, inputs: impl AsRef<[Tensor]>) -> Vec<Tensor> {
        let _scope = scope(&self.name);
        let program = &self.program.inner;
        let (expected, found) = (self.program.inputs().count(), inputs.as_ref().len());
        if found != expected {
            trace::shape_mistake(format!("the program takes {expected} inputs, and has {found}"));
        }
        let (mut inputs, mut values) = (inputs.as_ref().iter().copied(), Values::default());
        for (id, part) in program.declaration_ids().zip(&self.parts) {
            let given = match part {
                Part::Param(param) => param.give(),
                Part::State(state) => state.give(),
                Part::Input => match inputs.next() {
                    Some(input) if program[id].requires_grad => input.requires_grad().give(),
                    Some(input) => input.give(),
                    None => trace::poison().give(),
                },
            };
            values.0.insert(Operand::Declared(id), given);
        }
        let mut outputs = Vec::new();
        for statement in &program.statements {
            let (name, count) = (statement.action.name(), statement.results.len());
            let arguments = statement.action.arguments();
            let (positional, keywords) = values.translate(&arguments);
            let all: Vec<&dyn Give> = positional.iter().map(|given| given as &dyn Give).collect();
            let results = match statement.action {
                Action::Read(_) | Action::Output { .. } => vec![read(&positional[0])],
                Action::Assign { .. } => vec![trace::effect(name, &all, Vec::new())],
                _ => trace::call_for(count, name, &all, keywords),
            };
            if let Action::Output { .. } = statement.action {
                outputs.push(results[0]);
            }
            for (&local, result) in statement.results.iter().zip(results) {
                values.0.insert(Operand::Local(local), result.give());
            }
        }
        outputs
    }
}

impl Module for Loaded {
    fn parts(&self) -> Vec<&dyn Module> {
        let variables = self.parts.iter().filter_map(|part| match part {
            Part::Input => None,
            Part::Param(param) => Some(param as &dyn Module),
            Part::State(state) => Some(state as &dyn Module),
        });
        variables.collect()
    }
}

/// What each of the program's tensors has become in the step.
#[derive(Default)]
struct Values(HashMap<Operand, Given>);

impl Values {
    fn translate<'a>(&self, arguments: &'a Arguments) -> (Vec<Given>, Vec<(&'a str, Given)>) {
        let positional = arguments.positional.iter().map(|arg| self.given(arg));
        let keywords = arguments.keywords.iter().map(|(name, arg)| (&**name, self.given(arg)));
        (positional.collect(), keywords.collect())
    }

    fn given(&self, arg: &Arg) -> Given {
        match arg {
            Arg::Tensor(operand) => self.0[operand].clone(),
            Arg::List(items) => Given::List(items.iter().map(|item| self.given(item)).collect()),
            plain => Given::Plain(plain.clone()),
        }
    }
}

#[track_caller]
fn read(given: &Given) -> Tensor {
    match given {
        Given::Variable(variable) => trace::read(variable),
        Given::Tensor(tensor) => *tensor,
        _ => unreachable!("every operand stands for a tensor or a variable"),
    }
}
