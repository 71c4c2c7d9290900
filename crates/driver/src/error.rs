//! Why a build could not be done, as the stable interface says it.

use std::path::PathBuf;

use tune_files::{ErrorKind, Hint};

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
impl From<tune_files::Error> for Error {
    fn from(tune_files::Error { kind, mut message, hint }: tune_files::Error) -> Error {
        message.extend(hint.and_then(advice).map(|advice| format!("\nhelp: {advice}")));
        match kind {
            ErrorKind::Usage => Error::Usage(message),
            ErrorKind::File(path) => Error::File { path, cause: message },
            ErrorKind::Failed => Error::Failed(message),
            ErrorKind::Bug => Error::Bug(message),
        }
    }
}

fn advice(hint: Hint) -> Option<String> {
    let field = match hint {
        Hint::InputShapes(Some(example)) => {
            return Some(format!("set `Build::input_shapes`, as in \"{example}\""));
        }
        Hint::InputShapes(None) => "input_shapes",
        Hint::Dims => "dims",
        Hint::InputValues => "input_values",
        Hint::State => "state",
        Hint::Cut(_) => "model_inputs` and `Build::model_outputs",
        Hint::MaxExtent => "max_extent",
        Hint::Target => "target",
        Hint::Weights => "weights",
        Hint::Strict => "strict",
        Hint::Calibration => "calibration",
        Hint::MaxError => "max_error",
        Hint::Precision => "precision",
        Hint::CompilerLibrary => "llvm` or `Build::nvrtc",
        Hint::CrossCompiler => "cross_compiler",
        _ => return None,
    };
    Some(format!("see `Build::{field}`"))
}
