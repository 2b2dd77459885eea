//! The history of a scan, whatever its length, as that of two rounds.
//!
//! The first starts from the carries as given. The second stands for all the later ones, so each
//! of its carries has the history of whatever can come into that carry after any number of rounds.

use graphc_ir::diagnostic::Diagnostic;
use graphc_ir::limits::MAX_NODES;
use graphc_ir::program::{EndScan, Operand, Scan, StatementId};
use rustc_hash::FxHashSet;

use super::record::Recorder;
use super::{NodeId, Search};

impl Recorder<'_, '_> {
    pub(super) fn start_scan(&mut self, id: StatementId, scan: &Scan) {
        let given = self.read_all(scan.carry.iter().chain(&scan.xs), id);
        if let Some(count) = scan.count {
            self.read(count, id);
        }
        for (position, source) in given.into_iter().enumerate() {
            self.join(id, position, [(source, true)]);
        }
    }

    pub(super) fn end_scan(
        &mut self,
        id: StatementId,
        end: &EndScan,
        search: &mut Search,
    ) -> Result<(), Box<Diagnostic>> {
        let (scan, seen) = (self.program.scan(end.start), &self.program[end.start].results);
        let first_round = self.read_all(end.carry.iter().chain(&end.ys), id);
        let mut last_round = first_round.clone();
        if scan.length > 1 && !scan.carry.is_empty() {
            let given = self.locals.split_off(seen[0].index());
            let (carries, rows) = given[..seen.len()].split_at(scan.carry.len());
            let [by_gradient, by_value] =
                [true, false].map(|flows| self.feeders(carries, &first_round, flows));
            for (position, feeders) in by_value.iter().enumerate() {
                let edge =
                    |other: &usize| (first_round[*other], by_gradient[position].contains(other));
                self.join(end.start, position, feeders.iter().map(edge));
            }
            self.locals.extend(rows);
            // The passes of the second round stand for those of both.
            let inside = self.history.pass_at(self.site(end.start));
            self.history.passes.truncate(inside);
            for statement in (end.start.index() + 1..id.index()).map(StatementId::new) {
                self.statement(statement, search)?;
            }
            if self.history.nodes.len() > MAX_NODES {
                return Err(self.history.too_large(self.site(id)));
            }
            last_round = self.read_all(end.carry.iter().chain(&end.ys), id);
        }
        for (position, (first, last)) in first_round.into_iter().zip(last_round).enumerate() {
            // No round at all leaves a carry as it was given.
            let given =
                scan.carry.get(position).filter(|_| scan.count.is_some() || scan.length == 0);
            let given = given.map(|&given| self.read(given, id));
            let sources = [last].into_iter().chain((first != last).then_some(first)).chain(given);
            self.join(id, position, sources.map(|source| (source, true)));
        }
        Ok(())
    }

    fn read_all<'o>(
        &mut self,
        operands: impl Iterator<Item = &'o Operand>,
        id: StatementId,
    ) -> Vec<NodeId> {
        operands.map(|&operand| self.read(operand, id)).collect()
    }

    /// Makes a result of a statement from nodes, each with whether a gradient flows to it.
    fn join(
        &mut self,
        id: StatementId,
        position: usize,
        sources: impl IntoIterator<Item = (NodeId, bool)>,
    ) {
        let result = self.program[id].results[position];
        let is_float = self.program[result].ty.dtype.is_float();
        for (source, flows) in sources {
            self.history.push_edge(source, flows && is_float, None);
        }
        self.result(id, Operand::Local(result));
    }

    /// For each carry, the carries whose next values come into it in some later round, itself first.
    fn feeders(&self, carries: &[NodeId], nexts: &[NodeId], must_flow: bool) -> Vec<Vec<usize>> {
        let of_carry = |own: usize| {
            let (mut feeders, mut pending) = (vec![own], vec![nexts[own]]);
            let mut seen = FxHashSet::default();
            while let Some(node) = pending.pop() {
                if node < carries[0] || !seen.insert(node) {
                    continue;
                }
                match carries.binary_search(&node) {
                    Ok(other) if other == own => {}
                    Ok(other) => {
                        feeders.push(other);
                        pending.push(nexts[other]);
                    }
                    Err(_) => {
                        let edges = self.history.inner_edges(node).iter();
                        pending.extend(edges.filter(|e| e.flows || !must_flow).map(|e| e.to));
                    }
                }
            }
            feeders
        };
        (0..carries.len()).map(of_carry).collect()
    }
}
