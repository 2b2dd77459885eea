//! Convolutions over lines, images and volumes.

use graphc_ir::program::{Arg, Arguments};

use super::window::{self, Window, each};
use super::{Operator, op};
use crate::onnx::Attempt;
use crate::onnx::node::Node;
use crate::onnx::value::{Value, list};

pub fn operators() -> Vec<Operator> {
    vec![
        op("Conv", "auto_pad dilations group kernel_shape pads strides", convolve),
        op(
            "ConvTranspose",
            "auto_pad dilations group kernel_shape pads strides output_padding output_shape",
            convolve_transposed,
        ),
    ]
}

/// The input and the weight.
fn operands<'g>(node: &Node<'_, 'g>) -> Attempt<[Value<'g>; 2]> {
    let x = node.input(0)?;
    if !(3..=5).contains(&x.rank()) {
        refuse!("only convolutions over 1 to 3 axes are supported, and the input is {}", x.ty());
    }
    Ok([x, node.input(1)?.with_rank_from(2)?])
}

fn arguments(node: &Node, tensors: [Arg; 3], windows: &[Window]) -> Arguments {
    let unless_one = |setting: fn(&Window) -> i64| {
        windows.iter().any(|window| setting(window) != 1).then(|| each(windows, setting))
    };
    Arguments::new(tensors)
        .with_some("stride", unless_one(|window| window.stride))
        .with_some("dilation", unless_one(|window| window.dilation))
        .with_some("groups", Some(node.int("group", 1)).filter(|&groups| groups != 1))
}

fn convolve<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let [x, weight] = operands(node)?;
    let windows = window::sliding(node, &x.shape()[2..], &weight.shape()[2..])?;
    let (x, padding) = match windows.iter().all(|window| window.is_symmetric()) {
        true => (x, Some(each(&windows, |window| window.margins[0]))),
        false => (x.pad(&window::margins(&windows), 0)?, None),
    };
    let arguments = arguments(node, [x.into(), weight.into(), node.optional(2)?.into()], &windows);
    node.graph
        .call(["conv1d", "conv2d", "conv3d"][x.rank() - 3], arguments.with_some("padding", padding))
}

fn convolve_transposed<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let ([x, weight], bias) = (operands(node)?, node.optional(2)?);
    let mut windows = window::stated(node, &x.shape()[2..], &weight.shape()[2..])?;
    let extra = window::numbers(node, "output_padding", windows.len(), 0)?;
    let (wanted, mode) = (wanted_sizes(node, &windows)?, window::auto_pad(node)?);
    for ((window, extra), wanted) in windows.iter_mut().zip(&extra).zip(wanted) {
        let whole = (window.size - 1) * window.stride + window.span() + extra;
        window.margins = window::halves(whole - wanted, mode);
    }
    let name = ["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"][x.rank() - 3];
    let arguments =
        |bias: Option<Value>| arguments(node, [x.into(), weight.into(), bias.into()], &windows);
    if windows.iter().all(|window| window.is_symmetric()) {
        let padded = arguments(bias).with("padding", each(&windows, |window| window.margins[0]));
        return node.graph.call(name, padded.with("output_padding", list(&extra)));
    }
    let cuts = windows.iter().zip(&extra).map(|(w, extra)| [-w.margins[0], extra - w.margins[1]]);
    let y = node.graph.call(name, arguments(None))?.pad(&cuts.collect::<Vec<_>>(), 0)?;
    y.plus(bias.map(|bias| bias.along(1, y.rank())).transpose()?)
}

/// The sizes of the result, or none if they follow from `pads`.
fn wanted_sizes(node: &Node, windows: &[Window]) -> Attempt<Vec<i64>> {
    if node.ints("output_shape").is_some() {
        return window::numbers(node, "output_shape", windows.len(), 1);
    }
    let is_same = window::auto_pad(node)?.starts_with("SAME");
    Ok(windows.iter().filter(|_| is_same).map(|window| window.size * window.stride).collect())
}
