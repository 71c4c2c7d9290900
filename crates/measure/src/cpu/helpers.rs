//! Kernels of the worker's own, which the thread pool runs like any other.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};

use tune_toolchain::{BoundCall, Pool};

use super::LINE_BYTES;
use super::region::MARK;
use crate::POISON;

/// Marked bytes after a call's scratch.
pub const SCRATCH_MARGIN: [u8; 1024] = [MARK; 1024];

struct Watched {
    call: BoundCall,
    scratch_bytes: usize,
    overran: AtomicBool,
}

/// Runs a call with poisoned scratch, and returns whether it kept within that scratch.
///
/// # Safety
///
/// As for [`Pool::run`], and the pool's scratch has room for the margin too.
pub unsafe fn run_watched(pool: &mut Pool, call: BoundCall, scratch_bytes: usize) -> bool {
    unsafe extern "C" fn kernel(
        watched: *const *mut c_void,
        scratch: *mut c_void,
        begin: i64,
        end: i64,
    ) {
        // SAFETY: the pointer is to the `Watched` below, and each thread has its own scratch.
        unsafe {
            let Watched { call, scratch_bytes, overran } = &*watched.cast::<Watched>();
            let margin = scratch.byte_add(*scratch_bytes).cast::<[u8; SCRATCH_MARGIN.len()]>();
            scratch.cast::<u8>().write_bytes(POISON, *scratch_bytes);
            *margin = SCRATCH_MARGIN;
            (call.kernel)(call.buffers, scratch, begin, end);
            overran.fetch_or(*margin != SCRATCH_MARGIN, Ordering::Relaxed);
        }
    }
    let watched = Watched { call, scratch_bytes, overran: AtomicBool::new(false) };
    let buffers = std::ptr::from_ref(&watched).cast();
    // SAFETY: the caller vouches for the call.
    unsafe { pool.run(&[BoundCall { kernel, buffers, items: call.items }]) };
    !watched.overran.into_inner()
}

/// Has each thread write its share of `bytes`, as the layer that made or last used them would.
pub fn deal(pool: &mut Pool, threads: usize, bytes: &mut [u8]) {
    /// A smaller tensor's layer runs on one thread.
    const SMALLEST_SHARED: usize = 16 << 10;
    struct Shares {
        first: *mut u8,
        bytes: usize,
        count: usize,
    }
    unsafe extern "C" fn kernel(shares: *const *mut c_void, _: *mut c_void, begin: i64, end: i64) {
        // SAFETY: the pointer is to the `Shares` below, and the threads' ranges do not overlap.
        unsafe {
            let Shares { first, bytes, count } = *shares.cast::<Shares>();
            let [begin, end] = [begin, end].map(|share| bytes * share as usize / count);
            for byte in (begin..end).step_by(LINE_BYTES).map(|offset| first.add(offset)) {
                byte.write_volatile(*byte);
            }
        }
    }
    let count = if bytes.len() < SMALLEST_SHARED { 1 } else { threads };
    let shares = Shares { first: bytes.as_mut_ptr(), bytes: bytes.len(), count };
    let buffers = std::ptr::from_ref(&shares).cast();
    // SAFETY: the kernel stays within `bytes`, and leaves them as they were.
    unsafe { pool.run(&[BoundCall { kernel, buffers, items: count as i64 }]) };
}

/// Removes `bytes` from every cache. All threads help, which also keeps them awake.
pub fn evict(pool: &mut Pool, bytes: &[u8]) {
    unsafe extern "C" fn kernel(first: *const *mut c_void, _: *mut c_void, begin: i64, end: i64) {
        let lines =
            (begin..end).map(|line| first.wrapping_byte_add(line as usize * LINE_BYTES).cast());
        // SAFETY: each line holds at least one byte of the slice below.
        unsafe { evict_lines(lines) }
    }
    let skipped = bytes.as_ptr().addr() % LINE_BYTES;
    let buffers = bytes.as_ptr().wrapping_sub(skipped).cast();
    let items = (skipped + bytes.len()).div_ceil(LINE_BYTES) as i64;
    // SAFETY: the kernel changes no memory.
    unsafe { pool.run(&[BoundCall { kernel, buffers, items }]) };
}

/// # Safety
///
/// Each line is mapped.
#[cfg(target_arch = "x86_64")]
unsafe fn evict_lines(lines: impl Iterator<Item = *const u8>) {
    use std::arch::{asm, x86_64};
    use std::sync::LazyLock;

    static HAS_CLFLUSHOPT: LazyLock<bool> = LazyLock::new(|| {
        x86_64::__cpuid(0).eax >= 7 && x86_64::__cpuid_count(7, 0).ebx & 1 << 23 != 0
    });
    // SAFETY: the caller vouches for the lines.
    unsafe {
        match *HAS_CLFLUSHOPT {
            true => lines.for_each(|line| asm!("clflushopt [{}]", in(reg) line, options(nostack))),
            false => lines.for_each(|line| x86_64::_mm_clflush(line)),
        }
        x86_64::_mm_mfence();
    }
}

/// # Safety
///
/// Each line is mapped.
#[cfg(target_arch = "aarch64")]
unsafe fn evict_lines(lines: impl Iterator<Item = *const u8>) {
    use std::arch::asm;

    // SAFETY: the caller vouches for the lines, and Linux lets programs clean the cache.
    unsafe {
        lines.for_each(|line| asm!("dc civac, {}", in(reg) line, options(nostack)));
        asm!("dsb sy", options(nostack));
    }
}
