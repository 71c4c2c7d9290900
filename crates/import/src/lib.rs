//! ONNX, TFLite and Darknet readers.

mod cut;
mod darknet;
mod error;
mod file;
mod inputs;
mod onnx;
mod options;
mod table;
mod tflite;
mod unsupported;

use std::path::{Path, PathBuf};

use tune_graph::{Graph, Mix, Narrowable, Network, invalid};
use tune_ir::Array;

use error::Refusal;
pub use error::{ImportError, Remedy};
pub use file::read_at_most;
pub use options::ImportOptions;

/// The formats of model files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Onnx,
    Tflite,
    Darknet,
}

impl Format {
    /// The format that a file's extension names, in any letter case.
    pub fn of(path: &Path) -> Option<Format> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "onnx" => Some(Format::Onnx),
            "tflite" => Some(Format::Tflite),
            "cfg" => Some(Format::Darknet),
            _ => None,
        }
    }

    /// The operators that are read, each with its limits if it has any.
    pub fn operators(self) -> Vec<(&'static str, &'static str)> {
        let mut operators = match self {
            Format::Onnx => onnx::operators(),
            Format::Tflite => tflite::operators(),
            Format::Darknet => darknet::operators(),
        };
        operators.sort_unstable();
        operators
    }
}

/// Reads a model and splits it into tasks. Its constants share the bytes read from its files.
pub fn import_model(path: &Path, options: &ImportOptions) -> Result<Network, ImportError> {
    let model = read_model(path, options, &mut Vec::new())?;
    model.network(&Mix::default()).map_err(|error| Refusal::from(error).in_file(path))
}

/// Reads a model whose types are yet to be chosen, and adds the files of external data that it
/// names to `data_files`.
pub fn read_model(
    path: &Path,
    options: &ImportOptions,
    data_files: &mut Vec<PathBuf>,
) -> Result<Narrowable, ImportError> {
    let graph = match Format::of(path) {
        Some(Format::Onnx) => onnx::read(path, options, data_files),
        Some(Format::Tflite) => tflite::read(path, options),
        Some(Format::Darknet) => darknet::read(path, options),
        None => Err(invalid!("a model's name must end with .onnx, .tflite or .cfg").into()),
    };
    graph.map(Graph::close).map_err(|refusal| refusal.in_file(path))
}

/// Reads a serialised ONNX tensor, such as the `.pb` files of a model's test data.
pub fn read_onnx_tensor(path: &Path) -> Result<Array, ImportError> {
    onnx::read_tensor(path).map_err(|error| Refusal::from(error).in_file(path))
}
