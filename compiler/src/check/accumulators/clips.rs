//! `late-clip`: no `step` sees the clipped gradients.

use graphc_ir::diagnostic::{Change, Code, Diagnostic, Edit};
use graphc_ir::program::{Action, Arg, Operand};

use super::follow::Clipped;
use super::{Accumulators, Event, Kind};
use crate::check::Checker;
use crate::check::history::{NodeId, Site};
use crate::check::words::or_allow;

impl Checker<'_> {
    pub(super) fn late_clip(
        &mut self,
        site: Site,
        clipped: &Clipped,
        accumulators: &Accumulators<'_>,
    ) {
        let (flow, statement) = (self.flow, self.flow.statement(site));
        let limit = match &statement.action {
            Action::ClipGradNorm { max_norm, .. } => max_norm,
            _ => &Arg::None,
        };
        // An infinite limit clips nothing, and is the way to measure the norm.
        if clipped.is_seen || *limit == Arg::Float(f64::INFINITY) {
            return;
        }
        let applies = |event: &&Event| event.kind == Kind::Apply;
        // A step that trains a parameter from start to end hardly counts on another to do so.
        let is_settled = |&param: &NodeId| {
            let (before, after) = accumulators.around(param, site);
            self.detail.spend(before.len() + after.len());
            let all = || before.iter().chain(after);
            !self.detail.is_exhausted()
                && all().any(Event::fills)
                && (all().any(|e| applies(&e)) || after.iter().any(Event::empties))
        };
        if self.mode.partial && !clipped.params.iter().all(is_settled) {
            return;
        }

        let message = "no `step` sees the clipped gradients";
        let mut warning = Diagnostic::new(Code::LateClip, statement.span.clone(), message).caption(
            if clipped.finds_gradient {
                "this has no effect on training"
            } else {
                "there is no gradient to clip yet"
            },
        );
        let updates = |param: NodeId, events: &[Event]| -> Vec<Site> {
            let sites = events.iter().filter(applies).map(|event| event.site);
            sites.filter(|&step| accumulators.is_update(param, step)).collect()
        };
        let (mut earlier, mut later) = (Vec::new(), Vec::new());
        for &param in &clipped.params {
            let (before, after) = accumulators.around(param, site);
            self.detail.spend(before.len() + after.len());
            if !self.detail.is_exhausted() {
                earlier.extend(updates(param, before).last());
                later.extend(updates(param, after).first());
            }
        }
        let (earlier, later): (Option<Site>, Option<Site>) =
            (earlier.into_iter().min(), later.into_iter().min());
        let step = if clipped.finds_gradient { earlier.or(later) } else { later.or(earlier) };
        let Some(step) = step else {
            let warning = warning.help("call `step` after this, and before the next `zero_grad`");
            return self.report(site, warning);
        };
        let label = if step < site {
            "the gradients are applied here, before they are clipped"
        } else {
            "this applies gradients that come later"
        };
        warning = warning.label(flow.span_at(step).clone(), label);
        // The line cannot move past what it reads, nor past what reads its result.
        let is_named =
            statement.results.iter().any(|&norm| flow.steps[site.step][norm].name.is_some());
        let can_move =
            if step < site { !matches!(limit, Arg::Tensor(Operand::Local(_))) } else { !is_named };
        let edit = can_move
            .then(|| Edit::new(&statement.span, Change::MoveAbove(flow.span_at(step).line)));
        warning = warning.fix("clip between the `backward` and the `step`", edit);
        self.report(
            site,
            if is_named { or_allow(warning, "you only want the norm") } else { warning },
        );
    }
}
