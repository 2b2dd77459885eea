//! Matrix products.

use graphc_ir::program::Arguments;

use super::{Operator, op, renamed};
use crate::onnx::Attempt;
use crate::onnx::node::Node;
use crate::onnx::value::{Value, list};

pub fn operators() -> Vec<Operator> {
    vec![
        renamed("MatMul", "matmul", 2),
        op("Gemm", "alpha beta transA transB", gemm),
        op("Einsum", "equation", |n| {
            let equation = String::from_utf8_lossy(&n.required("equation")?.s);
            n.graph.spend(equation.len())?;
            n.graph.call("einsum", Arguments::new([(&*equation).into(), list(&n.all()?)]))
        }),
    ]
}

fn gemm<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let oriented = |index, name| match node.input(index)? {
        x if !node.flag(name, false) || x.rank() < 2 => Ok(x),
        x => x.permute(&(0..x.rank() - 2).chain([x.rank() - 1, x.rank() - 2]).collect::<Vec<_>>()),
    };
    let (a, alpha, beta) =
        (oriented(0, "transA")?, node.float("alpha", 1.0), node.float("beta", 1.0));
    let bias =
        node.optional(2)?.filter(|_| beta != 0.0).map(|bias| bias.times(beta)).transpose()?;
    if node.flag("transB", false) && alpha == 1.0 && a.dtype().is_float() {
        return call!(linear(a, node.input(1)?.with_rank_from(2)?, bias));
    }
    call!(matmul(a, oriented(1, "transB")?))?.times(alpha)?.plus(bias)
}
