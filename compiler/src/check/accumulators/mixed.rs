//! `mixed-gradients`: a `step` also applies a gradient that was meant for another optimizer.

use graphc_ir::diagnostic::{Change, Code, Diagnostic, Edit, Idiom};

use super::follow::{Applied, MAX_HELD};
use super::{Accumulators, Event, stepped};
use crate::check::history::Site;
use crate::check::words::{agree, or_allow, spelled};
use crate::check::{BY_HAND, Checker};

impl Checker<'_> {
    pub(super) fn mixed_gradients(
        &mut self,
        site: Site,
        applied: &Applied,
        accumulators: &Accumulators<'_>,
    ) {
        let Applied { mixed, foreign, own, .. } = applied;
        let Some(&first_foreign) = foreign.first() else { return };
        let (flow, optimizer, span) =
            (self.flow, &stepped(self.flow, site).name, self.flow.span_at(site));
        if **optimizer == *BY_HAND || self.has_told(Code::MixedGradients, site) {
            return;
        }
        let at = |&pass: &u32| flow.passes[pass as usize].site;
        let other = self.owners[first_foreign as usize].names();
        let message = format!("`{optimizer}` also applies a gradient that is meant for {other}");
        let (gradient, is) = (agree(mixed, "gradient", "gradients"), agree(mixed, "is", "are"));
        let mut warning = Diagnostic::new(Code::MixedGradients, span.clone(), message).caption(
            format!("the {gradient} of {} {is} a sum over several losses", flow.names(mixed)),
        );
        if let Some(pass) = own.first() {
            warning =
                warning.label(flow.span_at(at(pass)).clone(), format!("this is for `{optimizer}`"));
        }
        for pass in foreign.iter().take(2) {
            let is_later = match self.recording {
                Some(_) => {
                    own.first().is_some_and(|own| at(pass) < at(own))
                        && flow.span_at(at(pass)).line > span.line
                }
                None => at(pass).step == site.step && at(pass) > site,
            };
            let when = if is_later { ", until the next step" } else { "" };
            let (owners, param) = (
                self.owners[*pass as usize].names(),
                agree(mixed, "that gradient", "those gradients"),
            );
            warning = warning.label(
                flow.span_at(at(pass)).clone(),
                format!("this is for {owners}, but adds to {param} too{when}"),
            );
        }

        let precedes = |other: &Site| other.step == site.step && *other < site;
        let own_before: Vec<_> = own.iter().map(at).filter(precedes).collect();
        let foreign_before: Vec<_> = foreign.iter().map(at).filter(precedes).collect();
        if let (Some(&first), Some(&last)) = (own_before.first(), own_before.last()) {
            let is_zeroed =
                |&param| accumulators.around(param, first).0.iter().rev().any(Event::empties);
            if foreign_before.iter().all(|&other| other < first) {
                let zero = Idiom::ZeroGrad(optimizer.to_string());
                let (how, zero) = (spelled(span, &zero), span.language.spell(&zero));
                let edit = Edit::new(flow.span_at(first), Change::InsertAbove(zero));
                warning = warning.fix(
                    format!("zero the gradients just before their own `backward`{how}"),
                    [edit],
                );
            } else if foreign_before[0] > last && mixed.iter().all(is_zeroed) {
                let edit = Edit::new(span, Change::MoveAbove(flow.span_at(foreign_before[0]).line));
                let help = "step before the other `backward`, whose loss should then be computed after the update";
                warning = warning.fix(help, [edit]);
            }
        }
        let restrict = |pass: &u32| {
            let mut params = self.owners[*pass as usize].params(flow);
            params.retain(|param| mixed.binary_search(param).is_err());
            (!params.is_empty()).then(|| flow.restrict(at(pass), &params))
        };
        if let Some(edits) = foreign.iter().map(restrict).collect::<Option<Vec<_>>>() {
            let how = spelled(span, &Idiom::Restrict);
            warning =
                warning.fix(format!("keep the other `backward` to its own parameters{how}"), edits);
        }
        // In a script, stepping earlier is the larger change, since the other loss must move too.
        if self.recording.is_some()
            && !foreign_before.is_empty()
            && own_before.first() < foreign_before.first()
        {
            warning.helps.reverse();
        }
        if foreign.len().max(own.len()) >= MAX_HELD {
            warning.helps.iter_mut().for_each(|help| help.edits.clear());
        }
        self.report(site, or_allow(warning, &format!("`{optimizer}` should learn from both")));
    }
}
