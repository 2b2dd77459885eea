//! Turns the gradient of a stencil back into a stencil.
//!
//! The gradient of each shifted slice is one tensor among zeros, so their sum would make a pass over
//! memory for each. Padding that tensor once lets a single kernel read all the shifts.
//!
//! ```text
//! pad(g, [0, 2]) + pad(g, [2, 0])    =>    p = pad(g, [2, 2]);  p[2:] + p[:-2]
//! ```

use graphc_ir::compose::Term;
use graphc_ir::graph::{Binary, Op, Region};
use graphc_ir::types::Axes;
use graphc_ir::{Graph, Shape, Value};

use super::scopes::{Scopes, rebuild};
use crate::edit::use_counts;

/// The most terms of one sum that are looked at.
const MOST_TERMS: usize = 128;

/// A tensor among zeros, and where it starts.
type Placed = (Value, Axes<usize>);

pub fn gather_shifts(graph: Graph) -> Graph {
    let (uses, mut scopes) = (use_counts(&graph), Scopes::default());
    let is_sum = |value: Value| graph[value].op == Op::Binary(Binary::Add);
    let mut is_whole: Vec<bool> =
        graph.values().map(|x| is_sum(x) && scopes.innermost(&graph, x).is_some()).collect();
    for value in graph.values().filter(|&x| is_sum(x) || padded(&graph, x).is_some()) {
        let parts = graph[value].operands.iter().filter(|part| uses[part.index()] == 1);
        parts.for_each(|part| is_whole[part.index()] = false);
    }
    rebuild(graph, |tape, old, node| {
        let origin = Axes::from_elem(0, node.ty.rank());
        let sides = node.operands.iter().map(|&side| (side, origin.clone()));
        let terms = is_whole[old.index()].then(|| terms(&tape.graph(), sides.collect()))??;
        let mut groups: Vec<(Term, Vec<Axes<usize>>)> = Vec::new();
        for (value, start) in terms {
            match groups.iter_mut().find(|(known, _)| known.value == value) {
                Some((_, starts)) => starts.push(start),
                None => groups.push((tape.term(value), vec![start])),
            }
        }
        // A small tensor that is put in several places is cheaper to add where it lies.
        let is_stencil = |(tensor, starts): &(Term, Vec<Axes<usize>>)| {
            starts.iter().any(|start| *start != starts[0])
                && 2 * tensor.elements() > node.ty.elements()
        };
        let shifts = |group: &_| match is_stencil(group) {
            true => shifted(group.0, &group.1, &node.ty.shape),
            false => group.1.iter().map(|start| placed(group.0, start, &node.ty.shape)).collect(),
        };
        groups
            .iter()
            .any(is_stencil)
            .then(|| groups.iter().flat_map(shifts).reduce(|a, b| a + b))?
    })
}

/// The one piece of a value that is otherwise zeros.
fn padded(graph: &Graph, value: Value) -> Option<Placed> {
    let (Op::Assemble(regions), &[base, piece]) = (&graph[value].op, &graph[value].operands[..])
    else {
        return None;
    };
    let is_zero = matches!(graph[base].op, Op::Fill(element) if element.to_f64() == 0.0);
    (is_zero && regions[0].step.iter().all(|&step| step == 1))
        .then(|| (piece, regions[0].start.clone()))
}

/// Opens paddings, and the sums that have a padding in them.
fn terms(graph: &Graph, mut pending: Vec<Placed>) -> Option<Vec<Placed>> {
    let is_sum = |value: Value| graph[value].op == Op::Binary(Binary::Add);
    let has_padding = |sum: Value| {
        let left = std::iter::successors(Some(sum), |&x| is_sum(x).then(|| graph[x].operands[0]));
        let sums = left.take(MOST_TERMS).filter(|&x| is_sum(x));
        sums.flat_map(|x| &graph[x].operands).any(|&x| padded(graph, x).is_some())
    };
    let mut terms = Vec::new();
    while let Some((value, start)) = pending.pop() {
        if let Some((piece, within)) = padded(graph, value) {
            pending.push((piece, start.iter().zip(within).map(|(a, b)| a + b).collect()));
        } else if has_padding(value) {
            pending.extend(graph[value].operands.iter().map(|&side| (side, start.clone())));
        } else {
            terms.push((value, start));
        }
        if terms.len() + pending.len() > MOST_TERMS {
            return None;
        }
    }
    terms.reverse();
    Some(terms)
}

fn placed<'t>(tensor: Term<'t>, start: &[usize], shape: &[usize]) -> Term<'t> {
    match *tensor.shape() == *shape {
        true => tensor,
        false => {
            tensor.tape.fill(tensor.dtype(), shape, 0.0).assemble([(Region::dense(start), tensor)])
        }
    }
}

/// The tensor at each of `starts` among zeros of `shape`, as views of one padded copy.
fn shifted<'t>(tensor: Term<'t>, starts: &[Axes<usize>], shape: &[usize]) -> Vec<Term<'t>> {
    let along = |axis: usize| starts.iter().map(move |start| start[axis]);
    let last: Axes<usize> = (0..shape.len()).filter_map(|axis| along(axis).max()).collect();
    let extent = |axis: usize| shape[axis] + last[axis] - along(axis).min().unwrap_or(0);
    let whole = placed(tensor, &last, &(0..shape.len()).map(extent).collect::<Shape>());
    let window = |start: &Axes<usize>| {
        let corner: Axes<usize> = last.iter().zip(start).map(|(last, own)| last - own).collect();
        whole.view(Region::dense(&corner).view(), shape)
    };
    starts.iter().map(window).collect()
}
