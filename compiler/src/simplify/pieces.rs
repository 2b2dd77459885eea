//! Joins tensors that are assembled a piece at a time.
//!
//! The gradient of a slice is that slice among zeros, and a buffer filled in a loop is a tower of
//! one-piece updates. Left alone, `n` slices would each cost a pass over the whole tensor.

use graphc_ir::graph::{Binary, Node, Op, Region};
use graphc_ir::{Graph, Value};
use rustc_hash::FxHashMap;

use super::Rewriter;
use super::regions::{Footprint, Layer};
use crate::edit::use_counts;

/// The most layers that a piece is tried in before it starts its own.
const LAYERS_TRIED: usize = 64;

pub fn any(graph: &Graph) -> bool {
    graph.values().any(|value| matches!(graph[value].op, Op::Assemble(_)))
}

pub fn merge(graph: Graph) -> Graph {
    // A draft is left open, for its only user to extend, when that user is of its kind.
    let uses = use_counts(&graph);
    let mut is_extended = vec![false; graph.len()];
    let mut old_operands = Vec::with_capacity(graph.len());
    for value in graph.values() {
        let node = &graph[value];
        let extended = match node.op {
            Op::Binary(Binary::Add) => &node.operands[..],
            Op::Assemble(_) => &node.operands[..1],
            _ => &[],
        };
        extended
            .iter()
            .for_each(|operand| is_extended[operand.index()] = uses[operand.index()] == 1);
        old_operands.push([extended.first().copied(), extended.get(1).copied()]);
    }
    let mut drafts: FxHashMap<Value, Draft> = FxHashMap::default();
    Rewriter::rebuild(graph, |rewriter, old, node| {
        let [first, second] = old_operands[old.index()].map(|operand| drafts.remove(&operand?));
        let draft = match (&node.op, first, second) {
            (Op::Assemble(regions), base, _) => Draft::assembled(rewriter, base, regions, &node),
            (_, None, None) => return rewriter.add(node),
            (_, first, second) => {
                let first = first.unwrap_or_else(|| Draft::whole(node.operands[0]));
                let second = second.unwrap_or_else(|| Draft::whole(node.operands[1]));
                first.plus(rewriter, second)
            }
        };
        if is_extended[old.index()] {
            drafts.insert(old, draft);
            // The user takes the draft and never looks at this.
            return node.operands[0];
        }
        draft.finish(rewriter)
    })
}

/// A tensor whose nodes are not made yet: `base` with pieces put in, or with pieces added.
struct Draft {
    base: Value,
    replaces: bool,
    layers: Vec<Pieces>,
    /// The layer and the place in it of each footprint, for adding pieces that coincide.
    places: FxHashMap<Footprint, (usize, usize)>,
}

struct Pieces {
    taken: Layer,
    list: Vec<(Region, Value)>,
}

impl Draft {
    fn whole(base: Value) -> Self {
        Self { base, replaces: false, layers: Vec::new(), places: FxHashMap::default() }
    }

    fn assembled(
        rewriter: &mut Rewriter,
        base: Option<Self>,
        regions: &[Region],
        node: &Node,
    ) -> Self {
        let pieces = || regions.iter().cloned().zip(node.operands[1..].iter().copied());
        let mut draft = base.unwrap_or_else(|| Self::whole(node.operands[0]));
        let fits = |(region, piece): (Region, Value)| {
            let footprint = Footprint::of_piece(&region, rewriter.graph.shape(piece));
            draft.layers.iter().all(|layer| layer.taken.has_room_for(&footprint))
        };
        if !draft.only_replaces(rewriter) || !pieces().all(fits) {
            let base = draft.finish(rewriter);
            draft = Self::whole(base);
        }
        // Among zeros, replacing and adding are the same.
        draft.replaces = !rewriter.is_all(draft.base, 0.0);
        for (region, piece) in pieces() {
            let footprint = Footprint::of_piece(&region, rewriter.graph.shape(piece));
            draft.put(rewriter, 0, footprint, (region, piece));
        }
        draft
    }

    fn only_replaces(&self, rewriter: &Rewriter) -> bool {
        self.replaces || (self.layers.len() <= 1 && rewriter.is_all(self.base, 0.0))
    }

    fn plus(self, rewriter: &mut Rewriter, other: Self) -> Self {
        let [mut sum, mut other] = [self, other].map(|draft| {
            if !draft.replaces {
                return draft;
            }
            let base = draft.finish(rewriter);
            Self::whole(base)
        });
        if sum.places.len() < other.places.len() {
            std::mem::swap(&mut sum, &mut other);
        }
        sum.base = rewriter.binary(Binary::Add, sum.base, other.base);
        for (region, piece) in other.layers.into_iter().flat_map(|layer| layer.list) {
            sum.add_piece(rewriter, region, piece);
        }
        sum
    }

    fn add_piece(&mut self, rewriter: &mut Rewriter, region: Region, piece: Value) {
        let footprint = Footprint::of_piece(&region, rewriter.graph.shape(piece));
        if let Some(&(layer, place)) = self.places.get(&footprint) {
            let held = &mut self.layers[layer].list[place].1;
            *held = rewriter.binary(Binary::Add, *held, piece);
            return;
        }
        let count = self.layers.len();
        let layer = (count.saturating_sub(LAYERS_TRIED)..count)
            .find(|&layer| self.layers[layer].taken.has_room_for(&footprint));
        self.put(rewriter, layer.unwrap_or(count), footprint, (region, piece));
    }

    fn put(
        &mut self,
        rewriter: &Rewriter,
        layer: usize,
        footprint: Footprint,
        piece: (Region, Value),
    ) {
        if layer == self.layers.len() {
            let taken = Layer::new(&footprint, rewriter.graph.shape(self.base));
            self.layers.push(Pieces { taken, list: Vec::new() });
        }
        let pieces = &mut self.layers[layer];
        self.places.insert(footprint.clone(), (layer, pieces.list.len()));
        pieces.taken.insert(footprint);
        pieces.list.push(piece);
    }

    fn finish(self, rewriter: &mut Rewriter) -> Value {
        let ty = rewriter[self.base].ty.clone();
        self.layers.into_iter().fold(self.base, |sum, Pieces { mut list, .. }| {
            if self.replaces {
                return rewriter.assemble(sum, list);
            }
            let covered: usize = list.iter().map(|&(_, piece)| rewriter[piece].ty.elements()).sum();
            // One piece is added in place however large, so that it need not wait for the others.
            let is_dense =
                covered == ty.elements() || (list.len() > 1 && covered * 2 > ty.elements());
            if rewriter.constant(sum).is_some() || is_dense {
                let zeros = rewriter.zeros(&ty);
                let layer = rewriter.assemble(zeros, list);
                return rewriter.binary(Binary::Add, sum, layer);
            }
            for (region, piece) in &mut list {
                let below = rewriter.view(sum, region.view(), &rewriter.shape(*piece));
                *piece = rewriter.binary(Binary::Add, below, *piece);
            }
            rewriter.assemble(sum, list)
        })
    }
}
