//! `tune INPUT`: the tuning run.

use std::path::PathBuf;

use tune_driver::{Error, Result};

use super::Status;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// Task dumps (.pkl), folders of them, .tasks files or models (.onnx, .tflite, .cfg)
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
}

pub fn run(_args: Args, _output: &Output) -> Result<Status> {
    Err(Error::failed("tuning is not built yet"))
}
