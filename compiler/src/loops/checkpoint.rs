//! Splits loops into segments, so that what one saves for another is kept for a segment at a time.
//!
//! ```text
//! saved = scan(forward, 10000)         starts = scan(scan(forward, 100), 100)
//! scan(backward, saved)          =>    scan(scan(backward, scan(forward from start, 100)), starts)
//! ```
//!
//! The forward loop keeps only its carries at the start of each segment, and runs each segment
//! again when the backward loop comes to it. The inner loops can be split in turn. This is the
//! recursive checkpointing of Griewank (1992), with segments of equal length.

use graphc_ir::compose::{Tape, Term};
use graphc_ir::graph::{Loop, Node, Op, Operands, Rounds};
use graphc_ir::{DType, Graph, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::scopes::{Scopes, ancestors, node_of, operand, rebuild};

/// A shorter loop is left whole.
const SHORTEST: usize = 4;
/// A segment's length may be this many times off the best, so as to divide the loop's.
const LEEWAY: f64 = 1.6;

/// Which stacks are computed again. Only loops may read them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replay {
    /// Those that only other passes read, which costs each pass one more run of the loop.
    Saved,
    /// Those between the layers of one pass too, so that a layer runs all the layers below it again.
    All,
}

/// `depth` says how many times in all the loops are going to be split, this time included.
pub fn split_loops(graph: Graph, replay: Replay, depth: usize) -> Graph {
    let Survey { replayed, rounds } = Survey::of(&graph, replay);
    let mut splitter = Splitter {
        lengths: segment_lengths(&graph, &replayed, depth),
        scopes: Scopes::default(),
        nests: FxHashMap::default(),
        replayed: FxHashMap::default(),
        segments: FxHashMap::default(),
    };
    let is_split = |value| {
        graph.loop_behind(value).is_some_and(|end| rounds.contains(&graph[end].operands[0]))
    };
    let results: FxHashSet<Value> = graph.values().filter(|&value| is_split(value)).collect();
    rebuild(graph, |tape, old, node| {
        results.contains(&old).then(|| splitter.result(tape, node, replayed.contains(&old)))
    })
}

struct Survey {
    replayed: FxHashSet<Value>,
    /// Of the loops that make or read those stacks.
    rounds: FxHashSet<Value>,
}

impl Survey {
    fn of(graph: &Graph, replay: Replay) -> Self {
        let can_split = |at: Value| {
            let Rounds { length, over_segments, .. } = graph.rounds(at);
            length >= SHORTEST && !over_segments
        };
        let is_stack = |&value: &Value| {
            graph.loop_op(value) == Some(&Loop::Stack) && can_split(graph[value].operands[0])
        };
        let mut readers: FxHashMap<Value, Vec<Value>> =
            graph.values().filter(is_stack).map(|stack| (stack, Vec::new())).collect();
        graph.roots().for_each(|root| _ = readers.remove(&root));
        for value in graph.values() {
            let operands = &graph[value].operands;
            for read in operands {
                let is_later = || graph.origin(*read).phase != graph.origin(operands[0]).phase;
                let is_row = graph.loop_op(value) == Some(&Loop::Slice) && can_split(operands[0]);
                match readers.get_mut(read) {
                    Some(rounds) if is_row && (replay == Replay::All || is_later()) => {
                        rounds.push(operands[0])
                    }
                    _ => _ = readers.remove(read),
                }
            }
        }
        let makers = readers.keys().map(|&stack| graph[graph[stack].operands[0]].operands[0]);
        let rounds = makers.chain(readers.values().flatten().copied()).collect();
        Self { replayed: readers.into_keys().collect(), rounds }
    }
}

