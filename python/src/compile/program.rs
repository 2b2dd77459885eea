//! A recorded step, and checking and compiling it.

use graphc::hosted;
use graphc_compiler::check;
use graphc_compiler::lower::{self, Sharing};
use graphc_ir::Graph;
use pyo3::prelude::*;

use super::machine::{Machine, locked};
use super::step::Step;
use crate::check::findings::{Finding, Findings};
use crate::error::raise;

/// The operation that checks a branch which the trace followed.
pub const BRANCH: &str = "assert_all";

/// Two are equal when only their places in the source differ. It prints as `.gir` text.
#[pyclass(frozen, module = "graphc._native")]
pub struct Program(pub graphc::Program);

#[pymethods]
impl Program {
    /// The host's own code runs between steps, so this is checked as one of several. `read` gives
    /// a file's text, and `spell` the splices for a help's edits.
    fn check(&self, read: Bound<'_, PyAny>, spell: Bound<'_, PyAny>) -> PyResult<Vec<Finding>> {
        let mut program = hosted::ir(&self.0).clone();
        // Giving an optimizer a whole network, with its frozen parts, is the custom in PyTorch.
        for group in program.optimizers.iter_mut().flat_map(|optimizer| &mut optimizer.groups) {
            group.params.retain(|param| program.declarations[param.index()].requires_grad);
        }
        let found = read.py().detach(|| check::check_partial(&[&program]));
        Findings::new(read, spell).present(found, false)
    }

    /// The gradients of the `carried` parameters are variables. With `outputs_only`, the step
    /// changes no variable and checks nothing, and no budget applies. Without `checks_branches`, it
    /// takes the branches that it was traced with on trust.
    fn compile(
        &self,
        py: Python<'_>,
        machine: Py<Machine>,
        carried: Vec<String>,
        outputs_only: bool,
        checks_branches: bool,
    ) -> PyResult<Step> {
        let sharing = Sharing { carried: carried.into_iter().map(Into::into).collect() };
        let lowering = lower::Options { sharing, ..lower::Options::default() };
        let mut options = machine.get().options;
        let compile = || {
            let mut lowered = hosted::lower(&self.0, &lowering)?;
            if !checks_branches {
                let Graph { checks, origins, .. } = &mut lowered.graph;
                checks.retain(|check| origins[check.origin.index()].operation != BRANCH);
            }
            if outputs_only {
                lowered.graph.updates.clear();
                lowered.graph.checks.clear();
                options.budget = None;
            }
            let plan = hosted::plan(&self.0, lowering, lowered, &options)?;
            Ok::<_, graphc::Error>((hosted::load(&plan, &mut locked(&machine.get().code))?, plan))
        };
        let (executable, plan) = py.detach(compile).map_err(raise)?;
        Ok(Step::new(plan, executable, machine))
    }

    fn __eq__(&self, other: &Self) -> bool {
        hosted::ir(&self.0) == hosted::ir(&other.0)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}
