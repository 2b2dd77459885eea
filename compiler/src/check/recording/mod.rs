//! Checking what a PyTorch script was seen to do.
//!
//! A recording is one long program of opaque calls: every iteration that was watched, in order.
//! The other analyses read it as they read a step, with three differences. It does not wrap round.
//! A line runs many times, and "never" must hold for all of them. And PyTorch has really run each
//! pass, so a mistake is an error exactly where PyTorch stopped.

mod carried;
mod iterations;
mod leaked;
mod overwritten;

use std::sync::Arc;

use graphc_ir::diagnostic::{Code, Diagnostic, Severity};
use graphc_ir::program::{DeclId, LocalId, StatementId};
use graphc_ir::{Program, Span};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) use self::iterations::Iterations;
use super::accumulators::Fate;
use super::history::{Flow, NodeId, Site};
use super::{Checker, Mode};

/// The name of each optimizer that stands for updates written out in the script.
pub const BY_HAND: &str = "the update by hand";

/// What was seen besides the program.
#[derive(Default)]
pub struct Recording {
    /// The passes that PyTorch refused, each with the kind of mistake that its message speaks of.
    pub raised: FxHashMap<StatementId, (Code, String)>,
    /// The passes whose gradients a hook may have read.
    pub hooked: FxHashSet<StatementId>,
    pub holders: Vec<Holder>,
    /// Indexed by [`graphc_ir::SpanData::stack`].
    pub stacks: Vec<Stack>,
    /// Numbers the modules of installed packages, for the parameters within one.
    pub library_modules: FxHashMap<DeclId, usize>,
    /// The parameters that an optimizer was seen to find a gradient for, wherever that came from,
    /// and those that are only a template for others.
    pub excused: Vec<DeclId>,
    /// Whether the script came to its end.
    pub is_whole: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Stack {
    /// The user's frames, outermost first, each with a number for its function.
    pub frames: Vec<(usize, Span)>,
    /// Whether it was an installed package that made the call, for reasons of its own.
    pub in_library: bool,
}

/// A name through which the script could still reach a tensor with a history.
#[derive(Clone, Debug)]
pub struct Holder {
    /// How many statements had run.
    pub moment: usize,
    pub value: LocalId,
    /// Such as `model.memory[0]`.
    pub path: Arc<str>,
    /// The path and length of the list or dict that has it as an item.
    pub container: Option<(Arc<str>, usize)>,
    /// Where the script stores it, and what it is called there.
    pub stored: Option<(Span, Arc<str>)>,
}

/// `program` has only opaque calls and effects.
pub fn check_recording(program: &Program, recording: &Recording) -> Vec<Diagnostic> {
    let mode = Mode { eager: true, partial: false };
    super::run(&[program], mode, Some(recording)).unwrap_or_else(|limit| vec![*limit])
}

impl Recording {
    fn is_users(&self, span: &Span) -> bool {
        self.stacks.get(span.stack as usize).is_some_and(|stack| !stack.in_library)
    }

    /// The call that leads to `span`, in the innermost function that `viewpoint` is in as well.
    pub(super) fn seen_from(&self, span: &Span, viewpoint: &Span) -> Option<&Span> {
        let [frames, others] = [span, viewpoint].map(|span| self.stacks.get(span.stack as usize));
        let shared = frames?.frames.iter().zip(&others?.frames).take_while(|(a, b)| a.0 == b.0);
        shared.last().map(|((_, call), _)| call)
    }