/// For the length of each loop, that of its segments. Loops that meet have the same length.
///
/// With `s` segments at each of `depth` levels, `depth * s` carries and `length / s^depth` rows
/// are kept, and the sum is least when `s^(depth + 1) = length * row / carry`.
fn segment_lengths(
    graph: &Graph,
    replayed: &FxHashSet<Value>,
    depth: usize,
) -> FxHashMap<usize, usize> {
    let mut bytes: FxHashMap<usize, [usize; 2]> = FxHashMap::default();
    let mut ends = FxHashSet::default();
    for &stack in replayed {
        let (end, value) = (graph[stack].operands[0], graph[stack].operands[1]);
        let [row, carries] = bytes.entry(graph.rounds(end).length).or_default();
        *row += graph[value].ty.bytes();
        if ends.insert(end) {
            *carries += graph.carries(end).map(|(carry, _)| graph[carry].ty.bytes()).sum::<usize>();
        }
    }
    let segment = |(length, [row, carries]): (usize, [usize; 2])| {
        let ratio = row as f64 / carries.max(row / 16).max(1) as f64;
        let segments = (length as f64 * ratio).powf(1.0 / (depth + 1) as f64);
        let best = (length as f64 / segments).clamp(2.0, (length / 2) as f64);
        let lowest = ((best / LEEWAY).ceil() as usize).max(2);
        let near = lowest..=((best * LEEWAY) as usize).min(length / 2);
        let divisors = near.filter(|&own| length.is_multiple_of(own));
        (length, divisors.min_by_key(|own| own.abs_diff(best as usize)).unwrap_or(best as usize))
    };
    bytes.into_iter().map(segment).collect()
}

/// Its values are those of the new graph, which also has each loop as it was, to copy from.
struct Splitter {
    lengths: FxHashMap<usize, usize>,
    scopes: Scopes,
    /// For the end of each loop that is split, the end of its loop over segments.
    nests: FxHashMap<Value, Value>,
    /// For what stands for a stack that is computed again, its loop's end and the value stacked.
    replayed: FxHashMap<Value, [Value; 2]>,
    /// For a loop's end and a round over segments, the copy that runs one segment of that loop.
    segments: FxHashMap<[Value; 2], FxHashMap<Value, Value>>,
}

