//! Host memory for buffers.

use crate::hal::ALIGNMENT;
use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const HUGE_PAGE: usize = 2 << 20;

/// Relaxed: the counters order nothing.
static IN_USE: AtomicUsize = AtomicUsize::new(0);
static LARGE_ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

/// The machine's memory, or the control group's limit if that is less.
pub fn total() -> usize {
    static TOTAL: LazyLock<usize> = LazyLock::new(|| {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let kibibytes =
            read("/proc/meminfo").split_whitespace().nth(1).and_then(|it| it.parse().ok());
        let machine = kibibytes.unwrap_or(usize::MAX).saturating_mul(1024);
        machine.min(read("/sys/fs/cgroup/memory.max").trim().parse().unwrap_or(usize::MAX))
    });
    *TOTAL
}

/// What to ask the allocator for, and the boundary within that from which the buffer is placed. Only with a small
/// alignment does the allocator take fresh pages to be zero, and leave them untouched.
fn layout(bytes: usize) -> Option<(Layout, usize)> {
    let (boundary, room) =
        if bytes < HUGE_PAGE { (ALIGNMENT, ALIGNMENT) } else { (HUGE_PAGE, 1 << 16) };
    Some((
        Layout::from_size_align(bytes.checked_add(boundary + room)?, align_of::<*mut u8>()).ok()?,
        boundary,
    ))
}

/// Zeroed memory. `bytes` is not zero.
pub fn allocate(bytes: usize) -> Option<NonNull<u8>> {
    let (layout, boundary) = layout(bytes)?;
    // The system may promise more than it has, and kill the process when the pages are touched.
    let within = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= total());
    IN_USE.fetch_update(Relaxed, Relaxed, within).ok()?;
    // SAFETY: the size is not zero.
    let Some(start) = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }) else {
        IN_USE.fetch_sub(bytes, Relaxed);
        return None;
    };
    let (skipped, mut offset) = (start.addr().get().wrapping_neg() % boundary, ALIGNMENT);
    // A large buffer lies on huge pages, a little way into the first: buffers that all began on a page boundary
    // would fight over the same cache sets.
    if boundary == HUGE_PAGE {
        offset += LARGE_ALLOCATIONS.fetch_add(1, Relaxed) % 12 * (4096 + 3 * ALIGNMENT);
        #[cfg(target_os = "linux")]
        // SAFETY: advice on memory that is ours. Failure only costs speed.
        unsafe {
            libc::madvise(
                start.as_ptr().add(skipped).cast(),
                layout.size() - skipped,
                libc::MADV_HUGEPAGE,
            );
        }
    }
    // SAFETY: the layout has room for both distances, and `offset` for the word before the buffer.
    unsafe {
        let address = start.add(skipped + offset);
        address.cast::<*mut u8>().sub(1).write(start.as_ptr());
        Some(address)
    }
}

/// # Safety
/// The memory came from `allocate(bytes)` and is not in use.
pub unsafe fn free(address: NonNull<u8>, bytes: usize) {
    if let Some((layout, _)) = layout(bytes) {
        // SAFETY: the word before the buffer has the allocation's start; the rest is the caller's promise.
        unsafe { alloc::dealloc(address.cast::<*mut u8>().sub(1).read(), layout) };
        IN_USE.fetch_sub(bytes, Relaxed);
    }
}
