//! Why a library could not be loaded or run.

use std::fmt::Display;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is no library for this machine, or the library cannot start here.
    #[error("{}: {cause}", path.display())]
    Load { path: PathBuf, cause: String },
    /// An array's name, type or shape is not one that the library takes.
    #[error("{0}")]
    Argument(String),
    /// The library failed, as when its cache is full.
    #[error("{0}")]
    Run(String),
}

impl Error {
    #[doc(hidden)]
    pub fn load(path: &Path, cause: impl Display) -> Error {
        Error::Load { path: path.into(), cause: format!("{cause:#}") }
    }
}

/// What to tell the user of a run that clamped so many indices.
pub fn clamping_warning(count: u64) -> String {
    format!(
        "{count} index(es) were out of range, and the nearest valid ones were used. Check that the \
         inputs, such as token ids, are meant for this model"
    )
}
