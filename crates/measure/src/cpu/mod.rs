//! Runs kernels on this machine's CPU, on the thread pool that built libraries use.

mod helpers;
mod limits;
mod network;
mod region;

use std::cell::{RefCell, RefMut};
use std::ffi::c_void;
use std::time::{Duration, Instant};

use tune_backend::Compiled;
use tune_codegen::{Call, Launch, Manifest, Role};
use tune_records::{Failure, FailureKind};
use tune_target::Cpu;
use tune_toolchain::{BoundCall, Image, Pool, size_argument};

pub use self::limits::with_memory_limits;
use self::network::{Handle, Network};
pub use self::region::Region;
use self::region::Spares;
use crate::executor::used_in_run;
use crate::{Executor, Identity, Loaded, LoadedNetwork, NetworkJob, POISON, Setup};

const LINE_BYTES: usize = 64;

#[derive(Default)]
pub struct CpuExecutor {
    /// With its thread count.
    pool: RefCell<Option<(usize, Pool)>>,
    spares: RefCell<Spares>,
    handle: RefCell<Option<Handle>>,
}

impl CpuExecutor {
    fn pool(&self, threads: usize) -> Result<RefMut<'_, Pool>, Failure> {
        let mut slot = self.pool.borrow_mut();
        let pool = match slot.take() {
            Some((count, pool)) if count == threads => pool,
            _ => Pool::new(threads).map_err(over_limit)?,
        };
        Ok(RefMut::map(slot, |slot| &mut slot.insert((threads, pool)).1))
    }
}

fn over_limit(error: std::io::Error) -> Failure {
    FailureKind::OverLimit.because(with_memory_limits(&error.to_string()))
}

impl Executor for CpuExecutor {
    fn identity(&self) -> Identity {
        Identity::host()
    }

    fn load<'a>(
        &'a self,
        program: &'a Compiled,
        setup: &Setup<'a>,
    ) -> Result<Box<dyn Loaded + 'a>, Failure> {
        let manifest = &program.manifest;
        let buffers = manifest.buffers.iter().map(|storage| {
            if let Some(data) = setup.given(storage.role) {
                return Ok(Buffer::Given(data));
            }
            let alignment = if matches!(storage.role, Role::Argument(_)) { 1 } else { LINE_BYTES };
            let mut region = self.spares.borrow_mut().take(storage.bytes, alignment)?;
            region.as_mut().fill(POISON);
            Ok(Buffer::Written(region))
        });
        let mut loaded = Program {
            executor: self,
            manifest,
            image: Image::load(&program.code).map_err(|error| FailureKind::Wrong.because(error))?,
            buffers: buffers.collect::<Result<_, Failure>>()?,
            threads: setup.threads,
            cold: Cold::choose(manifest, setup),
            activations: activations(manifest, setup),
        };
        loaded.run_watched(&manifest.prepare)?;
        Ok(Box::new(loaded))
    }

    fn load_network(
        &self,
        job: &NetworkJob,
        threads: usize,
    ) -> Result<Box<dyn LoadedNetwork + '_>, Failure> {
        if job.is_new_handle {
            self.pool.take();
        }
        let handle = Handle::for_job(job, self.handle.take())?;
        let handle = RefMut::map(self.handle.borrow_mut(), |slot| slot.insert(handle));
        Ok(Box::new(Network::load(job, handle, self.pool(threads)?)?))
    }
}

enum Buffer<'a> {
    Given(&'a [u8]),
    Written(Region),
}

impl Buffer<'_> {
    fn bytes(&self) -> &[u8] {
        match self {
            Buffer::Given(data) => data,
            Buffer::Written(region) => region.as_ref(),
        }
    }

    fn address(&self) -> *mut c_void {
        match self {
            Buffer::Given(data) => data.as_ptr().cast_mut().cast(),
            Buffer::Written(region) => region.address(),
        }
    }
}

/// How buffers, by their positions, are kept out of the caches between timed runs.
enum Cold {
    Nothing,
    /// Out of every cache.
    Evicted(Vec<usize>),
    /// Out of L2 alone: runs take turns among copies that fill `span` bytes.
    Rotated {
        buffers: Vec<usize>,
        span: usize,
        copies: Option<Region>,
        turn: usize,
    },
}

