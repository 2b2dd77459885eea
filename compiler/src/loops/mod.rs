//! Plans a step that has scans.
//!
//! | pass | what it does |
//! |---|---|
//! | `tidy` | Drops the carries and stacks that nothing reads. |
//! | `stencil` | Lets one kernel compute the gradient of a stencil. |
//! | `vectorize` | Runs all the rounds of a `vmap` at once. |
//! | `checkpoint` | To meet a budget, splits loops into segments and runs each again when it is needed. |
//! | `motion` | Moves thin products out of loops, where they become large ones. |
//! | `outline` | Plans each body as a step of its own, and leaves one opaque node in its place. |
//!
//! What remains is a graph without loops, which [`crate::pipeline`] plans like any other.

mod checkpoint;
mod motion;
mod outline;
mod scopes;
mod stencil;
mod tidy;
mod vectorize;

use std::sync::Arc;

use graphc_ir::Graph;
use rustc_hash::FxHashMap;

use self::checkpoint::{Replay, split_loops};
use self::motion::move_products;
use self::stencil::gather_shifts;
use self::tidy::tidy;
use self::vectorize::vectorize;
use crate::form::{Body, Callee, Nest, NestId, Stages};
use crate::pipeline::{Error, Options, plan_without_loops};

/// One way to trade time for the memory of loops.
#[derive(Clone, Copy)]
struct Strategy {
    /// How many times over the loops are split into segments.
    depth: usize,
    replay: Replay,
    /// Whether work is done for many rounds at once, where that is possible.
    batches: bool,
}

/// From the fastest on. With `depth` splits, memory grows as the root `depth + 1` of the length.
const STRATEGIES: [Strategy; 8] = [
    Strategy { depth: 0, replay: Replay::Saved, batches: true },
    Strategy { depth: 1, replay: Replay::Saved, batches: true },
    Strategy { depth: 0, replay: Replay::Saved, batches: false },
    Strategy { depth: 1, replay: Replay::All, batches: true },
    Strategy { depth: 2, replay: Replay::All, batches: true },
    Strategy { depth: 2, replay: Replay::All, batches: false },
    Strategy { depth: 3, replay: Replay::All, batches: false },
    Strategy { depth: 4, replay: Replay::All, batches: false },
];

impl Strategy {
    fn apply(self, mut graph: Graph) -> Graph {
        if self.batches {
            graph = tidy(vectorize(graph));
        }
        for depth in (1..=self.depth).rev() {
            graph = tidy(split_loops(graph, self.replay, depth));
        }
        if self.batches {
            graph = tidy(move_products(graph));
        }
        debug_assert_eq!(graph.verify(), Ok(()));
        graph
    }
}

/// Forms of a step that take ever less memory and more time. Each has no loop left, but calls its
/// bodies. A step without loops has one form.
pub(crate) fn forms(
    graph: Graph,
    options: &Options,
) -> impl Iterator<Item = Result<(Graph, Vec<Body>), Error>> {
    let (looped, plain) = match graph.has_loops() {
        true => (Some(tidy(gather_shifts(tidy(graph)))), None),
        false => (None, Some(Ok((graph, Vec::new())))),
    };
    let (mut tried, options) = (Vec::<Graph>::new(), Options { budget: None, ..*options });
    let form = move |strategy: Strategy| {
        let graph = strategy.apply(looped.clone()?);
        let is_same = |other: &Graph| {
            other.len() == graph.len() && graph.values().all(|value| other[value] == graph[value])
        };
        (!tried.iter().any(is_same)).then(|| {
            tried.push(graph.clone());
            outlined(graph, &options)
        })
    };
    plain.into_iter().chain(STRATEGIES.into_iter().filter_map(form))
}

fn outlined(graph: Graph, options: &Options) -> Result<(Graph, Vec<Body>), Error> {
    let plan = |body, is_steady: &[bool]| {
        let (body, inner) = outlined(body, options)?;
        plan_without_loops(body, inner, is_steady, true, options)
    };
    outline::outline(graph, &plan, options.target)
}

/// Moves the functions of all bodies into the step's own list, so that equal ones compile once.
pub(crate) fn gather_nests(stages: &mut Stages) {
    fn gather(body: &mut Stages, all: &mut Vec<Arc<Nest>>, ids: &mut FxHashMap<Arc<Nest>, NestId>) {
        let id = |nest: Arc<Nest>| {
            *ids.entry(nest.clone()).or_insert_with(|| {
                all.push(nest);
                NestId::new(all.len() - 1)
            })
        };
        let moved: Vec<NestId> = std::mem::take(&mut body.nests).into_iter().map(id).collect();
        let tasks = body.stages.iter_mut().flat_map(|stage| &mut stage.tasks);
        for call in tasks.flat_map(|task| &mut task.runs).flat_map(|run| &mut run.calls) {
            if let Callee::Nest(nest) = &mut call.callee {
                *nest = moved[nest.index()];
            }
        }
        body.bodies.iter_mut().for_each(|inner| gather(&mut inner.plan.stages, all, ids));
    }
    if !stages.bodies.is_empty() {
        let mut all = Vec::new();
        gather(stages, &mut all, &mut FxHashMap::default());
        stages.nests = all;
    }
}
