//! Flags that say what to compile for, and with what.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use tune_backend::Tools;
use tune_driver::CompilerOptions;
use tune_files::{BestRecords, Result, TargetRequest};
use tune_loader::MAX_THREADS;
use tune_target::{Target, TargetSpec};

use super::devices::ask_local_device;

pub fn thread_count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=MAX_THREADS as u64)
}

/// What to compile for.
#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
pub struct TargetFlags {
    /// llvm, cuda, wasm, vulkan, webgpu, or a TVM target string or tag; see `tune targets` [default: the log's, else the device's CPU]
    #[arg(long)]
    pub target: Option<String>,

    /// The CPU that a GPU's library is linked for
    #[arg(long, value_name = "TARGET")]
    pub target_host: Option<String>,

    /// How many threads the kernels run on [default: all cores, or 1 for wasm]
    #[arg(long, value_name = "N", value_parser = thread_count())]
    pub threads: Option<usize>,
}

impl TargetFlags {
    pub fn request(&self) -> TargetRequest<'_> {
        let (target, host) = (self.target.as_deref(), self.target_host.as_deref());
        TargetRequest { target, host, threads: self.threads }
    }

    pub fn spec(&self, unnamed: TargetSpec) -> Result<TargetSpec> {
        self.request().spec(unnamed)
    }

    /// For reading the inputs of a command that works for this target.
    pub fn find(&self, logs: &[PathBuf]) -> Result<Target> {
        let records = (!logs.is_empty()).then(|| BestRecords::read(logs, None)).transpose()?;
        self.request().for_replay(records.as_ref(), &ask_local_device)
    }

    pub fn on_this_machine(&self, spec: &TargetSpec) -> Result<Target> {
        self.request().on_this_machine(spec)
    }
}

/// Where the compilers are.
#[derive(clap::Args)]
#[command(next_help_heading = "Compilers")]
pub struct CompilerFlags {
    /// The libLLVM to use [default: the newest of Rust's and the system's]
    #[arg(long, value_name = "PATH")]
    pub llvm: Option<PathBuf>,

    /// The libnvrtc to use for CUDA targets
    #[arg(long, value_name = "PATH")]
    pub nvrtc: Option<PathBuf>,
}

impl CompilerFlags {
    pub fn options(&self) -> CompilerOptions {
        let tools = Tools { llvm: self.llvm.clone(), nvrtc: self.nvrtc.clone(), driver: None };
        CompilerOptions { tools, workers: None }
    }
}
