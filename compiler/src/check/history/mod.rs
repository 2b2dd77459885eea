//! The history that PyTorch's tape would record, for all steps at once and without data.
//!
//! There is a node for each tensor, with an edge to each tensor that it was made from. A variable
//! is one node, shared by all steps, that stands for its value when a step starts. Its edges lead
//! to the values that the steps leave in it, so "into an earlier step, however many steps back" is
//! plain reachability. Every other edge leads to a smaller number.
//!
//! The unit is the user's operation and not the primitive, because that is the unit in which
//! PyTorch saves and frees.

mod differentiate;
mod flow;
mod record;
mod scan;
mod search;

use std::ops::{Index, Range};

use graphc_ir::diagnostic::{Code, Diagnostic};
use graphc_ir::ops::autograd::{Dependence, Kind};
use graphc_ir::program::{Action, DeclId, DeclKind, Declaration, Operand};
use graphc_ir::program::{Program, Statement, StatementId};
use graphc_ir::{Span, TensorType};

pub use self::flow::{Flow, Route};
pub use self::search::Search;

graphc_ir::entity!(
    /// A tensor. The variables come first.
    NodeId, "n"
);

/// A statement of one of the steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub step: usize,
    pub statement: StatementId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maker {
    Declaration,
    Statement(StatementId),
    /// A `grad` made it on its way through the statement `of`.
    Derivative {
        of: StatementId,
        pass: StatementId,
    },
}

#[derive(Clone, Debug)]
pub struct Node {
    pub step: usize,
    pub maker: Maker,
    /// The tensor of the step's program that it is, or that it is the gradient of.
    pub tensor: Operand,
    pub kind: Kind,
    /// Has a history of its own accord.
    pub requires_grad: bool,
    /// The node whose memory it is in PyTorch: itself, unless it is a view.
    pub base: NodeId,
    /// For a view, the statement that first read what it is a view of.
    pub viewed_at: Option<StatementId>,
    /// A view that cannot be reshaped without a copy.
    scattered: bool,
    edges: Range<u32>,
}

impl Node {
    pub fn is_in_order(&self) -> bool {
        !self.scattered
    }
}

#[derive(Clone, Debug)]
pub struct Edge {
    pub to: NodeId,
    /// The argument that it stands for, unless a `grad` or the end of a step made it.
    pub operand: Option<Operand>,
    /// Whether a gradient passes along it. If not, only the value does.
    pub flows: bool,
    /// Whether the value changes only in steps along it, so that any gradient is zero.
    pub flat: bool,
    /// Whether its derivative needs anything saved, be it only a number or a mask.
    pub saves: bool,
    saved: Range<u32>,
}

/// A tensor whose value a derivative needs.
#[derive(Clone, Copy, Debug)]
pub struct Saved {
    pub node: NodeId,
    /// PyTorch holds something computed from it, which an update of it does not disturb.
    pub copied: bool,
    pub dependence: Dependence,
}

/// A `backward` or a `grad`.
#[derive(Clone, Debug)]
pub struct Pass {
    pub site: Site,
    pub is_backward: bool,
    pub root: NodeId,
    /// `None` for a `backward` without `inputs=`.
    pub targets: Option<Vec<NodeId>>,
    pub retain_graph: Option<bool>,
}

/// An `assign` to a parameter.
#[derive(Clone, Copy, Debug)]
pub struct Overwrite {
    pub site: Site,
    pub param: NodeId,
    pub value: NodeId,
}

impl Pass {
    pub fn name(&self) -> &'static str {
        if self.is_backward { "backward" } else { "grad" }
    }
}

#[derive(Default)]
pub struct History<'a> {
    pub steps: &'a [&'a Program],
    pub passes: Vec<Pass>,
    pub overwrites: Vec<Overwrite>,
    /// For each variable, whether some optimizer holds it.
    pub is_optimized: Vec<bool>,
    /// For each step and local.
    locals: Vec<Vec<NodeId>>,
    nodes: Vec<Node>,
    edges: Vec<Edge>,
    saved: Vec<Saved>,
    variable_count: usize,
    /// For each step and declaration.
    declared: Vec<Vec<Declared>>,
    /// For each variable, the nodes of the `assign`s to it, if it is a state.
    assigns: Vec<Vec<NodeId>>,
}

#[derive(Clone, Copy)]
struct Declared {
    /// `None` for an input.
    variable: Option<NodeId>,
    /// The first and the last statement that reads it.
    reads: Option<(StatementId, StatementId)>,
}

