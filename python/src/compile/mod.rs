//! What `graphc.compile` needs of Rust: recording a program, compiling it, deciding whether it
//! still holds, and running it on torch's own memory.

mod dlpack;
mod guards;
mod machine;
mod program;
mod recording;
mod runner;
mod step;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<guards::Guards>()?;
    module.add_class::<machine::Machine>()?;
    module.add_class::<program::Program>()?;
    module.add_class::<recording::Recording>()?;
    module.add_class::<recording::Word>()?;
    module.add_class::<runner::Runner>()?;
    module.add_class::<step::Clock>()?;
    module.add_class::<step::Step>()?;
    module.add_function(wrap_pyfunction!(machine::parse_bytes, module)?)
}
