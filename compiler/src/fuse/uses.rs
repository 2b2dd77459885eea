//! Who reads each value, how, and in which part of the step.

use graphc_ir::graph::{Class, Node, Op, Phase};
use graphc_ir::{Graph, Value};

use crate::edit::viewed;

/// Counts the stretches of a step: a forward pass, each backward pass, and so on. A value that is
/// read in a later epoch than its own has to be kept until then, or computed again.
pub type Epoch = u32;

/// Updates stay in the epoch before them, since they are run as soon as their gradients exist.
pub fn epochs(graph: &Graph) -> Vec<Epoch> {
    let (mut epoch, mut phase) = (0, Phase::Forward);
    let next = |value| {
        let own = graph.origin(value).phase;
        if own != phase && own != Phase::Update {
            (epoch, phase) = (epoch + 1, own);
        }
        epoch
    };
    graph.values().map(next).collect()
}

/// Whether a node can be computed at any one point from its operands at that point, or from none.
pub fn is_pointwise(op: &Op) -> bool {
    op.class() == Class::Elementwise
        || matches!(op, Op::Copy | Op::Fill(_) | Op::Iota { .. } | Op::Random { .. })
}

/// Whether operand `index` of a node has to lie in memory.
pub fn reads_from_memory(node: &Node, index: usize) -> bool {
    match node.op {
        Op::Einsum(_) | Op::Reshape | Op::Argsort { .. } | Op::AllReduce | Op::Random { .. } => {
            true
        }
        Op::Loop(_) => true,
        Op::Gather { .. } => index == 0,
        _ => false,
    }
}

/// A summary of a value's readers, seen through any view between them.
#[derive(Clone, Copy, Default)]
pub struct Uses {
    pub count: u32,
    pub first: Option<Value>,
    pub last_epoch: Epoch,
    /// How many readers are in a later epoch, and the last of them.
    pub late_count: u32,
    pub last_late: Option<Value>,
    /// It has to be stored in its own epoch, for the step's results or for such a reader.
    pub needs_memory: bool,
    pub is_reduced: bool,
    pub is_root: bool,
}

pub fn uses(graph: &Graph, epochs: &[Epoch]) -> Vec<Uses> {
    let mut uses = vec![Uses::default(); graph.len()];
    for reader in graph.values().filter(|&value| !matches!(graph[value].op, Op::View(_))) {
        let (node, epoch) = (&graph[reader], epochs[reader.index()]);
        for (index, &operand) in node.operands.iter().enumerate() {
            let value = viewed(graph, operand);
            let entry = &mut uses[value.index()];
            entry.count += 1;
            entry.first.get_or_insert(reader);
            entry.last_epoch = epoch;
            entry.is_reduced |= matches!(node.op, Op::Reduce { .. });
            if epoch > epochs[value.index()] && graph.origin(reader).phase != Phase::Update {
                entry.late_count += 1;
                entry.last_late = Some(reader);
            } else {
                entry.needs_memory |= reads_from_memory(node, index);
            }
        }
    }
    for root in graph.roots() {
        let entry = &mut uses[viewed(graph, root).index()];
        (entry.needs_memory, entry.is_root) = (true, true);
    }
    uses
}
