//! A dispatcher block's shared memory and barriers, and its calls of kernels.

#![allow(asm_sub_register, reason = "the templates are PTX, not the host's assembly")]

use super::Job;
use crate::arch;
use crosslane_abi::Control;
use crosslane_abi::resident::{Meta, PLACE, THREADS};

/// Inline PTX, whose operands get the registers that suit their types.
macro_rules! ptx {
    ($($tokens:tt)*) => { core::arch::asm!("crosslane-ptx", $($tokens)*) };
}

unsafe extern "C" {
    /// The address of the block's own shared memory, within that address space.
    #[link_name = "crosslane.dispatcher_memory"]
    safe fn memory() -> u32;
    /// Leaves a command's identity where its kernel finds it. Every thread stores the same words.
    #[link_name = "crosslane.set_context"]
    pub safe fn set_context(control: *mut Control, ticket: u64);
    // The compiler defines each of these as a switch over the kernels of that kind.
    #[link_name = "crosslane.call_solo"]
    fn call_solo(kernel: u32, record: u32);
    #[link_name = "crosslane.call_block"]
    fn call_block(kernel: u32, record: u32);
}

#[inline(always)]
pub fn address(offset: u32) -> u32 {
    memory() + offset
}

macro_rules! accessors {
    ($($read:ident $write:ident $type:ident;)*) => {$(
        #[inline(always)]
        pub fn $read(offset: u32) -> $type {
            let value;
            // SAFETY: callers use the offsets above, with barriers between writes and reads.
            unsafe {
                ptx!(concat!("ld.shared.", stringify!($type), " {}, [{}];"), out(reg) value, in(reg) address(offset), options(nostack));
            }
            value
        }

        #[inline(always)]
        pub fn $write(offset: u32, value: $type) {
            // SAFETY: as above.
            unsafe {
                ptx!(concat!("st.shared.", stringify!($type), " [{}], {};"), in(reg) address(offset), in(reg) value, options(nostack));
            }
        }
    )*};
}

accessors! {
    read32 write32 u32;
    read64 write64 u64;
}

#[inline(always)]
pub fn lower(offset: u32, value: u32) {
    // SAFETY: as for the accessors. Relaxed: a barrier follows.
    unsafe {
        ptx!("red.shared.min.u32 [{}], {};", in(reg) address(offset), in(reg) value, options(nostack))
    };
}

/// Waits for the block's live threads, and counts their votes.
#[inline(always)]
pub fn barrier(vote: bool) -> u32 {
    let count;
    // SAFETY: whole warps come here, or to a kernel's barrier of the same kind.
    unsafe {
        ptx!(
            "{{ .reg .pred p; setp.ne.u32 p, {}, 0; barrier.red.popc.u32 {}, 0, p; }}",
            in(reg) u32::from(vote), out(reg) count, options(nostack),
        );
    }
    count
}

/// A barrier that ends the block if it has lost a thread to a panic.
#[inline(always)]
pub fn meet() {
    if barrier(true) != THREADS as u32 {
        arch::exit();
    }
}

#[inline(always)]
pub fn place(block: u32, meta: Meta) {
    // SAFETY: every thread stores the same words, after a barrier.
    unsafe {
        ptx!(
            "st.relaxed.cta.shared.v4.u32 [{0}], {{{1}, {2}, {3}, {3}}};",
            in(reg) address(PLACE), in(reg) block, in(reg) meta.threads(), in(reg) meta.blocks(),
            options(nostack),
        );
    }
}

/// The flags, size and kernel of the record at an [`address`].
#[inline(always)]
pub fn start_of(record: u32) -> Meta {
    let low: u32;
    // SAFETY: as for the accessors.
    unsafe { ptx!("ld.shared.u32 {}, [{}];", out(reg) low, in(reg) record, options(nostack)) };
    Meta(low.into())
}

/// # Safety
/// The record at that [`address`] is a valid launch of a solo kernel, and this is its one run.
#[inline(always)]
pub unsafe fn run_solo(record: u32, meta: Meta) {
    // SAFETY: passed on from the caller.
    unsafe { call_solo(meta.kernel(), record) };
}

/// # Safety
/// The job is a valid launch, and this is the one run of that block. All threads make the call.
#[inline(always)]
pub unsafe fn run(Job { record, meta, .. }: Job, block: u32) {
    place(block, meta);
    if arch::thread()[0] < meta.threads() {
        // SAFETY: passed on from the caller.
        unsafe { call_block(meta.kernel(), address(record)) };
    }
    // Spare warps join each of the kernel's barriers without a vote, until nobody has one.
    while barrier(false) != 0 {}
    if meta.has(Meta::REPORTS) {
        meet();
    }
}