    /// Gives a diagnostic the severity that PyTorch's own verdict calls for, or rejects it.
    pub(super) fn judge(&self, site: Site, mut found: Diagnostic) -> Option<Diagnostic> {
        let raised = self.raised.get(&site.statement).map(|(code, _)| *code);
        let is_explained = match found.code {
            Code::FreedGraph => raised == Some(Code::FreedGraph),
            Code::CarriedHistory | Code::StaleGradient | Code::InplaceOverwrite => {
                matches!(raised, Some(Code::FreedGraph | Code::InplaceOverwrite))
            }
            Code::ConstantLoss => raised == Some(Code::ConstantLoss),
            Code::NoHistory | Code::UnusedTarget => {
                matches!(raised, Some(Code::ConstantLoss | Code::NoHistory | Code::UnusedTarget))
            }
            _ => false,
        };
        let labels = || found.labels.iter().map(|label| &label.span);
        let is_worth_a_warning = match found.code {
            Code::UnusedTarget => false,
            Code::CarriedHistory => labels().any(|span| self.is_users(span)),
            code if code.severity() == Severity::Error => false,
            Code::NoGradient => true,
            Code::DetachedLoss => labels().all(|span| self.is_users(span)),
            Code::ZeroDerivative | Code::SharedTarget => self.is_users(&found.span),
            _ => labels().chain([&found.span]).any(|span| self.is_users(span)),
        };
        found.severity = if is_explained { Severity::Error } else { Severity::Warning };
        (is_explained || is_worth_a_warning).then_some(found)
    }

    /// A line's gradients are lost only if they are each time, and that is more than an accident.
    pub(super) fn share_fates(&self, flow: &Flow<'_>, fates: &mut [Fate]) {
        let mut lines: FxHashMap<u32, (usize, bool)> = FxHashMap::default();
        for (pass, fate) in flow.passes.iter().zip(&*fates) {
            let (lost, is_used) = lines.entry(flow.span_at(pass.site).stack).or_default();
            *lost += usize::from(*fate == Fate::Lost);
            *is_used |= *fate == Fate::Used || self.hooked.contains(&pass.site.statement);
        }
        for (pass, fate) in flow.passes.iter().zip(fates) {
            if matches!(lines[&flow.span_at(pass.site).stack], (_, true) | (..2, _)) {
                *fate = Fate::Used;
            }
        }
    }

    /// The parts of a library's module that the script leaves unused, such as BERT's pooler, and the
    /// parameters that are excused.
    pub(super) fn spare_parts(
        &self,
        flow: &Flow<'_>,
        is_updated: impl Fn(NodeId) -> bool,
    ) -> Vec<NodeId> {
        let parts = || self.library_modules.iter().map(|(&id, at)| (flow.variable(0, id), at));
        let trained: FxHashSet<_> =
            parts().filter(|&(param, _)| is_updated(param)).map(|(_, module)| module).collect();
        let unused = parts().filter(|(_, module)| trained.contains(module)).map(|(param, _)| param);
        unused.chain(self.excused.iter().map(|&id| flow.variable(0, id))).collect()
    }
}

impl Checker<'_> {
    /// Whether a node stands for everything that a recorded `grad` computed.
    pub(super) fn is_recorded_gradient(&self, node: NodeId) -> bool {
        self.recording.is_some() && self.flow.operation_name(node) == "grad"
    }

    /// Labels the call through which the script gets to `span`, if that is on another line.
    pub(super) fn label_caller(&self, found: Diagnostic, span: &Span, text: &str) -> Diagnostic {
        match self.recording.and_then(|recording| recording.seen_from(span, &found.span)) {
            Some(call) if call.line != span.line && call.line != found.span.line => {
                found.label(call.clone(), text)
            }
            _ => found,
        }
    }

    /// Passes on PyTorch's own message wherever no analysis has accounted for it.
    pub(super) fn unexplained(&mut self, recording: &Recording) {
        let stack = |site| self.flow.span_at(site).stack;
        let errors = self.found.iter().filter(|(_, found)| found.is_error());
        let explained: FxHashSet<_> = errors.map(|&(site, _)| stack(site)).collect();
        for (&statement, (code, message)) in &recording.raised {
            let site = Site { step: 0, statement };
            if !explained.contains(&stack(site)) {
                let said = "PyTorch stops here, and graphc could not find the cause";
                let mut error = Diagnostic::new(*code, self.flow.span_at(site).clone(), said)
                    .note(format!("PyTorch says: {message}"));
                error.severity = Severity::Error;
                self.found.push((site, error));
            }
        }
    }
}
