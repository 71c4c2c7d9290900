//! Why a run or a build could not be done.

use std::fmt::Display;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is whole: it names the place and the cause, and what to do where that is known.
///
/// The kinds are stable, and the wording is not.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options make no sense, whatever the files and the machine hold.
    #[error("{0}")]
    Usage(String),
    /// A file cannot be read, written or understood.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    File { path: PathBuf, cause: String },
    /// A tool, a device or a task rules the work out.
    #[error("{0}")]
    Failed(String),
    /// Our mistake, not the user's.
    #[error("{0}\nThis is a bug in tune. Please report it, with the input and this command.")]
    Bug(String),
}

#[doc(hidden)]
impl Error {
    pub fn usage(message: impl Display) -> Error {
        Error::Usage(message.to_string())
    }

    pub fn file(path: impl AsRef<Path>, cause: impl Display) -> Error {
        Error::File { path: path.as_ref().to_owned(), cause: cause.to_string() }
    }

    pub fn failed(message: impl Display) -> Error {
        Error::Failed(message.to_string())
    }

    pub fn bug(message: impl Display) -> Error {
        Error::Bug(message.to_string())
    }
}

/// Refuses a task number that an input of `count` tasks does not have.
pub fn check_task_index(index: usize, count: usize) -> Result<()> {
    match index < count {
        true => Ok(()),
        false => Err(Error::usage(format!(
            "there is no task {index}: the input has {count}, numbered from 0 (see `tune tasks`)"
        ))),
    }
}

/// Names the file that a failure is about.
pub trait InFile<T> {
    fn in_file(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Display> InFile<T> for Result<T, E> {
    fn in_file(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::file(path, cause))
    }
}
