//! The GPU-only level, for porting CUDA kernels as they are.
//!
//! These functions belong in a `#[kernel(gpu)] unsafe fn`. They exist on the host so that such a
//! kernel is type-checked there, and panic if they are called.

/// Inline PTX, with the syntax of [`core::arch::asm!`] and the register classes `reg16`,
/// `reg32` and `reg64`.
#[cfg(target_os = "cuda")]
#[doc(hidden)]
#[macro_export]
macro_rules! __ptx {
    ($($tokens:tt)*) => { ::core::arch::asm!($($tokens)*) };
}

/// Inline PTX, with the syntax of [`core::arch::asm!`] and the register classes `reg16`,
/// `reg32` and `reg64`.
#[cfg(not(target_os = "cuda"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __ptx {
    ($($tokens:tt)*) => {
        $crate::gpu::not_on_cpu()
    };
}

#[doc(inline)]
pub use crate::__ptx as ptx;

/// # Safety
/// None; it is `unsafe` so that `ptx!` needs the same `unsafe` block on both sides.
#[doc(hidden)]
#[track_caller]
pub unsafe fn not_on_cpu() -> ! {
    panic!("`crosslane::gpu` is for `#[kernel(gpu)]` kernels, and does not run on a CPU")
}

/// Defines each function with its body on the GPU and a panic on the host.
macro_rules! gpu_only {
    ($($(#[$doc:meta])* [$($signature:tt)*] $body:block)*) => {$(
        $(#[$doc])*
        #[cfg(target_os = "cuda")]
        #[inline(always)]
        $($signature)* $body

        $(#[$doc])*
        #[cfg(not(target_os = "cuda"))]
        #[track_caller]
        #[allow(unused_variables)]
        $($signature)* {
            // SAFETY: it has no precondition.
            unsafe { not_on_cpu() }
        }
    )*};
}

macro_rules! shuffles {
    ($($(#[$doc:meta])* $name:ident $mode:literal $clamp:literal;)*) => {$(
        gpu_only! {
            $(#[$doc])*
            ///
            /// # Safety
            /// Every live thread in `mask`, the caller among them, makes the same call.
            [pub unsafe fn $name<T: bytemuck::Pod>(mask: u32, value: T, by: u32) -> T] {
                crate::device::word_by_word(value, |mut word| {
                    // SAFETY: the caller keeps the instruction's rule.
                    unsafe {
                        ptx!(
                            concat!("shfl.sync.", $mode, ".b32 {0}, {0}, {1}, ", $clamp, ", {2};"),
                            inout(reg32) word, in(reg32) by, in(reg32) mask,
                            options(nomem, nostack),
                        );
                    }
                    word
                })
            }
        }
    )*};
}

shuffles! {
    /// `__shfl_sync`: the value held by lane `by`.
    shuffle "idx" 31;
    /// `__shfl_up_sync`: the value held `by` lanes below, or the caller's own.
    shuffle_up "up" 0;
    /// `__shfl_down_sync`: the value held `by` lanes above, or the caller's own.
    shuffle_down "down" 31;
    /// `__shfl_xor_sync`: the value held by the lane whose number differs in the bits of `by`.
    shuffle_xor "bfly" 31;
}

gpu_only! {
    /// `threadIdx`, as `[x, y, z]`.
    ///
    /// # Safety
    /// The code between a group kernel's phases does not call it: that has to be the same in
    /// every thread.
    [pub unsafe fn thread_index() -> [u32; 3]] { crate::device::registers::tid() }

    /// `blockIdx`, as `[x, y, z]`.
    [pub fn block_index() -> [u32; 3]] { crate::device::registers::ctaid() }

    /// `blockDim`, as `[x, y, z]`.
    [pub fn block_size() -> [u32; 3]] { crate::device::registers::ntid() }

    /// `gridDim`, as `[x, y, z]`.
    [pub fn grid_size() -> [u32; 3]] { crate::device::registers::nctaid() }

    /// `extern __shared__`: the bytes that the launch asked for, aligned to 16.
    [pub fn shared_memory<T>() -> *mut T] { crate::device::space::group_memory().cast() }

    /// `__syncthreads`. A thread that has returned or panicked counts as arrived.
    ///
    /// # Safety
    /// Every live thread of the block makes the call.
    [pub unsafe fn barrier()] {
        crate::device::together();
        // SAFETY: the caller keeps the instruction's rule.
        unsafe { ptx!("barrier.sync 0;", options(nostack)) }
    }

    /// `__syncwarp`.
    ///
    /// # Safety
    /// Every live thread in `mask`, the caller among them, makes the same call.
    [pub unsafe fn warp_barrier(mask: u32)] {
        crate::device::together();
        // SAFETY: the caller keeps the instruction's rule.
        unsafe { ptx!("bar.warp.sync {};", in(reg32) mask, options(nostack)) }
    }

    /// `__ballot_sync`: a bit for each lane of `mask` whose `vote` is true.
    ///
    /// # Safety
    /// Every live thread in `mask`, the caller among them, makes the same call.
    [pub unsafe fn ballot(mask: u32, vote: bool) -> u32] {
        let votes;
        crate::device::together();
        // SAFETY: the caller keeps the instruction's rule.
        unsafe {
            ptx!(
                "{{ .reg .pred p; setp.ne.u32 p, {}, 0; vote.sync.ballot.b32 {}, p, {}; }}",
                in(reg32) u32::from(vote), out(reg32) votes, in(reg32) mask,
                options(nomem, nostack),
            );
        }
        votes
    }
}
