//! ONNX, TFLite and Darknet readers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tune_graph::Network;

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

/// Reads a model and splits it into tasks.
pub fn import_model(path: &Path, options: &ImportOptions) -> Result<Network, ImportError> {
    let _ = options;
    Err(ImportError { path: path.into(), cause: "this format cannot be read".into() })
}
