//! Turns what the outputs need of a [`Graph`] into `.gir` text and weights.

use std::collections::HashMap;
use std::sync::Arc;

use graphc_ir::program::{Arg, Arguments, Builder, DeclKind, Declaration};
use graphc_ir::{Data, Span, text};

use super::Attempt;
use super::boundary::Named;
use super::graph::{Graph, Role, Source};
use super::names::{Names, legal};
use super::value::{Value, list, number_arg};

/// A constant with more elements goes with the weights, as a state.
const SPELLED_OUT: usize = 16;

pub struct Written {
    pub text: String,
    pub weights: HashMap<String, Arc<Data>>,
}

pub fn write(graph: &Graph, inputs: &Named, outputs: &Named) -> Attempt<Written> {
    let mut names = Names::default();
    let wanted: Vec<_> = inputs.iter().chain(outputs).map(|(name, _)| *name).collect();
    let mut input_names = names.claim_all(&wanted);
    let output_names = input_names.split_off(inputs.len());
    let readers = graph.readers(outputs.iter().map(|(_, value)| *value));
    let written = vec![None; readers.len()];
    let mut writer = Writer { builder: Builder::new(), names, written, weights: HashMap::new() };

    for (name, &(_, input)) in input_names.iter().zip(inputs) {
        writer.written[input.index] = Some(writer.declare(name, DeclKind::Input, input));
    }
    // In this order operands are written already, but for the few that fusion made.
    let is_call = |value: &Value| matches!(value.entry().source, Source::Call(..));
    for value in graph.values().filter(|value| readers[value.index] > 0).filter(is_call) {
        writer.value(value);
    }
    for (name, &(_, output)) in output_names.iter().zip(outputs) {
        let value = writer.value(output);
        writer.builder.output(name, value, Span::default());
    }
    let program = writer.builder.finish().map_err(|mistakes| mistakes[0].message.clone())?;
    Ok(Written { text: text::print(&program), weights: writer.weights })
}

struct Writer {
    builder: Builder,
    names: Names,
    written: Vec<Option<Arg>>,
    weights: HashMap<String, Arc<Data>>,
}

impl Writer {
    fn value(&mut self, value: Value) -> Arg {
        if let Some(written) = &self.written[value.index] {
            return written.clone();
        }
        let written = match &value.entry().source {
            Source::Input => unreachable!("inputs are declared first"),
            Source::Variable(Role::Param) => self.variable(DeclKind::Param, value),
            Source::Variable(Role::State) => self.variable(DeclKind::State, value),
            Source::Constant => self.constant(value),
            Source::Call(name, arguments) => self.call(name, arguments, value),
        };
        self.written[value.index].insert(written).clone()
    }

    fn call(&mut self, name: &str, arguments: &Arguments, value: Value) -> Arg {
        let mut arguments = arguments.clone();
        let keywords = arguments.keywords.iter_mut().map(|(_, arg)| arg);
        for arg in arguments.positional.iter_mut().chain(keywords) {
            self.substitute(arg, value.graph);
        }
        let Some(results) = self.builder.call(name, arguments, Span::default()) else {
            return Arg::Poison;
        };
        if let Some(name) = value.name() {
            self.builder.name(results[0], &legal(&name));
        }
        results[0].into()
    }

    fn substitute(&mut self, arg: &mut Arg, graph: &Graph) {
        match arg {
            Arg::Tensor(operand) => *arg = self.value(graph.value(*operand)),
            Arg::List(items) => items.iter_mut().for_each(|item| self.substitute(item, graph)),
            _ => {}
        }
    }

    fn constant(&mut self, value: Value) -> Arg {
        let data = value.data().expect("a constant is known");
        let first = data.scalars().next();
        let local = match first.filter(|&first| data.scalars().all(|other| other == first)) {
            Some(only) => {
                let arguments = Arguments::new([list(&value.shape()), number_arg(only)]);
                let arguments = arguments.with("dtype", value.dtype());
                self.builder.call("full", arguments, Span::default()).map(|results| results[0])
            }
            None if value.elements() > SPELLED_OUT => return self.variable(DeclKind::State, value),
            None => self.builder.constant(&data, Span::default()),
        };
        local.map_or(Arg::Poison, Arg::from)
    }

    fn variable(&mut self, kind: DeclKind, value: Value) -> Arg {
        let name = self.names.claim(value.name().as_deref().unwrap_or("constant"));
        let declared = self.declare(&name, kind, value);
        self.weights.insert(name, value.data().expect("a variable is stored"));
        declared
    }

    fn declare(&mut self, name: &str, kind: DeclKind, value: Value) -> Arg {
        let declared = self.builder.declare(Declaration {
            name: name.into(),
            kind,
            ty: value.ty(),
            requires_grad: kind == DeclKind::Param,
            init: None,
            span: Span::default(),
        });
        declared.map_or(Arg::Poison, Arg::from)
    }
}
