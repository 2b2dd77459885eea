//! Checking a PyTorch script: what `graphc/_check` has recorded goes to the one checker.

pub mod findings;
mod transcript;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("BY_HAND", graphc_compiler::check::BY_HAND)?;
    module.add("NO_GRAD", graphc_compiler::check::NO_GRAD)?;
    module.add_class::<transcript::Transcript>()
}