impl Splitter {
    fn result<'t>(&mut self, tape: &'t Tape, node: &Node, is_replayed: bool) -> Term<'t> {
        let (end, value) = (tape.term(node.operands[0]), node.operands[1]);
        let outer_end = self.nest(end);
        let outer = operand(outer_end, 0);
        let [inner_end, copy] = [end.value, value].map(|own| self.copy(end, outer, own));
        tape.set_origin(node.origin);
        match node.op {
            Op::Loop(Loop::Last) => outer_end.last(operand(copy, 1)),
            Op::Loop(Loop::Total) => outer_end.total(inner_end.total(copy)),
            _ => {
                let rows = outer_end.stack(inner_end.stack(copy));
                let shape = [&[rows.size(0) * rows.size(1)], &node.ty.shape[1..]].concat();
                let whole = rows.reshape(&shape).narrow(0, 0, node.ty.shape[0]);
                self.replayed.extend(is_replayed.then_some((whole.value, [end.value, value])));
                whole
            }
        }
    }

    /// The end of the loop over the segments of a loop.
    fn nest<'t>(&mut self, end: Term<'t>) -> Term<'t> {
        let tape = end.tape;
        if let Some(&known) = self.nests.get(&end.value) {
            return tape.term(known);
        }
        let origin = node_of(end).origin;
        tape.set_origin(origin);
        let Rounds { length, reverse, .. } = tape.graph().rounds(end.value);
        let segment = self.lengths[&length];
        let count = operand(end, 0).count_of_rounds();
        let outer = tape.start_scan(
            Rounds { reverse, over_segments: true, ..Rounds::new(length.div_ceil(segment)) },
            count.map(|count| (count + (segment as i64 - 1)) / segment as i64),
        );
        let own = carries(end);
        let starts: Vec<_> = own.iter().map(|&carry| outer.carry(operand(carry, 1))).collect();
        let inner_end = self.start_segment(end, outer, &starts);
        let lasts = own.iter().map(|carry| inner_end.last(self.copy(end, outer, carry.value)));
        let pairs: Vec<_> = starts.into_iter().zip(lasts).collect();
        let outer_end = outer.end(&pairs);
        self.nests.insert(end.value, outer_end.value);
        outer_end
    }

    /// Copies a loop to run the segment that `outer` is at. Gives the copy's end.
    fn start_segment<'t>(
        &mut self,
        end: Term<'t>,
        outer: Term<'t>,
        starts: &[Term<'t>],
    ) -> Term<'t> {
        let (tape, round) = (end.tape, operand(end, 0));
        let rounds = tape.graph().rounds(end.value);
        let length = self.lengths[&rounds.length];
        let first = outer * length as i64;
        let count = round.count_of_rounds().or_else(|| {
            (!rounds.length.is_multiple_of(length)).then(|| outer.filled(rounds.length as f64))
        });
        let count = count.map(|count| (count - first).max(0_i64).min(length as i64));
        let inner = tape.start_scan(Rounds { length, ..rounds }, count);
        let mut copies = FxHashMap::from_iter([(round.value, (first + inner).value)]);
        let own = carries(end).into_iter().zip(starts);
        copies.extend(own.map(|(carry, &start)| (carry.value, inner.carry(start).value)));
        self.segments.insert([end.value, outer.value], copies);
        self.copy(end, outer, end.value)
    }

    /// What a value of a loop's body is in the segment that `outer` is at.
    fn copy<'t>(&mut self, end: Term<'t>, outer: Term<'t>, value: Value) -> Term<'t> {
        let (tape, round, key) = (end.tape, operand(end, 0).value, [end.value, outer.value]);
        let mut copies = self.segments.remove(&key).expect("the segment has been started");
        let inner = operand(tape.term(copies[&round]), 1);
        let mut is_new = |value: Value| {
            let graph = tape.graph();
            let is_end = graph.loop_op(value) == Some(&Loop::End);
            !copies.contains_key(&value)
                && (is_end || self.scopes.innermost(&graph, value) >= Some(round))
        };
        let mut values = ancestors(&tape.graph(), [value], &mut is_new);
        values.retain(|&value| is_new(value));
        let phase_origin = node_of(outer).origin;
        for value in values {
            let Node { op, operands, ty, origin } = node_of(tape.term(value));
            let is_own = operands.first() == Some(&round);
            let mut new: Operands = operands.iter().map(|x| *copies.get(x).unwrap_or(x)).collect();
            if is_own && matches!(op, Op::Loop(Loop::Slice | Loop::End)) {
                new[0] = inner.value;
            }
            if is_own && op == Op::Loop(Loop::Slice) {
                tape.set_origin(phase_origin);
                new[1] = self.segment_of(tape.term(operands[1]), outer).value;
            }
            tape.set_origin(origin);
            copies.insert(value, tape.push(op, &new, ty).value);
        }
        let copy = tape.term(*copies.get(&value).unwrap_or(&value));
        self.segments.insert(key, copies);
        copy
    }

    /// The rows of a loop's input that belong to the segment that `outer` is at.
    fn segment_of<'t>(&mut self, rows: Term<'t>, outer: Term<'t>) -> Term<'t> {
        let tape = rows.tape;
        if let Some(&[end, value]) = self.replayed.get(&rows.value) {
            let end = tape.term(end);
            if !self.segments.contains_key(&[end.value, outer.value]) {
                let (saver, origin) = (self.nest(end), tape.origin());
                tape.set_origin(node_of(saver).origin);
                let saved: Vec<_> = carries(saver).into_iter().map(|x| saver.stack(x)).collect();
                tape.set_origin(origin);
                let starts: Vec<_> = saved.into_iter().map(|rows| outer.row_of(rows)).collect();
                self.start_segment(end, outer, &starts);
            }
            let [inner_end, copy] = [end.value, value].map(|own| self.copy(end, outer, own));
            tape.set_origin(node_of(copy).origin);
            return inner_end.stack(copy);
        }
        let (all, length) = (rows.size(0), self.lengths[&rows.size(0)]);
        if all.is_multiple_of(length) {
            return outer
                .row_of(rows.reshape(&[&[all / length, length], &rows.shape()[1..]].concat()));
        }
        // The last segment is short. What it would read past the end is clamped, and never used.
        rows.index_select(0, outer * length as i64 + tape.iota(DType::I64, &[length], 0))
    }
}

fn carries(end: Term<'_>) -> Vec<Term<'_>> {
    end.tape.graph().carries(end.value).map(|(carry, _)| end.tape.term(carry)).collect()
}
