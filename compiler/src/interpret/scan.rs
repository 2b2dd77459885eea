//! Runs a graph with scans as lowering leaves it, where each body lies between its `Round` and its
//! `End`. The `End` jumps back until the rounds are over.

use graphc_ir::graph::{Binary, Loop};
use graphc_ir::{Data, Graph, Scalar, Value};
use ndarray::{Axis, Zip};
use rustc_hash::FxHashMap;

use super::element::binary;
use super::{Tensor, tensor};

/// A scan that is running.
struct Running {
    /// The positions after this round's, last first.
    positions: Vec<usize>,
    /// `None` in a scan of no rounds. Its body runs once for nothing, since values that do not
    /// depend on the round may be read after it.
    position: Option<usize>,
    carried: FxHashMap<Value, Tensor>,
}

/// The tensor of each value that is live. Nothing is freed.
pub fn evaluate(
    graph: &Graph,
    slots: &[Data],
    is_live: impl Fn(Value) -> bool,
) -> Vec<Option<Tensor>> {
    let mut results: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
    for value in graph.values().filter(|&value| is_live(value)) {
        graph.loop_behind(value).inspect(|&end| results.entry(end).or_default().push(value));
    }
    let mut tensors: Vec<Option<Tensor>> = vec![None; graph.len()];
    let mut scans: FxHashMap<Value, Running> = FxHashMap::default();
    let mut gathered: FxHashMap<Value, Tensor> = FxHashMap::default();
    let mut next = 0;
    while next < graph.len() {
        let value = Value::new(next);
        next += 1;
        if !is_live(value) {
            continue;
        }
        let node = &graph[value];
        let held = |value: Value| tensors[value.index()].as_ref().expect("operands come first");
        let operand = |position: usize| held(node.operands[position]);
        let tensor = match graph.loop_op(value) {
            None => {
                let operands: Vec<_> = node.operands.iter().map(|&value| held(value)).collect();
                tensor::compute(node, &operands, slots)
            }
            Some(Loop::Round(rounds)) => {
                let count = node.operands.first().and_then(|&count| held(count).first());
                let scan = scans.entry(value).or_insert_with(|| {
                    let count = count.map_or(rounds.length, |count| count.bits() as usize);
                    let mut positions: Vec<usize> = (0..count).collect();
                    if !rounds.reverse {
                        positions.reverse();
                    }
                    Running { positions, position: None, carried: FxHashMap::default() }
                });
                scan.position = scan.positions.pop();
                Tensor::from_elem(&[][..], Scalar::I64(scan.position.unwrap_or(0) as i64))
            }
            Some(Loop::Carry) => {
                scans[&node.operands[0]].carried.get(&value).unwrap_or(operand(1)).clone()
            }
            Some(Loop::Slice) => {
                let position = scans[&node.operands[0]].position.unwrap_or(0);
                operand(1).index_axis(Axis(0), position).to_owned()
            }
            Some(Loop::End) => {
                let round = node.operands[0];
                let mut scan = scans.remove(&round).expect("a round comes before its end");
                let nexts = graph.carries(value).map(|(carry, next)| {
                    (carry, held(if scan.position.is_some() { next } else { carry }).clone())
                });
                scan.carried = nexts.collect();
                let results = results.get(&value).map_or(&[][..], Vec::as_slice);
                for &result in results {
                    let so_far = gathered.entry(result).or_insert_with(|| {
                        let ty = &graph[result].ty;
                        Tensor::from_elem(&ty.shape[..], Scalar::from_f64(ty.dtype, 0.0))
                    });
                    let source = graph[result].operands[1];
                    match (graph.loop_op(result), scan.position) {
                        (Some(Loop::Last), _) => *so_far = scan.carried[&source].clone(),
                        (_, None) => {}
                        (Some(Loop::Stack), Some(position)) => {
                            so_far.index_axis_mut(Axis(0), position).assign(held(source))
                        }
                        _ => Zip::from(so_far)
                            .and(held(source))
                            .for_each(|sum, &part| *sum = binary(Binary::Add, *sum, part)),
                    }
                }
                if scan.positions.is_empty() {
                    results.iter().for_each(|own| tensors[own.index()] = gathered.remove(own));
                } else {
                    scans.insert(round, scan);
                    next = round.index();
                }
                continue;
            }
            Some(_) => continue,
        };
        tensors[value.index()] = Some(tensor);
    }
    tensors
}