impl Cold {
    fn choose(manifest: &Manifest, setup: &Setup) -> Cold {
        let (constants, cpu) = (setup.constants_read(manifest), Cpu::host());
        let (network, all_l2) = (setup.caches.network_constant_bytes, cpu.l2_bytes * setup.threads);
        if setup.caches.flush {
            Cold::Evicted(used_in_run(manifest).into_iter().collect())
        } else if constants.is_empty() || network <= all_l2 / 2 {
            Cold::Nothing
        } else if network > cpu.l3_bytes / 4 {
            // Activations, and on a server other tenants, take most of that cache.
            Cold::Evicted(constants)
        } else {
            let span = network.min(2 * all_l2);
            Cold::Rotated { buffers: constants, span, copies: None, turn: 0 }
        }
    }
}

/// A layer that shares out its work differently from its neighbours waits for lines from other
/// cores. Repeating it alone would hide that.
fn activations(manifest: &Manifest, setup: &Setup) -> Vec<usize> {
    let is_activation = |buffer: &usize| {
        let role = manifest.buffers[*buffer].role;
        matches!(role, Role::Argument(_)) && !setup.is_constant(role)
    };
    let is_in_network = setup.caches.network_constant_bytes > 0 && !setup.caches.flush;
    (0..manifest.buffers.len())
        .filter(|buffer| is_in_network && setup.threads > 1 && is_activation(buffer))
        .collect()
}

struct Program<'a> {
    executor: &'a CpuExecutor,
    manifest: &'a Manifest,
    image: Image,
    buffers: Vec<Buffer<'a>>,
    threads: usize,
    cold: Cold,
    /// The buffers that neighbouring layers would have left in the threads' caches.
    activations: Vec<usize>,
}

/// Calls with the tables of addresses that they point to.
#[derive(Default)]
struct Bound {
    calls: Vec<BoundCall>,
    tables: Vec<Vec<*mut c_void>>,
}

impl Program<'_> {
    fn addresses(&self) -> Vec<*mut c_void> {
        self.buffers.iter().map(Buffer::address).collect()
    }

    fn bind(&self, calls: &[Call], addresses: &[*mut c_void]) -> Result<Bound, Failure> {
        let mut bound = Bound::default();
        for call in calls {
            let kernel = self.image.kernel(&call.symbol);
            let kernel = kernel.map_err(|error| FailureKind::Wrong.because(error))?;
            let sizes_given = call.sizes.iter().map(|size| size_argument(*size));
            let table: Vec<_> =
                call.buffers.iter().map(|buffer| addresses[*buffer]).chain(sizes_given).collect();
            bound.calls.push(BoundCall {
                kernel,
                buffers: table.as_ptr(),
                items: sizes(call.launch)?.0,
            });
            bound.tables.push(table);
        }
        Ok(bound)
    }

    fn run_watched(&mut self, calls: &[Call]) -> Result<f64, Failure> {
        let bound = self.bind(calls, &self.addresses())?;
        let mut pool = self.executor.pool(self.threads)?;
        let mut elapsed = Duration::ZERO;
        for (call, bound) in calls.iter().zip(&bound.calls) {
            let scratch_bytes = sizes(call.launch)?.1;
            let with_margin = scratch_bytes.saturating_add(helpers::SCRATCH_MARGIN.len());
            pool.reserve_scratch(with_margin).map_err(over_limit)?;
            let start = Instant::now();
            // SAFETY: a kernel that strays ends this process, which is why it is a worker.
            let kept_within = unsafe { helpers::run_watched(&mut pool, *bound, scratch_bytes) };
            elapsed += start.elapsed();
            let is_overrun = |buffer: &Buffer| match buffer {
                Buffer::Given(_) => false,
                Buffer::Written(region) => !region.margins_are_intact(),
            };
            let strayed = match self.buffers.iter().position(is_overrun) {
                Some(buffer) => format!("outside buffer {buffer}"),
                None if kept_within => continue,
                None => "past its scratch".into(),
            };
            return Err(FailureKind::Wrong.because(format!("`{}` wrote {strayed}", call.symbol)));
        }
        Ok(elapsed.as_secs_f64())
    }

    /// Replaces the read-only inputs among the activations by copies that threads can write.
    fn own_activations(&mut self) -> Result<(), Failure> {
        for &at in &self.activations {
            if let Buffer::Given(data) = self.buffers[at] {
                let mut copy = self.executor.spares.borrow_mut().take(data.len(), LINE_BYTES)?;
                copy.as_mut().copy_from_slice(data);
                self.buffers[at] = Buffer::Written(copy);
            }
        }
        Ok(())
    }

    /// The buffers' addresses for the next timed run.
    fn next_turn(&mut self) -> Result<Vec<*mut c_void>, Failure> {
        let mut addresses = self.addresses();
        let Cold::Rotated { buffers, span, copies, turn } = &mut self.cold else {
            return Ok(addresses);
        };
        let originals = || buffers.iter().map(|buffer| self.buffers[*buffer].bytes());
        let padded = |bytes: &[u8]| bytes.len().next_multiple_of(LINE_BYTES);
        let stride = originals().map(padded).sum::<usize>().max(LINE_BYTES);
        let count = span.div_ceil(stride);
        if count < 2 {
            return Ok(addresses);
        }
        let region = match copies {
            Some(region) => region,
            None => {
                let mut region =
                    self.executor.spares.borrow_mut().take(count * stride, LINE_BYTES)?;
                let mut offset = 0;
                for original in (0..count).flat_map(|_| originals()) {
                    region.as_mut()[offset..][..original.len()].copy_from_slice(original);
                    offset += padded(original);
                }
                copies.insert(region)
            }
        };
        let mut offset = *turn % count * stride;
        *turn += 1;
        for (buffer, original) in buffers.iter().zip(originals()) {
            addresses[*buffer] = region.address().wrapping_byte_add(offset);
            offset += padded(original);
        }
        Ok(addresses)
    }
}

