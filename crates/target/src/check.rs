//! Checks a target that was read from a file, before anything divides by its numbers or prints its
//! names into code.

use std::ops::RangeInclusive;

use crate::error::ImpossibleTarget;
use crate::hardware::{Cpu, Gpu, Target};

const COUNT: RangeInclusive<usize> = 1..=1 << 20;
const BYTES: RangeInclusive<usize> = 1 << 10..=1 << 40;

impl Target {
    /// Says which field no processor could have, if there is one.
    pub fn check(&self) -> Result<(), ImpossibleTarget> {
        match self {
            Target::Cpu(cpu) => cpu.check(),
            Target::Cuda(gpu) => gpu.check(),
            Target::Vulkan(gpu) | Target::WebGpu(gpu) => {
                within("arch", gpu.arch as usize, 0..=0).and(gpu.check())
            }
        }
    }
}

impl Cpu {
    fn check(&self) -> Result<(), ImpossibleTarget> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "+-_.".contains(c);
        let mut names = [&self.triple, &self.name].into_iter().chain(&self.features);
        if let Some(name) = names.find(|name| name.is_empty() || !name.chars().all(is_plain)) {
            return Err(ImpossibleTarget::Name(name.escape_debug().to_string()));
        }
        if !self.triple.starts_with(self.architecture().name()) {
            return Err(ImpossibleTarget::Triple(self.triple.clone()));
        }
        within("threads", self.threads, COUNT)?;
        within("memory_nodes", self.topology.memory_nodes, COUNT)?;
        within("slowest_core_percent", self.topology.slowest_core_percent, 1..=100)?;
        within("l1_bytes", self.l1_bytes, BYTES)?;
        within("l2_bytes", self.l2_bytes, BYTES)?;
        within("l3_bytes", self.l3_bytes, BYTES)
    }
}

impl Gpu {
    fn check(&self) -> Result<(), ImpossibleTarget> {
        within("multiprocessors", self.multiprocessors, COUNT)?;
        within("lanes_per_multiprocessor", self.lanes_per_multiprocessor, COUNT)?;
        within("l2_bytes", self.l2_bytes, 0..=*BYTES.end())?;
        within("shared_bytes_per_block", self.shared_bytes_per_block, BYTES)?;
        within("shared_bytes_per_multiprocessor", self.shared_bytes_per_multiprocessor, BYTES)?;
        within("registers_per_block", self.registers_per_block, COUNT)?;
        within("threads_per_block", self.threads_per_block, Gpu::THREADS_PER_BLOCK)?;
        within("threads_per_multiprocessor", self.threads_per_multiprocessor, COUNT)?;
        self.host.iter().try_for_each(Cpu::check)
    }
}

fn within(
    field: &'static str,
    value: usize,
    range: RangeInclusive<usize>,
) -> Result<(), ImpossibleTarget> {
    match range.contains(&value) {
        true => Ok(()),
        false => Err(ImpossibleTarget::Number {
            field,
            value,
            least: *range.start(),
            most: *range.end(),
        }),
    }
}
