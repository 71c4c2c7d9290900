//! Runs whole networks on a GPU.

use std::cell::RefMut;

use tune_records::Failure;

use super::driver::{Allocation, Context, DriverError, Event, Graph, Kernel, Module};
use super::launch_of;
use crate::network::{FILLER_BYTES, LoadedNetwork, NetworkJob, Offset, PlacedCall, filler};

/// A layer's time is never taken to be less than this.
const SHORTEST_LAYER: f64 = 1e-7;

/// What a library's handle would own. It is kept from one job to the next.
pub struct Handle {
    constants: Allocation,
    working: Allocation,
    bytes: [usize; 2],
}

impl Handle {
    /// Leaves room for variants that need a little more.
    pub fn new(context: &Context, bytes: [usize; 2]) -> Result<Handle, DriverError> {
        let bytes = bytes.map(|bytes| (bytes + bytes / 8 + 1).next_multiple_of(FILLER_BYTES));
        let filler = filler();
        let filled = |bytes: usize| {
            let memory = context.allocate(bytes)?;
            let start = memory.address();
            context.upload(start, &filler)?;
            for offset in (FILLER_BYTES..bytes).step_by(FILLER_BYTES) {
                context.copy(start + offset as u64, start, FILLER_BYTES)?;
            }
            Ok(memory)
        };
        Ok(Handle { constants: filled(bytes[0])?, working: filled(bytes[1])?, bytes })
    }

    pub fn holds(&self, [constants, working]: [usize; 2]) -> bool {
        constants <= self.bytes[0] && working <= self.bytes[1]
    }

    fn address(&self, offset: &Offset) -> u64 {
        match *offset {
            Offset::Constant(offset) => self.constants.address() + offset as u64,
            Offset::Size(size) => size as u64,
            Offset::Working(offset) => self.working.address() + offset as u64,
        }
    }
}

struct Variant {
    /// As a library runs it.
    plain: Graph,
    /// With an event on each side of every layer.
    marked: Graph,
    marks: Vec<Event>,
}

pub struct Network<'a> {
    context: &'a Context,
    variants: Vec<Variant>,
    _modules: Vec<Module>,
    _handle: RefMut<'a, Handle>,
}

impl<'a> Network<'a> {
    pub fn load(
        job: &NetworkJob,
        handle: RefMut<'a, Handle>,
        context: &'a Context,
    ) -> Result<Network<'a>, Failure> {
        let modules = job.codes.iter().map(|code| context.load(code));
        let modules = modules.collect::<Result<Vec<_>, _>>()?;
        let bind = |call: &PlacedCall| {
            let (grid, block, shared_bytes) = launch_of(call.launch)?;
            let function = modules[call.code].function(&call.symbol, shared_bytes)?;
            let arguments = call.buffers.iter().map(|it| handle.address(it)).collect();
            Ok(Kernel { function, grid, block, shared_bytes, arguments })
        };
        let mut variants = Vec::new();
        for variant in &job.variants {
            let layers = variant.layers.iter().map(|calls| calls.iter().map(bind).collect());
            let layers: Vec<Vec<Kernel>> = layers.collect::<Result<_, Failure>>()?;
            let marks = (0..=layers.len()).map(|_| Event::new()).collect::<Result<Vec<_>, _>>()?;
            let launch = |layer: &Vec<Kernel>| layer.iter().try_for_each(|it| context.launch(it));
            let plain = context.capture(|| layers.iter().try_for_each(launch))?;
            let marked = context.capture(|| {
                context.mark(&marks[0])?;
                let mut ends = layers.iter().zip(&marks[1..]);
                ends.try_for_each(|(layer, end)| launch(layer).and_then(|()| context.mark(end)))
            })?;
            variants.push(Variant { plain, marked, marks });
        }
        Ok(Network { context, variants, _modules: modules, _handle: handle })
    }
}

impl LoadedNetwork for Network<'_> {
    /// An event delays the kernel after it. So every layer's time is cut by the same amount, until
    /// they add up to a run with no events.
    fn time(&mut self, variant: usize, runs: u32) -> Result<Vec<f64>, Failure> {
        let (context, Variant { plain, marked, marks }) = (self.context, &self.variants[variant]);
        let (mut layers, mut whole) = (vec![0.0; marks.len() - 1], 0.0);
        for _ in 0..runs {
            // The device works on this one while the host enqueues the next.
            context.replay(marked)?;
            whole += context.time(|| context.replay(plain))?;
            for (seconds, ends) in layers.iter_mut().zip(marks.windows(2)) {
                *seconds += ends[0].seconds_until(&ends[1])?;
            }
        }
        let delay = (layers.iter().sum::<f64>() - whole) / layers.len() as f64;
        let mean = |seconds: f64| ((seconds - delay) / f64::from(runs)).max(SHORTEST_LAYER);
        Ok(layers.into_iter().map(mean).collect())
    }
}
