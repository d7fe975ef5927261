//! The GPU half of the kernel runtime.
//!
//! Comments of the form `// crosslane:...` in the inline PTX are read by `crosslane-build`.

mod dispatch;
pub mod entry;
pub mod fault;
mod math;
mod memory;
mod message;
pub mod print;
pub(crate) mod registers;
pub(crate) mod space;

use bytemuck::Pod;

/// Goes beside an instruction that threads have to reach together.
///
/// Rust cannot mark inline PTX as convergent, so LLVM would copy it into both arms of a branch on
/// the thread's number, and the assembler's code for such barriers can hang. This intrinsic is
/// convergent, which protects its whole block; `crosslane-build` then removes it.
#[inline(always)]
pub(crate) fn together() {
    unsafe extern "C" {
        #[link_name = "llvm.nvvm.bar.warp.sync"]
        safe fn sync_warp(mask: u32);
    }
    sync_warp(0);
}

/// Passes each 32-bit word of `value` through `exchange`.
#[inline(always)]
pub(crate) fn word_by_word<T: Pod>(mut value: T, exchange: impl Fn(u32) -> u32) -> T {
    for part in bytemuck::bytes_of_mut(&mut value).chunks_mut(4) {
        let mut word = [0; 4];
        word[..part.len()].copy_from_slice(part);
        together();
        let word = exchange(u32::from_le_bytes(word)).to_le_bytes();
        part.copy_from_slice(&word[..part.len()]);
    }
    value
}
