//! Flags that say which processes compile.

use std::sync::Arc;

use anyhow::{Result, bail};
use tune_driver::CompilerOptions;
use tune_fleet::{Compilers, DeviceOptions, DeviceSpec};

use super::CompilerFlags;

/// The compilers, and the processes that run them.
#[derive(clap::Args)]
#[command(next_help_heading = "Compilers")]
pub struct CompileWorkerFlags {
    #[command(flatten)]
    pub libraries: CompilerFlags,

    /// More processes that compile: exec:COMMAND, ssh://[USER@]HOST[:PORT] or slurm:[SRUN ARGS]; repeatable
    #[arg(long, value_name = "WHERE", value_parser = elsewhere)]
    compile_on: Vec<DeviceSpec>,

    /// How many processes each --compile-on starts
    #[arg(long, value_name = "N", default_value_t = 1, requires = "compile_on", value_parser = clap::value_parser!(u16).range(1..=1024))]
    compile_workers: u16,

    /// How many processes compile on this machine [default: one for each spare core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=1024))]
    local_compile_workers: Option<u16>,
}

fn elsewhere(text: &str) -> Result<DeviceSpec> {
    let expected = "expected exec:COMMAND, ssh://[USER@]HOST[:PORT] or slurm:[SRUN ARGS]";
    match text.parse() {
        Ok(DeviceSpec::Local | DeviceSpec::Emulate) => bail!(expected),
        Err(_) if !text.contains(':') => bail!(expected),
        other => other,
    }
}

impl CompileWorkerFlags {
    /// `links` says how workers are found and kept.
    pub fn options(&self, links: DeviceOptions) -> CompilerOptions {
        let copies = |spec: &DeviceSpec| vec![spec.clone(); self.compile_workers.into()];
        let others = self.compile_on.iter().flat_map(copies).collect();
        let local = self.local_compile_workers.map(usize::from);
        CompilerOptions {
            workers: Some(Arc::new(Compilers { local, others, links })),
            ..self.libraries.options()
        }
    }
}
