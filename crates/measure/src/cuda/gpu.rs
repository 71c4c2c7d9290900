//! Runs and times programs on a real GPU.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use tune_backend::Compiled;
use tune_codegen::{Call, Manifest, Role};
use tune_records::{Failure, FailureKind};
use tune_target::Machine;

use super::driver::{Allocation, Context, Device, DriverError, Graph, Kernel, Module};
use super::identity::{JetsonClocks, describe};
use super::launch_of;
use super::network::{Handle, Network};
use crate::{
    Argument, Caches, Executor, Identity, Loaded, LoadedNetwork, NetworkJob, POISON, Setup,
};

/// Poison on both sides of what a program writes, which shows a write past either end.
const GUARD_BYTES: usize = 1024;
/// That of the driver's own allocations.
const ALIGNMENT: usize = 256;
/// A graph holds about this many launches, since each takes some microseconds to record.
const MOST_CAPTURED: usize = 128;
/// Constants are timed cold if this many copies of them outgrow L2. A graph passes over them all.
const MOST_COPIES: usize = 128;
/// A GPU that has idled this long may have lowered its clock, and is given work before a timing.
const IDLE: Duration = Duration::from_millis(250);
const WARM_UP: Duration = Duration::from_millis(10);

impl From<DriverError> for Failure {
    fn from(error: DriverError) -> Failure {
        match error.is_over_limit() {
            true => FailureKind::OverLimit.because(error),
            // A kernel's fault spoils the context for as long as the process lives.
            false => FailureKind::Crashed.because(error),
        }
    }
}

pub struct GpuExecutor {
    identity: Identity,
    l2_bytes: usize,
    /// Allocating waits for the device, so blocks are kept for the next program.
    spare: RefCell<Vec<Block>>,
    /// The last task's inputs and constants, by argument position.
    inputs: RefCell<Option<(u64, Rc<Inputs>)>>,
    last_timing: Cell<Option<Instant>>,
    handle: RefCell<Option<Handle>>,
    context: Context,
}

type Inputs = BTreeMap<usize, Allocation>;

struct Block {
    memory: Allocation,
    bytes: usize,
}

impl GpuExecutor {
    pub fn open() -> anyhow::Result<GpuExecutor> {
        let device = Device::open()?;
        let name = device.name()?;
        let gpu = describe(&device)?.with_context(|| format!("the {name} is too old"))?;
        let l2_bytes = gpu.l2_bytes;
        let mut identity = Identity {
            name,
            machine: Machine { gpu: Some(gpu), ..Machine::host() },
            driver_version: Some(device.driver_version),
            ..Identity::host()
        };
        if let Some(clocks) = JetsonClocks::read(Path::new("/")) {
            clocks.add_to(&mut identity);
        }
        Ok(GpuExecutor {
            identity,
            l2_bytes,
            spare: RefCell::default(),
            inputs: RefCell::default(),
            last_timing: Cell::default(),
            handle: RefCell::default(),
            context: Context::new(&device)?,
        })
    }

    fn upload_inputs(&self, setup: &Setup) -> Result<Rc<Inputs>, DriverError> {
        if let Some((key, inputs)) = &*self.inputs.borrow()
            && *key == setup.key
        {
            return Ok(inputs.clone());
        }
        self.inputs.take();
        let mut inputs = Inputs::new();
        for (position, argument) in setup.arguments.iter().enumerate() {
            if let Argument::Input(data) | Argument::Constant(data) = argument {
                let memory = self.context.allocate(data.len())?;
                self.context.upload(memory.address(), data)?;
                inputs.insert(position, memory);
            }
        }
        Ok(self.inputs.borrow_mut().insert((setup.key, Rc::new(inputs))).1.clone())
    }

    /// Repeats `work` until the GPU's clock is up, if it has idled.
    fn wake(&self, mut work: impl FnMut() -> Result<(), Failure>) -> Result<(), Failure> {
        let start = Instant::now();
        let has_idled =
            self.last_timing.replace(Some(start)).is_none_or(|last| last.elapsed() > IDLE);
        while has_idled && start.elapsed() < WARM_UP {
            work()?;
        }
        Ok(())
    }

    fn bytes_beyond_l2(&self) -> usize {
        self.l2_bytes * 5 / 4
    }

    /// It follows from the task alone, so that all of its programs are timed alike.
    fn are_constants_cold(&self, setup: &Setup) -> bool {
        let size = |argument: &Argument| match argument {
            Argument::Constant(data) => data.len(),
            _ => 0,
        };
        let task_bytes: usize = setup.arguments.iter().map(size).sum();
        setup.caches.network_constant_bytes > self.l2_bytes
            && task_bytes.saturating_mul(MOST_COPIES) >= self.bytes_beyond_l2()
    }

