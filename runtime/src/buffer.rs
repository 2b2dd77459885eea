//! Aligned memory for the arena and for variables.

use std::alloc::Layout;
use std::fmt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::capacity::machine_memory;
use crate::table::ALIGNMENT;

/// The bytes in all live buffers. The system grants more than it has and kills the process when
/// they are touched, so this is what turns that into an error.
static HELD: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OutOfMemory {
    #[error("{bytes} bytes are needed beside the {held} in use, and this machine has {limit}")]
    BeyondMachine { bytes: usize, held: usize, limit: usize },
    #[error("the system refused to allocate {bytes} bytes")]
    Refused { bytes: usize },
}

/// Bytes that start as zeros.
pub struct Buffer {
    start: NonNull<u8>,
    len: usize,
    /// How many bytes of the allocation lie before `start`.
    skew: usize,
}

// SAFETY: a buffer is the only owner of its bytes, like a `Vec<u8>`.
unsafe impl Send for Buffer {}
// SAFETY: as above, and writing needs `&mut self`.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub fn zeroed(bytes: usize) -> Result<Self, OutOfMemory> {
        let limit = machine_memory();
        let reserve = |held: usize| held.checked_add(bytes).filter(|&total| total <= limit);
        HELD.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve)
            .map_err(|held| OutOfMemory::BeyondMachine { bytes, held, limit })?;
        let skew = next_skew(bytes);
        let first = allocate(skew + bytes).ok_or_else(|| {
            HELD.fetch_sub(bytes, Ordering::Relaxed);
            OutOfMemory::Refused { bytes }
        })?;
        // SAFETY: the allocation has `skew + bytes` bytes.
        Ok(Self { start: unsafe { first.add(skew) }, len: bytes, skew })
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, OutOfMemory> {
        let mut buffer = Self::zeroed(bytes.len())?;
        buffer.bytes_mut().copy_from_slice(bytes);
        Ok(buffer)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `start` owns `len` initialised bytes until the buffer is dropped.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and `&mut self` excludes every other reference.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }

    /// An address that may be written through while `self` stays borrowed.
    pub(crate) fn address(&mut self) -> usize {
        self.start.as_ptr() as usize
    }
}

impl Default for Buffer {
    fn default() -> Self {
        let start = NonNull::without_provenance(ALIGNMENT.try_into().expect("it is not zero"));
        Self { start, len: 0, skew: 0 }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        HELD.fetch_sub(self.len, Ordering::Relaxed);
        // SAFETY: this is where the allocation starts.
        let (first, bytes) = (unsafe { self.start.sub(self.skew) }, self.skew + self.len);
        #[cfg(target_os = "linux")]
        if bytes >= pages::LEAST {
            // SAFETY: `allocate` mapped this many bytes, and nothing borrows them.
            return unsafe { pages::unmap(first, bytes) };
        }
        if let Some(layout) = heap_layout(bytes) {
            // SAFETY: `allocate` took the bytes from the heap with this layout.
            unsafe { std::alloc::dealloc(first.as_ptr(), layout) }
        }
    }
}

/// Large allocations all start at one place in a page. An update walks a weight and its moments
/// together, and they would then compete for the same few sets of the caches.
fn next_skew(bytes: usize) -> usize {
    const PAGE: usize = 4096;
    /// An odd number of lines, so that every line of a page gets its turn.
    const STEP: usize = 11 * ALIGNMENT;
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    if bytes < 16 * PAGE { 0 } else { NEXT.fetch_add(STEP, Ordering::Relaxed) % PAGE }
}

fn allocate(bytes: usize) -> Option<NonNull<u8>> {
    if bytes == 0 {
        return Some(Buffer::default().start);
    }
    #[cfg(target_os = "linux")]
    if bytes >= pages::LEAST {
        return pages::map(bytes);
    }
    // SAFETY: the layout's size is not zero.
    NonNull::new(unsafe { std::alloc::alloc_zeroed(heap_layout(bytes)?) })
}

fn heap_layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes, ALIGNMENT).ok().filter(|_| bytes > 0)
}

/// Large buffers are mapped on huge pages, which spare the misses in the address translation cache
/// that a strided walk over a matrix would cause.
#[cfg(target_os = "linux")]
mod pages {
    use std::ptr::NonNull;

    const HUGE_PAGE: usize = 2 << 20;
    /// A multiple of the page size on every processor.
    const GRAIN: usize = 64 << 10;
    pub const LEAST: usize = 1 << 20;

    /// Rounds up to a huge page when that wastes at most an eighth.
    fn mapped(bytes: usize) -> usize {
        let whole = bytes.next_multiple_of(HUGE_PAGE);
        if whole - bytes <= (bytes / 8).min(LEAST / 2) {
            whole
        } else {
            bytes.next_multiple_of(GRAIN)
        }
    }

    pub fn map(bytes: usize) -> Option<NonNull<u8>> {
        let kept = mapped(bytes);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the mapping is new, and only its own unaligned ends are given back.
        unsafe {
            let first = libc::mmap(std::ptr::null_mut(), kept + HUGE_PAGE, access, flags, -1, 0);
            if first == libc::MAP_FAILED {
                return None;
            }
            let skipped = first.addr().next_multiple_of(HUGE_PAGE) - first.addr();
            let start = first.byte_add(skipped);
            if skipped > 0 {
                libc::munmap(first, skipped);
            }
            libc::munmap(start.byte_add(kept), HUGE_PAGE - skipped);
            libc::madvise(start, kept, libc::MADV_HUGEPAGE);
            NonNull::new(start.cast())
        }
    }

    /// # Safety
    /// `start` came from `map(bytes)` and is not used again.
    pub unsafe fn unmap(start: NonNull<u8>, bytes: usize) {
        // SAFETY: the caller gives up the whole mapping.
        unsafe { libc::munmap(start.as_ptr().cast(), mapped(bytes)) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_aligned_zeroed_and_writable() {
        for bytes in [0, 1, 100, (1 << 20) - 1, 1 << 20, (4 << 20) - 5, (4 << 20) + 5] {
            let mut buffer = Buffer::zeroed(bytes).unwrap();
            assert_eq!(buffer.bytes().as_ptr().addr() % ALIGNMENT, 0);
            assert_eq!(buffer.bytes(), vec![0; bytes]);
            buffer.bytes_mut().fill(7);
        }
    }

    #[test]
    fn more_than_the_machine_has_is_an_error() {
        for bytes in [machine_memory() + 1, usize::MAX] {
            assert!(matches!(Buffer::zeroed(bytes), Err(OutOfMemory::BeyondMachine { .. })));
        }
    }
}
