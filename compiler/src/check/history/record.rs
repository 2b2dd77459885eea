//! Builds the history, statement by statement.

use graphc_ir::diagnostic::Diagnostic;
use graphc_ir::ops::autograd::{self, Autograd, Kind, Sharing, Slope};
use graphc_ir::program::{Action, DeclId, DeclKind, LocalId, Operand, Program, StatementId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Declared, Edge, History, Maker, Node, NodeId, Overwrite, Pass, Saved, Search, Site};

impl<'a> History<'a> {
    /// Steps share the variables that have the same name.
    pub fn new(steps: &'a [&'a Program], search: &mut Search) -> Result<Self, Box<Diagnostic>> {
        let mut history = Self { steps, ..Self::default() };
        history.declare_variables();
        let mut left = vec![Vec::new(); history.variable_count];
        for (step, program) in steps.iter().enumerate() {
            let held = history.declared[step].iter().map(|declared| declared.variable).collect();
            let mut recorder =
                Recorder { history: &mut history, program, step, held, locals: vec![] };
            for statement in program.statement_ids() {
                recorder.statement(statement, search)?;
            }
            let Recorder { held, locals, .. } = recorder;
            history.locals.push(locals);
            for id in program.optimizers.iter().flat_map(|optimizer| optimizer.params()) {
                let param = history.variable(step, id);
                history.is_optimized[param.index()] = true;
            }
            for (last, &Declared { variable: first, .. }) in
                held.into_iter().zip(&history.declared[step])
            {
                if let (Some(last), Some(variable)) = (last, first.filter(|_| last != first)) {
                    left[variable.index()].push(last);
                }
            }
        }
        for (variable, values) in left.into_iter().enumerate() {
            let start = history.edges.len() as u32;
            values.into_iter().for_each(|value| _ = history.push_edge(value, true, None));
            history.nodes[variable].edges = start..history.edges.len() as u32;
        }
        Ok(history)
    }

    fn declare_variables(&mut self) {
        let mut by_name = FxHashMap::default();
        for (step, program) in self.steps.iter().enumerate() {
            let mut nodes = Vec::with_capacity(program.declarations.len());
            for id in program.declaration_ids() {
                // Two tensors of one recording may have had the same name.
                let name = (&program[id].name, (self.steps.len() == 1).then_some(id));
                let node = (program[id].kind != DeclKind::Input)
                    .then(|| *by_name.entry(name).or_insert_with(|| self.push_declared(step, id)));
                nodes.push(Declared { variable: node, reads: None });
            }
            self.declared.push(nodes);
        }
        self.variable_count = self.nodes.len();
        self.is_optimized = vec![false; self.variable_count];
        self.assigns = vec![Vec::new(); self.variable_count];
    }

    fn push_declared(&mut self, step: usize, id: DeclId) -> NodeId {
        let node = self.push_node(step, Maker::Declaration, Operand::Declared(id));
        self.nodes[node.index()].requires_grad = self.steps[step][id].requires_grad;
        node
    }

    /// The node's edges are those pushed since the node before it.
    pub(super) fn push_node(&mut self, step: usize, maker: Maker, tensor: Operand) -> NodeId {
        let base = self.next_node();
        let edges = self.nodes.last().map_or(0, |last| last.edges.end)..self.edges.len() as u32;
        self.nodes.push(Node {
            step,
            maker,
            tensor,
            kind: Kind::Other,
            requires_grad: false,
            base,
            viewed_at: None,
            scattered: false,
            edges,
        });
        base
    }

    /// `saved` is `None` if the edge's derivative needs nothing at all.
    pub(super) fn push_edge(
        &mut self,
        to: NodeId,
        flows: bool,
        saved: Option<&[Saved]>,
    ) -> &mut Edge {
        let start = self.saved.len() as u32;
        self.saved.extend(saved.unwrap_or_default());
        let flows = flows && self.ty(to).dtype.is_float();
        self.edges.push_mut(Edge {
            to,
            operand: None,
            flows,
            flat: false,
            saves: saved.is_some(),
            saved: start..self.saved.len() as u32,
        })
    }

    fn make_view(&mut self, node: NodeId, of: NodeId, at: StatementId, scatters: bool) {
        let Node { base, viewed_at, scattered, .. } = self[of];
        let view = &mut self.nodes[node.index()];
        (view.base, view.viewed_at) = (base, viewed_at.or(Some(at)));
        view.scattered = scattered || scatters;
    }

    pub(super) fn next_node(&self) -> NodeId {
        NodeId::new(self.nodes.len())
    }
}

pub(super) struct Recorder<'h, 'a> {
    pub history: &'h mut History<'a>,
    pub program: &'a Program,
    step: usize,
    /// What each declared name holds now. An input has no node before it is read.
    held: Vec<Option<NodeId>>,
    pub locals: Vec<NodeId>,
}