/// A call's items and its bytes of scratch.
fn sizes(launch: Launch) -> Result<(i64, usize), Failure> {
    match launch {
        Launch::Cpu { items, scratch_bytes } => Ok((items as i64, scratch_bytes)),
        Launch::Gpu { .. } => Err(FailureKind::Wrong.because("a GPU program was sent to a CPU")),
    }
}

impl Loaded for Program<'_> {
    fn run(&mut self) -> Result<f64, Failure> {
        self.run_watched(&self.manifest.run)
    }

    fn output(&self, position: usize) -> &[u8] {
        let found = self.manifest.buffers.iter().position(|it| it.role == Role::Argument(position));
        found.map_or(&[], |buffer| self.buffers[buffer].bytes())
    }

    fn time(&mut self, runs: u32) -> Result<f64, Failure> {
        // Warm runs go back to back. Cold ones are timed singly, around the work that cools them.
        let is_warm = matches!(self.cold, Cold::Nothing) && self.activations.is_empty();
        let (stretches, length) = if is_warm { (1, runs) } else { (runs, 1) };
        self.own_activations()?;
        let mut elapsed = Duration::ZERO;
        for _ in 0..stretches {
            let addresses = self.next_turn()?;
            let bound = self.bind(&self.manifest.run, &addresses)?;
            let mut pool = self.executor.pool(self.threads)?;
            if let Cold::Evicted(buffers) = &self.cold {
                buffers.iter().for_each(|at| helpers::evict(&mut pool, self.buffers[*at].bytes()));
            }
            // Outputs come last among the buffers, and were used longest ago.
            for &at in self.activations.iter().rev() {
                if let Buffer::Written(region) = &mut self.buffers[at] {
                    helpers::deal(&mut pool, self.threads, region.as_mut());
                }
            }
            let start = Instant::now();
            for _ in 0..length {
                // SAFETY: these calls kept within their buffers and scratch in `run`.
                unsafe { pool.run(&bound.calls) };
            }
            elapsed += start.elapsed();
        }
        Ok(elapsed.as_secs_f64())
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        let copies = match &mut self.cold {
            Cold::Rotated { copies, .. } => copies.take(),
            _ => None,
        };
        let written = self.buffers.drain(..).filter_map(|buffer| match buffer {
            Buffer::Given(_) => None,
            Buffer::Written(region) => Some(region),
        });
        self.executor.spares.borrow_mut().give(written.chain(copies));
    }
}
