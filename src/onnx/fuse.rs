//! Puts back together the layers that an exporter spelled out, since their own derivatives keep
//! less and are faster. A rule sees a value after its operands, and replaces only that value, so
//! any other reader of a part still finds it.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use graphc_ir::program::{Arg, Arguments};
use graphc_ir::{Data, TensorType};

use super::boundary::Named;
use super::graph::{Graph, Role, Source};
use super::value::{Value, list};

/// How PyTorch's two exporters name a weight that they transposed.
const TRANSPOSED_WEIGHTS: [&str; 2] = ["onnx::MatMul_", "val_"];

pub fn fuse(graph: &Graph, outputs: &Named) {
    let readers = graph.readers(outputs.iter().map(|(_, value)| *value));
    for value in graph.values().filter(|value| readers[value.index] > 0) {
        let rules = [gelu, silu, layer_norm, norm_weight, norm_bias, attention, product];
        let fused = rules.iter().find_map(|rule| rule(value)).or_else(|| linear(value, &readers));
        if let Some(fused) = fused.filter(|fused| fused.ty() == value.ty()) {
            let source = fused.entry().source.clone();
            value.set_source(source);
        }
    }
}

/// `x * 0.5 * (1 + erf(x / √2))` or its form with `tanh`, multiplied in any order.
fn gelu(value: Value) -> Option<Value> {
    let (inner, outer_factor) = scaled(value);
    either_way(inner, "mul", |left, right| {
        let (gate, gate_factor) = scaled(right);
        let (curve, one) = with_number(gate, "add")?;
        let (x, form) = match unary(curve, "erf") {
            Some(argument) => (scaled_by(argument, FRAC_1_SQRT_2)?, "none"),
            None => (cubic(unary(curve, "tanh")?)?, "tanh"),
        };
        let (base, factor) = if left == x { (x, 1.0) } else { scaled(left) };
        require(base == x && one == 1.0 && is_near(outer_factor * gate_factor * factor, 0.5))?;
        call!(gelu(x; approximate = form)).ok()
    })
}

/// The `x` of `√(2/π) * (x + 0.044715 * x³)`.
fn cubic(value: Value) -> Option<Value> {
    either_way(scaled_by(value, FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?, "add", |x, term| {
        let cube = scaled_by(term, 0.044715)?;
        let multiplied =
            || either_way(cube, "mul", |a, b| require(a == x && squared(b) == Some(x)));
        require(with_number(cube, "pow") == Some((x, 3.0))).or_else(multiplied).map(|()| x)
    })
}

fn silu(value: Value) -> Option<Value> {
    either_way(value, "mul", |x, gate| {
        require(unary(gate, "sigmoid")? == x)?;
        call!(silu(x)).ok()
    })
}

/// `(x - mean) / sqrt(mean((x - mean)²) + eps)` over the last axes.
fn layer_norm(value: Value) -> Option<Value> {
    let [offsets, deviation] = pair(value, "div")?;
    let (variance, eps) = with_number(unary(deviation, "sqrt")?, "add")?;
    let (squares, first) = trailing_mean(variance)?;
    let [x, mean] = pair(offsets, "sub")?;
    require(pair(squared(squares)?, "sub")? == [x, mean] && trailing_mean(mean)? == (x, first))?;
    call!(layer_norm(x, list(&x.shape()[first..]); eps = eps)).ok()
}

/// The operand and the first axis of a mean over the last axes, which it keeps.
fn trailing_mean(value: Value) -> Option<(Value, usize)> {
    let x = unary(value, "mean")?;
    let Arg::List(axes) = arguments(value, "mean")?.positional.into_iter().nth(1)? else {
        return None;
    };
    let first = x.rank().checked_sub(axes.len())?;
    let is_trailing = (first..x.rank()).all(|axis| axes.contains(&axis.into()));
    (is_trailing && value.rank() == x.rank()).then_some((x, first))
}

fn norm_weight(value: Value) -> Option<Value> {
    either_way(value, "mul", |norm, weight| extended(norm, "layer_norm", 2, weight))
}

fn norm_bias(value: Value) -> Option<Value> {
    either_way(value, "add", |norm, bias| extended(norm, "layer_norm", 3, bias))
}

/// The same call, which has `count` arguments, with one more. It must accept that.
fn extended<'g>(
    call: Value<'g>,
    name: &'static str,
    count: usize,
    last: Value,
) -> Option<Value<'g>> {
    let mut arguments = arguments(call, name).filter(|given| given.positional.len() == count)?;
    arguments.positional.push(last.into());
    call.graph.call(name, arguments).ok()
}

/// `x @ transpose(weight)`.
fn product(value: Value) -> Option<Value> {
    let [x, transposed] = pair(value, "matmul")?;
    require(transposed.rank() == 2)?;
    call!(linear(x, unary(transposed, "permute")?)).ok()
}

