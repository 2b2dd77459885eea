//! A compiled step: its plan, its code and its profile.

use std::sync::Mutex;

use graphc::hosted;
use graphc::plan::{Plan, Profile};
use graphc_runtime::table::Tables;
use graphc_runtime::{Executable, Timings};
use pyo3::prelude::*;

use super::machine::Machine;
use crate::error::raise;

#[pyclass(frozen, module = "graphc._native")]
pub struct Step {
    pub plan: Plan,
    pub tables: Tables,
    pub executable: Mutex<Executable>,
    pub machine: Py<Machine>,
}

impl Step {
    pub fn new(plan: Plan, executable: Executable, machine: Py<Machine>) -> Self {
        let Tables { arena_bytes, slots, outputs, .. } = executable.tables();
        let (arena_bytes, slots, outputs) = (*arena_bytes, slots.clone(), outputs.clone());
        let tables = Tables { arena_bytes, slots, outputs, ..Tables::default() };
        Self { plan, tables, executable: executable.into(), machine }
    }
}

#[pymethods]
impl Step {
    /// The name, element type and shape of each input and variable, and whether it is written.
    fn slots(&self) -> Vec<(String, &'static str, Vec<usize>, bool)> {
        let slots = hosted::graph(&self.plan).slots.iter().zip(&self.tables.slots);
        slots
            .map(|(slot, table)| {
                (slot.name.to_string(), slot.ty.dtype.name(), slot.ty.shape.to_vec(), table.written)
            })
            .collect()
    }

    /// The bytes of the arena, of its lower bound and of the variables; the kernels; the summary.
    fn memory(&self) -> (usize, usize, usize, usize, String) {
        let m = self.plan.memory();
        (m.arena_bytes, m.lower_bound_bytes, m.persistent_bytes, m.kernels, m.to_string())
    }

    fn html(&self, clock: Option<PyRef<'_, Clock>>) -> String {
        self.plan.to_html(clock.as_ref().and_then(|clock| clock.profile.as_ref()))
    }
}

/// Gathers the times of one step's runs.
#[derive(Default)]
#[pyclass(module = "graphc._native")]
pub struct Clock {
    step: Option<Py<Step>>,
    runs: Vec<Timings>,
    profile: Option<Profile>,
}

impl Clock {
    /// Forgets the runs of any other step.
    pub fn add(&mut self, step: &Bound<'_, Step>, timings: Timings) {
        if !self.step.as_ref().is_some_and(|known| known.is(step)) {
            (self.step, self.runs) = (Some(step.clone().unbind()), Vec::new());
        }
        self.runs.push(timings);
    }
}

/// A kernel's file, line, module, operation and seconds.
type KernelTime = (String, u32, Option<String>, &'static str, f64);

#[pymethods]
impl Clock {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// The median seconds of a run, its kernels, and the summary.
    fn profile(&mut self, py: Python<'_>) -> PyResult<(f64, Vec<KernelTime>, String)> {
        let plan = &self.step.as_ref().ok_or_else(|| raise("no step has run"))?.get().plan;
        let profile = py.detach(|| hosted::profile(plan, &self.runs)).map_err(raise)?;
        let profile = self.profile.insert(profile);
        let kernels = profile.kernels.iter().map(|kernel| {
            let (at, name) = (&kernel.operation.location, kernel.operation.name);
            let module = at.module().map(String::from);
            (at.file().into(), at.line(), module, name, kernel.time.as_secs_f64())
        });
        Ok((profile.step.as_secs_f64(), kernels.collect(), profile.to_string()))
    }
}
