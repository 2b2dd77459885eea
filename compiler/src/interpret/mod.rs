//! A plain interpreter of graphs, the oracle against which passes and kernels are tested.
//!
//! It shares no code with the back end and aims only at being evidently right. Floats are
//! computed in `f64` and rounded once for each node.

mod element;
mod product;
mod scan;
mod tensor;

use graphc_ir::graph::{Rule, SlotId};
use graphc_ir::{Data, Graph, Scalar, Value};
use ndarray::ArrayD;

pub use self::element::elementwise;

type Tensor = ArrayD<Scalar>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// In the order of [`Graph::outputs`].
    pub outputs: Vec<Data>,
    pub updates: Vec<(SlotId, Data)>,
}

/// The first of [`Graph::checks`] that failed, and the first element that broke it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub check: usize,
    pub element: Scalar,
}

/// Runs one step. `slots` has what each slot of the graph holds.
pub fn run(graph: &Graph, slots: &[Data]) -> Result<Outcome, Failure> {
    let mut results = evaluate(graph, slots).into_iter();
    for (index, (check, data)) in graph.checks.iter().zip(&mut results).enumerate() {
        if let Some(element) = data.scalars().find(|&element| !obeys(element, check.rule)) {
            return Err(Failure { check: index, element });
        }
    }
    let outputs = results.by_ref().take(graph.outputs.len()).collect();
    Ok(Outcome {
        outputs,
        updates: graph.updates.iter().map(|(slot, _)| *slot).zip(results).collect(),
    })
}

/// About the most memory that [`run`] holds at once.
pub fn peak_bytes(graph: &Graph) -> usize {
    let mut readers = readers(graph);
    let bytes = |value: Value| (graph[value].ty.elements() * size_of::<Scalar>()) as u128;
    let (mut live, mut peak, frees) = (0, 0, !graph.has_loops());
    for value in graph.values() {
        if readers[value.index()] > 0 {
            live += bytes(value);
            peak = live.max(peak);
            for &operand in &graph[value].operands {
                readers[operand.index()] -= 1;
                live -= if frees && readers[operand.index()] == 0 { bytes(operand) } else { 0 };
            }
        }
    }
    peak.try_into().unwrap_or(usize::MAX)
}

/// How often each value is a root, or is read on the way to one.
fn readers(graph: &Graph) -> Vec<usize> {
    let mut readers = vec![0usize; graph.len()];
    graph.roots().for_each(|value| readers[value.index()] += 1);
    for value in graph.values().rev() {
        if readers[value.index()] > 0 {
            graph[value].operands.iter().for_each(|operand| readers[operand.index()] += 1);
        }
    }
    readers
}

/// Computes the roots, and ignores the checks.
fn evaluate(graph: &Graph, slots: &[Data]) -> Vec<Data> {
    let mut readers = readers(graph);
    let has_loops = graph.has_loops();
    let mut tensors: Vec<Option<Tensor>> = match has_loops {
        true => scan::evaluate(graph, slots, |value| readers[value.index()] > 0),
        false => vec![None; graph.len()],
    };
    fn held<'a>(tensors: &'a [Option<Tensor>], value: &Value) -> &'a Tensor {
        tensors[value.index()].as_ref().expect("a tensor is kept until its last reader")
    }
    for value in graph.values().filter(|_| !has_loops) {
        if readers[value.index()] == 0 {
            continue;
        }
        let node = &graph[value];
        let operands: Vec<_> =
            node.operands.iter().map(|operand| held(&tensors, operand)).collect();
        tensors[value.index()] = Some(tensor::compute(node, &operands, slots));
        for operand in &node.operands {
            readers[operand.index()] -= 1;
            if readers[operand.index()] == 0 {
                tensors[operand.index()] = None;
            }
        }
    }
    let data = |value: &Value| {
        Data::from_scalars((*graph[*value].ty).clone(), held(&tensors, value).iter().copied())
    };
    graph.roots().map(|root| data(&root)).collect()
}

fn obeys(element: Scalar, rule: Rule) -> bool {
    match (rule, element) {
        (Rule::InRange { low, high, ignored }, Scalar::I64(index)) => {
            (low..high).contains(&index) || ignored == Some(index)
        }
        (Rule::Never(_), _) => element == Scalar::I64(0),
        _ => element.to_f64().is_finite(),
    }
}