/// A product and its bias. A weight that the exporter transposed, and that thereby lost its name,
/// gets back its layout, and its name from the bias's.
fn linear<'g>(value: Value<'g>, readers: &[usize]) -> Option<Value<'g>> {
    let is_private = |value: Value| readers.get(value.index) == Some(&1);
    let is_param = |value: Value| matches!(value.entry().source, Source::Variable(Role::Param));
    either_way(value, "add", |product, bias| {
        require(is_private(product) && bias.rank() == 1)?;
        if let Some(fused) = extended(product, "linear", 2, bias) {
            return Some(fused);
        }
        let [x, weight] = pair(product, "matmul")?;
        require(is_private(weight) && is_param(weight) && weight.rank() == 2 && is_param(bias))?;
        let (name, bias_name) = (weight.name()?, bias.name()?);
        require(TRANSPOSED_WEIGHTS.iter().any(|start| name.starts_with(start)))?;
        let layer = bias_name.strip_suffix("bias")?;
        let restored = value.graph.variable(Role::Param, transposed(&*weight.data()?)).ok()?;
        restored.suggest_name(&format!("{layer}weight"));
        call!(linear(x, restored, bias)).ok()
    })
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

/// `softmax(q @ kᵀ * scale + mask) @ v`, where the scale may also stand on `q` and on `kᵀ`.
fn attention(value: Value) -> Option<Value> {
    let [weights, v] = pair(value, "matmul")?;
    let weights = without_nan_guard(weights).unwrap_or(weights);
    let logits = unary(weights, "softmax")?;
    let last = logits.rank().checked_sub(1)?;
    require(arguments(weights, "softmax")?.positional.get(1) == Some(&last.into()))?;
    let attend = |scores, mask: Option<Value>| {
        let (scores, scale) = scaled(scores);
        let [(q, q_scale), (keys, k_scale)] = pair(scores, "matmul")?.map(scaled);
        require(scores.shape() == logits.shape() && q.rank() >= 2 && v.rank() >= 2)?;
        let k = call!(transpose(keys.with_rank_from(2).ok()?, -2, -1)).ok()?;
        call!(scaled_dot_product_attention(q, k, v, mask; scale = scale * q_scale * k_scale)).ok()
    };
    let added = || either_way(logits, "add", |scores, mask| attend(scores, Some(mask)));
    let filled = || barred(logits).and_then(|(scores, allowed)| attend(scores, Some(allowed)));
    attend(logits, None).or_else(added).or_else(filled)
}

/// The `x` of `where(isnan(x), 0, x)`, which PyTorch adds for rows that are masked throughout.
fn without_nan_guard(value: Value) -> Option<Value> {
    let [condition, zero, x] = &arguments(value, "where")?.positional[..] else { return None };
    let x = value.graph.tensor(x)?;
    (unary(value.graph.tensor(condition)?, "isnan")? == x && *zero == Arg::Float(0.0)).then_some(x)
}

/// Scores of which some are replaced by minus infinity, and where they are kept.
fn barred(value: Value) -> Option<(Value, Value)> {
    let [condition, yes, no] = &arguments(value, "where")?.positional[..] else { return None };
    let (condition, barrier) = (value.graph.tensor(condition)?, Arg::Float(f64::NEG_INFINITY));
    if *no == barrier {
        return Some((value.graph.tensor(yes)?, condition));
    }
    require(*yes == barrier)?;
    Some((value.graph.tensor(no)?, call!(logical_not(condition)).ok()?))
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

/// Equal but for rounding to single precision.
fn is_near(found: f64, expected: f64) -> bool {
    (found / expected - 1.0).abs() < 2.0 * f64::from(f32::EPSILON)
}

fn arguments(value: Value, name: &str) -> Option<Arguments> {
    match &value.entry().source {
        Source::Call(called, arguments) if *called == name => Some(arguments.clone()),
        _ => None,
    }
}

fn unary<'g>(value: Value<'g>, name: &str) -> Option<Value<'g>> {
    value.graph.tensor(arguments(value, name)?.positional.first()?)
}

fn pair<'g>(value: Value<'g>, name: &str) -> Option<[Value<'g>; 2]> {
    let [left, right] = &arguments(value, name)?.positional[..] else { return None };
    Some([value.graph.tensor(left)?, value.graph.tensor(right)?])
}

fn either_way<'g, T>(
    value: Value<'g>,
    name: &str,
    rule: impl Fn(Value<'g>, Value<'g>) -> Option<T>,
) -> Option<T> {
    let [left, right] = pair(value, name)?;
    rule(left, right).or_else(|| rule(right, left))
}

/// A tensor and then a number, or the other way round if the order does not matter.
fn with_number<'g>(value: Value<'g>, name: &str) -> Option<(Value<'g>, f64)> {
    match (&arguments(value, name)?.positional[..], name) {
        ([x, Arg::Float(number)], _) | ([Arg::Float(number), x], "add" | "mul") => {
            Some((value.graph.tensor(x)?, *number))
        }
        _ => None,
    }
}

/// The value as a multiple of another, or of itself.
fn scaled(value: Value) -> (Value, f64) {
    let divided = || with_number(value, "div").map(|(x, divisor)| (x, divisor.recip()));
    with_number(value, "mul").or_else(divided).unwrap_or((value, 1.0))
}

fn scaled_by(value: Value, expected: f64) -> Option<Value> {
    let (x, factor) = scaled(value);
    is_near(factor, expected).then_some(x)
}

fn squared(value: Value) -> Option<Value> {
    match (with_number(value, "pow"), pair(value, "mul")) {
        (Some((x, 2.0)), _) => Some(x),
        (_, Some([a, b])) if a == b => Some(a),
        _ => None,
    }
}
