//! Finds the mistakes in what steps do with their gradients and their state. Needs no data.
//!
//! `history` says what reaches what, and `accumulators` what each accumulator holds at each
//! statement. Every other file turns those facts into one kind of diagnostic. Steps that are
//! checked together may run in any order, each any number of times.

mod accumulators;
mod blockage;
mod carried;
mod explain;
mod freed;
mod history;
mod leaked;
mod loss;
mod owners;
mod retention;
mod stale;
mod words;

use graphc_ir::Program;
use graphc_ir::diagnostic::Diagnostic;
use rustc_hash::FxHashSet;

use self::accumulators::Accumulators;
pub use self::explain::explain;
use self::freed::Freed;
use self::history::{Flow, History, NodeId, Search, Site};
use self::owners::Owners;
pub use self::retention::{Kept, Retention, retention};

/// How many edges a check may follow. Many passes through one large graph take quadratic time,
/// and this stops them after a few seconds.
const BUDGET: usize = 200_000_000;
/// The same for the searches that only make messages better.
const DETAIL_BUDGET: usize = 10_000_000;

/// Checks steps that share variables by name. `eager` asks whether PyTorch would run them.
pub fn check(steps: &[&Program], eager: bool) -> Vec<Diagnostic> {
    run(steps, Mode { eager, partial: false }).unwrap_or_else(|limit| vec![*limit])
}

/// As [`check`], when the model has further steps that are not known yet. It leaves out the
/// warnings that such a step is likely to mend.
pub fn check_partial(steps: &[&Program]) -> Vec<Diagnostic> {
    run(steps, Mode { eager: false, partial: true }).unwrap_or_else(|limit| vec![*limit])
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
}

fn run(steps: &[&Program], mode: Mode) -> Result<Vec<Diagnostic>, Box<Diagnostic>> {
    let search = &mut Search::new(BUDGET);
    let flow = &Flow::new(History::new(steps, search)?);
    let owners = &Owners::of_passes(flow);
    let detail = Search::new(DETAIL_BUDGET);
    let mut checker = Checker { flow, owners, mode, detail, found: Vec::new() };

    let mut freed = Freed::new(flow);
    let mut filled: Vec<Vec<NodeId>> = Vec::new();
    let mut carriers = FxHashSet::default();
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
        }
        carriers.extend(route.carriers);
        let mut params = flow.params(route.nodes.into_iter().chain(behind));
        params.dedup();
        filled.push(params);
        if search.is_exhausted() {
            return Err(flow.too_large(pass.site));
        }
    }
    if mode.eager {
        checker.leaked_history(carriers, search);
    }
    let accumulators = Accumulators::new(flow, owners, &filled, search)?;
    checker.accumulators(&accumulators);
    checker.stale_gradients(&accumulators, search)?;
    Ok(checker.finish())
}

impl Checker<'_> {
    fn report(&mut self, site: Site, mut diagnostic: Diagnostic) {
        if self.detail.is_exhausted() {
            // An edit that rests on half a search may be wrong.
            diagnostic.helps.iter_mut().for_each(|help| help.edits = Vec::new());
        }
        if diagnostic.is_error() || !self.flow.statement(site).allowed.contains(&diagnostic.code) {
            self.found.push((site, diagnostic));
        }
    }

    /// In the order of the statements. A loop in Rust repeats a mistake, which is told once.
    fn finish(mut self) -> Vec<Diagnostic> {
        self.found.sort_by_key(|(site, found)| (*site, found.code));
        let mut told = FxHashSet::default();
        let is_new = |d: &Diagnostic| told.insert((d.code, d.span.clone(), d.message.clone()));
        self.found.into_iter().map(|(_, found)| found).filter(is_new).collect()
    }
}
