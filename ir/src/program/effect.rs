//! The calls that are not operations on tensors: passes, accumulators and updates.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;

use super::{Action, Arg, Arguments, DeclId, DeclKind, Operand, Program, Zeroed};
use crate::diagnostic::Code;
use crate::signature::{Bound, Result, Signature, mistake, refuse};
use crate::types::{DType, TensorType};

/// An action and the types of its results.
type Checked = (Action, Vec<TensorType>);
type Check = fn(&Program, &Bound) -> Result<Checked>;

static EFFECTS: LazyLock<[(&str, Signature, Check); 9]> = LazyLock::new(|| {
    let effect = |name, signature, check: Check| (name, Signature::parse(signature), check);
    [
        effect(
            "backward",
            "loss, retain_graph=none, inputs=none, gradient=none, create_graph=false!",
            backward,
        ),
        effect(
            "grad",
            "outputs, inputs, grad_outputs=none, retain_graph=none, create_graph=true, allow_unused=false",
            grad,
        ),
        effect("grad_of", "param", grad_of),
        effect("set_grad", "param, value", set_grad),
        effect("zero_grad", "params, set_to_none=true!", zero_grad),
        effect("clip_grad_norm", "params, max_norm, norm_type=2", clip_grad_norm),
        effect("clip_grad_value", "params, clip_value", clip_grad_value),
        effect("step", "optimizer", step),
        effect("assign", "target, value", assign),
    ]
});

pub(super) fn names<'a>() -> impl Iterator<Item = &'a str> {
    EFFECTS.iter().map(|(name, ..)| *name)
}

/// `None` if no effect has this name.
pub(super) fn check(
    program: &Program,
    name: &str,
    arguments: &Arguments,
) -> Option<Result<Checked>> {
    let (_, signature, check) = EFFECTS.iter().find(|(known, ..)| *known == name)?;
    Some(signature.bind(arguments).and_then(|given| check(program, &given)))
}

/// Whether a checked call is a `grad` with `allow_unused=true`.
pub(super) fn allows_unused(name: &str, arguments: &Arguments) -> bool {
    let grad = EFFECTS.iter().find(|(known, ..)| *known == name && name == "grad");
    let given = grad.and_then(|(_, signature, _)| signature.bind(arguments).ok());
    given.is_some_and(|given| *given.arg("allow_unused") == Arg::Bool(true))
}

fn backward(program: &Program, given: &Bound) -> Result<Checked> {
    let (loss, gradient) = seeded(program, given, "loss", "gradient")?;
    let retain_graph = given.optional("retain_graph", Bound::flag)?;
    let inputs = given.optional("inputs", |given, name| params(program, given, name))?;
    given.require("inputs", inputs.as_ref().is_none_or(|list| !list.is_empty()), "a parameter")?;
    Ok((Action::Backward { loss, gradient, retain_graph, inputs }, vec![]))
}

fn grad(program: &Program, given: &Bound) -> Result<Checked> {
    let (output, grad_outputs) = seeded(program, given, "outputs", "grad_outputs")?;
    let retain_graph = given.optional("retain_graph", Bound::flag)?;
    given.flag("create_graph")?;
    given.flag("allow_unused")?;
    let target = |item: &Arg| match *item {
        Arg::Tensor(target) if program.ty(target).dtype.is_float() => Ok(target),
        Arg::Tensor(target) => {
            refuse!(Type, "cannot aim at {}: only floats have gradients", program.ty(target))
        }
        _ => Err(given.expected("inputs", "a list of tensors")),
    };
    let targets = given.items("inputs").iter().map(target).collect::<Result<Vec<_>>>()?;
    given.require("inputs", !targets.is_empty(), "at least one tensor")?;
    let types = targets.iter().map(|&target| program.ty(target).clone()).collect();
    Ok((Action::Grad { output, targets, grad_outputs, retain_graph }, types))
}

/// The value that a pass starts from, and its gradient if the user gave one.
fn seeded(
    program: &Program,
    given: &Bound,
    root: &str,
    seed: &str,
) -> Result<(Operand, Option<Operand>)> {
    let root = tensor(given, root)?;
    let ty = program.ty(root);
    let gradient = given.optional(seed, tensor)?;
    match gradient.map(|gradient| program.ty(gradient)) {
        Some(other) => same_type(seed, other, ty)?,
        None if ty.elements() != 1 => {
            let message = format!("needs a single number to differentiate, but was given {ty}");
            let help = format!("reduce it with `sum` or `mean`, or give `{seed}=`");
            return Err(mistake(Code::Shape, message).help(help).into());
        }
        None => {}
    }
    Ok((root, gradient))
}

