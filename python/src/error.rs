//! The package's exceptions, which `graphc/_errors.py` defines.

pyo3::import_exception!(graphc._errors, Error);
