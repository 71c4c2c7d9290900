//! The package's exceptions, which `_errors.py` defines.

use std::fmt::Display;

use pyo3::PyErr;

pyo3::import_exception!(tensor_tune._errors, ArgumentError);
pyo3::import_exception!(tensor_tune._errors, TuneError);
pyo3::import_exception!(tensor_tune._errors, TuneWarning);

pub fn refused(cause: impl Display) -> PyErr {
    ArgumentError::new_err(cause.to_string())
}

pub fn failed(cause: impl Display) -> PyErr {
    TuneError::new_err(cause.to_string())
}
