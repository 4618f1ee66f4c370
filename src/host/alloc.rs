//! Allocates through the server, so that `maxmemory` and `INFO memory` count the module.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    ffi::c_void,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use redis_module::raw;

#[global_allocator]
static ALLOCATOR: ServerAllocator = ServerAllocator;
static BYTES: AtomicUsize = AtomicUsize::new(0);
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

/// The bytes that the module holds, and how many allocations it has ever made.
pub fn memory_use() -> (usize, usize) {
    (BYTES.load(Relaxed), ALLOCATIONS.load(Relaxed))
}

/// Plain loads and stores suffice under the server's lock, and cost less than locked ones.
fn add(counter: &AtomicUsize, amount: usize) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

struct ServerAllocator;

impl ServerAllocator {
    /// The server's allocator aligns a block to this, if its size is a multiple of it.
    const MAX_ALIGN: usize = 16;

    /// Outside a server, as in tests, the API is absent and the system allocator serves.
    fn serves(layout: Layout) -> Option<unsafe extern "C" fn(*mut c_void)> {
        // SAFETY: the pointer is written once, on load, before the module's first allocation.
        unsafe { raw::RedisModule_Free }.filter(|_| layout.align() <= Self::MAX_ALIGN)
    }

    fn count(layout: Layout) -> usize {
        add(&BYTES, layout.size());
        add(&ALLOCATIONS, 1);
        layout.pad_to_align().size()
    }
}

// SAFETY: `serves` depends on the layout alone, so a block returns to the allocator that it came
// from. The server's blocks are padded to their alignment.
unsafe impl GlobalAlloc for ServerAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let size = Self::count(layout);
        // SAFETY: the caller gives a valid layout; the API is set as a whole.
        unsafe {
            match Self::serves(layout).and(raw::RedisModule_Alloc) {
                Some(alloc) => alloc(size).cast(),
                None => System.alloc(layout),
            }
        }
    }

    /// A large filter then gets untouched pages, where zeroing it would stall the server.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let size = Self::count(layout);
        // SAFETY: as in `alloc`.
        unsafe {
            match Self::serves(layout).and(raw::RedisModule_Calloc) {
                Some(calloc) => calloc(1, size).cast(),
                None => System.alloc_zeroed(layout),
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        add(&BYTES, layout.size().wrapping_neg());
        // SAFETY: the caller gives a block that we allocated with this layout.
        unsafe {
            match Self::serves(layout) {
                Some(free) => free(block.cast()),
                None => System.dealloc(block, layout),
            }
        }
    }
}
