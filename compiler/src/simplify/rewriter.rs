//! Builds a graph in which equal nodes are one node, applying every local rule on the way in.

use std::borrow::Borrow;
use std::hash::BuildHasher;
use std::ops::Index;

use graphc_ir::graph::{Class, Node, Op, OriginId};
use graphc_ir::{DType, Graph, Scalar, TensorType, Value};
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::edit::rewrite;

pub struct Rewriter<'a> {
    pub graph: &'a mut Graph,
    /// Looked up by all of a node but its origin, so that the first of equal nodes keeps its own.
    known: &'a mut HashTable<Value>,
    origin: OriginId,
}

impl Rewriter<'_> {
    /// As [`rewrite`]. New nodes take the origin of the node that they replace.
    pub fn rebuild(
        graph: Graph,
        mut replace: impl FnMut(&mut Rewriter, Value, Node) -> Value,
    ) -> Graph {
        let mut known = HashTable::with_capacity(graph.len());
        rewrite(graph, |graph, old, node| {
            replace(&mut Rewriter { graph, known: &mut known, origin: node.origin }, old, node)
        })
    }

    /// The simplest value that equals `node`.
    pub fn add(&mut self, node: Node) -> Value {
        let Node { op, operands, ty, .. } = node;
        if ty.elements() == 0 {
            return self.zeros(&ty);
        }
        let has_empty_operand = operands.iter().any(|&operand| self.is_empty(operand));
        match op {
            _ if op.class() == Class::Elementwise => self.elementwise(op, &operands, ty.dtype),
            Op::Literal(data) if data.scalars().all(|element| element == data.get(0)) => {
                self.fill(data.get(0), &ty.shape)
            }
            Op::Iota { axis } => self.iota(axis, &ty),
            Op::View(view) => self.view(operands[0], *view, &ty.shape),
            Op::Reshape => self.reshape(operands[0], &ty.shape),
            Op::Assemble(regions) => {
                self.assemble(operands[0], regions.into_iter().zip(operands[1..].iter().copied()))
            }
            Op::Reduce { kind, axes } => self.reduce(kind, &axes, operands[0], &ty),
            Op::Cumulative { axis, .. } if ty.shape[axis] == 1 => operands[0],
            Op::Einsum(_) | Op::Conv(..) | Op::Gather { .. } if has_empty_operand => {
                self.zeros(&ty)
            }
            Op::Scatter { .. } if has_empty_operand => operands[0],
            Op::Einsum(labels) => self.einsum(&labels, operands[0], operands[1]),
            Op::Conv(form, conv) => self.conv(form, &conv, [operands[0], operands[1]], &ty.shape),
            _ => self.intern(op, &operands, ty),
        }
    }

    /// The node as it is, with no rule applied.
    pub fn intern(&mut self, op: Op, operands: &[Value], ty: impl Borrow<TensorType>) -> Value {
        let hash = |node: &Node| FxBuildHasher.hash_one((&node.op, &node.operands, &node.ty));
        let ty = self.graph.shared(ty.borrow());
        let (node, graph) =
            (Node { op, operands: operands.into(), ty, origin: self.origin }, &*self.graph);
        let is_same = |&other: &Value| {
            (&graph[other].op, &graph[other].operands, &graph[other].ty)
                == (&node.op, &node.operands, &node.ty)
        };
        let entry = self.known.entry(hash(&node), is_same, |&other| hash(&graph[other]));
        *entry.or_insert_with(|| self.graph.push(node)).get()
    }

    pub fn fill(&mut self, element: Scalar, shape: &[usize]) -> Value {
        self.intern(Op::Fill(element), &[], TensorType::new(element.dtype(), shape))
    }

    pub fn zeros(&mut self, ty: &TensorType) -> Value {
        self.fill(Scalar::from_f64(ty.dtype, 0.0), &ty.shape)
    }

    /// The element of a `Fill`.
    pub fn constant(&self, value: Value) -> Option<Scalar> {
        match self[value].op {
            Op::Fill(element) => Some(element),
            _ => None,
        }
    }

    pub fn is_all(&self, value: Value, number: f64) -> bool {
        self.constant(value).is_some_and(|element| element.to_f64() == number)
    }

    pub fn is_empty(&self, value: Value) -> bool {
        self[value].ty.elements() == 0
    }

    pub fn shape(&self, value: Value) -> graphc_ir::Shape {
        self[value].ty.shape.clone()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self[value].ty.dtype
    }
}

impl Index<Value> for Rewriter<'_> {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.graph[value]
    }
}
