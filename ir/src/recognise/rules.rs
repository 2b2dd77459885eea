//! The patterns. A rule sees a tensor after its operands, and gives the layer that equals it.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::Tensor;
use crate::program::{Arg, Arguments};
use crate::types::DType;

pub fn apply(value: Tensor) {
    let rules = [gelu, silu, layer_norm, norm_weight, norm_bias, attention];
    if let Some(layer) = rules.iter().find_map(|rule| rule(value)) {
        value.replace(layer);
    }
}

/// `x * 0.5 * (1 + erf(x / √2))` or its form with `tanh`, multiplied in any order.
fn gelu(value: Tensor) -> Option<Tensor> {
    let (inner, outer_factor) = scaled(value);
    inner.either_way("mul", |left, right| {
        let (gate, gate_factor) = scaled(right);
        let (curve, one) = with_number(gate, "add")?;
        let (x, form) = match curve.unary("erf") {
            Some(argument) => (scaled_by(argument, FRAC_1_SQRT_2)?, "none"),
            None => (cubic(curve.unary("tanh")?)?, "tanh"),
        };
        let (base, factor) = if left == x { (x, 1.0) } else { scaled(left) };
        require(base == x && one == 1.0 && is_near(x, outer_factor * gate_factor * factor, 0.5))?;
        x.call_with("gelu", Arguments::default().with("approximate", form))
    })
}

/// The `x` of `√(2/π) * (x + 0.044715 * x³)`.
fn cubic(value: Tensor) -> Option<Tensor> {
    scaled_by(value, FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?.either_way("add", |x, term| {
        let cube = scaled_by(term, 0.044715)?;
        let multiplied = || cube.either_way("mul", |a, b| require(a == x && squared(b) == Some(x)));
        require(with_number(cube, "pow") == Some((x, 3.0))).or_else(multiplied).map(|()| x)
    })
}

fn silu(value: Tensor) -> Option<Tensor> {
    value.either_way("mul", |x, gate| {
        require(gate.unary("sigmoid")? == x)?;
        x.call("silu", [])
    })
}

/// `(x - mean) / sqrt(mean((x - mean)²) + eps)` over the last axes, or the same with `rsqrt`.
fn layer_norm(value: Tensor) -> Option<Tensor> {
    let divided = || value.pair("div").and_then(|[a, b]| Some((a, b.unary("sqrt")?)));
    let (offsets, spread) =
        value.either_way("mul", |a, b| Some((a, b.unary("rsqrt")?))).or_else(divided)?;
    let (variance, eps) = with_number(spread, "add")?;
    let (squares, first) = trailing_mean(variance)?;
    let [x, mean] = offsets.pair("sub")?;
    require(squared(squares)?.pair("sub")? == [x, mean] && trailing_mean(mean)? == (x, first))?;
    let shape = x.ty().shape[first..].iter().copied().collect();
    x.call_with("layer_norm", Arguments::new([shape]).with("eps", eps))
}

/// The operand and the first axis of a mean over the last axes, which it keeps.
fn trailing_mean(value: Tensor) -> Option<(Tensor, usize)> {
    let [x, dims, Arg::Bool(true)] = value.made_by("mean")? else { return None };
    let (x, mut axes) = (value.sibling(&x)?, Vec::new());
    dims.for_each_leaf(&mut |dim| axes.push(axis(dim, x)));
    let first = x.rank().checked_sub(axes.len()).filter(|_| !axes.is_empty())?;
    (first..x.rank()).all(|axis| axes.contains(&Some(axis))).then_some((x, first))
}

fn norm_weight(value: Tensor) -> Option<Tensor> {
    value.either_way("mul", |norm, weight| {
        let [x, shape, Arg::None, Arg::None, eps] = norm.made_by("layer_norm")? else {
            return None;
        };
        norm.sibling(&x)?
            .call_with("layer_norm", Arguments::new([shape, weight.into()]).with("eps", eps))
    })
}

fn norm_bias(value: Tensor) -> Option<Tensor> {
    value.either_way("add", |norm, bias| {
        let [x, shape, weight, Arg::None, eps] = norm.made_by("layer_norm")? else { return None };
        let arguments = Arguments::new([shape, weight, bias.into()]).with("eps", eps);
        norm.sibling(&x)?.call_with("layer_norm", arguments)
    })
}

/// `softmax(q @ kᵀ * scale + mask) @ v`, where the scale may also stand on `q` and on `kᵀ`.
fn attention<'r>(value: Tensor<'r>) -> Option<Tensor<'r>> {
    let product = |of: Tensor<'r>| of.pair("matmul").or_else(|| of.pair("bmm"));
    let [given, v] = product(value)?;
    let guarded = without_nan_guard(given);
    let weights = guarded.unwrap_or(given);
    let [logits, dim] = weights.made_by("softmax")?;
    let logits = value.sibling(&logits)?;
    require(given.has_one_reader() && axis(&dim, logits)? + 1 == logits.rank())?;
    let is_safe = guarded.is_some() || value.found.safe_softmax;
    let attend = |scores, mask: Option<Tensor>| {
        let (scores, scale) = scaled(scores);
        let [(q, q_scale), (keys, k_scale)] = product(scores)?.map(scaled);
        require(scores.ty() == logits.ty() && [q, keys, v].iter().all(|x| x.rank() >= 2))?;
        let k = keys.call("transpose", [Arg::Int(-2), Arg::Int(-1)])?;
        let arguments = Arguments::new([k.into(), v.into(), mask.into()])
            .with("scale", scale * q_scale * k_scale)
            .with_some("safe_softmax", (!is_safe).then_some(false));
        q.call_with("scaled_dot_product_attention", arguments)
    };
    let added = || logits.either_way("add", |scores, mask| attend(scores, Some(mask)));
    let filled = || barred(logits).and_then(|(scores, allowed)| attend(scores, Some(allowed)));
    attend(logits, None).or_else(added).or_else(filled)
}

