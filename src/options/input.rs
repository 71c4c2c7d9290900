//! Flags for reading inputs.

use std::path::{Path, PathBuf};

use tune_files::{InputOptions, Loaded, Result, check_not_among, load_inputs};
use tune_ir::Workload;

use crate::output::note;

/// How to read a model.
#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// The weights of a Darknet .cfg
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,

    /// Shapes of a model's inputs: "a:[1,3,224,224] b:[1,8]" or a:1x3x224x224,b:1x8
    #[arg(long, value_name = "SHAPES")]
    pub input_shapes: Option<String>,
}

impl InputFlags {
    pub fn options(&self) -> InputOptions {
        let (weights, input_shapes) = (self.weights.clone(), self.input_shapes.clone());
        InputOptions { weights, input_shapes, ..InputOptions::default() }
    }

    /// Reads the inputs, or `network_info/` if there are none, and says how they were read.
    pub fn load(&self, paths: &[PathBuf], prefer_gpu: bool) -> Result<Loaded> {
        InputFlags::load_with(paths, &InputOptions { prefer_gpu, ..self.options() })
    }

    /// For commands that work on logs, and need an input only for Ansor's.
    /// Refuses an `output` that is one of the input's files.
    pub fn load_if_given(
        &self,
        paths: &[PathBuf],
        prefer_gpu: bool,
        output: Option<&Path>,
    ) -> Result<Option<Workload>> {
        if paths.is_empty() {
            return Ok(None);
        }
        let loaded = self.load(paths, prefer_gpu)?;
        output.map_or(Ok(()), |output| check_not_among(output, &loaded.files))?;
        Ok(Some(loaded.workload))
    }

    pub fn load_with(paths: &[PathBuf], options: &InputOptions) -> Result<Loaded> {
        load_inputs(paths, options).inspect(|loaded| loaded.notes.iter().for_each(note))
    }
}
