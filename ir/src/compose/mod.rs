//! Writes primitives in the notation of mathematics. Operations, derivatives and optimizers are
//! all composed this way.
//!
//! These functions trust their caller: an operation checks its arguments before it composes.

mod arithmetic;
mod derivative;
mod movement;
mod reduction;
mod scan;

use std::cell::{Ref, RefCell, RefMut};
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use self::arithmetic::Beside;
pub use self::derivative::Derivative;
pub use self::movement::broadcast_shapes;
use crate::graph::{Check, Graph, Op, Operands, OriginId, Rule, Slot, SlotId, SlotKind, Value};
use crate::limits::fits;
use crate::types::{DType, Data, Scalar, Shape, TensorType};

/// The name of the variable from which a step draws its random numbers.
pub const RANDOM_KEY: &str = "random/key";

/// A graph under construction.
#[derive(Default)]
pub struct Tape(RefCell<Recording>);

#[derive(Default)]
struct Recording {
    graph: Graph,
    origin: usize,
    derivatives: FxHashMap<Value, Derivative>,
    key: Option<Value>,
    streams: u32,
    /// Those of the scans whose bodies are being written, from the outermost in.
    rounds: Vec<Value>,
    /// The first shape that was past the limits.
    oversize: Option<Shape>,
}

/// A value on a [`Tape`].
#[derive(Clone, Copy)]
pub struct Term<'t> {
    pub tape: &'t Tape,
    pub value: Value,
}

impl Tape {
    pub fn graph(&self) -> Ref<'_, Graph> {
        Ref::map(self.0.borrow(), |recording| &recording.graph)
    }

    pub fn graph_mut(&self) -> RefMut<'_, Graph> {
        RefMut::map(self.0.borrow_mut(), |recording| &mut recording.graph)
    }

    pub fn into_graph(self) -> Graph {
        self.0.into_inner().graph
    }

    pub fn clear(&mut self) {
        let recording = self.0.get_mut();
        recording.graph.clear();
        recording.derivatives.clear();
        (recording.key, recording.oversize, recording.streams) = (None, None, 0);
    }

    /// Sets the origin of the nodes that follow.
    pub fn set_origin(&self, origin: OriginId) {
        self.0.borrow_mut().origin = origin.index();
    }

    pub fn origin(&self) -> OriginId {
        OriginId::new(self.0.borrow().origin)
    }

    /// The first shape on the tape that is past the limits.
    pub fn oversize(&self) -> Option<Shape> {
        self.0.borrow().oversize.clone()
    }

    pub fn term(&self, value: Value) -> Term<'_> {
        Term { tape: self, value }
    }

    pub fn push(
        &self,
        op: Op,
        operands: &[Value],
        ty: impl std::borrow::Borrow<TensorType>,
    ) -> Term<'_> {
        let (recording, ty) = (&mut *self.0.borrow_mut(), ty.borrow());
        if !fits(&ty.shape) {
            recording.oversize.get_or_insert_with(|| ty.shape.clone());
        }
        let origin = OriginId::new(recording.origin);
        self.term(recording.graph.add(op, operands, ty, origin))
    }

    /// Pushes a node whose type follows from its operands.
    pub fn apply(&self, op: Op, operands: &[Value]) -> Term<'_> {
        let ty = self.graph().infer(&op, operands).expect("the operands fix this primitive's type");
        self.push(op, operands, ty)
    }

    /// Adds an input or a variable, and reads it.
    pub fn slot(&self, name: Arc<str>, ty: TensorType, kind: SlotKind) -> (SlotId, Term<'_>) {
        let slot = SlotId::new(self.graph().slots.len());
        self.graph_mut().slots.push(Slot { name, ty, kind });
        (slot, self.apply(Op::Slot(slot), &[]))
    }

    pub fn fill(&self, dtype: DType, shape: &[usize], value: f64) -> Term<'_> {
        self.fill_with(shape, Scalar::from_f64(dtype, value))
    }

    pub fn fill_with(&self, shape: &[usize], value: Scalar) -> Term<'_> {
        self.push(Op::Fill(value), &[], TensorType::new(value.dtype(), shape))
    }

    pub fn literal(&self, data: Data) -> Term<'_> {
        self.apply(Op::Literal(data.into()), &[])
    }

    /// Each element's position along `axis`.
    pub fn iota(&self, dtype: DType, shape: &[usize], axis: usize) -> Term<'_> {
        self.push(Op::Iota { axis }, &[], TensorType::new(dtype, shape))
    }

    /// Fresh numbers, uniform in `[0, 1)`.
    pub fn random(&self, dtype: DType, shape: &[usize]) -> Term<'_> {
        let known = self.0.borrow().key;
        let key = known.unwrap_or_else(|| {
            let ty = TensorType::new(DType::I64, &[]);
            let (slot, key) = self.slot(RANDOM_KEY.into(), ty, SlotKind::Variable);
            let next = (key + 1.0).value;
            self.graph_mut().updates.push((slot, next));
            key.value
        });
        let stream = {
            let recording = &mut *self.0.borrow_mut();
            recording.key = Some(key);
            recording.streams += 1;
            recording.streams - 1
        };
        let key = self.key_of_round(self.term(key)).value;
        self.push(Op::Random { stream }, &[key], TensorType::new(dtype, shape))
    }
}

impl<'t> Term<'t> {
    pub fn ty(self) -> TensorType {
        TensorType::clone(&self.tape.graph()[self.value].ty)
    }

    pub fn dtype(self) -> DType {
        self.tape.graph().dtype(self.value)
    }

    pub fn shape(self) -> Shape {
        Shape::from_slice(self.tape.graph().shape(self.value))
    }

    pub fn rank(self) -> usize {
        self.tape.graph().shape(self.value).len()
    }

    pub fn size(self, axis: usize) -> usize {
        self.tape.graph().shape(self.value)[axis]
    }

    /// Saturates, since a shape past the limits is refused only once its operation is composed.
    pub fn elements(self) -> usize {
        self.shape().iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// A constant of this term's type.
    pub fn filled(self, value: f64) -> Self {
        self.tape.fill(self.dtype(), &self.shape(), value)
    }

    /// Each element's position along `axis`, as `i64`.
    pub fn positions(self, axis: usize) -> Self {
        self.tape.iota(DType::I64, &self.shape(), axis)
    }

    /// Makes the step fail unless every element obeys `rule`.
    pub fn check(self, rule: Rule) {
        let check = Check { value: self.value, rule, origin: self.tape.origin() };
        self.tape.graph_mut().checks.push(check);
    }

    /// Makes the step fail if this mask holds anywhere. `what` follows the operation's name.
    pub fn forbid(self, what: &'static str) {
        self.cast(DType::F32).sum_all().cast(DType::I64).check(Rule::Never(what));
    }

    /// Applies a primitive whose first operand is this term.
    pub fn apply(self, op: Op, others: &[Self]) -> Self {
        let operands: Operands =
            std::iter::once(&self).chain(others).map(|term| term.value).collect();
        self.tape.apply(op, &operands)
    }
}
