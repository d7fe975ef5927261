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

/// A large allocation lies on huge pages, a little way into the first: buffers that all began on
/// a page boundary would fight over the same cache sets.
fn layout(bytes: usize) -> Option<Layout> {
    match bytes {
        ..HUGE_PAGE => Layout::from_size_align(bytes, ALIGNMENT).ok(),
        _ => Layout::from_size_align(bytes.checked_add(1 << 16)?, HUGE_PAGE).ok(),
    }
}

/// `bytes` is not zero.
pub fn allocate(bytes: usize) -> Option<NonNull<u8>> {
    let layout = layout(bytes)?;
    // The system may promise more than it has, and kill the process when the pages are touched.
    let within = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= total());
    IN_USE.fetch_update(Relaxed, Relaxed, within).ok()?;
    // SAFETY: the size is not zero.
    let Some(start) = NonNull::new(unsafe { alloc::alloc(layout) }) else {
        IN_USE.fetch_sub(bytes, Relaxed);
        return None;
    };
    if bytes < HUGE_PAGE {
        return Some(start);
    }
    #[cfg(target_os = "linux")]
    // SAFETY: advice on memory that is ours. Failure only costs speed.
    unsafe {
        libc::madvise(start.as_ptr().cast(), layout.size(), libc::MADV_HUGEPAGE);
    }
    let stagger = LARGE_ALLOCATIONS.fetch_add(1, Relaxed) % 12 * (4096 + 3 * ALIGNMENT);
    // SAFETY: the layout has room for the stagger.
    Some(unsafe { start.add(stagger) })
}

/// # Safety
/// The memory came from `allocate(bytes)` and is not in use.
pub unsafe fn free(address: NonNull<u8>, bytes: usize) {
    if let Some(layout) = layout(bytes) {
        let start = address.as_ptr().map_addr(|it| it - it % layout.align());
        // SAFETY: that undoes the stagger; the rest is the caller's promise.
        unsafe { alloc::dealloc(start, layout) };
        IN_USE.fetch_sub(bytes, Relaxed);
    }
}