impl<'a> History<'a> {
    pub fn node_ids(&self) -> impl ExactSizeIterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId::new)
    }

    pub fn variables(&self) -> impl ExactSizeIterator<Item = NodeId> + use<> {
        (0..self.variable_count).map(NodeId::new)
    }

    /// Whether some optimizer holds the node.
    pub fn is_trained(&self, node: NodeId) -> bool {
        self.is_variable(node) && self.is_optimized[node.index()]
    }

    pub fn is_variable(&self, node: NodeId) -> bool {
        node.index() < self.variable_count
    }

    /// The node of a parameter or a state.
    pub fn variable(&self, step: usize, declared: DeclId) -> NodeId {
        self.declared[step][declared.index()].variable.expect("every variable has a node")
    }

    /// The node of a local, or of a parameter.
    pub fn node(&self, step: usize, tensor: Operand) -> NodeId {
        match tensor {
            Operand::Local(local) => self.locals[step][local.index()],
            Operand::Declared(declared) => self.variable(step, declared),
        }
    }

    /// The node that has the same elements, before any change of shape or type and any `detach`.
    pub fn origin(&self, mut node: NodeId) -> NodeId {
        // No real program stacks more, and a hostile one must not cost quadratic time.
        for _ in 0..16 {
            match (self[node].kind, self.inner_edges(node)) {
                (Kind::Rearrange | Kind::Detach, [edge]) => node = edge.to,
                _ => break,
            }
        }
        node
    }

    /// The index of the pass at `site`.
    pub fn pass_at(&self, site: Site) -> usize {
        self.passes.partition_point(|pass| pass.site < site)
    }

    /// Where a step first reads a variable.
    pub fn first_read(&self, step: usize, declared: DeclId) -> Option<Site> {
        Some(Site { step, statement: self.declared[step][declared.index()].reads?.0 })
    }

    pub fn last_read(&self, step: usize, declared: DeclId) -> Option<Site> {
        Some(Site { step, statement: self.declared[step][declared.index()].reads?.1 })
    }

    pub fn assigns(&self, state: NodeId) -> &[NodeId] {
        &self.assigns[state.index()]
    }

    pub fn ty(&self, node: NodeId) -> &'a TensorType {
        self.steps[self[node].step].ty(self[node].tensor)
    }

    pub fn declaration(&self, node: NodeId) -> Option<&'a Declaration> {
        match self[node] {
            Node { step, maker: Maker::Declaration, tensor: Operand::Declared(id), .. } => {
                Some(&self.steps[step][id])
            }
            _ => None,
        }
    }

    pub fn is_trainable(&self, node: NodeId) -> bool {
        let is_param = |declared: &Declaration| declared.kind == DeclKind::Param;
        self[node].requires_grad && self.declaration(node).is_some_and(is_param)
    }

    pub fn edges(&self, node: NodeId) -> &[Edge] {
        let Range { start, end } = self[node].edges;
        &self.edges[start as usize..end as usize]
    }

    /// The edges that stay within the step.
    pub fn inner_edges(&self, node: NodeId) -> &[Edge] {
        if self.is_variable(node) { &[] } else { self.edges(node) }
    }

    pub fn saved(&self, edge: &Edge) -> &[Saved] {
        &self.saved[edge.saved.start as usize..edge.saved.end as usize]
    }

    /// The statement that was running when the node was made.
    pub fn made_at(&self, node: NodeId) -> Option<Site> {
        match self[node].maker {
            Maker::Declaration => None,
            Maker::Statement(statement) | Maker::Derivative { pass: statement, .. } => {
                Some(Site { step: self[node].step, statement })
            }
        }
    }

    /// The operation that made the node, or that it is the derivative of.
    pub fn operation(&self, node: NodeId) -> Option<&'a Statement> {
        match self[node].maker {
            Maker::Declaration => None,
            Maker::Statement(statement) | Maker::Derivative { of: statement, .. } => {
                Some(&self.steps[self[node].step][statement])
            }
        }
    }

    /// The state that the node was assigned to, if an `assign` made it.
    pub fn assigned(&self, node: NodeId) -> Option<DeclId> {
        match (self[node].maker, &self.operation(node)?.action) {
            (Maker::Statement(_), Action::Assign { target, .. }) => Some(*target),
            _ => None,
        }
    }

    pub fn statement(&self, site: Site) -> &'a Statement {
        &self.steps[site.step][site.statement]
    }

    pub fn span_at(&self, site: Site) -> &'a Span {
        &self.statement(site).span
    }

    pub fn span(&self, node: NodeId) -> &'a Span {
        match self.operation(node) {
            Some(statement) => &statement.span,
            None => self.steps[self[node].step].span(self[node].tensor),
        }
    }

    pub fn too_large(&self, site: Site) -> Box<Diagnostic> {
        let message = "the gradients of this step are too large to check";
        let error = Diagnostic::new(Code::Limit, self.span_at(site).clone(), message);
        Box::new(
            error.help("use fewer passes through the same graph, or derivatives of lower order"),
        )
    }
}

impl Index<NodeId> for History<'_> {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node.index()]
    }
}