    /// The smallest spare block that is large enough, or else a new one in place of a spare.
    fn take_block(&self, bytes: usize) -> Result<Block, DriverError> {
        let mut spare = self.spare.borrow_mut();
        spare.sort_by_key(|block| block.bytes);
        if let Some(position) = spare.iter().position(|block| block.bytes >= bytes) {
            return Ok(spare.remove(position));
        }
        spare.pop();
        Ok(Block { memory: self.context.allocate(bytes)?, bytes })
    }
}

impl Executor for GpuExecutor {
    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    fn load<'a>(
        &'a self,
        program: &'a Compiled,
        setup: &Setup<'a>,
    ) -> Result<Box<dyn Loaded + 'a>, Failure> {
        let manifest = &program.manifest;
        let inputs = self.upload_inputs(setup)?;
        let input_of = |role| match role {
            Role::Argument(position) => inputs.get(&position).map(Allocation::address),
            _ => None,
        };
        let mut written = Vec::new();
        let mut bytes = GUARD_BYTES;
        for (buffer, storage) in manifest.buffers.iter().enumerate() {
            if input_of(storage.role).is_none() {
                written.push((buffer, bytes));
                bytes += (storage.bytes + GUARD_BYTES).next_multiple_of(ALIGNMENT);
            }
        }
        let module = self.context.load(&program.code)?;
        let block = self.take_block(bytes)?;
        let start = block.memory.address();
        self.context.fill(start, POISON, bytes)?;
        let mut addresses: Vec<u64> =
            manifest.buffers.iter().map(|storage| input_of(storage.role).unwrap_or(0)).collect();
        for (buffer, offset) in &written {
            addresses[*buffer] = start + *offset as u64;
        }
        let loaded = Program {
            executor: self,
            manifest,
            caches: setup.caches,
            are_constants_cold: self.are_constants_cold(setup),
            constants: setup.constants_read(manifest),
            written: written.into_iter().map(|(buffer, _)| buffer).collect(),
            rotation: vec![addresses],
            outputs: BTreeMap::new(),
            graph: None,
            module,
            blocks: vec![block],
            _inputs: inputs,
        };
        loaded.launch(&loaded.bind(&manifest.prepare, 0)?)?;
        Ok(Box::new(loaded))
    }

    fn load_network(
        &self,
        job: &NetworkJob,
        _: usize,
    ) -> Result<Box<dyn LoadedNetwork + '_>, Failure> {
        let kept = self.handle.take().filter(|it| !job.is_new_handle && it.holds(job.bytes()));
        let handle = kept.map_or_else(|| Handle::new(&self.context, job.bytes()), Ok)?;
        let handle = RefMut::map(self.handle.borrow_mut(), |slot| slot.insert(handle));
        let mut network = Network::load(job, handle, &self.context)?;
        self.wake(|| network.time(0, 1).map(drop))?;
        Ok(Box::new(network))
    }
}

struct Program<'a> {
    executor: &'a GpuExecutor,
    manifest: &'a Manifest,
    caches: Caches,
    are_constants_cold: bool,
    /// The buffers that a run reads and never changes, and those that the program writes.
    constants: Vec<usize>,
    written: Vec<usize>,
    /// Every buffer's address. Later sets have copies of the constants, to keep them out of L2.
    rotation: Vec<Vec<u64>>,
    outputs: BTreeMap<usize, Vec<u8>>,
    /// With the number of runs that it holds.
    graph: Option<(usize, Graph)>,
    module: Module,
    blocks: Vec<Block>,
    _inputs: Rc<Inputs>,
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        self.executor.spare.borrow_mut().append(&mut self.blocks);
    }
}