impl Recorder<'_, '_> {
    pub fn statement(
        &mut self,
        id: StatementId,
        search: &mut Search,
    ) -> Result<(), Box<Diagnostic>> {
        let (statement, site) = (&self.program[id], self.site(id));
        match &statement.action {
            Action::Call { operation, arguments } => {
                for &result in &statement.results {
                    let ty = &self.program[result].ty;
                    self.call(id, result, &operation.autograd(self.program, arguments, ty));
                }
            }
            Action::Opaque(call) => {
                statement.results.iter().for_each(|&result| self.call(id, result, &call.autograd));
            }
            Action::Scan(scan) => self.start_scan(id, scan),
            Action::EndScan(end) => self.end_scan(id, end, search)?,
            Action::Read(declared) if self.program[*declared].kind == DeclKind::Param => {
                let param = self.read(Operand::Declared(*declared), id);
                self.history.push_edge(param, true, None);
                let node = self.result(id, Operand::Local(statement.results[0]));
                self.history.make_view(node, param, id, false);
            }
            Action::Read(declared) => {
                let node = self.read(Operand::Declared(*declared), id);
                self.locals.push(node);
            }
            Action::Backward { loss, retain_graph, inputs, .. } => {
                let variable = |&param| self.history.variable(self.step, param);
                let targets = inputs.as_ref().map(|inputs| inputs.iter().map(variable).collect());
                let (root, retain_graph) = (self.read(*loss, id), *retain_graph);
                self.history.passes.push(Pass {
                    site,
                    is_backward: true,
                    root,
                    targets,
                    retain_graph,
                });
            }
            Action::Grad { output, targets, grad_outputs, retain_graph } => {
                let (root, retain_graph) = (self.read(*output, id), *retain_graph);
                let seed = grad_outputs.map(|seed| self.read(seed, id));
                let targets: Vec<_> = targets.iter().map(|&target| self.read(target, id)).collect();
                // A recorded `grad` has no results. The calls that PyTorch made for them follow it.
                let gradients = match statement.results.is_empty() {
                    true => Vec::new(),
                    false => self.history.differentiate(site, root, seed, &targets, search)?,
                };
                for (gradient, &result) in gradients.into_iter().zip(&statement.results) {
                    gradient
                        .into_iter()
                        .for_each(|node| _ = self.history.push_edge(node, true, None));
                    self.result(id, Operand::Local(result));
                }
                let targets = Some(targets);
                self.history.passes.push(Pass {
                    site,
                    is_backward: false,
                    root,
                    targets,
                    retain_graph,
                });
            }
            Action::Assign { target, value } if self.program[*target].kind == DeclKind::State => {
                let node = self.read(*value, id);
                self.history.push_edge(node, true, None).operand = Some(*value);
                let node = self.history.push_node(
                    self.step,
                    Maker::Statement(id),
                    Operand::Declared(*target),
                );
                self.history.nodes[node.index()].requires_grad =
                    self.program[*target].requires_grad;
                self.held[target.index()] = Some(node);
                let state = self.history.variable(self.step, *target);
                self.history.assigns[state.index()].push(node);
            }
            Action::Assign { target, value } => {
                let (param, value) =
                    (self.history.variable(self.step, *target), self.read(*value, id));
                self.history.overwrites.push(Overwrite { site, param, value });
            }
            // An accumulator and its norm have no history.
            _ => statement
                .results
                .iter()
                .for_each(|&result| _ = self.result(id, Operand::Local(result))),
        }
        Ok(())
    }

    fn call(&mut self, id: StatementId, result: LocalId, autograd: &Autograd) {
        // An input gets its node when it is first read, which must come before the result's.
        let sources: SmallVec<[_; 4]> =
            autograd.inputs.iter().map(|input| self.read(input.operand, id)).collect();
        let node = self.history.next_node();
        for (input, &source) in autograd.inputs.iter().zip(&sources) {
            let mut save = |&autograd::Saved { tensor, copied, dependence }| Saved {
                node: tensor.map_or(node, |saved| self.read(saved, id)),
                copied,
                dependence,
            };
            let saved: Option<SmallVec<[_; 4]>> =
                input.saved.as_ref().map(|saved| saved.iter().map(&mut save).collect());
            let edge = self.history.push_edge(source, input.slope != Slope::Cut, saved.as_deref());
            (edge.operand, edge.flat) = (Some(input.operand), input.slope == Slope::Flat);
        }
        self.result(id, Operand::Local(result));
        let made = &mut self.history.nodes[node.index()];
        (made.kind, made.requires_grad) = (autograd.kind, autograd.kind == Kind::RequiresGrad);
        match (autograd.sharing, sources.first()) {
            (Sharing::None, _) | (_, None) => {}
            (Sharing::IfInOrder, Some(&source)) if self.history[source].scattered => {}
            (sharing, Some(&source)) => {
                self.history.make_view(node, source, id, sharing == Sharing::Scattered);
            }
        }
    }

    pub fn site(&self, statement: StatementId) -> Site {
        Site { step: self.step, statement }
    }

    pub fn result(&mut self, id: StatementId, tensor: Operand) -> NodeId {
        let node = self.history.push_node(self.step, Maker::Statement(id), tensor);
        self.locals.push(node);
        node
    }

    pub fn read(&mut self, operand: Operand, reader: StatementId) -> NodeId {
        match operand {
            Operand::Local(local) => self.locals[local.index()],
            Operand::Declared(id) => {
                self.history.declared[self.step][id.index()]
                    .reads
                    .get_or_insert((reader, reader))
                    .1 = reader;
                *self.held[id.index()]
                    .get_or_insert_with(|| self.history.push_declared(self.step, id))
            }
        }
    }
}
