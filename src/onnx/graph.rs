//! Drives the program's builder, and keeps beside it what is known at import.
//!
//! A call on small known tensors is computed at once by the interpreter, which is how shape
//! computations fold. Every stored or folded tensor is a declaration here; `finish` decides what
//! becomes of those that an output needs.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use graphc_compiler::interpret;
use graphc_ir::compose::Tape;
use graphc_ir::graph::{Op, Rule};
use graphc_ir::limits::{MAX_RANK, fits};
use graphc_ir::program::{Arg, Arguments, Builder, DeclKind, Declaration, Operand};
use graphc_ir::{DType, Data, Scalar, Span, TensorType, ops};

use super::Attempt;
use super::value::{Value, list, number_arg};

/// Bounds the time of an import, in primitives and in the names that nodes mention.
const MAX_WORK: usize = 2_000_000;
/// The most elements in a tensor that is computed at import.
const FOLDED: usize = 4096;
/// The same once [`MAX_FOLDED`] elements have been computed, or if a variable is read. It is enough
/// for shapes and settings.
const ALWAYS_FOLDED: usize = 64;
const MAX_FOLDED: usize = 1 << 22;
/// Operations whose last two arguments may each be a number.
const TAKE_NUMBERS: [&str; 13] = [
    "add", "sub", "mul", "div", "pow", "maximum", "minimum", "eq", "lt", "le", "gt", "ge", "where",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Input,
    Param,
    State,
    Constant,
}

/// What the builder does not hold of a declaration.
#[derive(Clone)]
pub(super) struct Declared {
    pub role: Role,
    pub name: Option<String>,
}

#[derive(Default)]
pub(super) struct Graph {
    pub builder: RefCell<Builder>,
    /// One for each of the builder's declarations.
    pub declared: RefCell<Vec<Declared>>,
    /// What tensors hold before any training, where that is known.
    pub known: RefCell<HashMap<Operand, Arc<Data>>>,
    /// The node that is being translated.
    pub span: RefCell<Span>,
    /// The states that stand for parameters which a batch norm reads as its statistics.
    statistics: RefCell<HashMap<Operand, Operand>>,
    work: Cell<usize>,
    folded: Cell<usize>,
}