impl Program<'_> {
    fn bind(&self, calls: &[Call], turn: usize) -> Result<Vec<Kernel>, Failure> {
        let addresses = &self.rotation[turn % self.rotation.len()];
        let bind = |call: &Call| {
            let (grid, block, shared_bytes) = launch_of(call.launch)?;
            let arguments = call
                .buffers
                .iter()
                .map(|buffer| addresses[*buffer])
                .chain(call.sizes.iter().map(|size| *size as u64))
                .collect();
            let function = self.module.function(&call.symbol, shared_bytes)?;
            Ok(Kernel { function, grid, block, shared_bytes, arguments })
        };
        calls.iter().map(bind).collect()
    }

    fn launch(&self, kernels: &[Kernel]) -> Result<(), DriverError> {
        kernels.iter().try_for_each(|kernel| self.executor.context.launch(kernel))
    }

    /// Copies the outputs to the host, and checks the poison around all that was written.
    fn collect_outputs(&mut self) -> Result<(), Failure> {
        let context = &self.executor.context;
        for buffer in &self.written {
            let (storage, start) = (self.manifest.buffers[*buffer], self.rotation[0][*buffer]);
            let mut guard = [0; GUARD_BYTES];
            for side in [start - GUARD_BYTES as u64, start + storage.bytes as u64] {
                context.download(&mut guard, side)?;
                if guard != [POISON; GUARD_BYTES] {
                    return Err(
                        FailureKind::Wrong.because(format!("it wrote outside buffer {buffer}"))
                    );
                }
            }
            if let Role::Argument(position) = storage.role {
                let output = self.outputs.entry(position).or_insert_with(|| vec![0; storage.bytes]);
                context.download(output, start)?;
            }
        }
        Ok(())
    }

    /// Makes copies of the constants that together outgrow L2, if they are to be cold.
    fn copy_constants(&mut self) -> Result<(), DriverError> {
        let size =
            |buffer: &usize| self.manifest.buffers[*buffer].bytes.next_multiple_of(ALIGNMENT);
        let set_bytes: usize = self.constants.iter().map(size).sum();
        let wanted = self.executor.bytes_beyond_l2().div_ceil(set_bytes.max(1)).min(MOST_COPIES);
        if !self.are_constants_cold || self.rotation.len() > 1 || wanted < 2 || set_bytes == 0 {
            return Ok(());
        }
        let block = self.executor.take_block((wanted - 1) * set_bytes)?;
        let mut next = block.memory.address();
        self.blocks.push(block);
        for _ in 1..wanted {
            let mut addresses = self.rotation[0].clone();
            for buffer in &self.constants {
                let bytes = self.manifest.buffers[*buffer].bytes;
                self.executor.context.copy(next, addresses[*buffer], bytes)?;
                addresses[*buffer] = next;
                next += size(buffer) as u64;
            }
            self.rotation.push(addresses);
        }
        Ok(())
    }

    fn most_runs(&self) -> usize {
        (MOST_CAPTURED / self.manifest.run.len().max(1)).max(1)
    }

    /// Records at least `runs` runs, in whole rotations, unless the graph in hand has about that.
    fn capture(&mut self, runs: usize) -> Result<(), Failure> {
        self.copy_constants()?;
        let runs = runs.clamp(1, self.most_runs()).next_multiple_of(self.rotation.len());
        if self.graph.as_ref().is_some_and(|(held, _)| (runs..2 * runs).contains(held)) {
            return Ok(());
        }
        let turns = (0..runs).map(|turn| self.bind(&self.manifest.run, turn));
        let turns = turns.collect::<Result<Vec<_>, _>>()?;
        let launch_all = || turns.iter().try_for_each(|kernels| self.launch(kernels));
        self.graph = Some((runs, self.executor.context.capture(launch_all)?));
        Ok(())
    }

    /// Overwrites L2 before each run. The overwriting also hides the cost of launching.
    fn time_flushed(&mut self, runs: u32) -> Result<f64, Failure> {
        let (context, bytes) = (&self.executor.context, 2 * self.executor.l2_bytes);
        let (kernels, block) =
            (self.bind(&self.manifest.run, 0)?, self.executor.take_block(bytes)?);
        let time_one = |_| {
            context.fill(block.memory.address(), 0, bytes)?;
            context.time(|| self.launch(&kernels))
        };
        let seconds = (0..runs).map(time_one).sum::<Result<f64, _>>()?;
        self.executor.spare.borrow_mut().push(block);
        Ok(seconds)
    }
}

impl Loaded for Program<'_> {
    fn run(&mut self) -> Result<f64, Failure> {
        let kernels = self.bind(&self.manifest.run, 0)?;
        let seconds = self.executor.context.time(|| self.launch(&kernels))?;
        self.collect_outputs()?;
        Ok(seconds)
    }

    fn output(&self, position: usize) -> &[u8] {
        self.outputs.get(&position).map_or(&[], Vec::as_slice)
    }

    /// Replays a graph of runs, so that the host's cost of launching is not in the time.
    fn time(&mut self, runs: u32) -> Result<f64, Failure> {
        if self.caches.flush {
            return self.time_flushed(runs);
        }
        self.capture(runs as usize)?;
        let (held, graph) = self.graph.as_ref().expect("a graph was just captured");
        let context = &self.executor.context;
        self.executor.wake(|| Ok(context.replay(graph).and_then(|()| context.wait())?))?;
        // The device works on this replay while the host enqueues those that are timed.
        context.replay(graph)?;
        let replays = (runs as usize).div_ceil(*held);
        let seconds = context.time(|| (0..replays).try_for_each(|_| context.replay(graph)))?;
        self.executor.last_timing.set(Some(Instant::now()));
        Ok(seconds * f64::from(runs) / (replays * held) as f64)
    }
}
