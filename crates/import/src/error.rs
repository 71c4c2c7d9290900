//! Why a model cannot be read.

use std::path::{Path, PathBuf};

use tune_graph::GraphError;

/// A message may quote a name or a list of any length from the file.
const MAX_TEXT_BYTES: usize = 8000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct ImportError {
    pub path: PathBuf,
    /// What is wrong, and where in the file.
    pub cause: String,
    pub remedy: Option<Remedy>,
}

/// How other options would mend a fault. The caller can say how its user gives them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// An input needs a shape, such as `ids:[1,N]`, where `N` marks what is open.
    Missing { example: String },
    /// This shape was given, and the cause says what the input takes.
    Unfit { given: String },
    /// A size that depends on data needs a bound.
    Unbounded,
    /// The model can be computed as far as these tensors.
    Cut { outputs: Vec<String> },
}

/// An [`ImportError`] that lacks its file.
pub(crate) struct Refusal(pub GraphError, pub Option<Remedy>);

impl From<GraphError> for Refusal {
    fn from(cause: GraphError) -> Refusal {
        Refusal(cause, None)
    }
}

impl Refusal {
    pub fn in_file(self, path: &Path) -> ImportError {
        let Refusal(cause, mut remedy) = self;
        match &mut remedy {
            Some(Remedy::Missing { example }) => *example = printable(example),
            Some(Remedy::Cut { outputs }) => {
                outputs.iter_mut().for_each(|name| *name = printable(name))
            }
            _ => {}
        }
        ImportError { path: path.into(), cause: printable(&cause.to_string()), remedy }
    }
}

/// Names in the text are the file's, and must not drive a terminal.
fn printable(text: &str) -> String {
    let mut text = text.replace(|c: char| c.is_control() && c != '\n', "?");
    if text.len() > MAX_TEXT_BYTES {
        let start = text.floor_char_boundary(MAX_TEXT_BYTES / 2);
        let end = text.floor_char_boundary(text.len() - MAX_TEXT_BYTES / 2);
        text.replace_range(start..end, " ... ");
    }
    text
}