/// The `x` of `where(isnan(x), 0, x)`, which PyTorch adds for rows that are masked throughout.
fn without_nan_guard(value: Tensor) -> Option<Tensor> {
    let [condition, zero, x] = value.made_by("where")?;
    let x = value.sibling(&x)?;
    (value.sibling(&condition)?.unary("isnan")? == x && zero.as_number() == Some(0.0)).then_some(x)
}

/// Scores of which some are replaced by minus infinity, and where they are kept.
fn barred(value: Tensor) -> Option<(Tensor, Tensor)> {
    let filled = || value.made_by("masked_fill").map(|[x, mask, number]| [mask, number, x]);
    let [condition, yes, no] = value.made_by("where").or_else(filled)?;
    let (condition, barrier) = (value.sibling(&condition)?, Arg::Float(f64::NEG_INFINITY));
    if no == barrier {
        return Some((value.sibling(&yes)?, condition));
    }
    require(yes == barrier)?;
    Some((value.sibling(&no)?, condition.call("logical_not", [])?))
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

fn axis(dim: &Arg, of: Tensor) -> Option<usize> {
    let &Arg::Int(dim) = dim else { return None };
    Some(dim.checked_rem_euclid(of.rank() as i64)? as usize)
}

/// Equal but for rounding to the element type of `x`.
fn is_near(x: Tensor, found: f64, expected: f64) -> bool {
    let epsilon = if x.ty().dtype == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
    (found / expected - 1.0).abs() < 2.0 * epsilon
}

/// A tensor and then a number, or the other way round if the order does not matter.
fn with_number<'r>(value: Tensor<'r>, name: &str) -> Option<(Tensor<'r>, f64)> {
    match (value.made_by(name)?, name) {
        ([x @ Arg::Tensor(_), number], _) | ([number, x], "add" | "mul") => {
            Some((value.sibling(&x)?, number.as_number()?))
        }
        _ => None,
    }
}

/// The value as a multiple of another, or of itself.
fn scaled(value: Tensor) -> (Tensor, f64) {
    let divided = || with_number(value, "div").map(|(x, divisor)| (x, divisor.recip()));
    with_number(value, "mul").or_else(divided).unwrap_or((value, 1.0))
}

fn scaled_by(value: Tensor, expected: f64) -> Option<Tensor> {
    let (x, factor) = scaled(value);
    is_near(x, factor, expected).then_some(x)
}

fn squared(value: Tensor) -> Option<Tensor> {
    match (with_number(value, "pow"), value.pair("mul")) {
        (Some((x, 2.0)), _) => Some(x),
        (_, Some([a, b])) if a == b => Some(a),
        _ => value.unary("square"),
    }
}
