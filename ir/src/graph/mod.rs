//! A whole step as pure dataflow: inputs and variables in, outputs and variables out.

mod display;
mod loops;
mod op;
mod verify;
mod view;

use std::ops::Index;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

pub use self::loops::{Loop, Planned, Rounds};
pub use self::op::{Binary, Class, Compare, Conv, ConvForm, Einsum, Op, Reduction, Unary};
pub use self::verify::Malformed;
pub use self::view::{Region, View, Walk};
use crate::span::Span;
use crate::types::{DType, TensorType};

crate::entity!(
    /// A node of a [`Graph`] and the tensor that it computes. Operands have smaller numbers.
    Value, "v"
);
crate::entity!(
    /// An input or a variable.
    SlotId, "s"
);
crate::entity!(
    /// An entry of [`Graph::origins`].
    OriginId, "o"
);

pub type Operands = SmallVec<[Value; 4]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub operands: Operands,
    /// A step has few different types, and may have millions of nodes.
    pub ty: Arc<TensorType>,
    pub origin: OriginId,
}

/// Which of the user's operations a node comes from, and in which part of the step.
#[derive(Clone, Debug)]
pub struct Origin {
    /// For a derivative, the place of the operation that was differentiated.
    pub span: Span,
    /// The operation's name in `.gir`.
    pub operation: &'static str,
    /// The name that the user gave to the operation's result.
    pub name: Option<Arc<str>>,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Forward,
    /// Made by the pass with this index in [`Graph::passes`].
    Backward(usize),
    /// Clipping and optimizers.
    Update,
}

/// Memory that the caller owns, in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub name: Arc<str>,
    pub ty: TensorType,
    pub kind: SlotKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotKind {
    /// Never written.
    Input,
    /// Kept between steps: a parameter, a state, optimizer state or a carried accumulator.
    Variable,
}

/// A condition on every element of a value. If it fails, the step stops and no variable changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub value: Value,
    pub rule: Rule,
    pub origin: OriginId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// `low <= index < high`, unless the index is the ignored one.
    InRange { low: i64, high: i64, ignored: Option<i64> },
    /// Neither NaN nor infinite.
    Finite,
    /// An `i64` that is 0 unless the operation met what the text says, such as "divided by zero".
    Never(&'static str),
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    types: FxHashSet<Arc<TensorType>>,
    pub slots: Vec<Slot>,
    pub origins: Vec<Origin>,
    /// The place of each `backward` and `grad`, in order.
    pub passes: Vec<Span>,
    pub outputs: Vec<(Arc<str>, Value)>,
    /// What each changed variable holds when the step ends.
    pub updates: Vec<(SlotId, Value)>,
    /// The first that fails is reported.
    pub checks: Vec<Check>,
}

impl Graph {
    pub fn push(&mut self, node: Node) -> Value {
        let value = Value::new(self.nodes.len());
        debug_assert!(node.operands.iter().all(|&operand| operand < value));
        self.nodes.push(node);
        value
    }

    /// The type as a [`Node`] holds it.
    pub fn shared(&mut self, ty: &TensorType) -> Arc<TensorType> {
        self.types.get(ty).cloned().unwrap_or_else(|| {
            let new = Arc::new(ty.clone());
            self.types.insert(new.clone());
            new
        })
    }

    pub fn add(&mut self, op: Op, operands: &[Value], ty: &TensorType, origin: OriginId) -> Value {
        let ty = self.shared(ty);
        self.push(Node { op, operands: operands.into(), ty, origin })
    }

    /// Pushes a node whose type follows from its operands, and panics for any other.
    pub fn apply(&mut self, op: Op, operands: &[Value], origin: OriginId) -> Value {
        let ty = self.infer(&op, operands).expect("the operands fix this primitive's type");
        self.add(op, operands, &ty, origin)
    }

    /// Empties the graph, and keeps its types and its memory for nodes.
    pub fn clear(&mut self) {
        self.nodes.clear();
        let types = std::mem::take(&mut self.types);
        *self = Self { nodes: self.take_nodes(), types, ..Self::default() };
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Every value, operands first.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<> {
        (0..self.nodes.len()).map(Value::new)
    }

    pub fn shape(&self, value: Value) -> &[usize] {
        &self[value].ty.shape
    }

    pub fn dtype(&self, value: Value) -> DType {
        self[value].ty.dtype
    }

    pub fn origin(&self, value: Value) -> &Origin {
        &self.origins[self[value].origin.index()]
    }

    /// The values that the step exists to compute.
    pub fn roots(&self) -> impl Iterator<Item = Value> + '_ {
        let outputs = self.outputs.iter().map(|(_, value)| *value);
        let updates = self.updates.iter().map(|(_, value)| *value);
        self.checks.iter().map(|check| check.value).chain(outputs).chain(updates)
    }

    /// Takes the nodes out, for a pass to push new ones and then call [`Self::map_roots`].
    pub fn take_nodes(&mut self) -> Vec<Node> {
        let room = Vec::with_capacity(self.nodes.len());
        std::mem::replace(&mut self.nodes, room)
    }

    pub fn map_roots(&mut self, mut map: impl FnMut(Value) -> Value) {
        let checks = self.checks.iter_mut().map(|check| &mut check.value);
        let outputs = self.outputs.iter_mut().map(|(_, value)| value);
        let updates = self.updates.iter_mut().map(|(_, value)| value);
        checks.chain(outputs).chain(updates).for_each(|value| *value = map(*value));
    }
}

impl Index<Value> for Graph {
    type Output = Node;

    #[inline]
    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.index()]
    }
}
