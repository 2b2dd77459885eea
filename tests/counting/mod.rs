//! An allocator that counts, on every thread. A test that reads it is alone in its binary.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[global_allocator]
pub static HEAP: Counting =
    Counting { allocations: AtomicUsize::new(0), bytes: AtomicUsize::new(0) };

pub struct Counting {
    /// How many there have been.
    pub allocations: AtomicUsize,
    /// How many are allocated now.
    pub bytes: AtomicUsize,
}

// SAFETY: every request goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.allocations.fetch_add(1, Relaxed);
        self.bytes.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the ones that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.bytes.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `alloc` got this pointer from the system's allocator, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}
