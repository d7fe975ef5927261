//! Hints that start to move a cache line from another core. Any address will do.

macro_rules! hints {
    ($($(#[$doc:meta])* $name:ident $instruction:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name<T>(address: *const T, bytes_ahead: usize) {
            let _line = address.wrapping_byte_add(bytes_ahead);
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a prefetch is a hint, whatever the address.
            unsafe {
                std::arch::asm!(concat!($instruction, " [{}]"), in(reg) _line, options(nostack, readonly, preserves_flags));
            }
        }
    )*};
}

hints! {
    will_read "prefetcht0";
    /// The thread's next lock would otherwise wait for the line.
    will_write "prefetchw";
}
