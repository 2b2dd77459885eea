//! Merges groups that run over the same points and touch the same tensor.
//!
//! Sinking only joins a value to its first reader. This joins it to the others, and joins readers
//! of one tensor to each other, so that the tensor is passed over once.

use graphc_ir::graph::Op;
use graphc_ir::{Graph, Value};
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::group::{Group, How, Kind, MOST_LOADS, MOST_NODES, Map};
use crate::Target;

/// Takes and returns groups in an order that can run.
pub fn neighbours(graph: &Graph, groups: Vec<Group>, target: Target) -> Vec<Group> {
    let mut merger = Merger::new(graph, groups, target);
    for later in 0..merger.groups.len() {
        let mut later = later;
        while let Some(merged) = merger.merge_once(later) {
            later = merged;
        }
        merger.note_reads(later);
    }
    merger.groups.into_iter().flatten().collect()
}

/// Groups are named by their places in the order.
struct Merger {
    groups: Vec<Option<Group>>,
    /// The groups that have been merged, and for each set's representative the place that it has.
    merged: UnionFind<usize>,
    places: Vec<usize>,
    /// Whether a product comes into what a group computes.
    follows_product: Vec<bool>,
    writers: Vec<SmallVec<[usize; 1]>>,
    readers: Vec<SmallVec<[usize; 2]>>,
    last_reader: FxHashMap<(Value, Map), usize>,
    products_before: Vec<u32>,
    is_worth_sharing: Vec<bool>,
}

impl Merger {
    fn new(graph: &Graph, groups: Vec<Group>, target: Target) -> Self {
        let mut writers = vec![SmallVec::<[usize; 1]>::new(); graph.len()];
        let mut readers = vec![SmallVec::new(); graph.len()];
        let mut products_before = vec![0];
        let mut follows_product = Vec::with_capacity(groups.len());
        for (place, group) in groups.iter().enumerate() {
            let mut sources = group.loads.iter().flat_map(|(value, _)| &writers[value.index()]);
            let follows = sources.any(|&writer: &usize| follows_product[writer]);
            follows_product.push(follows || group.product.is_some());
            group.written().for_each(|value| writers[value.index()].push(place));
            group.loads.iter().for_each(|(value, _)| readers[value.index()].push(place));
            products_before.push(products_before[place] + u32::from(group.product.is_some()));
        }
        Self {
            merged: UnionFind::new(groups.len()),
            places: (0..groups.len()).collect(),
            follows_product,
            groups: groups.into_iter().map(Some).collect(),
            writers,
            readers,
            last_reader: FxHashMap::default(),
            products_before,
            is_worth_sharing: graph
                .values()
                .map(|value| {
                    !matches!(graph[value].op, Op::Slot(_))
                        || graph[value].ty.bytes() >= target.profile.near_bytes / 32
                })
                .collect(),
        }
    }

    fn now(&self, place: usize) -> usize {
        self.places[self.merged.find(place)]
    }

    fn group(&self, place: usize) -> &Group {
        self.groups[place].as_ref().expect("a place that `now` gave")
    }

    fn streams(&self, place: usize) -> impl Iterator<Item = (Value, &Map)> {
        let loads = self.group(place).loads.iter();
        loads.filter_map(|(value, map)| {
            Some((*value, map.as_ref().filter(|map| map.walks.iter().all(Option::is_some))?))
        })
    }

    fn note_reads(&mut self, place: usize) {
        let keys: Vec<_> = self.streams(place).map(|(value, map)| (value, map.clone())).collect();
        self.last_reader.extend(keys.into_iter().map(|key| (key, place)));
    }

