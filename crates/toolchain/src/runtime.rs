//! The runtime's thread pool and memory, for running kernels in this process.

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// Does the items `begin..end` of a [`tune_codegen::Launch::Cpu`].
pub type Kernel =
    unsafe extern "C" fn(buffers: *const *mut c_void, scratch: *mut c_void, begin: i64, end: i64);

/// A kernel with its buffers.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct BoundCall {
    pub kernel: Kernel,
    pub buffers: *const *mut c_void,
    pub items: i64,
}

/// A size takes the place of an address in a kernel's table.
pub fn size_argument<T>(size: i64) -> *mut T {
    std::ptr::without_provenance_mut(size as usize)
}

unsafe extern "C" {
    safe fn tune_allocate(bytes: usize) -> Option<NonNull<u8>>;
    fn tune_release(memory: NonNull<u8>, bytes: usize);
    safe fn tune_pool_create(threads: c_int) -> Option<NonNull<c_void>>;
    fn tune_pool_destroy(pool: NonNull<c_void>);
    fn tune_pool_reserve(pool: NonNull<c_void>, scratch_bytes: usize) -> c_int;
    fn tune_pool_run(pool: NonNull<c_void>, calls: *const BoundCall, count: usize);
}

fn out_of_memory(bytes: usize) -> io::Error {
    io::Error::new(io::ErrorKind::OutOfMemory, format!("cannot allocate {bytes} bytes"))
}

/// Zeroed, page-aligned bytes. From 256 KiB they are in huge pages, where the system allows.
#[derive(Debug)]
pub struct Memory {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: it owns its mapping, as a `Box<[u8]>` owns its bytes.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn new(bytes: usize) -> io::Result<Memory> {
        let start = tune_allocate(bytes).ok_or_else(|| out_of_memory(bytes))?;
        Ok(Memory { start, bytes })
    }

    /// The first byte, as kernels take it.
    pub fn address(&self) -> *mut c_void {
        self.start.as_ptr().cast()
    }
}

impl Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping holds `bytes` initialised bytes until it is dropped.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.bytes) }
    }
}

impl DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.bytes) }
    }
}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it came from `tune_allocate` with this size.
        unsafe { tune_release(self.start, self.bytes) }
    }
}

/// Threads that run kernels. The caller is one of them, and the others sleep after 2 ms idle.
#[derive(Debug)]
pub struct Pool(NonNull<c_void>);

// SAFETY: any one thread at a time may be the pool's caller.
unsafe impl Send for Pool {}

impl Pool {
    pub fn new(threads: usize) -> io::Result<Pool> {
        let pool = c_int::try_from(threads).ok().and_then(|threads| tune_pool_create(threads));
        pool.map(Pool).ok_or_else(|| io::Error::other(format!("cannot start {threads} threads")))
    }

    /// Gives each thread at least this much page-aligned scratch.
    pub fn reserve_scratch(&mut self, bytes: usize) -> io::Result<()> {
        // SAFETY: the pool is alive, and no call is running.
        match unsafe { tune_pool_reserve(self.0, bytes) } {
            0 => Ok(()),
            _ => Err(out_of_memory(bytes)),
        }
    }

    /// Runs the calls in order, each finishing before the next starts.
    ///
    /// # Safety
    ///
    /// Each kernel must stay within its buffers and the reserved scratch, and its items must be
    /// independent.
    pub unsafe fn run(&mut self, calls: &[BoundCall]) {
        // SAFETY: the caller vouches for the kernels.
        unsafe { tune_pool_run(self.0, calls.as_ptr(), calls.len()) }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: the pool is alive, and is not used again.
        unsafe { tune_pool_destroy(self.0) }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const MOST_ITEMS: usize = 1000;

    /// Passes each item of the first buffer, reversed and plus one, through scratch to the second.
    unsafe extern "C" fn step(
        buffers: *const *mut c_void,
        scratch: *mut c_void,
        begin: i64,
        end: i64,
    ) {
        // SAFETY: the test passes two arrays of `items` words, then `items`, and a word of scratch.
        unsafe {
            let [from, to, items] = *buffers.cast::<[*mut u64; 3]>();
            for item in begin as usize..end as usize {
                let held = scratch.cast::<u64>();
                held.write_volatile(*from.add(items.addr() - 1 - item) + 1);
                *to.add(item) += held.read_volatile();
            }
        }
    }

    #[test]
    fn every_item_runs_once_and_after_the_call_before() {
        const CALLS: usize = 40;
        for threads in [1, 2, 3, 9] {
            let mut pool = Pool::new(threads).unwrap();
            pool.reserve_scratch(8).unwrap();
            for items in [0, 1, 2, 3, 17, 32, 33, MOST_ITEMS] {
                let mut rows = vec![[0u64; MOST_ITEMS]; CALLS + 1];
                let first = rows.as_mut_ptr();
                let row = |index| first.wrapping_add(index).cast::<c_void>();
                let buffers: Vec<_> = (0..CALLS)
                    .map(|call| [row(call), row(call + 1), std::ptr::without_provenance_mut(items)])
                    .collect();
                let bind = |buffers: &[_; 3]| BoundCall {
                    kernel: step,
                    buffers: buffers.as_ptr(),
                    items: items as i64,
                };
                // SAFETY: see `step`.
                unsafe { pool.run(&buffers.iter().map(bind).collect::<Vec<_>>()) };
                assert!(rows[CALLS][..items].iter().all(|value| *value == CALLS as u64));
                assert!(rows[CALLS][items..].iter().all(|value| *value == 0));
                if items == 17 {
                    // Long enough for the workers to fall asleep.
                    std::thread::sleep(Duration::from_millis(10));
                }
            }
        }
    }

    #[test]
    fn large_memory_starts_on_a_huge_page() {
        let memory = Memory::new(3 << 20).unwrap();
        assert_eq!(memory.address().addr() % (2 << 20), 0);
        assert!(memory.iter().all(|byte| *byte == 0));
    }

    #[test]
    fn impossible_requests_are_errors() {
        assert!(Memory::new(usize::MAX).is_err());
        assert!(Pool::new(0).is_err());
        assert!(Pool::new(2).unwrap().reserve_scratch(usize::MAX).is_err());
    }
}