impl Graph {
    pub fn value(&self, operand: Operand) -> Value<'_> {
        Value { graph: self, operand }
    }

    pub fn tensor(&self, arg: &Arg) -> Option<Value<'_>> {
        match *arg {
            Arg::Tensor(operand) => Some(self.value(operand)),
            _ => None,
        }
    }

    pub fn spend(&self, work: usize) -> Attempt<()> {
        self.work.update(|done| done.saturating_add(work));
        if self.work.get() > MAX_WORK {
            refuse!("the model has too many operations");
        }
        Ok(())
    }

    pub fn input(&self, ty: TensorType) -> Attempt<Value<'_>> {
        self.declare(Role::Input, ty)
    }

    pub fn stored(&self, role: Role, data: impl Into<Arc<Data>>) -> Attempt<Value<'_>> {
        let data = data.into();
        let value = self.declare(role, data.ty().clone())?;
        self.known.borrow_mut().insert(value.operand, data);
        Ok(value)
    }

    pub fn constant(&self, data: Data) -> Attempt<Value<'_>> {
        self.stored(Role::Constant, data)
    }

    /// A state in the place of a parameter. An exporter may have merged it with an equal weight,
    /// which stays a parameter.
    pub fn statistic<'g>(&'g self, value: Value<'g>) -> Attempt<Value<'g>> {
        let (Some(Role::Param), Some(data)) = (value.role(), value.data()) else {
            return Ok(value);
        };
        if let Some(&state) = self.statistics.borrow().get(&value.operand) {
            return Ok(self.value(state));
        }
        let state = self.stored(Role::State, data)?;
        value.name().inspect(|name| state.suggest_name(name));
        self.statistics.borrow_mut().insert(value.operand, state.operand);
        Ok(state)
    }

    pub fn scalar(&self, value: Scalar) -> Attempt<Value<'_>> {
        self.constant(Data::filled(&[], value))
    }

    pub fn vector(&self, dtype: DType, elements: Vec<Scalar>) -> Attempt<Value<'_>> {
        self.spend(elements.len() / ALWAYS_FOLDED)?;
        self.constant(Data::from_scalars(TensorType::new(dtype, &[elements.len()]), elements))
    }

    pub fn indices(&self, indices: impl IntoIterator<Item = i64>) -> Attempt<Value<'_>> {
        self.vector(DType::I64, indices.into_iter().map(Scalar::I64).collect())
    }

    pub fn call(&self, name: &'static str, mut arguments: Arguments) -> Attempt<Value<'_>> {
        if TAKE_NUMBERS.contains(&name) {
            self.inline_number(name, &mut arguments.positional);
        }
        let mut operands = Vec::new();
        arguments.for_each_operand(|operand| operands.push(self.value(operand)));
        let is_constant = operands.iter().all(|operand| operand.is_constant());
        let limit =
            if is_constant && self.folded.get() < MAX_FOLDED { FOLDED } else { ALWAYS_FOLDED };
        let is_known =
            |operand: &Value| operand.data().is_some_and(|data| span(data.ty()) <= limit);
        let data =
            if operands.iter().all(is_known) { self.fold(name, &arguments, limit)? } else { None };
        match data {
            Some(data) if is_constant => self.constant(data),
            _ => {
                let result = self.record(name, arguments)?[0];
                self.known.borrow_mut().extend(data.map(|data| (result.operand, Arc::new(data))));
                Ok(result)
            }
        }
    }

    /// `body` takes the carries and a row of each of `xs`. It gives the next carries and then its
    /// outputs, and the scan's results are in that order too.
    pub fn scan<'g>(
        &'g self,
        carry: &[Value<'g>],
        xs: &[Value<'g>],
        reverse: bool,
        body: impl FnOnce(&[Value<'g>], &[Value<'g>]) -> Attempt<Vec<Value<'g>>>,
    ) -> Attempt<Vec<Value<'g>>> {
        let arguments = Arguments::new([list(carry), list(xs)]).with("reverse", reverse);
        let given = self.record("scan", arguments)?;
        let results = body(&given[..carry.len()], &given[carry.len()..])?;
        let (next, ys) = results.split_at(carry.len().min(results.len()));
        self.record("end_scan", Arguments::new([list(next), list(ys)]))
    }

    pub fn record(&self, name: &str, arguments: Arguments) -> Attempt<Vec<Value<'_>>> {
        self.spend(1)?;
        let (builder, span) = (&mut *self.builder.borrow_mut(), self.span.borrow().clone());
        let results = builder.call(name, arguments, span).ok_or_else(|| last_mistake(builder))?;
        Ok(results.into_iter().map(|local| self.value(Operand::Local(local))).collect())
    }

    /// The result of a call on known tensors, unless it is wrong, random or would take long.
    fn fold(&self, name: &str, arguments: &Arguments, limit: usize) -> Attempt<Option<Data>> {
        let tape = Tape::default();
        let read = |operand| tape.literal(Data::clone(&self.known.borrow()[&operand]));
        let result = match ops::find(name).expect(name).compose(&tape, arguments, &read) {
            Ok(composed) if composed.assigned.is_empty() => composed.results[0].value,
            _ => return Ok(None),
        };
        let mut primitives = tape.into_graph();
        self.spend(primitives.len())?;
        primitives.outputs.push((name.into(), result));
        let nodes = || primitives.values().map(|value| &primitives[value]);
        let is_quick = nodes().all(|node| {
            span(&node.ty) <= limit
                && !matches!(node.op, Op::Slot(_) | Op::Einsum(_) | Op::Conv(..))
        });
        if !is_quick {
            return Ok(None);
        }
        self.folded.update(|done| done + nodes().map(|node| span(&node.ty)).sum::<usize>());
        match interpret::run(&primitives, &[]) {
            Ok(mut outcome) => Ok(outcome.outputs.pop()),
            Err(failure) => match primitives.checks[failure.check].rule {
                Rule::Never(what) => refuse!("`{name}` {what}"),
                _ => refuse!("the index {} is out of range", failure.element),
            },
        }
    }

    /// Writes a constant of one element as a number, where that changes no type.
    fn inline_number(&self, name: &str, positional: &mut [Arg]) {
        let [.., left, right] = positional else { return };
        let (Some(a), Some(b)) = (self.tensor(left), self.tensor(right)) else { return };
        let number = |x: Value, other: Value| {
            let suits = x.dtype() == other.dtype() && x.rank() <= other.rank();
            x.single().filter(|_| suits).map(number_arg)
        };
        match (number(a, b), number(b, a)) {
            // Integers can be raised to a negative power only by a tensor.
            (_, Some(Arg::Int(..0))) if name == "pow" => {}
            (_, Some(number)) => *right = number,
            (Some(number), None) => *left = number,
            (None, None) => {}
        }
    }

    fn declare(&self, role: Role, ty: TensorType) -> Attempt<Value<'_>> {
        if ty.rank() > MAX_RANK || !fits(&ty.shape) {
            refuse!("{ty} is past the limits of {MAX_RANK} axes and 2^40 elements");
        }
        self.spend(1)?;
        let (builder, declared) =
            (&mut *self.builder.borrow_mut(), &mut *self.declared.borrow_mut());
        let id = builder.declare(Declaration {
            name: format!("d{}", declared.len()).into(),
            kind: DeclKind::State,
            ty,
            requires_grad: false,
            init: None,
            span: self.span.borrow().clone(),
        });
        declared.push(Declared { role, name: None });
        Ok(self.value(Operand::Declared(id.ok_or_else(|| last_mistake(builder))?)))
    }
}

fn last_mistake(builder: &Builder) -> String {
    builder.mistakes().last().expect("a call that fails reports why").message.clone()
}

/// The elements, counting an empty axis as one: the interpreter still walks the other axes.
fn span(ty: &TensorType) -> usize {
    ty.shape.iter().fold(1, |count, &size| count.saturating_mul(size.max(1)))
}
