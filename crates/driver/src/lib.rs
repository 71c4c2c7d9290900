//! The library API of tune: tuning runs and builds.

mod error;

pub use error::{Error, InFile, Result};
