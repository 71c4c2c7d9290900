//! The `tune` command line.

mod commands;
#[cfg(test)]
mod documented;
mod hints;
mod options;
mod output;
mod shortage;
mod signals;

use std::process::ExitCode;

use clap::Parser;
use tune_files::ErrorKind;

use crate::commands::{Command, Status};
use crate::output::Output;

const FAILED: u8 = 1;
const BAD_USAGE: u8 = 2;
const CHECK_FAILED: u8 = 3;

/// Tunes tensor programs and neural networks for CPUs and CUDA GPUs, and builds them into libraries
#[derive(Parser)]
#[command(name = "tune", version, args_conflicts_with_subcommands = true)]
#[command(after_help = "Exit status:
  0 done, 1 failed, 2 bad usage, 3 a wrong answer in `verify` or `run`, or a regression in `bench`

Examples:
  tune resnet50.onnx --time 2m
  tune build resnet50.onnx --log tune.jsonl -o libresnet50.so
  tune bench libresnet50.so")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    tune: commands::tune::Args,

    /// Prints one JSON value on stdout
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let output = Output { json: cli.json };
    // A worker reports its own faults, to its host.
    if !matches!(cli.command, Some(Command::Worker(_))) {
        shortage::prepare();
    }
    let result = signals::watch().and_then(|()| match cli.command {
        Some(command) => command.run(&output),
        None => commands::tune::run(cli.tune, &output),
    });
    match result {
        Ok(Status::Done) => ExitCode::SUCCESS,
        Ok(Status::CheckFailed) => ExitCode::from(CHECK_FAILED),
        Err(error) => {
            output::note(format_args!("error: {}", shortage::explained(&error)));
            error.hint.into_iter().for_each(hints::help);
            ExitCode::from(if error.kind == ErrorKind::Usage { BAD_USAGE } else { FAILED })
        }
    }
}
