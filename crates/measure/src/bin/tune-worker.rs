//! `tune worker` alone: a small program for a device, which cross-builds quickly.

use std::process::ExitCode;

fn main() -> ExitCode {
    match tune_measure::serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
