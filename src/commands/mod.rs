//! One file for each command, with its arguments and its `run`.

mod bench;
mod best;
mod build;
mod completions;
mod man;
mod measure;
mod model;
mod report;
mod run;
mod sample;
mod show;
mod targets;
mod tasks;
pub mod tune;
mod verify;
mod worker;

use clap::Subcommand;
use tune_files::Result;

use crate::output::Output;

/// How a command ended, when it could do its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Done,
    /// A wrong answer or a regression.
    CheckFailed,
}

#[derive(Subcommand)]
pub enum Command {
    Tasks(tasks::Args),
    Best(best::Args),
    Show(show::Args),
    #[command(visible_alias = "compile")]
    Build(build::Args),
    Run(run::Args),
    Bench(bench::Args),
    Verify(verify::Args),
    Sample(sample::Args),
    Measure(measure::Args),
    Model(model::Args),
    Report(report::Args),
    Completions(completions::Args),
    Man(man::Args),
    Targets(targets::Args),
    Worker(worker::Args),
}

impl Command {
    pub fn run(self, output: &Output) -> Result<Status> {
        match self {
            Command::Tasks(args) => tasks::run(args, output),
            Command::Best(args) => best::run(args, output),
            Command::Build(args) => build::run(args, output),
            Command::Run(args) => run::run(args, output),
            Command::Show(args) => show::run(args, output),
            Command::Verify(args) => verify::run(args, output),
            Command::Sample(args) => sample::run(args, output),
            Command::Measure(args) => measure::run(args, output),
            Command::Report(args) => report::run(args, output),
            Command::Model(args) => model::run(args, output),
            Command::Bench(args) => bench::run(args, output),
            Command::Completions(args) => completions::run(args),
            Command::Man(args) => man::run(args),
            Command::Targets(args) => targets::run(args, output),
            Command::Worker(_) => worker::run(),
        }
    }
}
