//! `carried-history`: a gradient would flow through a state into an earlier step.

use graphc_ir::diagnostic::{Argument, Change, Code, Diagnostic, Edit, Idiom};
use graphc_ir::program::{Operand, Statement};

use super::Checker;
use super::history::{NodeId, Pass, Route};
use super::words::{agree, spelled};

/// An edit takes memory, so it costs as much of the budget as this many edges.
const EDIT_COST: usize = 16;
/// The names at each end of a long path that a note shows.
const PATH_END: usize = 4;

impl Checker<'_> {
    /// `behind` are the parameters that the pass would reach in earlier steps.
    pub(super) fn carried_history(&mut self, pass: &Pass, route: &Route, behind: &[NodeId]) {
        let (flow, states) = (self.flow, &route.carriers[..]);
        let Some(&state) = states.first() else { return };
        let message = format!(
            "the gradient of this `{}` would flow through {} into an earlier step",
            pass.name(),
            flow.names(states),
        );
        let error = Diagnostic::new(Code::CarriedHistory, flow.span_at(pass.site).clone(), message)
            .caption("would go back into a step that has ended");
        let error = self.show_carrying(error, state);
        let mut error = self.show_path(error, pass, route, state);

        let grows = states.iter().any(|&state| flow.facts(state).grows);
        error = error.note(match grows {
            true => "each step adds to this history, so keeping it would cost more memory and time with every step",
            false => "that history is of an earlier step, whose tensors are gone and whose parameters have changed",
        });

        let (it, its) = (agree(states, "it", "them"), agree(states, "its value", "their values"));
        let starved: Vec<_> =
            behind.iter().copied().filter(|p| route.nodes.binary_search(p).is_err()).collect();
        let effect = match &starved[..] {
            [] => "the gradient then stops at the start of each step".into(),
            params => format!("{} nothing from this loss", flow.then_learn(params)),
        };
        let how =
            spelled(&error.span, &Idiom::DetachState(flow.name(state).unwrap_or("state").into()));
        let detach = format!("to carry only {its} to the next step, detach {it}{how}; {effect}");
        let assigns: Vec<_> =
            states.iter().flat_map(|&state| flow.carrying_assigns(state)).collect();
        self.detail.spend(EDIT_COST * assigns.len());
        let detached: Vec<_> = assigns.iter().map(|&assign| self.detach_left(assign)).collect();

        if grows {
            let local = "if every step should start from the same value, keep the result in a local \
                         and drop the `assign`; neither value nor gradient then passes between steps";
            let removals = self.removals(states, pass);
            return self.report(pass.site, error.fix(detach, detached).fix(local, removals));
        }
        let learners = match behind {
            [] => "the gradient then flows through it".into(),
            params => format!("{} through {it}", flow.then_learn(params)),
        };
        let compute = format!(
            "compute {} in the step, before the loss reads {it}; {learners}",
            flow.names(states)
        );
        let moves: Option<Vec<_>> =
            assigns.iter().map(|&assign| self.hoist(assign, pass)).collect();
        self.report(pass.site, error.fix(compute, moves.unwrap_or_default()).fix(detach, detached));
    }

    /// Points at the state, and at the `assign`s that bring a history into it.
    fn show_carrying(&mut self, mut error: Diagnostic, state: NodeId) -> Diagnostic {
        let flow = self.flow;
        let lives = format!("{} lasts from step to step", flow.describe(state));
        error = error.label(flow.span(state).clone(), lives);
        let reached = self.detail.run(flow.carrying_assigns(state), |node| flow.sources(node));
        let origin = reached.into_iter().find(|&node| flow.is_trainable(node));
        let mut path: Vec<_> = match origin {
            Some(origin) => self.detail.way_back(origin).collect(),
            None => flow.carrying_assigns(state).take(1).collect(),
        };
        path.reverse();
        let is_left = |&(at, _): &(usize, &NodeId)| at == 0 || flow.is_variable(path[at - 1]);
        for (_, &assign) in path.iter().enumerate().filter(is_left).take(3) {
            let from = origin
                .map_or(String::new(), |origin| format!(" back to {}", flow.describe(origin)));
            let message = format!("leaves {} with a history{from}", flow.describe(assign));
            error = error.label(flow.span(assign).clone(), message);
        }
        error
    }

    /// Points at where the state is read, and names the values between it and the loss.
    fn show_path(
        &mut self,
        mut error: Diagnostic,
        pass: &Pass,
        route: &Route,
        state: NodeId,
    ) -> Diagnostic {
        let flow = self.flow;
        let on_route = |node: &NodeId| route.nodes.binary_search(node).is_ok();
        self.detail.run([pass.root], |node| flow.inner_sources(node).filter(on_route));
        if !self.detail.has_found(state) {
            return error;
        }
        let path: Vec<_> = self.detail.way_back(state).collect();
        if let Some(&reader) = path.get(1) {
            let message = format!("the next step uses {} here", flow.describe(state));
            error = error.label(flow.span(reader).clone(), message);
        }
        if path.len() > 2 && flow.span(pass.root).line != error.span.line {
            error = error.label(flow.span(pass.root).clone(), "the loss depends on it");
        }
        let mut names: Vec<_> = path.iter().filter_map(|&node| flow.name(node)).collect();
        if names.len() == 1 {
            names.extend(path[1..].iter().map(|&node| flow.operation_name(node)));
        }
        names.dedup();
        let mut names: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
        if names.len() > 2 * PATH_END {
            names.splice(PATH_END..names.len() - PATH_END, ["...".into()]);
        }
        error.note(format!("the path is {} -> `{}`", names.join(" -> "), pass.name()))
    }

    /// Cuts the history of what an `assign` leaves, and of nothing that the step reads after it.
    pub(super) fn detach_left(&self, assign: NodeId) -> Edit {
        let flow = self.flow;
        let program = flow.steps[flow[assign].step];
        let Some(reader) = self.last_read_after(assign) else {
            return Edit::new(
                flow.span(assign),
                Change::Detach(Argument { position: 1, name: None }),
            );
        };
        let name = program.name(flow[assign].tensor).map_or("", |name| name);
        let detach = reader.span.language.spell(&Idiom::DetachState(name.into()));
        Edit::new(&reader.span, Change::InsertBelow(detach))
    }

    /// The last statement of the step that reads the assigned state, if it comes after `assign`.
    fn last_read_after(&self, assign: NodeId) -> Option<&Statement> {
        let (flow, site) = (self.flow, self.flow.made_at(assign)?);
        let read = flow.last_read(site.step, flow.assigned(assign)?)?;
        (read > site).then(|| flow.statement(read))
    }

    /// The edits that delete every `assign` to these states, if nothing in the step relies on them.
    fn removals(&mut self, states: &[NodeId], pass: &Pass) -> Vec<Edit> {
        let flow = self.flow;
        let assigns = || states.iter().flat_map(|&state| flow.assigns(state)).copied();
        self.detail.spend(
            EDIT_COST * states.iter().map(|&state| flow.assigns(state).len()).sum::<usize>(),
        );
        if self.detail.is_exhausted() {
            return Vec::new();
        }
        let is_unread =
            |assign| flow[assign].step == pass.site.step && self.last_read_after(assign).is_none();
        let remove = |assign| Edit::new(flow.span(assign), Change::Remove);
        if assigns().all(is_unread) { assigns().map(remove).collect() } else { Vec::new() }
    }

    /// The edit that moves an `assign` above the first read of its state, if its line can move.
    fn hoist(&mut self, assign: NodeId, pass: &Pass) -> Option<Edit> {
        let (flow, site, state) =
            (self.flow, self.flow.made_at(assign)?, self.flow.assigned(assign)?);
        let (program, line) = (flow.steps[site.step], flow.span(assign).line);
        let above = flow.span_at(flow.first_read(site.step, state)?).line;
        let mut movable = site.step == pass.site.step && above < line;
        movable &= flow.assigns(flow.variable(site.step, state)).len() == 1;
        let before = program.statements[..=site.statement.index()].iter().rev();
        for statement in before.take_while(|statement| statement.span.line == line) {
            statement.action.arguments().for_each_operand(|operand: Operand| {
                let made = program.span(operand).line;
                movable &= made < above || made == line;
            });
        }
        // A state that it reads may hold something else up there.
        let history = self.detail.run(flow.sources(assign), |node| flow.inner_sources(node));
        movable &= !history.iter().any(|&node| flow.carries(node) || flow.assigned(node).is_some());
        movable.then(|| Edit::new(flow.span(assign), Change::MoveAbove(above)))
    }
}
