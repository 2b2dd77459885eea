//! Applies a table's gradient to the few rows that it touches.
//!
//! The gradient of a lookup is a scatter into zeros. Scaling it and adding it to something would
//! each pass over the whole table, so both move inside the scatter:
//!
//! ```text
//! table - rate * scatter(zeros, rows, g)    =>    scatter(table, rows, -(rate * g))
//! ```
//!
//! Unlike the other rules, this one leaves the other rows alone when the rate is not finite.

use graphc_ir::graph::{Binary, Node, Op, Reduction, Unary, View};
use graphc_ir::{Graph, Value};

use super::Rewriter;
use crate::edit::use_counts;

/// The table has at least this many times the elements of the updates. So few updates meet, and
/// adding them one by one to a weight rounds hardly worse than adding their sum.
const SPARSE: usize = 2;

pub fn any(graph: &Graph) -> bool {
    graph.values().any(|value| is_sparse(graph, value))
}

fn is_sparse(graph: &Graph, value: Value) -> bool {
    let Node { op, operands, ty, .. } = &graph[value];
    matches!(op, Op::Scatter { combine: Some(Reduction::Sum), .. })
        && graph[operands[2]].ty.elements() * SPARSE <= ty.elements()
}

pub fn apply_in_place(graph: Graph) -> Graph {
    let uses = use_counts(&graph);
    let is_own =
        |value: Value| graph[value].operands.iter().map(|x| uses[x.index()] == 1).collect();
    let own_operands: Vec<smallvec::SmallVec<[bool; 3]>> = graph.values().map(is_own).collect();
    Rewriter::rebuild(graph, |rewriter, old, node| {
        let moved = |side: usize| {
            let Op::Binary(op) = node.op else { return None };
            let (scatter, other) = (node.operands[side], node.operands[1 - side]);
            let is_open = own_operands[old.index()][side] && (side == 1 || op != Binary::Sub);
            is_open.then(|| rewriter.inside_scatters(op, other, scatter))?
        };
        [1, 0].into_iter().find_map(moved).unwrap_or_else(|| rewriter.add(node))
    })
}

impl Rewriter<'_> {
    /// `other op scatter`, if `scatter` is one or more sparse scatters into zeros.
    fn inside_scatters(&mut self, op: Binary, other: Value, scatter: Value) -> Option<Value> {
        let (mut base, mut layers) = (scatter, Vec::new());
        while is_sparse(self.graph, base) {
            layers.push(self[base].clone());
            base = self[base].operands[0];
        }
        let factor = match (op, &self[other].op) {
            _ if layers.is_empty() || !self.is_all(base, 0.0) => return None,
            (Binary::Add | Binary::Sub, _) => None,
            (Binary::Mul, Op::Fill(element)) if element.to_f64().is_finite() => Some(other),
            (Binary::Mul, Op::View(view)) if view.walks.iter().all(Option::is_none) => Some(other),
            _ => return None,
        };
        let mut result = if factor.is_some() { base } else { other };
        for Node { op: scatter, operands, ty, .. } in layers.into_iter().rev() {
            let (index, mut updates) = (operands[1], operands[2]);
            if let Some(factor) = factor {
                let everywhere = View::of_axes(ty.rank(), ty.shape.iter().map(|_| None));
                let factor = self.view(factor, everywhere, &self.shape(updates));
                updates = self.binary(Binary::Mul, updates, factor);
            } else if op == Binary::Sub {
                updates = self.elementwise(Op::Unary(Unary::Neg), &[updates], ty.dtype);
            }
            result = self.intern(scatter, &[result, index, updates], ty);
        }
        Some(result)
    }
}
