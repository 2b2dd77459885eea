//! Arithmetic, logic, activations and casts.

use std::sync::Arc;

use graphc_ir::{DType, Data};

use super::{Operator, op, renamed};
use crate::onnx::node::Node;
use crate::onnx::value::Value;
use crate::onnx::{Attempt, tensors};

pub fn operators() -> Vec<Operator> {
    let unary = [
        ("Abs", "abs"),
        ("Acos", "acos"),
        ("Acosh", "acosh"),
        ("Asin", "asin"),
        ("Asinh", "asinh"),
        ("Atan", "atan"),
        ("Atanh", "atanh"),
        ("Ceil", "ceil"),
        ("Cos", "cos"),
        ("Cosh", "cosh"),
        ("Erf", "erf"),
        ("Exp", "exp"),
        ("Expm1", "expm1"),
        ("Floor", "floor"),
        ("HardSwish", "hardswish"),
        ("IsNaN", "isnan"),
        ("Log", "log"),
        ("Log1p", "log1p"),
        ("Neg", "neg"),
        ("Not", "logical_not"),
        ("Reciprocal", "reciprocal"),
        ("Relu", "relu"),
        ("Round", "round"),
        ("Sigmoid", "sigmoid"),
        ("Sign", "sign"),
        ("Sin", "sin"),
        ("Sinh", "sinh"),
        ("Softplus", "softplus"),
        ("Sqrt", "sqrt"),
        ("Tan", "tan"),
        ("Tanh", "tanh"),
    ];
    let binary = [
        ("Add", "add"),
        ("And", "logical_and"),
        ("Equal", "eq"),
        ("Greater", "gt"),
        ("GreaterOrEqual", "ge"),
        ("Less", "lt"),
        ("LessOrEqual", "le"),
        ("Mul", "mul"),
        ("Or", "logical_or"),
        ("Sub", "sub"),
        ("Xor", "logical_xor"),
    ];
    let mut operators = vec![
        renamed("Where", "where", 3),
        op("Identity", "", |n| n.input(0)),
        op("Cast", "to saturate round_mode", |n| {
            n.input(0)?.cast(tensors::dtype(n.required("to")?.i)?)
        }),
        op("CastLike", "saturate round_mode", |n| n.input(0)?.cast(n.input(1)?.dtype())),
        op("Div", "", |n| divide(n.input(0)?, n.input(1)?)),
        op("Mod", "fmod", |n| {
            n.input(0)?
                .apply(if n.flag("fmod", false) { "fmod" } else { "remainder" }, &[n.input(1)?])
        }),
        op("Pow", "", pow),
        op("Max", "", |n| combined(n, "maximum")),
        op("Min", "", |n| combined(n, "minimum")),
        op("Sum", "", |n| combined(n, "add")),
        op("Mean", "", |n| call!(div(combined(n, "add")?, n.inputs.len()))),
        op("Clip", "", clip),
        op("IsInf", "detect_negative detect_positive", is_inf),
        op("LeakyRelu", "alpha", |n| call!(leaky_relu(n.input(0)?, n.float("alpha", 0.01)))),
        op("PRelu", "", |n| {
            let x = n.input(0)?;
            call!(where(call!(gt(x, 0))?, x, call!(mul(x, n.input(1)?))?))
        }),
        op("Elu", "alpha", |n| call!(elu(n.input(0)?, n.float("alpha", 1.0)))),
        op("Selu", "alpha gamma", |n| {
            let (alpha, gamma) = (n.float("alpha", 1.673_263_2), n.float("gamma", 1.050_701));
            call!(elu(n.input(0)?, alpha))?.times(gamma)
        }),
        op("Celu", "alpha", |n| {
            let alpha = n.float("alpha", 1.0);
            call!(elu(n.input(0)?.times(alpha.recip())?))?.times(alpha)
        }),
        op(
            "Gelu",
            "approximate",
            |n| call!(gelu(n.input(0)?; approximate = n.choice("approximate", &["none", "tanh"])?)),
        ),
        op("HardSigmoid", "alpha beta", |n| {
            let line = call!(add(n.input(0)?.times(n.float("alpha", 0.2))?, n.float("beta", 0.5)))?;
            call!(clamp(line, 0, 1))
        }),
        op("Mish", "", |n| call!(mul(n.input(0)?, call!(tanh(call!(softplus(n.input(0)?))?))?))),
        op("Swish", "alpha", |n| {
            let x = n.input(0)?;
            call!(mul(x, call!(sigmoid(x.times(n.float("alpha", 1.0))?))?))
        }),
        op("Softsign", "", |n| call!(div(n.input(0)?, call!(add(call!(abs(n.input(0)?))?, 1))?))),
        op(
            "ThresholdedRelu",
            "alpha",
            |n| call!(where(call!(gt(n.input(0)?, n.float("alpha", 1.0)))?, n.input(0)?, 0)),
        ),
    ];
    operators.extend(unary.map(|(name, operation)| renamed(name, operation, 1)));
    operators.extend(binary.map(|(name, operation)| renamed(name, operation, 2)));
    operators
}

fn divide<'g>(left: Value<'g>, right: Value<'g>) -> Attempt<Value<'g>> {
    match left.dtype().is_float() {
        true => call!(div(left, right)),
        false => call!(div(left, right; rounding_mode = "trunc")),
    }
}

/// The exponent may have another element type than the base, whose type the result has.
fn pow<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (base, exponent) = (node.input(0)?, node.input(1)?);
    // Floats hold only 53 bits, so whole powers of integers are multiplied out.
    let is_whole = |data: Arc<Data>| data.scalars().all(|element| element.to_f64().fract() == 0.0);
    let counts = !exponent.dtype().is_float()
        || (exponent.is_constant() && exponent.data().is_some_and(is_whole));
    if counts || base.dtype().is_float() {
        return call!(pow(base, exponent.cast(base.dtype())?));
    }
    let power = call!(pow(base.cast(DType::F64)?, exponent.cast(DType::F64)?))?;
    // A whole power must not be cut to the integer below by an error in its last digit.
    let whole = call!(round(power))?;
    let is_whole =
        call!(lt(call!(abs(call!(sub(power, whole))?))?, call!(abs(power))?.times(1e-14)?))?;
    call!(where(is_whole, whole, power))?.cast(base.dtype())
}

fn combined<'g>(node: &Node<'_, 'g>, operation: &'static str) -> Attempt<Value<'g>> {
    let all = node.all()?;
    all[1..].iter().try_fold(all[0], |result, &next| result.apply(operation, &[next]))
}

fn clip<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    match (node.optional(1)?, node.optional(2)?) {
        (None, None) => node.input(0),
        (low, high) => call!(clamp(node.input(0)?, low.map(Value::arg), high.map(Value::arg))),
    }
}

fn is_inf<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let x = node.input(0)?;
    match (node.flag("detect_negative", true), node.flag("detect_positive", true)) {
        (true, true) => call!(isinf(x)),
        (true, false) => call!(eq(x, f64::NEG_INFINITY)),
        (false, true) => call!(eq(x, f64::INFINITY)),
        (false, false) => call!(zeros_like(x, DType::Bool)),
    }
}
