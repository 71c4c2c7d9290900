//! ONNX, TFLite and Darknet readers.

mod darknet;
mod inputs;
mod onnx;
mod table;
mod tflite;
mod unsupported;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tune_graph::{Graph, GraphError, Network, invalid};
use tune_ir::Array;

/// Of one file of weights, which is read whole.
const MAX_WEIGHT_BYTES: u64 = 64 << 30;
/// A cause may quote a name or a list of any length from the file.
const MAX_CAUSE_BYTES: usize = 8000;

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

#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// Shapes by input name, which fix open dimensions.
    pub input_shapes: BTreeMap<String, Vec<i64>>,
    /// A Darknet model's weights. Without them it gets seeded ones, which are enough to tune.
    pub weights: Option<PathBuf>,
}

/// Why a model cannot be read. The cause names the place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct ImportError {
    pub path: PathBuf,
    pub cause: String,
}

impl ImportError {
    fn new(path: &Path, error: &GraphError) -> ImportError {
        // Names in the cause are the file's, and must not drive a terminal.
        let printable = |c: char| if c.is_control() && c != '\n' { '?' } else { c };
        let mut cause: String = error.0.chars().map(printable).collect();
        if cause.len() > MAX_CAUSE_BYTES {
            let start = cause.floor_char_boundary(MAX_CAUSE_BYTES / 2);
            let end = cause.floor_char_boundary(cause.len() - MAX_CAUSE_BYTES / 2);
            cause.replace_range(start..end, " ... ");
        }
        ImportError { path: path.into(), cause }
    }
}

/// Reads a model and splits it into tasks. Its constants share the bytes read from its files.
pub fn import_model(path: &Path, options: &ImportOptions) -> Result<Network, ImportError> {
    import_model_noting_files(path, options, &mut Vec::new())
}

/// The same, and adds the files of external data that the model names to `data_files`.
pub fn import_model_noting_files(
    path: &Path,
    options: &ImportOptions,
    data_files: &mut Vec<PathBuf>,
) -> Result<Network, ImportError> {
    let graph = match Format::of(path) {
        Some(Format::Onnx) => onnx::read(path, options, data_files),
        Some(Format::Tflite) => tflite::read(path, options),
        Some(Format::Darknet) => darknet::read(path, options),
        None => Err(invalid!("a model's name must end with .onnx, .tflite or .cfg")),
    };
    graph.and_then(Graph::finish).map_err(|error| ImportError::new(path, &error))
}

/// Reads a serialised ONNX tensor, such as the `.pb` files of a model's test data.
pub fn read_onnx_tensor(path: &Path) -> Result<Array, ImportError> {
    onnx::read_tensor(path).map_err(|error| ImportError::new(path, &error))
}

/// A whole file, unless it has more than `limit` bytes.
pub fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let stated = file.metadata()?.len();
    if stated <= limit {
        bytes.try_reserve_exact(stated as usize)?;
        // A pipe states no size, so the reading is limited too.
        file.take(limit + 1).read_to_end(&mut bytes)?;
    }
    match stated.max(bytes.len() as u64) <= limit {
        true => Ok(bytes),
        false if limit >> 30 > 0 => {
            Err(io::Error::other(format!("it is larger than {} GiB", limit >> 30)))
        }
        false => Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20))),
    }
}

fn read_file(path: &Path, limit: u64) -> tune_graph::Result<Bytes> {
    read_at_most(path, limit).map(Bytes::from).map_err(|error| invalid!("{error}"))
}
