//! Finds the mistakes in what steps do with their gradients and their state. Needs no data.
//!
//! `history` says what reaches what, and `accumulators` what each accumulator holds at each
//! statement. Every other file turns those facts into one kind of diagnostic. Steps that are
//! checked together may run in any order, each any number of times. `recording` adds what it
//! takes to check a PyTorch script that was watched as it ran.

mod accumulators;
mod blockage;
mod carried;
mod explain;
mod freed;
mod history;
mod leaked;
mod loss;
mod misuse;
mod owners;
mod recording;
mod retention;
mod shared;
mod stale;
mod suspect;
mod targets;
mod words;

use graphc_ir::Program;
use graphc_ir::diagnostic::{Code, Diagnostic};
use rustc_hash::{FxHashMap, FxHashSet};

use self::accumulators::Accumulators;
pub use self::blockage::NO_GRAD;
pub use self::explain::explain;
use self::freed::Freed;
use self::history::{Flow, History, NodeId, Search, Site};
use self::owners::Owners;
use self::recording::Iterations;
pub use self::recording::{BY_HAND, Holder, Recording, Stack, check_recording};
pub use self::retention::{Kept, Retention, retention};

/// How many edges a check may follow. Many passes through one large graph take quadratic time,
/// and this stops them after a few seconds.
const BUDGET: usize = 200_000_000;
/// The same for the searches that only make messages better.
const DETAIL_BUDGET: usize = 10_000_000;

/// Checks steps that share variables by name. `eager` asks whether PyTorch would run them.
pub fn check(steps: &[&Program], eager: bool) -> Vec<Diagnostic> {
    run(steps, Mode { eager, partial: false }, None).unwrap_or_else(|limit| vec![*limit])
}

/// As [`check`], when the model has further steps that are not known yet. It leaves out the
/// warnings that such a step is likely to mend.
pub fn check_partial(steps: &[&Program]) -> Vec<Diagnostic> {
    run(steps, Mode { eager: false, partial: true }, None).unwrap_or_else(|limit| vec![*limit])
}

#[derive(Clone, Copy)]
struct Mode {
    eager: bool,
    partial: bool,
}

/// What every analysis reads, and where it reports.
struct Checker<'a> {
    flow: &'a Flow<'a>,
    /// For each pass.
    owners: &'a [Owners<'a>],
    mode: Mode,
    /// For searches that decide no verdict.
    detail: Search,
    found: Vec<(Site, Diagnostic)>,
    recording: Option<&'a Recording>,
    /// Empty unless there is a recording.
    iterations: Iterations,
    /// For each recorded pass, the nodes of earlier iterations that it stumbles over.
    blamed: FxHashMap<usize, Vec<NodeId>>,
    /// What has been said of each call stack of a recording.
    told: FxHashSet<(Code, u32)>,
}

fn run(
    steps: &[&Program],
    mode: Mode,
    recording: Option<&Recording>,
) -> Result<Vec<Diagnostic>, Box<Diagnostic>> {
    let search = &mut Search::new(BUDGET);
    let flow = &Flow::new(History::new(steps, search)?);
    let mut owners = Owners::of_passes(flow);
    let mut iterations = Iterations::default();
    if recording.is_some() {
        Owners::share_by_line(&mut owners, flow);
        iterations = Iterations::new(flow);
    }
    let mut checker = Checker {
        flow,
        owners: &owners,
        mode,
        detail: Search::new(DETAIL_BUDGET),
        found: Vec::new(),
        recording,
        iterations,
        blamed: FxHashMap::default(),
        told: FxHashSet::default(),
    };

    checker.suspect_arguments();
    let mut freed = Freed::new(flow);
    let mut filled: Vec<Vec<NodeId>> = Vec::new();
    let mut carriers = FxHashSet::default();
    let mut last_pass = vec![None; flow.node_ids().len()];
    for (index, pass) in flow.passes.iter().enumerate() {
        let route = flow.route(pass, search);
        checker.freed_graph(&mut freed, index, &route, search);
        let behind = flow.params_behind(pass, &route, search);
        checker.carried_history(pass, &route, &behind);
        if pass.is_backward {
            checker.constant_loss(pass);
            checker.detached_loss(pass, search);
        } else {
            checker.no_history(pass);
            checker.idle_targets(pass, &route, search);
        }
        for node in &route.nodes {
            last_pass[node.index()] = Some(pass.site.statement.index());
        }
        carriers.extend(route.carriers);
        let mut params = flow.params(route.nodes.into_iter().chain(behind));
        params.dedup();
        filled.push(params);
        if search.is_exhausted() {
            return Err(flow.too_large(pass.site));
        }
    }
    checker.misused_losses(&last_pass);
    if mode.eager {
        checker.leaked_history(carriers, search);
    }
    let accumulators = Accumulators::new(flow, &owners, &filled, recording, search)?;
    checker.accumulators(&accumulators);
    checker.shared_targets(&accumulators);
    checker.stale_gradients(&accumulators, search)?;
    if let Some(recording) = recording {
        checker.overwritten(recording, search);
        checker.carried_iterations(recording, &accumulators, search);
        checker.leaks(recording, &last_pass, search);
        checker.unexplained(recording);
    }
    Ok(checker.finish())
}

impl Checker<'_> {
    fn report(&mut self, site: Site, mut diagnostic: Diagnostic) {
        if self.detail.is_exhausted() {
            // An edit that rests on half a search may be wrong.
            diagnostic.helps.iter_mut().for_each(|help| help.edits = Vec::new());
        }
        if let Some(recording) = self.recording {
            let Some(judged) = recording.judge(site, diagnostic) else { return };
            let key = (judged.code, self.flow.span_at(site).stack);
            if !self.told.insert(key) {
                // PyTorch may refuse a later run of a line, and that makes the warning an error.
                let is_it = |(at, told): &&mut (Site, Diagnostic)| {
                    (told.code, self.flow.span_at(*at).stack) == key
                };
                if judged.is_error()
                    && let Some(told) =
                        self.found.iter_mut().find(is_it).filter(|told| !told.1.is_error())
                {
                    *told = (site, judged);
                }
                return;
            }
            diagnostic = judged;
        }
        if diagnostic.is_error() || !self.flow.statement(site).allowed.contains(&diagnostic.code) {
            self.found.push((site, diagnostic));
        }
    }

    /// Whether an earlier iteration of a recording has had this mistake at the same place.
    fn has_told(&self, code: Code, site: Site) -> bool {
        self.told.contains(&(code, self.flow.span_at(site).stack))
    }

    /// In the order of the statements, but in a recording what stops PyTorch comes first. A loop
    /// repeats a mistake, which is told once.
    fn finish(mut self) -> Vec<Diagnostic> {
        let comes_late = |found: &Diagnostic| self.recording.is_some() && !found.is_error();
        self.found.sort_by_key(|(site, found)| (comes_late(found), *site, found.code));
        let mut told = FxHashSet::default();
        let is_new = |d: &Diagnostic| {
            told.insert((
                d.code,
                graphc_ir::SpanData { stack: 0, ..(*d.span).clone() },
                d.message.clone(),
            ))
        };
        self.found.into_iter().map(|(_, found)| found).filter(is_new).collect()
    }
}
