//! `lost-gradient`: nothing ever applies or reads what a `backward` adds.

use graphc_ir::diagnostic::{Change, Code, Diagnostic, Edit};

use super::{Accumulators, Event, Kind};
use crate::check::Checker;
use crate::check::history::NodeId;
use crate::check::words::{agree, or_allow};

/// What becomes of the gradients of one pass. The best fate of any of them counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Lost,
    /// A recording ends while they wait.
    Unknown,
    Used,
}

impl Event {
    fn uses(&self) -> bool {
        matches!(self.kind, Kind::Apply | Kind::Read | Kind::Clip)
    }
}

impl Checker<'_> {
    /// For each pass.
    fn fates(&self, accumulators: &Accumulators<'_>) -> Vec<Fate> {
        let mut fates = vec![Fate::Lost; self.flow.passes.len()];
        for events in &accumulators.events {
            let steps = || events.chunk_by(|a, b| a.site.step == b.site.step);
            let uses_first =
                |step: &[Event]| step.iter().take_while(|e| !e.empties()).any(Event::uses);
            let is_used_later = steps().any(uses_first);
            for step in steps() {
                let is_whole = step.iter().any(|event| event.kind == Kind::Apply);
                let mut fate = match self.recording {
                    Some(recording) if recording.is_whole => Fate::Lost,
                    Some(_) => Fate::Unknown,
                    None if is_used_later || (self.mode.partial && !is_whole) => Fate::Used,
                    None => Fate::Lost,
                };
                for event in step.iter().rev() {
                    match event.kind {
                        Kind::Fill(pass) => fates[pass as usize] = fates[pass as usize].max(fate),
                        _ if event.uses() => fate = Fate::Used,
                        _ if event.empties() => fate = Fate::Lost,
                        _ => {}
                    }
                }
            }
        }
        fates
    }

    /// `starved` are the parameters that `no-gradient` has spoken of, in order.
    pub(super) fn lost_gradients(&mut self, accumulators: &Accumulators<'_>, starved: &[NodeId]) {
        let flow = self.flow;
        let mut fates = self.fates(accumulators);
        if let Some(recording) = self.recording {
            recording.share_fates(flow, &mut fates);
        }
        for (index, pass) in flow.passes.iter().enumerate() {
            let filled = accumulators.filled_by(index);
            if fates[index] != Fate::Lost || !pass.is_backward || filled.is_empty() {
                continue;
            }
            let is_starved = |param: &NodeId| starved.binary_search(param).is_ok();
            let meant_for =
                if starved.is_empty() { vec![] } else { self.owners[index].params(flow) };
            if filled.iter().chain(&meant_for).any(is_starved) {
                continue;
            }
            let (span, names) = (flow.span_at(pass.site), flow.names(filled));
            let (gradient, it) =
                (agree(filled, "gradient", "gradients"), agree(filled, "it", "them"));
            let message = "nothing applies or reads the gradient of this `backward`";
            let mut warning = Diagnostic::new(Code::LostGradient, span.clone(), message)
                .caption(format!("adds to the {gradient} of {names}"));
            let (before, after) = accumulators.around(filled[0], pass.site);
            self.detail.spend(before.len() + after.len());
            if !self.detail.is_exhausted()
                && let Some(zero) = after.iter().chain(before).find(|event| event.empties())
            {
                warning = warning.label(flow.span_at(zero.site).clone(), "and this discards it");
            }
            let warning = warning
                .help(format!("to train {it}, step an optimizer that holds {it} after this pass"))
                .fix("if it is not needed, remove it", [Edit::new(span, Change::Remove)]);
            self.report(pass.site, or_allow(warning, "it is there only to be timed"));
        }
    }
}
