//! A dispatcher block's shared memory and barriers, and its calls of kernels.

use super::Job;
use crate::device::{registers, together};
use crate::resident::{Meta, THREADS};
use core::arch::asm;

/// Offsets in `crosslane_resident`, which `crosslane-build` declares. Kernels read their block's
/// number, size and count from its first 16 bytes, in place of the registers.
const PLACE: u32 = 0;
pub const SCRATCH: u32 = 16;
pub const PREFIX: u32 = 32;
pub const WINDOW: u32 = 48;
pub const WINDOW_WORDS: u32 = 2048;

#[inline(always)]
pub fn address(offset: u32) -> u32 {
    let base: u32;
    // SAFETY: it takes an address.
    unsafe {
        asm!("mov.u32 {}, crosslane_resident;", out(reg32) base, options(pure, nomem, nostack))
    };
    base + offset
}

macro_rules! accessors {
    ($($read:ident $write:ident $type:ident $register:ident;)*) => {$(
        #[inline(always)]
        pub fn $read(offset: u32) -> $type {
            let value;
            // SAFETY: callers use the offsets above, with barriers between writes and reads.
            unsafe {
                asm!(concat!("ld.shared.", stringify!($type), " {}, [{}];"), out($register) value, in(reg32) address(offset), options(nostack));
            }
            value
        }

        #[inline(always)]
        pub fn $write(offset: u32, value: $type) {
            // SAFETY: as above.
            unsafe {
                asm!(concat!("st.shared.", stringify!($type), " [{}], {};"), in(reg32) address(offset), in($register) value, options(nostack));
            }
        }
    )*};
}

accessors! {
    read32 write32 u32 reg32;
    read64 write64 u64 reg64;
}

#[inline(always)]
pub fn lower(offset: u32, value: u32) {
    // SAFETY: as for the accessors. Relaxed: a barrier follows.
    unsafe {
        asm!("red.shared.min.u32 [{}], {};", in(reg32) address(offset), in(reg32) value, options(nostack))
    };
}

/// Waits for the block's live threads, and counts their votes.
#[inline(always)]
pub fn barrier(vote: bool) -> u32 {
    let count;
    together();
    // SAFETY: whole warps come here, or to a kernel's barrier of the same kind.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.ne.u32 p, {}, 0; barrier.red.popc.u32 {}, 0, p; }}",
            in(reg32) u32::from(vote), out(reg32) count, options(nostack),
        );
    }
    count
}

/// A barrier that ends the block if it has lost a thread to a panic.
#[inline(always)]
pub fn meet() {
    if barrier(true) != THREADS as u32 {
        exit();
    }
}

#[inline(always)]
pub fn exit() -> ! {
    // SAFETY: barriers do not wait for a thread that has exited.
    unsafe { asm!("exit;", options(noreturn, nostack)) }
}

#[inline(always)]
pub fn now() -> u64 {
    let time;
    // SAFETY: it reads a register.
    unsafe { asm!("mov.u64 {}, %globaltimer;", out(reg64) time, options(nomem, nostack)) };
    time
}

#[inline(always)]
pub fn place(block: u32, meta: Meta) {
    // SAFETY: every thread stores the same words, after a barrier.
    unsafe {
        asm!(
            "st.relaxed.cta.shared.v4.u32 [{0}], {{{1}, {2}, {3}, {3}}};",
            in(reg32) address(PLACE), in(reg32) block, in(reg32) meta.threads(), in(reg32) meta.blocks(),
            options(nostack),
        );
    }
}

/// `crosslane-build` turns each comment into a switch over the kernels of that kind.
macro_rules! call {
    ($kind:literal, $record:expr, $meta:expr) => {
        asm!(concat!("// crosslane:call ", $kind, " {} {}"), in(reg32) $meta.kernel(), in(reg32) $record, options(nostack))
    };
}

/// The flags, size and kernel of the record at an [`address`].
#[inline(always)]
pub fn start_of(record: u32) -> Meta {
    let low: u32;
    // SAFETY: as for the accessors.
    unsafe { asm!("ld.shared.u32 {}, [{}];", out(reg32) low, in(reg32) record, options(nostack)) };
    Meta(low.into())
}

/// # Safety
/// The record at that [`address`] is a valid launch of a solo kernel, and this is its one run.
#[inline(always)]
pub unsafe fn run_solo(record: u32, meta: Meta) {
    // SAFETY: passed on from the caller.
    unsafe { call!("solo", record, meta) };
}

/// # Safety
/// The job is a valid launch, and this is the one run of that block. All threads make the call.
#[inline(always)]
pub unsafe fn run(Job { record, meta, .. }: Job, block: u32) {
    place(block, meta);
    if registers::tid()[0] < meta.threads() {
        // SAFETY: passed on from the caller.
        unsafe { call!("block", address(record), meta) };
    }
    // Spare warps join each of the kernel's barriers without a vote, until nobody has one.
    while barrier(false) != 0 {}
    if meta.has(Meta::REPORTS) {
        meet();
    }
}
