//! What the worker needs from a kind of processor. Checking and the timing policy are shared.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tune_backend::Compiled;
use tune_codegen::{Manifest, Role};
use tune_records::{Failure, FailureKind};
use tune_target::{Platform, TargetSpec};

use crate::{Identity, LoadedNetwork, NetworkJob};

/// Fills what a program must write. As a float it is a NaN.
pub(crate) const POISON: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExecutorKind {
    Cpu,
    Cuda,
    /// CUDA C on the CPU.
    Emulate,
    /// WebAssembly, in Node.
    Wasm,
    /// It also serves WebGPU, whose kernels are the same.
    Vulkan,
}

impl ExecutorKind {
    /// The one that runs the target's code on real hardware.
    pub fn of(target: &TargetSpec) -> ExecutorKind {
        match target.platform() {
            Platform::Native => ExecutorKind::Cpu,
            Platform::Cuda => ExecutorKind::Cuda,
            Platform::Wasm => ExecutorKind::Wasm,
            Platform::Vulkan | Platform::WebGpu => ExecutorKind::Vulkan,
        }
    }

    /// The one that checks this one's code without its hardware, if any does.
    pub fn emulator(self) -> Option<ExecutorKind> {
        matches!(self, ExecutorKind::Cuda | ExecutorKind::Emulate).then_some(ExecutorKind::Emulate)
    }

    /// A target that any device of this kind suits.
    pub fn any_target(self) -> TargetSpec {
        let text = match self {
            ExecutorKind::Cpu => "llvm",
            ExecutorKind::Cuda => "cuda",
            ExecutorKind::Wasm => "wasm",
            ExecutorKind::Vulkan => "vulkan",
            // The emulator has no numbers to be asked for.
            ExecutorKind::Emulate => "nvidia/nvidia-v100",
        };
        text.parse().expect("a known target")
    }

    /// Whether kernels run on the worker's own threads, and are timed there.
    pub fn times_host_threads(self) -> bool {
        matches!(self, ExecutorKind::Cpu | ExecutorKind::Wasm)
    }

    /// Whether it takes printed text in place of machine code.
    pub fn takes_text(self) -> bool {
        self == ExecutorKind::Emulate
    }
}

/// One of a task's arguments.
#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    Input(&'a [u8]),
    Constant(&'a [u8]),
    Output,
}

/// Where a program's data is when a timed run starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caches {
    /// Nothing is in a cache.
    pub flush: bool,
    /// This many bytes of a network's constants pass through the caches between two runs.
    pub network_constant_bytes: usize,
}

#[derive(Clone, Debug)]
pub struct Setup<'a> {
    /// By position, as in [`tune_codegen::Role::Argument`].
    pub arguments: Vec<Argument<'a>>,
    /// Equal keys mean equal arguments, so an executor may keep its copy of them.
    pub key: u64,
    pub threads: usize,
    pub caches: Caches,
}

impl<'a> Setup<'a> {
    /// The data of an input or a constant.
    pub(crate) fn given(&self, role: Role) -> Option<&'a [u8]> {
        let Role::Argument(position) = role else { return None };
        match self.arguments.get(position)? {
            Argument::Input(data) | Argument::Constant(data) => Some(data),
            Argument::Output => None,
        }
    }

    pub(crate) fn is_constant(&self, role: Role) -> bool {
        match role {
            Role::Argument(at) => matches!(self.arguments.get(at), Some(Argument::Constant(_))),
            role => role == Role::Prepared,
        }
    }

    /// The buffers that a run reads and never changes, in ascending order.
    pub(crate) fn constants_read(&self, manifest: &Manifest) -> Vec<usize> {
        let used = used_in_run(manifest).into_iter();
        used.filter(|buffer| self.is_constant(manifest.buffers[*buffer].role)).collect()
    }
}

pub(crate) fn used_in_run(manifest: &Manifest) -> BTreeSet<usize> {
    manifest.run.iter().flat_map(|call| &call.buffers).copied().collect()
}

/// Loads and runs programs on one kind of device. After a crash the worker starts afresh.
pub trait Executor {
    fn identity(&self) -> Identity;

    /// Loads the code, fills every buffer that it writes with poison, and runs its `prepare`
    /// calls. Two programs may be loaded at once.
    fn load<'a>(
        &'a self,
        program: &'a Compiled,
        setup: &Setup<'a>,
    ) -> Result<Box<dyn Loaded + 'a>, Failure>;

    /// No other program is loaded meanwhile.
    fn load_network(
        &self,
        _: &NetworkJob,
        _threads: usize,
    ) -> Result<Box<dyn LoadedNetwork + '_>, Failure> {
        Err(FailureKind::Refused.because("the device does not time networks"))
    }
}

pub trait Loaded {
    /// Runs once, and fails if anything was written outside a buffer. Gives the seconds that it
    /// took, which may be well above a later run's.
    fn run(&mut self) -> Result<f64, Failure>;

    /// What `run` left in the argument at this position.
    fn output(&self, position: usize) -> &[u8];

    /// The seconds that `runs` runs take in all, without the time spent on emptying caches.
    /// An emulated device is never asked.
    fn time(&mut self, runs: u32) -> Result<f64, Failure>;
}
