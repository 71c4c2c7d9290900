//! What the worker needs from a kind of processor. Checking and the timing policy are shared.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tune_codegen::{Manifest, Role};

use crate::{Identity, Outcome};

/// Fills what a program must write. As a float it is a NaN.
pub(crate) const POISON: u8 = 0xff;

/// A program that is ready for a device.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Compiled {
    pub manifest: Manifest,
    /// An ELF object for a CPU, a cubin for a GPU, or CUDA C for the emulator.
    pub code: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BackendKind {
    Cpu,
    Cuda,
    /// CUDA C on the CPU.
    Emulate,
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
    /// Equal keys mean equal arguments, so a back end may keep its copy of them.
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

/// Why a program did not run to its end. After a crash the worker starts afresh.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    OverLimit(String),
    Wrong(String),
    Crashed(String),
    /// See [`Outcome::Unchecked`].
    Unchecked,
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Outcome {
        match failure {
            Failure::OverLimit(limit) => Outcome::OverLimit(limit),
            Failure::Wrong(fault) => Outcome::Wrong(fault),
            Failure::Crashed(cause) => Outcome::Crashed(cause),
            Failure::Unchecked => Outcome::Unchecked,
        }
    }
}

pub trait Backend {
    fn identity(&self) -> Identity;

    /// Loads the code, fills every buffer that it writes with poison, and runs its `prepare`
    /// calls. Two programs may be loaded at once.
    fn load<'a>(
        &'a self,
        program: &'a Compiled,
        setup: &Setup<'a>,
    ) -> Result<Box<dyn Loaded + 'a>, Failure>;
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
