//! `tune worker`: the process that measures on a device, or compiles.

use std::io::IsTerminal;

use tune_files::{Error, Result};

use crate::commands::Status;

/// Checks and times programs for another `tune`, which starts it through --device
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tune model.onnx --device \"exec:kubectl exec -i POD -- tune worker\""
)]
pub struct Args {}

pub fn run() -> Result<Status> {
    if std::io::stdin().is_terminal() {
        return Err(Error::usage(
            "`tune worker` talks to another tune through pipes, not a terminal; see `--device`",
        ));
    }
    tune_measure::serve().map_err(|cause| Error::failed(format!("worker: {cause}")))?;
    Ok(Status::Done)
}