    /// Merges a group with an earlier one, and returns the place of the result.
    fn merge_once(&mut self, later: usize) -> Option<usize> {
        let mut candidates: SmallVec<[usize; 8]> = SmallVec::new();
        for (value, map) in self.streams(later) {
            let writer = self.writers[value.index()].first();
            // Sharing a small variable saves nothing, and would tie unrelated branches together.
            let is_shared = self.is_worth_sharing[value.index()];
            let reader = self.last_reader.get(&(value, map.clone())).filter(|_| is_shared);
            candidates.extend(writer.into_iter().chain(reader).map(|&place| self.now(place)));
        }
        candidates.retain(|&mut earlier| earlier < later);
        candidates.sort_unstable();
        candidates.dedup();
        let (earlier, place) = candidates
            .into_iter()
            .rev()
            .find_map(|earlier| Some((earlier, self.meeting(earlier, later)?)))?;
        let merged = joined(self.groups[earlier].take()?, self.groups[later].take()?);
        self.groups[place] = Some(merged);
        self.merged.union(earlier, later);
        self.places[self.merged.find(place)] = place;
        Some(place)
    }

    /// Which of the two places both groups can run at, if they can and should be one.
    fn meeting(&self, earlier: usize, later: usize) -> Option<usize> {
        let (first, second) = (self.group(earlier), self.group(later));
        let is_near = self.products_before[later] == self.products_before[earlier + 1];
        let only_shrinks = matches!(second.kind, Kind::Reduces(_)) && !second.is_loaded;
        // A mean's count of labels must not wait for the losses, or no tile could go on to backward.
        let are_alike = self.follows_product[earlier] == self.follows_product[later];
        if !(is_near || only_shrinks) || !are_alike || !are_compatible(first, second) {
            return None;
        }
        let new_streams = self.streams(later).filter(|&(value, _)| {
            first.written().chain(first.loads.iter().map(|load| load.0)).all(|other| other != value)
        });
        if self.streams(earlier).count() + new_streams.count() > MOST_LOADS {
            return None;
        }
        let mut can_rise = true;
        for (value, map) in &second.loads {
            for writer in self.writers[value.index()].iter().map(|&writer| self.now(writer)) {
                let is_handed_over = || {
                    first
                        .owned
                        .iter()
                        .any(|own| own.value == *value && Some(&own.map) == map.as_ref())
                };
                if writer == earlier && !is_handed_over() {
                    return None;
                }
                can_rise &= writer <= earlier;
            }
        }
        let mut readers = first.written().flat_map(|value| &self.readers[value.index()]);
        let mut can_sink =
            || readers.all(|&reader| self.now(reader) >= later || self.now(reader) == earlier);
        if can_rise { Some(earlier) } else { (is_near && can_sink()).then_some(later) }
    }
}

fn are_compatible(first: &Group, second: &Group) -> bool {
    let kinds_agree = match (&first.kind, &second.kind) {
        (Kind::Pointwise, Kind::Pointwise) => first.product.is_none() || second.product.is_none(),
        (Kind::Pointwise, Kind::Reduces(_)) => first.product.is_none(),
        (Kind::Reduces(_), Kind::Pointwise) => second.product.is_none(),
        (Kind::Reduces(these), Kind::Reduces(those)) => these == those,
        _ => false,
    };
    // One that replaces part of a base has to stay after that base's writer.
    let replaces = |group: &Group| group.sinks.iter().any(|sink| matches!(sink.how, How::Replace));
    let size = |group: &Group| group.computed.len() + group.sinks.len() * MOST_NODES / MOST_LOADS;
    let has_product = first.product.or(second.product).is_some();
    kinds_agree
        && first.extents == second.extents
        && first.lanes.with(second.lanes).suit(first.extents.iter().product(), has_product)
        && !replaces(first)
        && !replaces(second)
        && size(first) + size(second) <= MOST_NODES
}

fn joined(mut first: Group, second: Group) -> Group {
    let is_new = |load: &(Value, _)| {
        !first.loads.contains(load) && first.owned.iter().all(|own| own.value != load.0)
    };
    let loads: Vec<_> = second.loads.into_iter().filter(is_new).collect();
    first.loads.extend(loads);
    first.computed.extend(second.computed);
    first.owned.extend(second.owned);
    first.sinks.extend(second.sinks);
    first.lanes = first.lanes.with(second.lanes);
    first.is_loaded |= second.is_loaded;
    first.product = first.product.or(second.product);
    if first.kind == Kind::Pointwise {
        first.kind = second.kind;
    }
    first
}
