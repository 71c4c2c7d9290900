//! Runs programs on a device whose memory the worker can only copy to and from.

mod network;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use tune_backend::Compiled;
use tune_codegen::{Call, Launch, Manifest, Role};
use tune_records::{Failure, FailureKind};

use self::network::Network;
use crate::{Executor, Identity, Loaded, LoadedNetwork, NetworkJob, POISON, Setup};

/// Poison follows each buffer, and shows a write past its end.
const MARGIN_BYTES: usize = 64;
/// The device compiles code as it loads it, and a network's programs come again and again.
const KEPT_CODES: usize = 1024;

/// Clones of a buffer or of code are the same one, which goes when the last of them does.
pub trait Device {
    type Buffer: Clone;
    type Code: Clone;
    /// A kernel with its arguments, which it keeps.
    type Bound;

    fn identity(&self) -> Identity;
    fn allocate(&self, bytes: usize) -> Result<Self::Buffer, Failure>;
    /// Repeats `pattern` over a part of the buffer.
    fn fill(
        &self,
        buffer: &Self::Buffer,
        part: Range<usize>,
        pattern: &[u8],
    ) -> Result<(), Failure>;
    fn read(&self, buffer: &Self::Buffer, part: Range<usize>) -> Result<Vec<u8>, Failure>;
    fn load(&self, code: &[u8]) -> Result<Self::Code, Failure>;
    fn bind(
        &self,
        code: &Self::Code,
        symbol: &str,
        launch: Launch,
        arguments: Arguments<Self::Buffer>,
    ) -> Result<Self::Bound, Failure>;
    /// The seconds of each layer, over so many runs.
    fn time(
        &self,
        layers: &[Vec<Self::Bound>],
        runs: u32,
        threads: usize,
    ) -> Result<Vec<f64>, Failure>;
}

pub struct Arguments<B> {
    /// Each is whole, or else holds filler and starts near an offset.
    pub buffers: Vec<(B, Option<usize>)>,
    pub sizes: Vec<i64>,
}

pub struct Separate<D: Device> {
    device: D,
    /// The most recently used is last.
    codes: RefCell<VecDeque<(Vec<u8>, D::Code)>>,
    setup_key: Cell<Option<u64>>,
    /// The inputs and constants of that setup, by their positions.
    given: RefCell<BTreeMap<usize, D::Buffer>>,
    /// A network's constant and working memory.
    fillers: [Reused<D::Buffer>; 2],
}

/// A buffer that is kept, with its bytes, until a larger one is needed.
pub struct Reused<B>(Cell<Option<(usize, B)>>);

impl<B: Clone> Reused<B> {
    pub fn none() -> Reused<B> {
        Reused(Cell::new(None))
    }

    /// One that is too small is let go before `make` gives the next, with its bytes.
    pub fn at_least(
        &self,
        needed: usize,
        make: impl FnOnce() -> Result<(usize, B), Failure>,
    ) -> Result<B, Failure> {
        let kept = self.0.take().filter(|(bytes, _)| needed <= *bytes);
        let (bytes, buffer) = kept.map_or_else(make, Ok)?;
        self.0.set(Some((bytes, buffer.clone())));
        Ok(buffer)
    }
}

impl<D: Device> Separate<D> {
    pub fn new(device: D) -> Separate<D> {
        Separate {
            device,
            codes: RefCell::default(),
            setup_key: Cell::default(),
            given: RefCell::default(),
            fillers: [Reused::none(), Reused::none()],
        }
    }

    fn code(&self, bytes: &[u8]) -> Result<D::Code, Failure> {
        let mut codes = self.codes.borrow_mut();
        let known =
            codes.iter().position(|(known, _)| known == bytes).and_then(|at| codes.remove(at));
        let (bytes, code) =
            known.map_or_else(|| self.device.load(bytes).map(|code| (bytes.to_vec(), code)), Ok)?;
        if codes.len() == KEPT_CODES {
            codes.pop_front();
        }
        codes.push_back((bytes, code.clone()));
        Ok(code)
    }

