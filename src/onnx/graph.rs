//! The model as calls of graphc's operations, before it becomes a program.
//!
//! Every call is typed by the operation's own rules. One on small known tensors is computed at
//! once by the interpreter, which is how shape computations fold.

use std::cell::{Cell, Ref, RefCell};
use std::sync::Arc;

use graphc_compiler::interpret;
use graphc_ir::compose::Tape;
use graphc_ir::graph::Op;
use graphc_ir::limits::{MAX_RANK, fits};
use graphc_ir::program::{Arg, Arguments, Operand};
use graphc_ir::{DType, Data, Scalar, TensorType, ops};

use super::Attempt;
use super::value::{Value, number_arg};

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
    Param,
    State,
}

#[derive(Clone)]
pub(super) enum Source {
    Input,
    Variable(Role),
    Constant,
    /// A tensor argument is a local whose number is that of an entry.
    Call(&'static str, Arguments),
}

pub(super) struct Entry {
    pub ty: TensorType,
    pub source: Source,
    /// What it holds before any training, if that is known.
    pub data: Option<Arc<Data>>,
    pub name: Option<String>,
}

#[derive(Default)]
pub(super) struct Graph {
    pub entries: RefCell<Vec<Entry>>,
    work: Cell<usize>,
    folded: Cell<usize>,
}

impl Graph {
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value<'_>> {
        (0..self.entries.borrow().len()).map(|index| Value { graph: self, index })
    }

    pub fn entry(&self, index: usize) -> Ref<'_, Entry> {
        Ref::map(self.entries.borrow(), |entries| &entries[index])
    }

    pub fn value(&self, operand: Operand) -> Value<'_> {
        let Operand::Local(local) = operand else { unreachable!("every entry is a local") };
        Value { graph: self, index: local.index() }
    }

    pub fn tensor(&self, arg: &Arg) -> Option<Value<'_>> {
        match *arg {
            Arg::Tensor(operand) => Some(self.value(operand)),
            _ => None,
        }
    }

    /// How often each value is read on the way to `outputs`, counting those.
    pub fn readers<'g>(&'g self, outputs: impl Iterator<Item = Value<'g>>) -> Vec<usize> {
        let mut readers = vec![0; self.entries.borrow().len()];
        let mut pending: Vec<_> = outputs.collect();
        while let Some(value) = pending.pop() {
            readers[value.index] += 1;
            if let (1, Source::Call(_, arguments)) = (readers[value.index], &value.entry().source) {
                arguments.for_each_operand(|operand| pending.push(self.value(operand)));
            }
        }
        readers
    }

    pub fn spend(&self, work: usize) -> Attempt<()> {
        self.work.update(|done| done.saturating_add(work));
        if self.work.get() > MAX_WORK {
            refuse!("the model has too many operations");
        }
        Ok(())
    }

    pub fn input(&self, ty: TensorType) -> Attempt<Value<'_>> {
        self.push(ty, Source::Input, None)
    }

    pub fn variable(&self, role: Role, data: Data) -> Attempt<Value<'_>> {
        self.push(data.ty().clone(), Source::Variable(role), Some(data))
    }

    pub fn constant(&self, data: Data) -> Attempt<Value<'_>> {
        self.push(data.ty().clone(), Source::Constant, Some(data))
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
            self.inline_number(&mut arguments.positional);
        }
        let mut operands = Vec::new();
        arguments.for_each_operand(|operand| operands.push(self.value(operand)));
        let is_constant = operands.iter().all(|operand| operand.is_constant());
        let limit =
            if is_constant && self.folded.get() < MAX_FOLDED { FOLDED } else { ALWAYS_FOLDED };
        let is_known =
            |operand: &Value| operand.data().is_some_and(|data| span(data.ty()) <= limit);
        let is_known = operands.iter().all(is_known);

        let tape = Tape::default();
        let read = |operand| {
            let Entry { ty, data, .. } = &*self.value(operand).entry();
            match data {
                Some(data) if is_known => tape.literal(Data::clone(data)),
                _ => tape.fill(ty.dtype, &ty.shape, 0.0),
            }
        };
        let operation = ops::find(name).expect(name);
        let composed = operation.compose(&tape, &arguments, &read);
        let result =
            composed.map_err(|mistake| format!("`{name}` {}", mistake.message))?.results[0];
        let (ty, result) = (result.ty(), result.value);
        let mut primitives = tape.into_graph();
        self.spend(primitives.len())?;
        primitives.outputs.push((name.into(), result));

        let data = if is_known { self.fold(&primitives, limit)? } else { None };
        let is_folded = is_constant && data.is_some();
        self.push(
            ty,
            if is_folded { Source::Constant } else { Source::Call(name, arguments) },
            data,
        )
    }

    /// The output, unless it is random or would take long.
    fn fold(&self, primitives: &graphc_ir::Graph, limit: usize) -> Attempt<Option<Data>> {
        let nodes = || primitives.values().map(|value| &primitives[value]);
        let is_quick = nodes().all(|node| {
            span(&node.ty) <= limit
                && !matches!(node.op, Op::Slot(_) | Op::Einsum(_) | Op::Conv(..))
        });
        if !is_quick {
            return Ok(None);
        }
        self.folded.update(|done| done + nodes().map(|node| span(&node.ty)).sum::<usize>());
        match interpret::run(primitives, &[]) {
            Ok(mut outcome) => Ok(outcome.outputs.pop()),
            Err(failure) => refuse!("the index {} is out of range", failure.element),
        }
    }

    /// Writes a constant of one element as a number, where that changes no type.
    fn inline_number(&self, positional: &mut [Arg]) {
        let [.., left, right] = positional else { return };
        let (Some(a), Some(b)) = (self.tensor(left), self.tensor(right)) else { return };
        let number = |x: Value, other: Value| {
            let suits = x.dtype() == other.dtype() && x.rank() <= other.rank();
            x.single().filter(|_| suits).map(number_arg)
        };
        match (number(a, b), number(b, a)) {
            (_, Some(number)) => *right = number,
            (Some(number), None) => *left = number,
            (None, None) => {}
        }
    }

    fn push(&self, ty: TensorType, source: Source, data: Option<Data>) -> Attempt<Value<'_>> {
        if ty.rank() > MAX_RANK || !fits(&ty.shape) {
            refuse!("{ty} is past the limits of {MAX_RANK} axes and 2^40 elements");
        }
        self.spend(1)?;
        let mut entries = self.entries.borrow_mut();
        entries.push(Entry { ty, source, data: data.map(Arc::new), name: None });
        Ok(Value { graph: self, index: entries.len() - 1 })
    }
}

/// The elements, counting an empty axis as one: the interpreter still walks the other axes.
fn span(ty: &TensorType) -> usize {
    ty.shape.iter().fold(1, |count, &size| count.saturating_mul(size.max(1)))
}
