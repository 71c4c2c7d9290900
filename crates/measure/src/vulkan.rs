//! Runs SPIR-V on a Vulkan device, through the code that built libraries use.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use tune_codegen::Launch;
use tune_records::{Failure, FailureKind};
use tune_target::{Gpu, Machine};
use tune_toolchain::Spirv;
use tune_toolchain::vulkan::{self, Buffer, Dispatch, Kernel, VulkanError};

use crate::Identity;
use crate::separate::{Arguments, Device};

/// The most that any device asks of a buffer's offset.
const ALIGNMENT: usize = 256;
/// A pattern is written in pieces of about this size.
const PIECE_BYTES: usize = 4 << 20;

pub struct VulkanDevice(Rc<vulkan::Device>);

/// A module, and those of its kernels that have been loaded.
pub struct Code(Spirv, RefCell<BTreeMap<String, Rc<Kernel>>>);

impl VulkanDevice {
    pub fn open() -> anyhow::Result<VulkanDevice> {
        Ok(VulkanDevice(vulkan::Device::open()?))
    }
}

fn failure(error: VulkanError) -> Failure {
    if error.is_loss() { FailureKind::Crashed } else { FailureKind::OverLimit }.because(error)
}

impl Device for VulkanDevice {
    type Buffer = Rc<Buffer>;
    type Code = Rc<Code>;
    type Bound = Dispatch;

    fn identity(&self) -> Identity {
        let facts = &self.0.facts;
        let gpu = Gpu::portable([facts.threads, facts.shared_bytes].map(|it| it as usize));
        let warning = format!(
            "the Vulkan device is {}. Its answers count, but its times say nothing about a GPU",
            facts.name()
        );
        Identity {
            name: facts.name(),
            machine: Machine { gpu: Some(gpu), ..Machine::host() },
            emulated: !facts.has_timestamps(),
            warnings: Vec::from_iter(facts.is_software().then_some(warning)),
            ..Identity::host()
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Rc<Buffer>, Failure> {
        self.0.allocate(bytes).map_err(failure)
    }

    fn fill(&self, buffer: &Rc<Buffer>, part: Range<usize>, pattern: &[u8]) -> Result<(), Failure> {
        let piece = pattern.repeat(part.len().min(PIECE_BYTES).div_ceil(pattern.len().max(1)));
        let mut starts = part.clone().step_by(piece.len().max(1));
        starts
            .try_for_each(|at| buffer.write(at, &piece[..piece.len().min(part.end - at)]))
            .map_err(failure)
    }

    fn read(&self, buffer: &Rc<Buffer>, part: Range<usize>) -> Result<Vec<u8>, Failure> {
        buffer.read(part).map_err(failure)
    }

    fn load(&self, code: &[u8]) -> Result<Rc<Code>, Failure> {
        Ok(Rc::new(Code(
            Spirv::from_bytes(code).map_err(|it| FailureKind::Wrong.because(it))?,
            RefCell::default(),
        )))
    }

    fn bind(
        &self,
        code: &Rc<Code>,
        symbol: &str,
        launch: Launch,
        arguments: Arguments<Rc<Buffer>>,
    ) -> Result<Dispatch, Failure> {
        let Launch::Gpu { grid, .. } = launch else {
            return Err(FailureKind::Wrong.because("CPU code was sent to a GPU"));
        };
        let mut loaded = code.1.borrow_mut();
        if !loaded.contains_key(symbol) {
            let kernel = code.0.kernel(symbol).map_err(|it| FailureKind::Wrong.because(it))?;
            loaded.insert(
                symbol.into(),
                self.0.load(kernel, arguments.buffers.len()).map_err(failure)?,
            );
        }
        let part = |(buffer, offset): (Rc<Buffer>, Option<usize>)| {
            let start = offset.unwrap_or(0).min(buffer.bytes() - 1) / ALIGNMENT * ALIGNMENT;
            let end = offset
                .map_or(usize::MAX, |_| start + self.0.facts.buffer_bytes as usize)
                .min(buffer.bytes());
            (buffer, start..end)
        };
        let sizes = arguments.sizes.iter().map(|size| *size as i32).collect();
        loaded[symbol]
            .clone()
            .bind(arguments.buffers.into_iter().map(part).collect(), sizes, grid)
            .map_err(failure)
    }

    fn time(&self, layers: &[Vec<Dispatch>], runs: u32, _: usize) -> Result<Vec<f64>, Failure> {
        self.0.time(layers, runs).map_err(failure)
    }
}
