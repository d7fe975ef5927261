//! What the entry point generated for a kernel calls.

use super::{registers, space};
use crate::abi::{BLOCK, Header};
use core::arch::asm;

/// Names an entry point to `crosslane-build`.
#[doc(hidden)]
#[macro_export]
macro_rules! announce {
    ($name:literal, $line:expr, $file:expr, $layout:expr, $threads:expr, $width:expr) => {
        ::core::arch::asm!(
            ::core::concat!(
                "// crosslane:entry {} {} {} ", ::core::module_path!(), "::", $name, ":", $line,
                " ", $file
            ),
            const $layout, const $threads, const $width, options(nomem, nostack),
        )
    };
}

/// `IS_LINEAR` says that the grid and its blocks have one dimension.
#[inline(always)]
pub fn begin<const IS_LINEAR: bool>(header: &Header) {
    // SAFETY: a comment. Where the GPU can start a kernel before the last has finished, the host
    // turns it into the instruction that waits for that kernel and its writes.
    unsafe { asm!("//crosslane:overlap griddepcontrol.wait;", options(nostack)) };
    // SAFETY: likewise. It lets the next kernel get as far as that instruction.
    unsafe {
        asm!(
            "//crosslane:overlap {{ .reg .pred p; setp.ne.u32 p, {}, 0; @p griddepcontrol.launch_dependents; }}",
            in(reg32) (header.flags & Header::LET_NEXT_START) as u32, options(nomem, nostack),
        );
    }
    space::set_context(header.control, header.ticket);
    let ([x, ty, tz], [bx, by, bz]) = (registers::tid(), registers::ctaid());
    let is_first = x | bx == 0 && (IS_LINEAR || ty | tz | by | bz == 0);
    if is_first && header.flags & Header::REPORT_PREVIOUS != 0 {
        // SAFETY: `progress` is a live word that only the GPU writes. Relaxed, at system scope,
        // pairs with the Acquire in the stream's `poll`: the previous kernel's writes reached
        // GPU memory before this one started, and the host asks for this report only if that
        // kernel left no result in host memory.
        unsafe {
            asm!(
                "st.relaxed.sys.global.u64 [{}], {};",
                in(reg64) header.progress, in(reg64) header.ticket - 1, options(nomem, nostack),
            );
        }
    }
}

#[inline(always)]
pub fn end(header: &Header) {
    if header.flags & Header::REPORT_SELF != 0 {
        super::together();
        // SAFETY: the flag is the same in every thread, and `progress` is a live word that only
        // the GPU writes. Release, at system scope, pairs with the Acquire in the stream's
        // `poll`; the barrier extends it to the writes of the whole block.
        unsafe {
            asm!("barrier.sync 0; // crosslane:end", options(nostack));
            if registers::tid()[0] == 0 {
                asm!(
                    "st.release.sys.global.u64 [{}], {};",
                    in(reg64) header.progress, in(reg64) header.ticket, options(nostack),
                );
            }
        }
    }
}

#[inline(always)]
pub fn block() -> usize {
    registers::ctaid()[0] as usize
}

/// The thread's number in an element kernel's grid.
#[inline(always)]
pub fn thread() -> usize {
    block() * BLOCK + registers::tid()[0] as usize
}

#[inline(always)]
pub fn position<const D: usize>(index: usize, [width, height, _]: [usize; 3]) -> [usize; 3] {
    // A launch with an empty axis never reaches a device; `max` tells the optimiser so.
    let (width, height) = (width.max(1), height.max(1));
    match D {
        1 => [index, 0, 0],
        2 => [index % width, index / width, 0],
        _ => [index % width, index / width % height, index / width / height],
    }
}

/// Copies `W` elements with one access.
///
/// # Safety
/// `from` is readable and aligned to the size of the array, which is a power of two if `W > 1`.
#[inline(always)]
pub unsafe fn load_wide<T: Copy, const W: usize>(from: *const T) -> [T; W] {
    // SAFETY: passed on from the caller.
    unsafe {
        match size_of::<[T; W]>() {
            16 => core::mem::transmute_copy(&from.cast::<Aligned16>().read()),
            8 => core::mem::transmute_copy(&from.cast::<u64>().read()),
            4 => core::mem::transmute_copy(&from.cast::<u32>().read()),
            _ => from.cast::<[T; W]>().read(),
        }
    }
}

/// # Safety
/// As for [`load_wide`], and `to` is writable.
#[inline(always)]
pub unsafe fn store_wide<T: Copy, const W: usize>(to: *mut T, values: [T; W]) {
    // SAFETY: passed on from the caller.
    unsafe {
        match size_of::<[T; W]>() {
            16 => to.cast::<Aligned16>().write(core::mem::transmute_copy(&values)),
            8 => to.cast::<u64>().write(core::mem::transmute_copy(&values)),
            4 => to.cast::<u32>().write(core::mem::transmute_copy(&values)),
            _ => to.cast::<[T; W]>().write(values),
        }
    }
}

#[repr(C, align(16))]
#[derive(Clone, Copy)]
struct Aligned16([u32; 4]);
