//! Where a library's buffers lie, and the calls that it makes, on any kind of device.

use std::ops::Range;

use tune_codegen::Launch;
use tune_ir::Size;

use crate::library::Flow;
use tune_loader::{Description, FORMAT, Interface};

/// Where a buffer lies. Offsets are in bytes, and are multiples of 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In the data that the library holds, which only a CPU reads where it lies.
    Weights(usize),
    /// In memory that lasts for one run.
    Arena(usize),
    /// In memory that lasts as long as the handle: what the prepare calls fill, and state.
    Kept(usize),
    /// In memory that is freed after the prepare calls.
    Setup(usize),
    /// The caller's buffer at this position.
    Input(usize),
    Output(usize),
    /// No buffer, but a number that a kernel takes after its buffers.
    Size(Size),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedCall {
    /// Which of the library's pieces of compiled code has the kernel.
    pub module: usize,
    /// Unique in the whole library.
    pub symbol: String,
    pub buffers: Vec<Place>,
    /// The most that it uses of each, sizes aside.
    pub bytes: Vec<usize>,
    pub launch: Launch,
    /// A position in [`Interface::layers`].
    pub layer: usize,
}

/// Some of the library's data that goes to a device's own memory when a handle is made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upload {
    pub from: Range<usize>,
    pub to: Place,
    /// How many of [`Entry::prepare`] come first.
    pub before_call: usize,
}

/// A network or a task that a library runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub interface: Interface,
    /// Where each of [`Interface::constants`] is copied: a [`Place::Kept`] or a [`Place::Setup`].
    pub constants: Vec<Place>,
    /// Runs when the constants are set or, if there are none, when the handle is made.
    pub prepare: Vec<PlannedCall>,
    /// In the order of their turns among those calls.
    pub uploads: Vec<Upload>,
    pub run: Vec<PlannedCall>,
    pub arena_bytes: usize,
    pub kept_bytes: usize,
    pub setup_bytes: usize,
    /// Kept memory starts with this many `u32`, in which a run counts the indices that it clamps.
    pub tallies: usize,
    /// Where sizes or the path vary, it says which of `run` are called, and how.
    pub flow: Option<Flow>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The C identifier that starts every exported name.
    pub name: String,
    /// The target, as the user would write it.
    pub target: String,
    /// How many threads `create(0)` uses, if the kernels run on the host's.
    pub threads: Option<usize>,
    pub entries: Vec<Entry>,
    pub weight_bytes: usize,
}

impl Plan {
    /// Every call, in the order of the C table `tune_steps`.
    pub fn calls(&self) -> impl Iterator<Item = &PlannedCall> {
        self.entries.iter().flat_map(|entry| entry.prepare.iter().chain(&entry.run))
    }

    /// What a library says about itself.
    pub(super) fn description(&self) -> Description {
        Description {
            format: FORMAT,
            name: self.name.clone(),
            target: self.target.clone(),
            threads: self.threads,
            entries: self.entries.iter().map(|entry| entry.interface.clone()).collect(),
            data_file: None,
        }
    }

    /// The most threads, and the most bytes of shared memory, that a block has.
    pub(super) fn largest_block(&self) -> [usize; 2] {
        self.calls().fold([1, 0], |[threads, bytes], call| match call.launch {
            Launch::Gpu { block, shared_bytes, .. } => {
                [threads.max(block.iter().product::<u32>() as usize), bytes.max(shared_bytes)]
            }
            Launch::Cpu { .. } => [threads, bytes],
        })
    }

    /// The size that the entry which needs most needs.
    pub(super) fn most(&self, size: impl Fn(&Entry) -> usize) -> usize {
        self.entries.iter().map(size).max().unwrap_or(0)
    }
}

/// The part of a library that depends on the kind of device.
#[derive(Clone, Debug)]
pub enum Package {
    Native(Runtime),
    Script(Script),
}

/// That part of a JavaScript module.
#[derive(Clone, Debug)]
pub struct Script {
    /// The runtime's files that define `prepareEngine`.
    pub(super) engine: &'static [&'static str],
    /// A `Plan` of the runtime's `plan.d.ts`, but for its `file`.
    pub(super) plan: serde_json::Value,
    /// The WebAssembly that goes before the weights, if there is any.
    pub(super) code: Vec<u8>,
}

/// That part of a library in C.
#[derive(Clone, Debug, Default)]
pub struct Runtime {
    /// C that defines the functions which `runtime/library.h` declares.
    pub source: String,
    /// More exported functions, in C. They come last, and may use `runtime/library.c`.
    pub exports: String,
    /// What the header says of those functions.
    pub declarations: String,
    /// Files by name. Those ending in `.o` are linked, and `source` may `.incbin` the others.
    pub files: Vec<(String, Vec<u8>)>,
    /// What to link with, such as `-lm`.
    pub link_flags: Vec<String>,
}
