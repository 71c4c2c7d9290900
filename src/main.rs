//! The `tune` command line.

mod commands;
mod options;
mod output;
mod progress;
mod summary;

use std::process::ExitCode;

use clap::Parser;
use tune_driver::Error;

use crate::commands::{Command, Status};
use crate::output::Output;

/// Tunes tensor programs and neural networks for CPUs and CUDA GPUs, and builds them into libraries
#[derive(Parser)]
#[command(name = "tune", version, args_conflicts_with_subcommands = true)]
#[command(after_help = "Example:
  tune resnet50.onnx --time 2m
  tune build resnet50.onnx --log tune.jsonl -o libresnet50.so
  tune bench libresnet50.so")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    tune: commands::tune::Args,

    /// Print one JSON value on stdout
    #[arg(long, global = true)]
    json: bool,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let output = Output { json: cli.json };
    let result = match cli.command {
        Some(command) => command.run(&output),
        None => commands::tune::run(cli.tune, &output),
    };
    match result {
        Ok(Status::Done) => ExitCode::SUCCESS,
        Ok(Status::CheckFailed) => ExitCode::from(3),
        Err(error) => {
            output::note(format_args!("error: {error}"));
            ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
        }
    }
}
