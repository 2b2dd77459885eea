//! Optimizers and their options, as in `torch.optim`.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::effect::params;
use super::{Arg, Arguments, DeclId, DeclKind, Operand, Program};
use crate::diagnostic::Code;
use crate::signature::{Result, Signature, mistake, refuse};
use crate::span::Span;

#[derive(Clone, Debug)]
pub struct Optimizer {
    pub name: Arc<str>,
    pub algorithm: Algorithm,
    pub groups: Vec<Group>,
    pub span: Span,
}

impl Optimizer {
    pub fn params(&self) -> impl Iterator<Item = DeclId> + '_ {
        self.groups.iter().flat_map(|group| group.params.iter().copied())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Sgd,
    Adam,
    AdamW,
    RmsProp,
}

impl Algorithm {
    pub const ALL: [Self; 4] = [Self::Sgd, Self::Adam, Self::AdamW, Self::RmsProp];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sgd => "sgd",
            Self::Adam => "adam",
            Self::AdamW => "adamw",
            Self::RmsProp => "rmsprop",
        }
    }

    pub fn signature(self) -> Signature {
        Signature::parse(match self {
            Self::Sgd => {
                "params, lr=0.001, momentum=0, dampening=0, weight_decay=0, nesterov=false, \
                 maximize=false"
            }
            Self::Adam => {
                "params, lr=0.001, betas=[0.9 0.999], eps=1e-8, weight_decay=0, amsgrad=false, \
                 maximize=false, decoupled_weight_decay=false"
            }
            Self::AdamW => {
                "params, lr=0.001, betas=[0.9 0.999], eps=1e-8, weight_decay=0.01, amsgrad=false, \
                 maximize=false"
            }
            Self::RmsProp => {
                "params, lr=0.01, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0, \
                 centered=false, maximize=false"
            }
        })
    }
}

/// Parameters that share their options.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    /// As written. The other fields are read from them.
    pub arguments: Arguments,
    pub params: Vec<DeclId>,
    pub rate: Rate,
    pub weight_decay: f64,
    pub maximize: bool,
    pub method: Method,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    /// The first value of a variable that the caller may change between steps.
    Initially(f64),
    /// A scalar input or state, read at each `step`.
    Declared(DeclId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Sgd { momentum: f64, dampening: f64, nesterov: bool },
    Adam { betas: [f64; 2], eps: f64, amsgrad: bool, decoupled: bool },
    RmsProp { alpha: f64, eps: f64, momentum: f64, centered: bool },
}

/// `name` is that of an algorithm.
pub(super) fn check(
    program: &Program,
    name: &str,
    groups: Vec<Arguments>,
) -> Result<(Algorithm, Vec<Group>)> {
    let Some(algorithm) = Algorithm::ALL.into_iter().find(|known| known.name() == name) else {
        let unknown = mistake(Code::UnknownName, "is not an optimizer".into());
        return Err(unknown.did_you_mean(name, Algorithm::ALL.map(Algorithm::name)).into());
    };
    let group = |arguments| Group::new(program, algorithm, arguments);
    let groups = groups.into_iter().map(group).collect::<Result<Vec<_>>>()?;
    if groups.is_empty() {
        refuse!(Argument, "needs at least one parameter");
    }
    let mut seen = FxHashSet::default();
    if let Some(&again) =
        groups.iter().flat_map(|group| &group.params).find(|&&id| !seen.insert(id))
    {
        refuse!(Argument, "has the parameter `{}` in two groups", program[again].name);
    }
    Ok((algorithm, groups))
}

impl Group {
    fn new(program: &Program, algorithm: Algorithm, arguments: Arguments) -> Result<Self> {
        let signature = algorithm.signature();
        let given = signature.bind(&arguments)?;
        let params = params(program, &given, "params")?;
        given.require("params", !params.is_empty(), "at least one parameter")?;
        let rate = match *given.arg("lr") {
            Arg::Tensor(Operand::Declared(id))
                if program[id].kind != DeclKind::Param
                    && program[id].ty.dtype.is_float()
                    && program[id].ty.rank() == 0 =>
            {
                Rate::Declared(id)
            }
            Arg::Tensor(_) => {
                return Err(given.expected("lr", "a number, or a scalar input or state"));
            }
            _ => Rate::Initially(given.non_negative("lr")?),
        };
        let method = match algorithm {
            Algorithm::Sgd => {
                let (momentum, dampening) =
                    (given.non_negative("momentum")?, given.number("dampening")?);
                let nesterov = given.flag("nesterov")?;
                given.require(
                    "momentum",
                    !nesterov || momentum > 0.0,
                    "more than 0 with `nesterov`",
                )?;
                given.require("dampening", !nesterov || dampening == 0.0, "0 with `nesterov`")?;
                Method::Sgd { momentum, dampening, nesterov }
            }
            Algorithm::Adam | Algorithm::AdamW => {
                let betas = given.numbers("betas")?;
                let valid = betas.len() == 2 && betas.iter().all(|beta| (0.0..1.0).contains(beta));
                given.require("betas", valid, "two numbers from 0 to below 1")?;
                Method::Adam {
                    betas: [betas[0], betas[1]],
                    eps: given.non_negative("eps")?,
                    amsgrad: given.flag("amsgrad")?,
                    decoupled: algorithm == Algorithm::AdamW
                        || given.flag("decoupled_weight_decay")?,
                }
            }
            Algorithm::RmsProp => Method::RmsProp {
                alpha: given.non_negative("alpha")?,
                eps: given.non_negative("eps")?,
                momentum: given.non_negative("momentum")?,
                centered: given.flag("centered")?,
            },
        };
        let (weight_decay, maximize) =
            (given.non_negative("weight_decay")?, given.flag("maximize")?);
        drop(given);
        Ok(Self { arguments, params, rate, weight_decay, maximize, method })
    }
}
