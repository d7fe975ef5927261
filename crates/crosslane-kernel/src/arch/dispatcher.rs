//! The device operations that only the dispatcher uses: its blocks' own shared memory, a counting
//! barrier, and calls of kernels by number.
//!
//! The memory accesses are inline PTX, so they are not accesses of any Rust object. Their callers
//! pass the offsets that `crosslane_abi::resident` lays out, which are aligned and lie within
//! `SHARED_BYTES`, and put a barrier between one thread's write and another's read.

#![allow(asm_sub_register, reason = "the templates are PTX, not the host's assembly")]

use crosslane_abi::Control;
use crosslane_abi::operation::PTX_MARK;

/// Inline PTX, whose operands get the registers that suit their types.
macro_rules! ptx {
    ($($tokens:tt)*) => { core::arch::asm!("crosslane-ptx", $($tokens)*) };
}

// `asm!` takes only literals, so the macro above has to repeat the ABI's constant.
const _: () = assert!(matches!(PTX_MARK.as_bytes(), b"crosslane-ptx"));

unsafe extern "C" {
    /// The start of the block's own shared memory, as an address in the shared address space.
    #[link_name = "crosslane.dispatcher_memory"]
    safe fn memory() -> u32;
    /// Stores the values that [`control`](super::control) and [`ticket`](super::ticket) return in
    /// the next kernel called. All calling threads store the same words.
    #[link_name = "crosslane.set_context"]
    pub safe fn set_context(control: *mut Control, ticket: u64);
    /// Calls a one-thread kernel on the record at an [`address`]. The compiler defines this function
    /// as a switch over the kernels' numbers.
    #[link_name = "crosslane.call_solo"]
    pub fn call_solo(kernel: u32, record: u32);
    /// Like [`call_solo`], for one thread of a kernel whose blocks have several.
    #[link_name = "crosslane.call_block"]
    pub fn call_block(kernel: u32, record: u32);
}

/// Turns an offset in the block's own shared memory into an address in the shared address space.
#[inline(always)]
pub fn address(offset: u32) -> u32 {
    memory() + offset
}

macro_rules! accessors {
    ($($load:ident $read:ident $write:ident $type:ident;)*) => {$(
        /// Reads the word at an [`address`].
        #[inline(always)]
        pub fn $load(address: u32) -> $type {
            let value;
            // SAFETY: the word is in the block's own memory, as the module's header requires.
            unsafe {
                ptx!(concat!("ld.shared.", stringify!($type), " {}, [{}];"), out(reg) value, in(reg) address, options(nostack));
            }
            value
        }

        /// Reads the word at an offset.
        #[inline(always)]
        pub fn $read(offset: u32) -> $type {
            $load(address(offset))
        }

        /// Writes the word at an offset.
        #[inline(always)]
        pub fn $write(offset: u32, value: $type) {
            // SAFETY: the word is in the block's own memory, as the module's header requires.
            unsafe {
                ptx!(concat!("st.shared.", stringify!($type), " [{}], {};"), in(reg) address(offset), in(reg) value, options(nostack));
            }
        }
    )*};
}

accessors! {
    load32 read32 write32 u32;
    load64 read64 write64 u64;
}

/// Writes `[a, b, c, c]` at an offset with one instruction. The store is relaxed at block scope, so
/// several threads may store the same values together.
#[inline(always)]
pub fn store4(offset: u32, a: u32, b: u32, c: u32) {
    // SAFETY: the 16 bytes are in the block's own memory, as the module's header requires.
    unsafe {
        ptx!(
            "st.relaxed.cta.shared.v4.u32 [{0}], {{{1}, {2}, {3}, {3}}};",
            in(reg) address(offset), in(reg) a, in(reg) b, in(reg) c,
            options(nostack),
        );
    }
}

/// Atomically lowers the word at an offset to `value`. Relaxed: a barrier precedes any read of it.
#[inline(always)]
pub fn atomic_min(offset: u32, value: u32) {
    // SAFETY: the word is in the block's own memory, as the module's header requires.
    unsafe {
        ptx!("red.shared.min.u32 [{}], {};", in(reg) address(offset), in(reg) value, options(nostack))
    };
}

/// Waits for the block's live threads, and returns how many of them voted true.
///
/// The barrier is the aligned kind, so each warp converges before it. With `barrier.red`, on an H100 with
/// driver 580, helpers that had run two blocks of one command got a wrong count here and exited.
#[inline(always)]
pub fn barrier(vote: bool) -> u32 {
    let count;
    // SAFETY: the dispatcher calls this with whole warps, and the block's other warps reach either
    // this instruction or the same kind of barrier inside a kernel.
    unsafe {
        ptx!(
            "{{ .reg .pred p; setp.ne.u32 p, {}, 0; bar.red.popc.u32 {}, 0, p; }}",
            in(reg) u32::from(vote), out(reg) count, options(nostack),
        );
    }
    count
}
