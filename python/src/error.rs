//! The package's exceptions, which `graphc/_errors.py` defines.

use pyo3::PyErr;

pyo3::import_exception!(graphc._errors, Error);
pyo3::import_exception!(graphc._errors, CheckFailed);
pyo3::import_exception!(graphc._errors, IndexOutOfRange);
pyo3::import_exception!(graphc._errors, OtherBranch);
pyo3::import_exception!(graphc._errors, Overlap);
pyo3::import_exception!(graphc._errors, Unsupported);

pub fn raise(error: impl ToString) -> PyErr {
    Error::new_err(error.to_string())
}