    /// It holds `data`, and then poison.
    fn buffer(&self, bytes: usize, data: &[u8]) -> Result<D::Buffer, Failure> {
        let buffer = self.device.allocate(bytes + MARGIN_BYTES)?;
        self.device.fill(&buffer, 0..data.len(), data)?;
        self.device.fill(&buffer, data.len()..bytes + MARGIN_BYTES, &[POISON])?;
        Ok(buffer)
    }

    fn buffers(&self, manifest: &Manifest, setup: &Setup) -> Result<Vec<D::Buffer>, Failure> {
        let mut given = self.given.borrow_mut();
        if self.setup_key.replace(Some(setup.key)) != Some(setup.key) {
            given.clear();
        }
        let buffers = manifest.buffers.iter().map(|storage| {
            match (storage.role, setup.given(storage.role)) {
                (Role::Argument(position), Some(data)) => {
                    let buffer = given
                        .remove(&position)
                        .map_or_else(|| self.buffer(data.len(), data), Ok)?;
                    Ok(given.entry(position).or_insert(buffer).clone())
                }
                _ => self.buffer(storage.bytes, &[]),
            }
        });
        buffers.collect()
    }
}

impl<D: Device> Executor for Separate<D> {
    fn identity(&self) -> Identity {
        self.device.identity()
    }

    fn load<'a>(
        &'a self,
        program: &'a Compiled,
        setup: &Setup<'a>,
    ) -> Result<Box<dyn Loaded + 'a>, Failure> {
        if setup.caches.flush {
            return Err(FailureKind::Refused.because("the device cannot empty its caches"));
        }
        let (device, manifest) = (&self.device, &program.manifest);
        let (code, buffers) = (self.code(&program.code)?, self.buffers(manifest, setup)?);
        let bind = |calls: &[Call]| -> Result<Vec<D::Bound>, Failure> {
            let bind = |call: &Call| {
                let buffers = call.buffers.iter().map(|at| (buffers[*at].clone(), None)).collect();
                device.bind(
                    &code,
                    &call.symbol,
                    call.launch,
                    Arguments { buffers, sizes: call.sizes.clone() },
                )
            };
            calls.iter().map(bind).collect()
        };
        device.time(&[bind(&manifest.prepare)?], 1, setup.threads)?;
        let run = [bind(&manifest.run)?];
        let written = buffers
            .into_iter()
            .enumerate()
            .filter(|(at, _)| setup.given(manifest.buffers[*at].role).is_none());
        Ok(Box::new(Program {
            device,
            manifest,
            run,
            written: written.collect(),
            outputs: BTreeMap::new(),
            threads: setup.threads,
        }))
    }

    fn load_network(
        &self,
        job: &NetworkJob,
        threads: usize,
    ) -> Result<Box<dyn LoadedNetwork + '_>, Failure> {
        Ok(Box::new(Network::load(self, job, threads)?))
    }
}

struct Program<'a, D: Device> {
    device: &'a D,
    manifest: &'a Manifest,
    run: [Vec<D::Bound>; 1],
    /// By their positions in the manifest.
    written: Vec<(usize, D::Buffer)>,
    outputs: BTreeMap<usize, Vec<u8>>,
    threads: usize,
}

impl<D: Device> Loaded for Program<'_, D> {
    fn run(&mut self) -> Result<f64, Failure> {
        let seconds = self.time(1)?;
        for (at, buffer) in &self.written {
            let storage = self.manifest.buffers[*at];
            if self.device.read(buffer, storage.bytes..storage.bytes + MARGIN_BYTES)?
                != [POISON; MARGIN_BYTES]
            {
                return Err(
                    FailureKind::Wrong.because(format!("a kernel wrote outside buffer {at}"))
                );
            }
            if let Role::Argument(position) = storage.role {
                self.outputs.insert(position, self.device.read(buffer, 0..storage.bytes)?);
            }
        }
        Ok(seconds)
    }

    fn output(&self, position: usize) -> &[u8] {
        self.outputs.get(&position).map_or(&[], Vec::as_slice)
    }

    fn time(&mut self, runs: u32) -> Result<f64, Failure> {
        Ok(self.device.time(&self.run, runs, self.threads)?.iter().sum())
    }
}
