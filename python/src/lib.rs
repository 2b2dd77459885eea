//! `graphc._native`, the extension module of the Python package. Its stubs are in
//! `graphc/_native.pyi`.

#![cfg(feature = "extension")]

mod check;
mod command;
mod compile;
mod error;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    check::register(module)?;
    command::register(module)?;
    compile::register(module)?;
    Ok(())
}
