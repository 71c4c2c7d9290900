//! Why a command's work could not be done.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use tune_records::Failure;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ErrorKind,
    /// It names the place and the cause.
    pub message: String,
    pub hint: Option<Hint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The options make no sense, whatever the files and the machine hold.
    Usage,
    /// A file cannot be read, written or understood.
    File(PathBuf),
    /// A tool, a device or a task rules the work out.
    Failed,
    /// Our mistake, not the user's.
    Bug,
}

/// The option that would mend an error. Only the caller knows what its users call that option.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hint {
    Target,
    /// The machine that runs the code.
    Device,
    /// Another machine, the emulator, or ranking by the cost model.
    WithoutGpu,
    /// A real device to time on, or ranking by the cost model.
    Estimate,
    Task,
    /// The dumps that define the tasks of Ansor's records.
    Dumps,
    /// A model's input shapes, with an example of what to give where one is known.
    InputShapes(Option<String>),
    /// Named dimensions, inputs that become constants, and outputs that are state.
    Dims,
    InputValues,
    State,
    /// Where a model is cut, with the outputs to ask for if they are known.
    Cut(Vec<String>),
    /// The bound on sizes that depend on data.
    MaxExtent,
    /// The arrays that a library is run on.
    Arrays,
    Weights,
    /// Sample inputs of a model.
    Calibration,
    /// The bound on the error of narrow types.
    MaxError,
    /// The types of products and of weights.
    Precision,
    Strict,
    LogFormat,
    /// Tuning with only the steps that TVM has.
    AnsorSpace,
    /// Training a cost model from logs.
    Training,
    /// The library of the back end's compiler.
    CompilerLibrary,
    CrossCompiler,
}

impl Error {
    /// The alternate form prints an error's causes too.
    fn new(kind: ErrorKind, message: impl Display) -> Error {
        Error { kind, message: format!("{message:#}"), hint: None }
    }

    pub fn usage(message: impl Display) -> Error {
        Error::new(ErrorKind::Usage, message)
    }

    pub fn file(path: impl AsRef<Path>, cause: impl Display) -> Error {
        Error::new(ErrorKind::File(path.as_ref().to_owned()), cause)
    }

    pub fn failed(message: impl Display) -> Error {
        Error::new(ErrorKind::Failed, message)
    }

    pub fn bug(message: impl Display) -> Error {
        Error::new(ErrorKind::Bug, message)
    }

    /// For a task that must have code and has none.
    pub fn of_task(name: &str, failure: Failure) -> Error {
        let kind = if failure.kind.is_bug() { ErrorKind::Bug } else { ErrorKind::Failed };
        Error::new(kind, format_args!("task `{name}`: {failure}"))
    }

    pub fn hint(self, hint: impl Into<Option<Hint>>) -> Error {
        Error { hint: hint.into(), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = &self.message;
        match &self.kind {
            ErrorKind::File(path) => write!(f, "{}: {message}", path.display()),
            ErrorKind::Bug => write!(
                f,
                "{message}\nThis is a bug in tune. Please report it, with the input and this command."
            ),
            ErrorKind::Usage | ErrorKind::Failed => f.write_str(message),
        }
    }
}

impl std::error::Error for Error {}

/// Names the file that a failure is about.
pub trait InFile<T> {
    fn in_file(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Display> InFile<T> for Result<T, E> {
    fn in_file(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::file(path, cause))
    }
}
