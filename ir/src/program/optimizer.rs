//! An optimizer as a program declares it. Its algorithm is in [`crate::optim`].

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::effect::params;
use super::{Arg, Arguments, DeclId, DeclKind, Operand, Program};
use crate::diagnostic::Code;
use crate::optim::{ALGORITHMS, Algorithm};
use crate::signature::{Result, mistake, refuse};
use crate::span::Span;

#[derive(Clone, Debug)]
pub struct Optimizer {
    pub name: Arc<str>,
    pub algorithm: &'static Algorithm,
    pub groups: Vec<Group>,
    pub span: Span,
}

impl Optimizer {
    pub fn params(&self) -> impl Iterator<Item = DeclId> + '_ {
        self.groups.iter().flat_map(|group| group.params.iter().copied())
    }
}

/// Parameters that share their options.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    /// As written. The other fields are read from them.
    pub arguments: Arguments,
    pub params: Vec<DeclId>,
    pub rate: Rate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    /// The first value of a variable that the caller may change between steps.
    Initially(f64),
    /// A scalar input or state, read at each `step`.
    Declared(DeclId),
}

/// `name` is that of an algorithm.
pub(super) fn check(
    program: &Program,
    name: &str,
    groups: Vec<Arguments>,
) -> Result<(&'static Algorithm, Vec<Group>)> {
    let Some(algorithm) = ALGORITHMS.iter().find(|known| known.name() == name) else {
        let unknown = mistake(Code::UnknownName, "is not an optimizer".into());
        return Err(unknown.did_you_mean(name, ALGORITHMS.iter().map(Algorithm::name)).into());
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
    fn new(program: &Program, algorithm: &Algorithm, arguments: Arguments) -> Result<Self> {
        let signature = algorithm.signature();
        let given = signature.bind(&arguments)?;
        let params = params(program, &given, "params")?;
        given.require("params", !params.is_empty(), "at least one parameter")?;
        let is_scalar = |operand| {
            matches!(operand, Operand::Declared(id)
            if program[id].kind != DeclKind::Param && program[id].ty.dtype.is_float() && program[id].ty.rank() == 0)
        };
        for option in &signature.parameters()[1..] {
            let suits = |item: &Arg| !matches!(*item, Arg::Tensor(operand) if !is_scalar(operand));
            given.require(
                option.name,
                given.items(option.name).iter().all(suits),
                "a number, or a scalar input or state",
            )?;
        }
        let rate = match *given.arg("lr") {
            Arg::Tensor(Operand::Declared(id)) => Rate::Declared(id),
            _ => Rate::Initially(given.non_negative("lr")?),
        };
        algorithm.check(&given)?;
        drop(given);
        Ok(Self { arguments, params, rate })
    }
}
