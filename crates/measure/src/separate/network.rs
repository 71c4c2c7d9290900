//! Runs whole networks on such a device.

use tune_records::Failure;

use super::{Arguments, Device, Separate};
use crate::network::{LoadedNetwork, NetworkJob, Offset, PlacedCall, filler};

pub struct Network<'a, D: Device> {
    device: &'a D,
    /// Each variant's layers.
    variants: Vec<Vec<Vec<D::Bound>>>,
    threads: usize,
}

impl<'a, D: Device> Network<'a, D> {
    pub fn load(
        executor: &'a Separate<D>,
        job: &NetworkJob,
        threads: usize,
    ) -> Result<Self, Failure> {
        let device = &executor.device;
        let mut memories = Vec::new();
        for (kept, needed) in executor.fillers.iter().zip(job.bytes()) {
            memories.push(kept.at_least(needed, || {
                // It has room for larger variants.
                let bytes = needed + needed / 8 + 1;
                let buffer = device.allocate(bytes)?;
                device.fill(&buffer, 0..bytes, &filler())?;
                Ok((bytes, buffer))
            })?);
        }
        let codes =
            job.codes.iter().map(|code| executor.code(code)).collect::<Result<Vec<_>, _>>()?;
        let bind = |call: &PlacedCall| {
            let mut arguments = Arguments { buffers: Vec::new(), sizes: Vec::new() };
            for offset in &call.buffers {
                match *offset {
                    Offset::Constant(at) => arguments.buffers.push((memories[0].clone(), Some(at))),
                    Offset::Working(at) => arguments.buffers.push((memories[1].clone(), Some(at))),
                    Offset::Size(size) => arguments.sizes.push(size),
                }
            }
            device.bind(&codes[call.code], &call.symbol, call.launch, arguments)
        };
        let variants = job
            .variants
            .iter()
            .map(|it| it.layers.iter().map(|calls| calls.iter().map(bind).collect()).collect());
        Ok(Network { device, variants: variants.collect::<Result<_, Failure>>()?, threads })
    }
}

impl<D: Device> LoadedNetwork for Network<'_, D> {
    fn time(&mut self, variant: usize, runs: u32) -> Result<Vec<f64>, Failure> {
        let totals = self.device.time(&self.variants[variant], runs, self.threads)?;
        Ok(totals.into_iter().map(|seconds| seconds / f64::from(runs)).collect())
    }
}
