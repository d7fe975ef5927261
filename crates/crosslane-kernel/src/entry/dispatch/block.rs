//! How a dispatcher block calls kernels.

use super::Job;
use crate::arch;
use crate::arch::dispatcher::{address, barrier, call_block, call_solo, load32, store4};
use crosslane_abi::resident::RecordFlags;
use crosslane_abi::resident::{Meta, PLACE, THREADS};

/// A barrier at which all threads exit if one of the block's has exited in a panic.
#[inline(always)]
pub fn barrier_or_exit() {
    if barrier(true) != THREADS as u32 {
        arch::exit();
    }
}

/// Stores the block index, block size and grid size that the called kernel will see.
///
/// All calling threads store the same words, after a barrier that ended the last kernel's reads.
#[inline(always)]
pub fn set_geometry(block: u32, meta: Meta) {
    store4(PLACE, block, meta.threads(), meta.blocks());
}

/// The flags, size and kernel number of the record at an [`address`]: the low half of its [`Meta`].
#[inline(always)]
pub fn read_low_meta(record: u32) -> Meta {
    Meta(load32(record).into())
}

/// # Safety
/// `record` is the [`address`] of a valid launch of a solo kernel, which no other call runs.
#[inline(always)]
pub unsafe fn run_solo(record: u32, meta: Meta) {
    // SAFETY: the caller guarantees a valid launch, of which this part runs only here.
    unsafe { call_solo(meta.kernel(), record) };
}

/// # Safety
/// The job is a valid launch, and no other call runs its block `block`. All threads make the call.
#[inline(always)]
pub unsafe fn run(Job { record, meta, .. }: Job, block: u32) {
    set_geometry(block, meta);
    if arch::thread()[0] < meta.threads() {
        // SAFETY: the caller guarantees a valid launch, of which this part runs only here.
        unsafe { call_block(meta.kernel(), address(record)) };
    }
    // Warps that the kernel does not need take part in each of its barriers, voting false. The
    // kernel's threads vote true there, so a count of zero means that they have all returned.
    while barrier(false) != 0 {}
    if meta.has(RecordFlags::REPORTS) {
        barrier_or_exit();
    }
}
