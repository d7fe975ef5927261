//! The GPU-only level, for porting CUDA kernels as they are.
//!
//! These functions belong in a `#[kernel(gpu)] unsafe fn`, or behind [`is_cuda`]. They exist on the
//! host so that such a kernel is type-checked there, and panic if they are called.

#[cfg(crosslane_device)]
use crate::arch;

/// Whether this code is running on a `cuda:N` device.
///
/// Both sides compile the same source with the same `cfg`s, so this is how a function chooses
/// between inline PTX and portable code. The optimiser removes the other branch.
#[inline(always)]
pub fn is_cuda() -> bool {
    #[cfg(crosslane_device)]
    return arch::is_cuda();
    #[cfg(not(crosslane_device))]
    false
}

/// # Safety
/// There is no condition. The function is `unsafe` so that `ptx!` needs an `unsafe` block in the
/// host's compile, as it does in the device's.
#[doc(hidden)]
#[track_caller]
pub unsafe fn not_on_cpu<T>() -> T {
    panic!("`crosslane::gpu` is for `#[kernel(gpu)]` kernels, and does not run on a CPU")
}

/// Passes each 32-bit word of `value` through `exchange`.
#[cfg(crosslane_device)]
#[inline(always)]
fn word_by_word<T: bytemuck::Pod>(mut value: T, exchange: impl Fn(u32) -> u32) -> T {
    for part in bytemuck::bytes_of_mut(&mut value).chunks_mut(4) {
        let mut word = [0; 4];
        word[..part.len()].copy_from_slice(part);
        let word = exchange(u32::from_le_bytes(word)).to_le_bytes();
        part.copy_from_slice(&word[..part.len()]);
    }
    value
}

/// Defines each function with its body on the GPU and a panic on the host.
macro_rules! gpu_only {
    ($($(#[$doc:meta])* [$($signature:tt)*] $body:block)*) => {$(
        $(#[$doc])*
        #[cfg(crosslane_device)]
        #[inline(always)]
        $($signature)* $body

        $(#[$doc])*
        #[cfg(not(crosslane_device))]
        #[track_caller]
        #[allow(unused_variables)]
        $($signature)* {
            // SAFETY: `not_on_cpu` has no precondition.
            unsafe { not_on_cpu() }
        }
    )*};
}

macro_rules! shuffles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        gpu_only! {
            $(#[$doc])*
            ///
            /// # Safety
            /// Every live thread in `mask`, the caller among them, makes the same call.
            [pub unsafe fn $name<T: bytemuck::Pod>(mask: u32, value: T, by: u32) -> T] {
                // SAFETY: the caller guarantees that all the threads concerned make this call.
                word_by_word(value, |word| unsafe { arch::$name(mask, word, by) })
            }
        }
    )*};
}

shuffles! {
    /// `__shfl_sync`: the value held by lane `by`.
    shuffle;
    /// `__shfl_up_sync`: the value held `by` lanes below, or the caller's own.
    shuffle_up;
    /// `__shfl_down_sync`: the value held `by` lanes above, or the caller's own.
    shuffle_down;
    /// `__shfl_xor_sync`: the value held by the lane whose number differs in the bits of `by`.
    shuffle_xor;
}

gpu_only! {
    /// `threadIdx`, as `[x, y, z]`.
    ///
    /// # Safety
    /// The code between a group kernel's phases must not call this function, since that code has to
    /// compute the same values in every thread.
    [pub unsafe fn thread_index() -> [u32; 3]] { arch::thread() }

    /// `blockIdx`, as `[x, y, z]`.
    [pub fn block_index() -> [u32; 3]] { arch::block() }

    /// `blockDim`, as `[x, y, z]`.
    [pub fn block_size() -> [u32; 3]] { arch::block_size() }

    /// `gridDim`, as `[x, y, z]`.
    [pub fn grid_size() -> [u32; 3]] { arch::grid_size() }

    /// `extern __shared__`: the bytes that the launch asked for, aligned to 16.
    [pub fn shared_memory<T>() -> *mut T] { arch::group_memory().cast() }

    /// `__syncthreads`. A thread that has returned or panicked counts as arrived.
    ///
    /// # Safety
    /// Every live thread of the block makes the call.
    [pub unsafe fn barrier()] {
        // SAFETY: the caller guarantees that all the threads concerned make this call.
        unsafe { arch::barrier() }
    }

    /// `__syncwarp`.
    ///
    /// # Safety
    /// Every live thread in `mask`, the caller among them, makes the same call.
    [pub unsafe fn warp_barrier(mask: u32)] {
        // SAFETY: the caller guarantees that all the threads concerned make this call.
        unsafe { arch::warp_barrier(mask) }
    }

    /// `__ballot_sync`: a bit for each lane of `mask` whose `vote` is true.
    ///
    /// # Safety
    /// Every live thread in `mask`, the caller among them, makes the same call.
    [pub unsafe fn ballot(mask: u32, vote: bool) -> u32] {
        // SAFETY: the caller guarantees that all the threads concerned make this call.
        unsafe { arch::ballot(mask, vote.into()) }
    }
}
