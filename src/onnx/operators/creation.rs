//! Constants and random draws.

use graphc_ir::program::Arguments;
use graphc_ir::{DType, Scalar};

use super::{Operator, op};
use crate::onnx::node::Node;
use crate::onnx::value::{Value, list, number_arg};
use crate::onnx::{Attempt, proto, tensors};

pub fn operators() -> Vec<Operator> {
    vec![
        op("Constant", "value value_float value_floats value_int value_ints", constant),
        op("ConstantOfShape", "value", constant_of_shape),
        op("Range", "stash_type", range),
        op("EyeLike", "dtype k", eye_like),
        op("Dropout", "ratio seed", dropout),
        op("RandomUniform", "dtype high low seed shape", |n| uniform(n, shaped(n)?)),
        op("RandomUniformLike", "dtype high low seed", |n| uniform(n, n.input(0)?)),
        op("RandomNormal", "dtype mean scale seed shape", |n| normal(n, shaped(n)?)),
        op("RandomNormalLike", "dtype mean scale seed", |n| normal(n, n.input(0)?)),
    ]
}

fn stored<'g>(node: &Node<'_, 'g>, attribute: &proto::Attribute) -> Attempt<Value<'g>> {
    let tensor = attribute.t.as_deref().ok_or("`value` is not a tensor")?;
    node.graph.constant(node.tensors.read(tensor)?)
}

fn constant<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (&name, value) = node.attributes.first_key_value().ok_or("it has no value")?;
    node.tensors.spend(size_of_val(&value.floats[..]) + size_of_val(&value.ints[..]))?;
    match name {
        "value_float" => node.graph.scalar(Scalar::F32(value.f)),
        "value_int" => node.graph.scalar(Scalar::I64(value.i)),
        "value_floats" => {
            node.graph.vector(DType::F32, value.floats.iter().copied().map(Scalar::F32).collect())
        }
        "value_ints" => node.graph.indices(value.ints.iter().copied()),
        _ => stored(node, value),
    }
}

fn constant_of_shape<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let value = match node.attribute("value") {
        Some(value) => stored(node, value)?.scalar("`value`")?,
        None => Scalar::F32(0.0),
    };
    let arguments = Arguments::new([list(&node.required_setting("shape", 0)?), number_arg(value)]);
    node.graph.call("full", arguments.with("dtype", value.dtype()))
}

fn range<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let start = node.input(0)?.scalar("`start`")?;
    let (limit, delta) = (node.input(1)?.scalar("`limit`")?, node.input(2)?.scalar("`delta`")?);
    let is_empty = (limit.to_f64() - start.to_f64()) * delta.to_f64() < 0.0;
    let bounds = [start, if is_empty { start } else { limit }, delta].map(number_arg);
    node.graph.call("arange", Arguments::new(bounds).with("dtype", start.dtype()))
}

fn dtype_or(node: &Node, like: Value) -> Attempt<DType> {
    node.attribute("dtype").map_or(Ok(like.dtype()), |dtype| tensors::dtype(dtype.i))
}

fn eye_like<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (x, diagonal) = (node.input(0)?, node.int("k", 0));
    let arguments = Arguments::new([list(&x.dims::<2>()?), dtype_or(node, x)?.into()]);
    call!(tril(call!(triu(node.graph.call("ones", arguments)?, diagonal))?, diagonal))
}

fn dropout<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let setting = |index, what| node.optional(index)?.map(|x| x.number(what)).transpose();
    match setting(2, "`training_mode`")? {
        None | Some(0.0) => node.input(0),
        Some(_) => call!(dropout(node.input(0)?, setting(1, "`ratio`")?.unwrap_or(0.5))),
    }
}

fn shaped<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    node.graph.call("zeros", Arguments::new([list(&node.required("shape")?.ints)]))
}

fn uniform<'g>(node: &Node<'_, 'g>, like: Value<'g>) -> Attempt<Value<'g>> {
    let (low, high) = (node.float("low", 0.0), node.float("high", 1.0));
    call!(add(call!(rand_like(like, dtype_or(node, like)?))?.times(high - low)?, low))
}

fn normal<'g>(node: &Node<'_, 'g>, like: Value<'g>) -> Attempt<Value<'g>> {
    let draws = call!(randn_like(like, dtype_or(node, like)?))?;
    call!(add(draws.times(node.float("scale", 1.0))?, node.float("mean", 0.0)))
}