fn grad_of(program: &Program, given: &Bound) -> Result<Checked> {
    let param = param(program, given, "param", given.arg("param"))?;
    Ok((Action::GradOf(param), vec![program[param].ty.clone()]))
}

fn set_grad(program: &Program, given: &Bound) -> Result<Checked> {
    let param = param(program, given, "param", given.arg("param"))?;
    let value = tensor(given, "value")?;
    same_type("value", program.ty(value), &program[param].ty)?;
    Ok((Action::SetGrad { param, value }, vec![]))
}

fn zero_grad(program: &Program, given: &Bound) -> Result<Checked> {
    let zeroed = match *given.arg("params") {
        Arg::Optimizer(optimizer) => Zeroed::Optimizer(optimizer),
        _ => Zeroed::Params(params(program, given, "params")?),
    };
    Ok((Action::ZeroGrad(zeroed), vec![]))
}

fn clip_grad_norm(program: &Program, given: &Bound) -> Result<Checked> {
    let params = params(program, given, "params")?;
    let max_norm = given.arg("max_norm").clone();
    if let Arg::Tensor(limit) = max_norm {
        let ty = program.ty(limit);
        given.require("max_norm", ty.rank() == 0 && ty.dtype.is_float(), "a single number")?;
    } else {
        given.non_negative("max_norm")?;
    }
    let norm_type = given.number("norm_type")?;
    given.require("norm_type", norm_type > 0.0, "a number above 0")?;
    let wide = params.iter().any(|&param| program[param].ty.dtype == DType::F64);
    let norm = TensorType::new(if wide { DType::F64 } else { DType::F32 }, &[]);
    Ok((Action::ClipGradNorm { params, max_norm, norm_type }, vec![norm]))
}

fn clip_grad_value(program: &Program, given: &Bound) -> Result<Checked> {
    let params = params(program, given, "params")?;
    Ok((Action::ClipGradValue { params, clip_value: given.non_negative("clip_value")? }, vec![]))
}

fn step(_: &Program, given: &Bound) -> Result<Checked> {
    match *given.arg("optimizer") {
        Arg::Optimizer(optimizer) => Ok((Action::Step(optimizer), vec![])),
        _ => Err(given.expected("optimizer", "an optimizer")),
    }
}

fn assign(program: &Program, given: &Bound) -> Result<Checked> {
    let Arg::Tensor(Operand::Declared(target)) = *given.arg("target") else {
        return Err(given.expected("target", "the name of a state or a parameter"));
    };
    let declaration = &program[target];
    if declaration.kind == DeclKind::Input {
        let message = format!("cannot change the input `{}`", declaration.name);
        let help = "declare it as a `state` to keep a value between steps";
        return Err(mistake(Code::Argument, message).help(help).into());
    }
    let value = tensor(given, "value")?;
    same_type(&declaration.name, program.ty(value), &declaration.ty)?;
    Ok((Action::Assign { target, value }, vec![]))
}

fn tensor(given: &Bound, name: &str) -> Result<Operand> {
    match *given.arg(name) {
        Arg::Tensor(operand) => Ok(operand),
        _ => Err(given.expected(name, "a tensor")),
    }
}

fn same_type(name: &str, found: &TensorType, wanted: &TensorType) -> Result<()> {
    if found == wanted {
        return Ok(());
    }
    let code = if found.shape == wanted.shape { Code::Type } else { Code::Shape };
    Err(mistake(code, format!("needs {wanted} for `{name}`, but was given {found}")))
}

fn param(program: &Program, given: &Bound, name: &str, item: &Arg) -> Result<DeclId> {
    let Arg::Tensor(Operand::Declared(id)) = *item else {
        return Err(given.expected(name, "the names of parameters"));
    };
    let declaration = &program[id];
    if declaration.kind != DeclKind::Param {
        let kind = declaration.kind.keyword();
        refuse!(
            Argument,
            "works on parameters, but `{}` is declared with `{kind}`",
            declaration.name
        );
    }
    Ok(id)
}

/// A list of distinct parameters.
pub(super) fn params(program: &Program, given: &Bound, name: &str) -> Result<Vec<DeclId>> {
    let mut seen = FxHashSet::default();
    let distinct = |item| {
        let id = param(program, given, name, item)?;
        if !seen.insert(id) {
            refuse!(Argument, "is given the parameter `{}` twice", program[id].name);
        }
        Ok(id)
    };
    given.items(name).iter().map(distinct).collect()
}
