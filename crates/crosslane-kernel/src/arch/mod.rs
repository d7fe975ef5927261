//! Every operation that a GPU has and Rust lacks.
//!
//! Each is a call of an undefined function named `crosslane.*`. The device compiler knows what each
//! may do to memory, and which of them the threads of a block have to reach together. It defines them
//! for each target once the kernel is optimised.

pub mod approximate;
pub mod matrix;

use crosslane_abi::Control;

unsafe extern "C" {
    #[link_name = "crosslane.thread"]
    safe fn thread_along(axis: u32) -> u32;
    #[link_name = "crosslane.block"]
    safe fn block_along(axis: u32) -> u32;
    #[link_name = "crosslane.block_size"]
    safe fn block_size_along(axis: u32) -> u32;
    #[link_name = "crosslane.grid_size"]
    safe fn grid_size_along(axis: u32) -> u32;

    /// The start of the block's group memory.
    #[link_name = "crosslane.group_memory"]
    pub safe fn group_memory() -> *mut u8;
    /// Tells the compiler that the block uses group memory up to this offset.
    #[link_name = "crosslane.use_group_memory"]
    pub safe fn use_group_memory(end: usize);
    /// The start of the group memory whose size the launch has chosen.
    #[link_name = "crosslane.launch_memory"]
    pub safe fn launch_memory() -> *mut u8;
    #[link_name = "crosslane.global"]
    fn global_bytes(pointer: *mut u8) -> *mut u8;
    /// Like [`global`], for one of an anchor's addresses.
    #[link_name = "crosslane.anchored"]
    pub fn anchored(pointer: *mut u8) -> *mut u8;

    /// The index of the thread's item if the grid has the shape of the range, and else `u64::MAX`.
    /// Only a kernel that can panic has it.
    #[link_name = "crosslane.shaped_item"]
    pub safe fn shaped_item() -> u64;
    /// Whether the kernel is a `#[kernel(fast_math)]`. The compiler makes it a constant.
    #[link_name = "crosslane.is_fast_math"]
    pub safe fn is_fast_math() -> bool;

    /// Whether the target is CUDA. The compiler makes it a constant before it optimises.
    #[link_name = "crosslane.is_cuda"]
    pub safe fn is_cuda() -> bool;
    /// Whether the host reads a kernel's printed text while the kernel runs.
    #[link_name = "crosslane.host_is_reading"]
    pub safe fn host_is_reading() -> bool;

    /// Whether the host may be stuck in the driver until the kernel ends, and so be unable to stop it.
    #[link_name = "crosslane.may_block_host"]
    pub safe fn may_block_host() -> bool;

    /// The control block of the launch's stream.
    #[link_name = "crosslane.control"]
    pub safe fn control() -> *mut Control;
    /// The launch's ticket: its sequence number on its stream.
    #[link_name = "crosslane.ticket"]
    pub safe fn ticket() -> u64;
    /// Tells the compiler that the kernel prints.
    #[link_name = "crosslane.prints"]
    pub safe fn note_print();

    /// Waits for the block's live threads, all of which have to make the call.
    #[link_name = "crosslane.barrier"]
    pub fn barrier();
    /// Like [`barrier`], for a block of `threads` threads. If one of them has panicked, the others
    /// exit.
    #[link_name = "crosslane.group_barrier"]
    pub fn group_barrier(threads: u32);
    /// Like [`group_barrier`] if the kernel can panic, and otherwise nothing.
    #[link_name = "crosslane.group_panic_barrier"]
    pub fn group_panic_barrier(threads: u32);
    /// Waits for the warp's live threads in `mask`, all of which have to make the call.
    #[link_name = "crosslane.warp_barrier"]
    pub fn warp_barrier(mask: u32);
    /// Like [`warp_barrier`], but if a thread in `mask` has panicked, the others exit.
    #[link_name = "crosslane.group_warp_barrier"]
    pub fn group_warp_barrier(mask: u32);

    /// Four Relaxed stores at device scope, to 16 aligned bytes of global memory.
    #[link_name = "crosslane.store_vector"]
    pub fn store_vector(to: *mut u32, a: u32, b: u32, c: u32, d: u32);

    /// Starts to fetch the 128 bytes around an address of a live value into the L2 cache.
    #[link_name = "crosslane.prefetch"]
    pub fn prefetch(address: usize);

    // The live threads in `mask` all have to make each of these calls.
    /// The lanes in `mask` that have the same `byte`.
    #[link_name = "crosslane.match_byte"]
    pub fn match_byte(mask: u32, byte: u32) -> u32;
    #[link_name = "crosslane.shuffle"]
    pub fn shuffle(mask: u32, word: u32, lane: u32) -> u32;
    #[link_name = "crosslane.shuffle_up"]
    pub fn shuffle_up(mask: u32, word: u32, distance: u32) -> u32;
    #[link_name = "crosslane.shuffle_down"]
    pub fn shuffle_down(mask: u32, word: u32, distance: u32) -> u32;
    #[link_name = "crosslane.shuffle_xor"]
    pub fn shuffle_xor(mask: u32, word: u32, bits: u32) -> u32;
    #[link_name = "crosslane.ballot"]
    pub fn ballot(mask: u32, vote: u32) -> u32;

    // `access`, `reach` and `order` are values of the enums in `crosslane_abi::operation`, and the
    // first two have to be constants. Only a compare-and-exchange uses `new`.
    #[link_name = "crosslane.atomic32"]
    pub fn atomic32(access: u32, reach: u32, order: u32, at: *mut u32, value: u32, new: u32)
    -> u32;
    #[link_name = "crosslane.atomic64"]
    pub fn atomic64(access: u32, reach: u32, order: u32, at: *mut u64, value: u64, new: u64)
    -> u64;
    #[link_name = "crosslane.fence"]
    pub safe fn fence(reach: u32, order: u32);

    /// Nanoseconds, on a clock that all multiprocessors share.
    #[link_name = "crosslane.clock"]
    pub safe fn clock() -> u64;
    #[link_name = "crosslane.sleep"]
    pub safe fn sleep(nanoseconds: u32);
    /// Ends the thread. Barriers and shuffles do not wait for a thread that has exited.
    #[link_name = "crosslane.exit"]
    pub safe fn exit() -> !;

    /// Panics with the `str` at `text`. The compiler turns each call into one of the functions in
    /// `report::fault`.
    #[link_name = "crosslane.panic_with_text"]
    pub fn panic_with_text(place: u64, text: *const u8, len: usize) -> !;
    /// Like [`panic_with_text`], for the two words of a `fmt::Arguments`.
    #[cfg(crosslane_known_fmt)]
    #[link_name = "crosslane.panic_with_template"]
    pub fn panic_with_template(place: u64, template: *const u8, arguments: *const u8) -> !;
}

/// The thread's index in its block.
#[inline(always)]
pub fn thread() -> [u32; 3] {
    [thread_along(0), thread_along(1), thread_along(2)]
}

/// The block's index in the grid.
#[inline(always)]
pub fn block() -> [u32; 3] {
    [block_along(0), block_along(1), block_along(2)]
}

#[inline(always)]
pub fn block_size() -> [u32; 3] {
    [block_size_along(0), block_size_along(1), block_size_along(2)]
}

#[inline(always)]
pub fn grid_size() -> [u32; 3] {
    [grid_size_along(0), grid_size_along(1), grid_size_along(2)]
}

/// Returns `pointer`, marked so that accesses through it use the instructions for global memory.
///
/// # Safety
/// `pointer` is [`control`], or one of the addresses in that block.
#[inline(always)]
pub unsafe fn global<T>(pointer: *mut T) -> *mut T {
    // SAFETY: the caller guarantees that the address is in the global address space.
    unsafe { global_bytes(pointer.cast()).cast() }
}
