//! Runs whole networks on this machine's CPU.

use std::cell::RefMut;
use std::ffi::c_void;
use std::time::Instant;

use tune_records::{Failure, FailureKind};
use tune_toolchain::{BoundCall, Image, Memory, Pool, size_argument};

use super::{Bound, over_limit, sizes};
use crate::network::{FILLER_BYTES, LoadedNetwork, NetworkJob, Offset, PlacedCall, filler};

/// A library's handles share their weights, and filling more than this takes long. So a new handle
/// gets new constants only below it.
const MOST_RENEWED_BYTES: usize = 64 << 20;

/// What a library's handle would own. It is kept from one job to the next.
pub struct Handle {
    constants: Memory,
    working: Memory,
}

impl Handle {
    /// Keeps what the job allows of the `last` one. New memory has room for larger variants.
    pub fn for_job(job: &NetworkJob, last: Option<Handle>) -> Result<Handle, Failure> {
        let (constants, working) = last.map(|it| (it.constants, it.working)).unzip();
        let memory = |last: Option<Memory>, bytes: usize, is_renewed: bool| {
            if let Some(last) = last.filter(|it| !is_renewed && bytes <= it.len()) {
                return Ok(last);
            }
            let (mut memory, filler) =
                (Memory::new(bytes.saturating_add(bytes / 8)).map_err(over_limit)?, filler());
            memory.chunks_mut(FILLER_BYTES).for_each(|it| it.copy_from_slice(&filler[..it.len()]));
            Ok::<_, Failure>(memory)
        };
        let [constant_bytes, working_bytes] = job.bytes();
        Ok(Handle {
            constants: memory(
                constants,
                constant_bytes,
                job.is_new_handle && constant_bytes < MOST_RENEWED_BYTES,
            )?,
            working: memory(working, working_bytes, job.is_new_handle)?,
        })
    }

    fn address(&self, offset: &Offset) -> *mut c_void {
        match *offset {
            Offset::Constant(offset) => self.constants.address().wrapping_byte_add(offset),
            Offset::Size(size) => size_argument(size),
            Offset::Working(offset) => self.working.address().wrapping_byte_add(offset),
        }
    }
}

pub struct Network<'a> {
    /// Each variant's layers.
    variants: Vec<Vec<Bound>>,
    pool: RefMut<'a, Pool>,
    _images: Vec<Image>,
    _handle: RefMut<'a, Handle>,
}

impl<'a> Network<'a> {
    pub fn load(
        job: &NetworkJob,
        handle: RefMut<'a, Handle>,
        mut pool: RefMut<'a, Pool>,
    ) -> Result<Network<'a>, Failure> {
        let images = job.codes.iter().map(|code| Image::load(code));
        let images =
            images.collect::<Result<Vec<_>, _>>().map_err(|it| FailureKind::Wrong.because(it))?;
        let mut bind = |calls: &Vec<PlacedCall>| {
            let mut bound = Bound::default();
            for call in calls {
                let kernel = images[call.code].kernel(&call.symbol);
                let kernel = kernel.map_err(|error| FailureKind::Wrong.because(error))?;
                let (items, scratch_bytes) = sizes(call.launch)?;
                pool.reserve_scratch(scratch_bytes).map_err(over_limit)?;
                let table: Vec<_> = call.buffers.iter().map(|it| handle.address(it)).collect();
                bound.calls.push(BoundCall { kernel, buffers: table.as_ptr(), items });
                bound.tables.push(table);
            }
            Ok(bound)
        };
        let variants = job.variants.iter().map(|it| it.layers.iter().map(&mut bind).collect());
        let variants = variants.collect::<Result<_, Failure>>()?;
        Ok(Network { variants, pool, _images: images, _handle: handle })
    }
}

impl LoadedNetwork for Network<'_> {
    fn time(&mut self, variant: usize, runs: u32) -> Result<Vec<f64>, Failure> {
        let layers = &self.variants[variant];
        let (mut seconds, mut before) = (vec![0.0; layers.len()], Instant::now());
        for _ in 0..runs {
            for (layer, seconds) in layers.iter().zip(&mut seconds) {
                // SAFETY: a kernel that strays ends this process, which is why it is a worker.
                unsafe { self.pool.run(&layer.calls) };
                let after = Instant::now();
                *seconds += (after - before).as_secs_f64() / f64::from(runs);
                before = after;
            }
        }
        Ok(seconds)
    }
}
