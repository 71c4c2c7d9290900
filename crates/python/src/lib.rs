//! `tensor_tune._native`: the part of the Python package that calls a built library.

#[allow(unsafe_code)]
mod dlpack;
mod errors;
mod handles;
#[allow(unsafe_code)]
mod host;
#[allow(unsafe_code)]
mod session;
mod tensors;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::session::Session;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
