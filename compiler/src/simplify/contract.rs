//! Decides once, on the graph, which multiplications and additions round together.
//!
//! Deciding it in a kernel would give a recomputed value other bits than the first.

use graphc_ir::graph::{Binary, Op};
use graphc_ir::{Graph, Value};

use crate::edit::{addend, rewrite, use_counts};

pub fn multiply_adds(graph: Graph) -> Graph {
    let uses = use_counts(&graph);
    // These are added straight into the tensor that they are a piece of.
    let mut is_in_place = vec![false; graph.len()];
    for node in graph.values().map(|value| &graph[value]) {
        if let Op::Assemble(regions) = &node.op {
            for (region, &piece) in regions.iter().zip(&node.operands[1..]) {
                is_in_place[piece.index()] |=
                    addend(&graph, node.operands[0], region, piece).is_some();
            }
        }
    }
    let product_of = |sum: Value| {
        let is_absorbed = |&term: &Value| {
            graph[term].op == Op::Binary(Binary::Mul)
                && uses[term.index()] == 1
                && graph.origin(term).phase == graph.origin(sum).phase
        };
        let is_sum = graph[sum].op == Op::Binary(Binary::Add) && graph.dtype(sum).is_float();
        graph[sum]
            .operands
            .iter()
            .rposition(is_absorbed)
            .filter(|_| is_sum && !is_in_place[sum.index()])
    };
    let products: Vec<Option<usize>> = graph.values().map(product_of).collect();
    rewrite(graph, |graph, old, mut node| {
        if let Some(side) = products[old.index()] {
            let addend = node.operands[1 - side];
            node.operands = graph[node.operands[side]].operands.clone();
            node.operands.push(addend);
            node.op = Op::MulAdd;
        }
        graph.push(node)
    })
}
