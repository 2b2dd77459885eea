//! Keeps of the translated program what its outputs need, with the layers that the exporter spelled
//! out put back together, and with ONNX's names.

use std::collections::HashMap;
use std::sync::Arc;

use graphc_ir::program::{
    Action, Arg, Arguments, Builder, DeclKind, Declaration, LocalId, Operand, Statement,
};
use graphc_ir::recognise::{Call, Recognised};
use graphc_ir::{Data, Program, Span, TensorType};

use super::Attempt;
use super::boundary::Named;
use super::graph::{Graph, Role};
use super::linear::{self, Restored};
use super::names::Names;
use super::value::{Value, list, number_arg};

/// A constant with more elements goes with the weights, as a state.
const SPELLED_OUT: usize = 16;

pub struct Finished {
    /// It gives no variable a value.
    pub program: Program,
    pub weights: HashMap<Arc<str>, Arc<Data>>,
}

pub fn finish(graph: &Graph, inputs: &Named, outputs: &Named) -> Attempt<Finished> {
    let draft = graph.builder.borrow();
    let draft = draft.program();
    let found = Recognised::find(draft, true);
    let mut writer = Writer {
        graph,
        draft,
        found: &found,
        restored: Restored::new(),
        builder: Builder::new(),
        names: Names::default(),
        claimed: HashMap::new(),
        written: HashMap::new(),
        weights: HashMap::new(),
    };
    writer.restored = linear::restore(graph, draft, &found, &writer.readers(outputs));

    let wanted: Vec<_> = inputs.iter().chain(outputs).map(|(name, _)| *name).collect();
    let mut input_names = writer.names.claim_all(&wanted);
    let output_names = input_names.split_off(inputs.len());
    for (name, &(_, input)) in input_names.iter().zip(inputs) {
        let declared = writer.declare(name, DeclKind::Input, input.ty(), draft.span(input.operand));
        writer.written.insert(input.operand, declared);
    }
    let readers = writer.readers(outputs);
    // A parameter keeps its name, though a statistic that was merged with it has the same.
    for operand in draft.declaration_ids().map(Operand::Declared) {
        let value = graph.value(operand);
        if let (true, Some(Role::Param), Some(name)) =
            (readers.contains_key(&operand), value.role(), value.name())
        {
            writer.claimed.insert(operand, writer.names.claim(&name));
        }
    }
    // In this order operands are written already, but for the few that stand inside a layer.
    let locals = (0..draft.locals.len()).map(|index| Operand::Local(LocalId::new(index)));
    for local in locals.filter(|local| readers.contains_key(local)) {
        writer.value(local, draft.span(local));
    }
    for (name, &(_, output)) in output_names.iter().zip(outputs) {
        let span = draft.span(output.operand);
        let value = writer.value(output.operand, span);
        writer.builder.output(name, value, span.clone());
    }
    let program = writer.builder.finish().map_err(|mistakes| mistakes[0].message.clone())?;
    Ok(Finished { program, weights: writer.weights })
}

struct Writer<'a> {
    graph: &'a Graph,
    draft: &'a Program,
    found: &'a Recognised<'a>,
    restored: Restored,
    builder: Builder,
    names: Names,
    claimed: HashMap<Operand, String>,
    written: HashMap<Operand, Arg>,
    weights: HashMap<Arc<str>, Arc<Data>>,
}

impl<'a> Writer<'a> {
    /// `None` for a tensor that is stored.
    fn call_of(&self, operand: Operand) -> Option<Call> {
        let Operand::Local(local) = operand else { return None };
        let own = || match &self.draft[self.draft[local].statement].action {
            Action::Call { operation, arguments } => Some((*operation, arguments.clone())),
            _ => None,
        };
        self.found.replacement(local).or_else(own).filter(|_| !self.restored.contains_key(&operand))
    }

