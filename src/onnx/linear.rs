//! Gives linear layers back the form, the layout and the names that they had in PyTorch.

use std::collections::HashMap;
use std::sync::Arc;

use graphc_ir::program::{Arg, LocalId, Operand};
use graphc_ir::recognise::{Recognised, Tensor};
use graphc_ir::{Data, Program, TensorType};

use super::graph::{Graph, Role};

/// How PyTorch's two exporters name a weight that they transposed.
const TRANSPOSED_WEIGHTS: [&str; 2] = ["onnx::MatMul_", "val_"];

/// Transposes that become parameters, each with its name and its value.
pub type Restored = HashMap<Operand, (String, Arc<Data>)>;

pub fn restore(
    graph: &Graph,
    draft: &Program,
    found: &Recognised,
    readers: &HashMap<Operand, usize>,
) -> Restored {
    // Only a batch norm's statistics are ever assigned.
    found.forget_assignments();
    let mut restored = Restored::new();
    let is_private = |tensor: Tensor| readers.get(&tensor.operand) == Some(&1);
    let locals = (0..draft.locals.len()).map(|index| Operand::Local(LocalId::new(index)));
    for value in locals.filter(|local| readers.contains_key(local)).map(|local| found.tensor(local))
    {
        if let Some(layer) = without_bias(value) {
            value.replace(layer);
        }
        let Some([left, right]) = value.pair("add") else { continue };
        let (product, bias) =
            if left.rank() == 1 && right.rank() > 1 { (right, left) } else { (left, right) };
        if !is_private(product) || bias.rank() != 1 {
            continue;
        }
        if let Some([x, weight]) = product.pair("linear") {
            x.call("linear", [weight.into(), bias.into()]).inspect(|&layer| value.replace(layer));
        } else if let Some([x, weight]) = product.pair("matmul")
            && is_private(weight)
            && let Some(original) = original(graph, weight, bias)
            && let Some(weight) = weight.call("transpose", [Arg::Int(0), Arg::Int(1)])
            && let Some(layer) = x.call("linear", [weight.into(), bias.into()])
        {
            restored.insert(weight.operand, original);
            value.replace(layer);
        }
    }
    restored
}

/// `x @ permute(weight)`.
fn without_bias(value: Tensor) -> Option<Tensor> {
    let [x, transposed] = value.pair("matmul")?;
    let [weight, _] = transposed.made_by("permute").filter(|_| transposed.rank() == 2)?;
    x.call("linear", [weight])
}

/// A weight that the exporter transposed, and that thereby lost its name, takes it from the bias.
fn original(graph: &Graph, weight: Tensor, bias: Tensor) -> Option<(String, Arc<Data>)> {
    let [weight, bias] = [weight, bias].map(|tensor| match tensor.operand {
        Operand::Declared(_) => {
            Some(graph.value(tensor.operand)).filter(|value| value.role() == Some(Role::Param))
        }
        Operand::Local(_) => None,
    });
    let (weight, name, bias_name) = (weight?, weight?.name()?, bias?.name()?);
    if weight.rank() != 2 || !TRANSPOSED_WEIGHTS.iter().any(|start| name.starts_with(start)) {
        return None;
    }
    Some((
        format!("{}weight", bias_name.strip_suffix("bias")?),
        transposed(&*weight.data()?).into(),
    ))
}

fn transposed(matrix: &Data) -> Data {
    let TensorType { dtype, ref shape } = *matrix.ty();
    let (rows, columns, width) = (shape[0], shape[1], dtype.bytes());
    let mut bytes = Vec::with_capacity(matrix.bytes().len());
    for index in 0..rows * columns {
        let start = (index % rows * columns + index / rows) * width;
        bytes.extend_from_slice(&matrix.bytes()[start..start + width]);
    }
    Data::from_bytes(TensorType::new(dtype, &[columns, rows]), bytes)
}
