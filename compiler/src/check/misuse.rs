//! `loss-broadcast` and `double-softmax`: a loss is given something else than it expects.

use graphc_ir::diagnostic::{Change, Code, Diagnostic, Edit, Idiom};
use graphc_ir::ops::autograd::Kind;

use super::Checker;
use super::history::NodeId;
use super::words::{or_allow, spelled};

/// How many elementwise operations may stand between a difference and its mean.
const MAX_DISTANCE: usize = 8;

impl Checker<'_> {
    /// Only a loss that some pass goes through counts, and so has a `last_pass`.
    pub(super) fn misused_losses(&mut self, last_pass: &[Option<usize>]) {
        for node in self.flow.node_ids().filter(|node| last_pass[node.index()].is_some()) {
            match self.flow[node].kind {
                Kind::Distance => self.loss_broadcast(node),
                Kind::Subtract if self.is_reduced_to_a_number(node) => self.loss_broadcast(node),
                Kind::LogitLoss => self.double_softmax(node, node),
                Kind::LikelihoodLoss => {
                    if let Some(input) = self.first_input(node)
                        && self.flow[input].kind == Kind::LogSoftmax
                    {
                        self.double_softmax(node, input);
                    }
                }
                _ => {}
            }
        }
    }

    /// What its first argument holds, whatever shape that was given on the way.
    fn first_input(&self, node: NodeId) -> Option<NodeId> {
        Some(self.flow.origin(self.flow.inner_edges(node).first()?.to))
    }

    /// Whether a square table is summed whole, and not row by row as in a nearest neighbour's distance.
    fn is_reduced_to_a_number(&self, table: NodeId) -> bool {
        let (flow, shape) = (self.flow, &self.flow.ty(table).shape);
        let mut way = vec![table];
        if !matches!(shape[..], [rows, columns] if rows == columns) {
            return false;
        }
        for next in 0..MAX_DISTANCE {
            let Some(&node) = way.get(next) else { break };
            for user in flow.receivers(node).take(MAX_DISTANCE) {
                if flow.ty(user).elements() == 1 {
                    return true;
                }
                way.extend(Some(user).filter(|&user| flow.ty(user).shape == *shape));
            }
        }
        false
    }

    fn loss_broadcast(&mut self, node: NodeId) {
        let flow = self.flow;
        let [a, b, ..] = flow.inner_edges(node) else { return };
        let (column, row, count) = match (&flow.ty(a.to).shape[..], &flow.ty(b.to).shape[..]) {
            (&[rows, 1], &[count]) if rows == count => (a, b.to, count),
            (&[count], &[rows, 1]) if rows == count => (b, a.to, count),
            _ => return,
        };
        let (span, made) = (flow.span(node), flow.span(column.to));
        // `a[:, None] - b` is how one asks for all pairs.
        let is_made_a_column = flow[column.to].kind == Kind::Rearrange
            && flow.inner_edges(column.to).iter().all(|edge| flow.ty(edge.to).rank() == 1);
        let both_train = flow.facts(column.to).trains && flow.facts(row).trains;
        let is_meant = flow[node].kind == Kind::Subtract
            && is_made_a_column
            && (both_train || (&made.file, made.line) == (&span.file, span.line));
        let Some(site) = flow.made_at(node) else { return };
        if count < 2 || is_meant || flow.origin(column.to) == flow.origin(row) {
            return;
        }
        let (name, other) = (flow.describe(column.to), flow.describe(row));
        let message = format!("this loss compares each of {count} values with all {count} others");
        let help = format!("make the column a row{}", spelled(span, &Idiom::Squeeze));
        let edits = flow.edit_argument(node, column, Change::Squeeze).unwrap_or_default();
        let warning = Diagnostic::new(Code::LossBroadcast, span.clone(), message)
            .caption(format!("[{count}, 1] and [{count}] broadcast to [{count}, {count}]"))
            .label(made.clone(), format!("{name} is a column, [{count}, 1]"))
            .label(flow.span(row).clone(), format!("{other} is a row, [{count}]"))
            .note("every prediction is then pulled towards the mean of all the targets")
            .fix(help, edits);
        self.report(site, or_allow(warning, "all pairs are meant"));
    }

    /// `applier` is the operation that applies the second one: the loss, or its `log_softmax`.
    fn double_softmax(&mut self, loss: NodeId, applier: NodeId) {
        let flow = self.flow;
        let first = self.first_input(applier).filter(|&n| flow[n].kind == Kind::Probabilities);
        let (Some(first), Some(site)) = (first, flow.made_at(loss)) else { return };
        let (inner, outer) = (flow.operation_name(first), flow.operation_name(applier));
        let message = format!("`{outer}` takes logits, but is given the result of `{inner}`");
        let help = format!("give the loss what goes into the `{inner}`");
        // Another reader may need the probabilities.
        let is_unshared = flow.inner_users(first).count() == 1;
        let warning = Diagnostic::new(Code::DoubleSoftmax, flow.span(loss).clone(), message)
            .caption("makes probabilities of its input itself")
            .label(flow.span(first).clone(), "these are probabilities already")
            .note(
                "logits between 0 and 1 can never be confident, so the loss stalls far above zero",
            )
            .fix(help, is_unshared.then(|| Edit::new(flow.span(first), Change::Unwrap)));
        self.report(site, or_allow(warning, "both are meant"));
    }
}
