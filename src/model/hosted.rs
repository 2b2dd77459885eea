//! Steps whose variables belong to a host, as PyTorch's tensors do. Only the Python package uses
//! this, and it may change in any release.

use graphc_compiler::emit::CodeCache;
use graphc_compiler::{lower, pipeline};
use graphc_ir::Graph;
use graphc_ir::graph::Check;
use graphc_runtime::{Executable, Failure, RunError, Timings};

use super::compiled;
use crate::diagnostic::Texts;
use crate::plan::{Plan, Profile, Source};
use crate::{Error, Program, Result};

/// `sources` has the name and the text of each file that its spans point into.
pub fn program(inner: graphc_ir::Program, sources: &[(String, String)]) -> Program {
    let texts = Texts::default();
    texts.with(|known| sources.iter().for_each(|(file, text)| known.add(file, text.as_bytes())));
    Program { inner: inner.into(), texts, source: None }
}

pub fn ir(program: &Program) -> &graphc_ir::Program {
    &program.inner
}

pub fn lower(program: &Program, options: &lower::Options) -> Result<lower::Lowered> {
    lower::lower(&program.inner, options).map_err(|limit| program.texts.error([*limit]))
}

/// `lowered` comes from [`lower`] with the same program and `lowering`.
pub fn plan(
    program: &Program,
    lowering: lower::Options,
    lowered: lower::Lowered,
    options: &pipeline::Options,
) -> Result<Plan> {
    let results = lowered.graph.outputs.len();
    Plan::new(Source { program: program.clone(), results, options: lowering, lowered }, options)
}

pub fn graph(plan: &Plan) -> &Graph {
    plan.graph()
}

pub fn load(plan: &Plan, code: &mut CodeCache) -> Result<Executable> {
    plan.refuse_if_too_large()?;
    plan.image_from(code)?.load().map_err(Error::emit)
}

pub fn profile(plan: &Plan, runs: &[Timings]) -> Result<Profile> {
    Profile::new(plan, runs)
}

/// What stopped a run, and the check that failed if it was one.
pub fn run_error(plan: &Plan, error: RunError) -> (Error, Option<&Check>) {
    let check = match error {
        RunError::Failed(Failure::Check { check, .. }) => Some(&plan.graph().checks[check]),
        _ => None,
    };
    (compiled::run_error(plan, error), check)
}
