//! `tune completions`: a shell's completion script.

use clap::CommandFactory;
use clap_complete::Shell;
use tune_files::Result;

use crate::Cli;
use crate::commands::Status;
use crate::output::print;

/// Prints a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Example:
  tune completions bash > ~/.local/share/bash-completion/completions/tune")]
pub struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub fn run(args: Args) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "tune", &mut script);
    print(String::from_utf8_lossy(&script))?;
    Ok(Status::Done)
}
