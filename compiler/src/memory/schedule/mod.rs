//! Orders the kernels so that little is alive at once.
//!
//! The best order is NP-hard to find. This makes a few orders of different kinds, improves each
//! with moves that cannot raise its peak, and keeps the best.

mod dependencies;
mod hoist;
mod starts;
mod updates;

use cranelift::codegen::entity::SecondaryMap;
use petgraph::Direction;
use smallvec::SmallVec;

use self::dependencies::Dependencies;
use super::live::{Footprint, Live};
use crate::form::{BufferId, Kernels};

/// Peaks count as equal when they differ by less than one part in this many.
const PEAK_TOLERANCE: usize = 64;
/// The search ends when the orders that it has tried hold this many kernels in all.
const SEARCH_KERNELS: usize = 24_000;
/// The most times that the search starts again from the best order so far.
const ROUNDS: usize = 3;

/// Reorders the kernels and empties `updates`. In the result, every kernel that reads a variable's
/// old value comes before any other that writes the new one.
pub fn schedule(kernels: Kernels) -> Kernels {
    let direct = updates::possible_in_place(&kernels);
    let mut impatient = direct.clone();
    if !updates::give_up_long_waits(&kernels, &mut impatient) {
        return ordered(updates::resolve(kernels, &direct)).1;
    }
    let patient = ordered(updates::resolve(kernels.clone(), &direct));
    let impatient = ordered(updates::resolve(kernels, &impatient));
    if impatient.0.is_lower_than(&patient.0) { impatient.1 } else { patient.1 }
}

fn ordered(mut kernels: Kernels) -> (Score, Kernels) {
    let best = Problem::new(&kernels).search();
    let mut unordered: Vec<_> = kernels.kernels.into_iter().map(Some).collect();
    kernels.kernels =
        best.nodes.iter().filter_map(|&node| unordered.get_mut(node)?.take()).collect();
    (best.score, kernels)
}

struct Problem<'a> {
    step: &'a Kernels,
    dependencies: Dependencies,
    /// For each node of `dependencies`.
    footprints: Vec<Footprint>,
    /// The kernels that touch each buffer.
    users: SecondaryMap<BufferId, SmallVec<[usize; 2]>>,
}

/// The nodes of the dependency graph, in an order that can run.
struct Order {
    nodes: Vec<usize>,
    live_bytes: Vec<usize>,
    score: Score,
}

#[derive(Clone, Copy)]
struct Score {
    peak: usize,
    /// The bytes that kernels touch and that the kernel before did not.
    cold: usize,
}

impl Score {
    fn is_lower_than(&self, other: &Self) -> bool {
        self.peak + self.peak / PEAK_TOLERANCE < other.peak
    }
}

impl<'a> Problem<'a> {
    fn new(step: &'a Kernels) -> Self {
        let (dependencies, mut footprints) = (Dependencies::new(step), Footprint::of_each(step));
        footprints.resize_with(dependencies.len(), Footprint::default);
        let mut users = SecondaryMap::<_, SmallVec<_>>::new();
        for (kernel, footprint) in footprints.iter().enumerate() {
            footprint.touched.iter().for_each(|&buffer| users[buffer].push(kernel));
        }
        Self { step, dependencies, footprints, users }
    }

    fn start(&self, onward: Direction) -> Live {
        Live::new(self.step, &self.footprints, onward == Direction::Incoming)
    }

    fn search(&self) -> Order {
        let mut best = self.improved(self.dependencies.written_order());
        let mut lowest = best.score;
        let mut tries = (SEARCH_KERNELS / best.nodes.len().max(1)).max(2);
        for round in 0..ROUNDS {
            let before = lowest;
            let base = best.nodes.clone();
            let deepest = (round == 0).then(|| starts::deepest_first(&self.dependencies, &base));
            let peaks = starts::peaks(&best.live_bytes).into_iter();
            let lazy = peaks.map(|peak| starts::on_demand(&self.dependencies, &base, peak));
            for start in deepest.into_iter().chain(lazy).take(tries) {
                tries -= 1;
                let order = self.improved(start);
                if order.score.peak < lowest.peak {
                    lowest = order.score;
                }
                let is_warmer = order.score.cold < best.score.cold;
                if !lowest.is_lower_than(&order.score)
                    && (is_warmer || lowest.is_lower_than(&best.score))
                {
                    best = order;
                }
            }
            if !lowest.is_lower_than(&before) {
                break;
            }
        }
        best
    }

    /// Runs early what frees memory, and then runs late what takes it.
    fn improved(&self, nodes: Vec<usize>) -> Order {
        let early = self.measure(hoist::hoist(self, &self.measure(nodes), Direction::Outgoing));
        self.measure(hoist::hoist(self, &early, Direction::Incoming))
    }

    fn measure(&self, nodes: Vec<usize>) -> Order {
        let mut live = self.start(Direction::Outgoing);
        let live_bytes: Vec<_> =
            nodes.iter().map(|&node| live.run(&self.footprints[node])).collect();
        let mut cold = 0;
        let mut warm: &[BufferId] = &[];
        for touched in nodes.iter().map(|&node| &self.footprints[node].touched) {
            if !touched.is_empty() {
                let fresh = touched.iter().filter(|buffer| warm.binary_search(buffer).is_err());
                cold += fresh.map(|&buffer| live.get(buffer).bytes).sum::<usize>();
                warm = touched;
            }
        }
        let score = Score { peak: live_bytes.iter().copied().max().unwrap_or(0), cold };
        Order { nodes, live_bytes, score }
    }
}

/// For each node, where it stands in `order`.
fn positions(order: &[usize]) -> Vec<usize> {
    let mut positions = vec![0; order.len()];
    order.iter().enumerate().for_each(|(position, &node)| positions[node] = position);
    positions
}
