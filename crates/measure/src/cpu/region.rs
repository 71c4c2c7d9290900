//! Buffers that end at a guard page, so that a stray access is a crash and not a silent error.

use std::ffi::c_void;
use std::ptr::null_mut;

use tune_records::{Failure, FailureKind};

use super::with_memory_limits;

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// At least one page on every system.
const GUARD_BYTES: usize = 64 << 10;
/// Marked bytes before a buffer, where a guard page would cost it its huge pages.
const LEAD_BYTES: usize = 1024;
pub const MARK: u8 = 0xa5;

/// A mapping between two guards. Its buffer lies against the second.
#[derive(Debug)]
pub struct Region {
    mapping: *mut u8,
    mapped_bytes: usize,
    end: *mut u8,
    capacity: usize,
    bytes: usize,
    /// Between the buffer and the guard, to align the buffer's start.
    padding: usize,
}

// SAFETY: it owns its mapping, as a `Box<[u8]>` owns its bytes.
unsafe impl Send for Region {}

impl Region {
    /// The size of the mapping that holds a buffer. Like the runtime's, large ones use huge pages.
    pub fn capacity_for(bytes: usize) -> usize {
        let page = if bytes >= HUGE_PAGE_BYTES / 8 { HUGE_PAGE_BYTES } else { GUARD_BYTES };
        bytes.saturating_add(2 * LEAD_BYTES).checked_next_multiple_of(page).unwrap_or(usize::MAX)
    }

    pub fn new(bytes: usize, alignment: usize) -> Result<Region, Failure> {
        let capacity = Region::capacity_for(bytes);
        let page = if capacity >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { GUARD_BYTES };
        let mapped_bytes = capacity.saturating_add(page + 2 * GUARD_BYTES);
        let refused = || {
            FailureKind::OverLimit
                .because(with_memory_limits(&format!("no memory for a buffer of {bytes} bytes")))
        };
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: this makes a new mapping, and changes only a part of it.
        unsafe {
            let mapping = libc::mmap(null_mut(), mapped_bytes, libc::PROT_NONE, flags, -1, 0);
            if mapping == libc::MAP_FAILED {
                return Err(refused());
            }
            let mapping = mapping.cast::<u8>();
            let start = mapping.map_addr(|address| (address + GUARD_BYTES).next_multiple_of(page));
            let end = start.add(capacity);
            let mut region = Region { mapping, mapped_bytes, end, capacity, bytes: 0, padding: 0 };
            if libc::mprotect(start.cast(), capacity, libc::PROT_READ | libc::PROT_WRITE) != 0 {
                return Err(refused());
            }
            libc::madvise(start.cast(), capacity, libc::MADV_HUGEPAGE);
            region.reuse(bytes, alignment);
            Ok(region)
        }
    }

    /// A copy of `data` that nothing can write to.
    pub fn read_only(data: &[u8]) -> Result<ReadOnly, Failure> {
        let mut region = Region::new(data.len(), 1)?;
        region.as_mut().copy_from_slice(data);
        // SAFETY: the range is this region's own, and `ReadOnly` never writes.
        unsafe {
            libc::mprotect(region.end.sub(region.capacity).cast(), region.capacity, libc::PROT_READ)
        };
        Ok(ReadOnly(region))
    }

    /// Lays out another buffer of the same capacity.
    pub fn reuse(&mut self, bytes: usize, alignment: usize) {
        assert!(Region::capacity_for(bytes) <= self.capacity && alignment <= LEAD_BYTES);
        (self.bytes, self.padding) = (bytes, bytes.next_multiple_of(alignment) - bytes);
        for (start, bytes) in self.margins() {
            // SAFETY: the margins are inside the mapping, by the assertion above.
            unsafe { start.write_bytes(MARK, bytes) };
        }
    }

    pub fn address(&self) -> *mut c_void {
        self.end.wrapping_sub(self.padding + self.bytes).cast()
    }

    pub fn margins_are_intact(&self) -> bool {
        self.margins().into_iter().all(|(start, bytes)| {
            // SAFETY: the margins are inside the mapping.
            unsafe { std::slice::from_raw_parts(start, bytes) == &[MARK; LEAD_BYTES][..bytes] }
        })
    }

    fn margins(&self) -> [(*mut u8, usize); 2] {
        let lead = self.address().cast::<u8>().wrapping_sub(LEAD_BYTES);
        [(lead, LEAD_BYTES), (self.end.wrapping_sub(self.padding), self.padding)]
    }
}

impl AsRef<[u8]> for Region {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the buffer is inside the mapping, whose bytes are all initialised.
        unsafe { std::slice::from_raw_parts(self.address().cast(), self.bytes) }
    }
}

impl AsMut<[u8]> for Region {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `as_ref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.address().cast(), self.bytes) }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the mapping is this region's own.
        unsafe { libc::munmap(self.mapping.cast(), self.mapped_bytes) };
    }
}

pub struct ReadOnly(Region);

impl AsRef<[u8]> for ReadOnly {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

/// Regions that earlier programs used. Mapping new ones would cost more than most kernels do.
#[derive(Default)]
pub struct Spares(Vec<Region>);

impl Spares {
    const MOST_BYTES: usize = 96 << 20;

    pub fn take(&mut self, bytes: usize, alignment: usize) -> Result<Region, Failure> {
        let capacity = Region::capacity_for(bytes);
        let Some(position) = self.0.iter().rposition(|spare| spare.capacity == capacity) else {
            return Region::new(bytes, alignment);
        };
        let mut region = self.0.remove(position);
        region.reuse(bytes, alignment);
        Ok(region)
    }

    /// Keeps the newest, and always all of `regions`.
    pub fn give(&mut self, regions: impl IntoIterator<Item = Region>) {
        let mut older = self.0.len();
        self.0.extend(regions);
        let bytes = |spares: &[Region]| spares.iter().map(|spare| spare.capacity).sum::<usize>();
        while older > 0 && bytes(&self.0) > Spares::MOST_BYTES {
            self.0.remove(0);
            older -= 1;
        }
    }
}