    /// The `scan` or `end_scan` that gives a tensor.
    fn scan_of(&self, operand: Operand) -> Option<&'a Statement> {
        let Operand::Local(local) = operand else { return None };
        let statement = &self.draft[self.draft.locals.get(local.index())?.statement];
        matches!(statement.action, Action::Scan(_) | Action::EndScan(_)).then_some(statement)
    }

    /// How often each tensor is read on the way to `outputs`, counting those.
    fn readers(&self, outputs: &Named) -> HashMap<Operand, usize> {
        let mut readers = HashMap::new();
        let mut pending: Vec<_> = outputs.iter().map(|(_, value)| value.operand).collect();
        while let Some(operand) = pending.pop() {
            let count = readers.entry(operand).or_default();
            *count += 1;
            if *count == 1
                && let Some((_, arguments)) = self.call_of(operand)
            {
                arguments.for_each_operand(|operand| pending.push(operand));
            } else if let (1, Some(Statement { action, .. })) = (*count, self.scan_of(operand)) {
                action.arguments().for_each_operand(|operand| pending.push(operand));
                if let Action::EndScan(end) = action {
                    pending.push(Operand::Local(self.draft[end.start].results[0]));
                }
            }
        }
        readers
    }

    /// `span` is that of its first reader, or its own.
    fn value(&mut self, operand: Operand, span: &Span) -> Arg {
        if let Some(written) = self.written.get(&operand) {
            return written.clone();
        }
        if let Some(statement) = self.scan_of(operand) {
            self.scan(statement);
            return self.written.get(&operand).cloned().unwrap_or(Arg::Poison);
        }
        let written = match (self.call_of(operand), self.restored.get(&operand).cloned()) {
            (Some(call), _) => self.call(call, operand, span),
            (None, Some((name, data))) => {
                let name = self.names.claim(&name);
                self.variable(name, DeclKind::Param, data, span)
            }
            (None, None) => self.stored(self.graph.value(operand), span),
        };
        self.written.insert(operand, written.clone());
        written
    }

    /// Writes the start or the end of a scan, with all its results.
    fn scan(&mut self, Statement { action, results, span, .. }: &Statement) {
        let mut arguments = action.arguments().into_owned();
        arguments.positional.iter_mut().for_each(|arg| self.substitute(arg, span));
        let written = self.builder.call(action.name(), arguments, span.clone()).unwrap_or_default();
        let program = self.builder.program();
        if let Some(Action::EndScan(end)) = program.statements.last().map(|last| &last.action) {
            // A constant that the body was the first to read has to be written again after it.
            self.written.retain(|_, arg| {
                !matches!(*arg, Arg::Tensor(Operand::Local(local)) if program[local].statement >= end.start)
            });
        }
        for (&old, new) in results.iter().zip(written) {
            self.draft[old].name.as_ref().inspect(|name| self.builder.name(new, name));
            self.written.insert(Operand::Local(old), new.into());
        }
    }

    fn call(&mut self, (operation, mut arguments): Call, result: Operand, span: &Span) -> Arg {
        let keywords = arguments.keywords.iter_mut().map(|(_, arg)| arg);
        for arg in arguments.positional.iter_mut().chain(keywords) {
            self.substitute(arg, span);
        }
        let Some(results) = self.builder.call(operation.name, arguments, span.clone()) else {
            return Arg::Poison;
        };
        if let Operand::Local(local) = result
            && let Some(name) =
                self.draft.locals.get(local.index()).and_then(|own| own.name.as_ref())
        {
            self.builder.name(results[0], name);
        }
        results[0].into()
    }

    fn substitute(&mut self, arg: &mut Arg, span: &Span) {
        match arg {
            Arg::Tensor(operand) => *arg = self.value(*operand, span),
            Arg::List(items) => items.iter_mut().for_each(|item| self.substitute(item, span)),
            _ => {}
        }
    }

    fn stored(&mut self, value: Value, span: &Span) -> Arg {
        let data = value.data().expect("inputs are declared first, and all else is known");
        if value.is_constant() {
            let first = data.scalars().next();
            if let Some(only) = first.filter(|&first| data.scalars().all(|other| other == first)) {
                let arguments = Arguments::new([list(&value.shape()), number_arg(only)]);
                let filled =
                    self.builder.call("full", arguments.with("dtype", value.dtype()), span.clone());
                return filled.map_or(Arg::Poison, |results| results[0].into());
            }
            if value.elements() <= SPELLED_OUT {
                return self.builder.constant(&data, span.clone()).map_or(Arg::Poison, Arg::from);
            }
        }
        let kind =
            if value.role() == Some(Role::Param) { DeclKind::Param } else { DeclKind::State };
        let claim = || self.names.claim(value.name().as_deref().unwrap_or("constant"));
        let name = self.claimed.remove(&value.operand).unwrap_or_else(claim);
        self.variable(name, kind, data, span)
    }

    fn variable(&mut self, name: String, kind: DeclKind, data: Arc<Data>, span: &Span) -> Arg {
        let declared = self.declare(&name, kind, data.ty().clone(), span);
        self.weights.insert(name.into(), data);
        declared
    }

    fn declare(&mut self, name: &str, kind: DeclKind, ty: TensorType, span: &Span) -> Arg {
        let (name, requires_grad, span) = (name.into(), kind == DeclKind::Param, span.clone());
        let declared =
            self.builder.declare(Declaration { name, kind, ty, requires_grad, init: None, span });
        declared.map_or(Arg::Poison, Arg::from)
    }
}
