//! A hint that a kernel will soon read a value.

/// Starts to fetch the cache line at which `value` begins, and does not wait for it.
///
/// It changes no result. An x86-64 CPU fetches into the core's own cache, and a CUDA GPU into its L2 cache. Other
/// devices ignore it. It helps a CPU's loop that both computes much and reads from memory, if the loop asks for
/// its data a few KiB ahead.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn sum(lines: &[[u32; 16]], total: &mut u32) {
///     for (index, line) in lines.iter().enumerate() {
///         if let Some(later) = lines.get(index + 32) {
///             crosslane::prefetch(later);
///         }
///         *total += line.iter().sum::<u32>();
///     }
/// }
///
/// let queue = Device::open("auto")?.queue()?;
/// let mut total = queue.zeroed(1)?;
/// queue.launch(sum(&queue.upload(&[[1; 16]; 100])?, &mut total))?;
/// assert_eq!(queue.download(&total)?, [1600]);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    let _address = core::ptr::from_ref(value);
    #[cfg(crosslane_device)]
    if size_of::<T>() > 0 {
        // SAFETY: the address is that of a live value.
        unsafe { crate::arch::prefetch(_address.addr()) };
    }
    #[cfg(all(not(crosslane_device), target_arch = "x86_64"))]
    // SAFETY: every x86-64 CPU has the instruction, which never faults and changes no memory.
    unsafe {
        core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}
