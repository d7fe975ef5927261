//! Prefetch hints, which start to move a cache line from another core to this one. The address need
//! not be valid.

macro_rules! hints {
    ($($(#[$doc:meta])* $name:ident $instruction:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name<T>(address: *const T, bytes_ahead: usize) {
            let _line = address.wrapping_byte_add(bytes_ahead);
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a prefetch never faults and changes no memory, whatever the address.
            unsafe {
                std::arch::asm!(concat!($instruction, " [{}]"), in(reg) _line, options(nostack, readonly, preserves_flags));
            }
        }
    )*};
}

hints! {
    /// Prefetches, for reading, the line that is `bytes_ahead` bytes past `address`.
    will_read "prefetcht0";
    /// Prefetches that line for writing. After a store that misses the cache, the thread's next
    /// lock would otherwise stall until the line arrives.
    will_write "prefetchw";
}
