//! Panics on a GPU: the launch's first panicking thread records the panic in host memory, and every
//! panicking thread exits. A `trap` would end the CUDA context for the whole process.
//!
//! The panic handler here passes the message to one of `arch`'s undefined `panic_with_*` functions.
//! Where the device compiler can read the message from that call, it lists the message in the
//! manifest and calls [`fault_with_id`] with only its id and values. Any other call goes to
//! [`fault_with_text`] or [`fault_with_arguments`].
//!
//! A stream has a ring of [`IN_FLIGHT`] fault records, indexed by ticket. The thread that raises
//! the control block's `claimed` word to its launch's ticket is the only writer of that record. The
//! host reads the record after the launch.

use crate::arch::{self, panic_with_text};
use crate::atomic::{Atomic, Ordering, fence, scope};
use core::fmt::{self, Write};
use core::panic::{Location, PanicInfo};
use crosslane_abi::{Control, Fault, Header, IN_FLIGHT};

/// The id of a source location, which the device compiler stores directly after each `Location`.
#[inline(always)]
fn place(location: &Location<'_>) -> u64 {
    // SAFETY: only rustc makes a `Location`, and the device compiler appends this word to each one.
    unsafe { core::ptr::from_ref(location).add(1).cast::<u64>().read() }
}

/// Panics with `text` at the caller's location, without using `core::fmt`.
#[inline(always)]
#[track_caller]
pub fn panic_with(text: &str) -> ! {
    // SAFETY: the pointer and the length are those of a `str`.
    unsafe { panic_with_text(place(Location::caller()), text.as_ptr(), text.len()) }
}

/// The panic handler.
#[unsafe(export_name = "crosslane.instead.__rustc::rust_begin_unwind")]
fn handle(info: &PanicInfo<'_>) -> ! {
    let (place, message) = (info.location().map_or(0, place), info.message());
    if let Some(text) = message.as_str() {
        // SAFETY: the pointer and the length are those of a `str`.
        unsafe { panic_with_text(place, text.as_ptr(), text.len()) }
    }
    #[cfg(crosslane_known_fmt)]
    // SAFETY: the device compiler sets this `cfg` only after it has seen, with the same rustc, that
    // a message is a reference to `Arguments`, which is these two words.
    unsafe {
        let (template, arguments) = *core::mem::transmute_copy::<_, &(_, _)>(&message);
        arch::panic_with_template(place, template, arguments)
    }
    #[cfg(not(crosslane_known_fmt))]
    fault_with_arguments(place, format_args!("{message}"))
}

/// What `panic!("text")` calls before edition 2021.
#[unsafe(export_name = "crosslane.instead.std::panicking::begin_panic")]
#[track_caller]
fn begin_panic(text: &'static str) -> ! {
    panic_with(text)
}

/// Replaces the panic of debug builds' alignment check, whose own message would bring `core::fmt`
/// into most of their kernels.
#[unsafe(export_name = "crosslane.instead.core::panicking::panic_misaligned_pointer_dereference")]
#[track_caller]
fn misaligned(_required: usize, _found: usize) -> ! {
    panic_with("misaligned pointer dereference")
}

#[unsafe(export_name = "crosslane.instead.llvm.trap")]
extern "C" fn trap() -> ! {
    const TEXT: &str = "the kernel aborted";
    // SAFETY: the pointer and the length are those of a `str`.
    unsafe { panic_with_text(0, TEXT.as_ptr(), TEXT.len()) }
}

/// Panics with the manifest's message of this id, and the values to fill into it.
#[unsafe(export_name = "crosslane.fault")]
extern "C" fn fault_with_id(place: u64, message: u64, a: u64, b: u64, c: u64, d: u64) -> ! {
    #[cold]
    #[inline(never)]
    #[allow(clippy::too_many_arguments, reason = "an array would need a stack frame")]
    extern "C" fn record(
        control: *mut Control,
        ticket: u64,
        place: u64,
        message: u64,
        a: u64,
        b: u64,
        c: u64,
        d: u64,
    ) -> ! {
        if let Some(fault) = claim((control, ticket), place, message) {
            // SAFETY: `claim` made this thread the record's only writer.
            unsafe { (*fault).values = [a, b, c, d] };
        }
        publish_and_exit()
    }
    // The outer function is inlined, so an entry point can take the control block and the ticket
    // from its own parameters.
    record(arch::control(), arch::ticket(), place, message, a, b, c, d)
}

/// Panics with text that is not a constant.
///
/// # Safety
/// The pointer and the length are those of a `str`.
#[unsafe(export_name = "crosslane.fault_with_text")]
unsafe extern "C" fn fault_with_text(place: u64, text: *const u8, len: usize) -> ! {
    #[cold]
    #[inline(never)]
    fn record(launch: (*mut Control, u64), place: u64, text: &[u8]) -> ! {
        if let Some(fault) = claim(launch, place, 0) {
            Writer::new(fault).push(text);
        }
        publish_and_exit()
    }
    // SAFETY: the caller guarantees that the two words are the parts of a live value of this type.
    let text = unsafe { core::slice::from_raw_parts(text, len) };
    record((arch::control(), arch::ticket()), place, text)
}

/// # Safety
/// The pointers are the words of a live `fmt::Arguments`.
#[cfg(crosslane_known_fmt)]
#[unsafe(export_name = "crosslane.fault_with_template")]
unsafe extern "C" fn fault_with_template(
    place: u64,
    template: *const u8,
    arguments: *const u8,
) -> ! {
    type Words = (*const u8, *const u8);
    // SAFETY: the caller guarantees that the two words are the parts of a live value of this type.
    fault_with_arguments(place, unsafe {
        core::mem::transmute::<Words, fmt::Arguments>((template, arguments))
    })
}

/// Panics with a message that the kernel has to format itself.
#[cold]
#[inline(never)]
fn fault_with_arguments(place: u64, message: fmt::Arguments<'_>) -> ! {
    if let Some(fault) = claim((arch::control(), arch::ticket()), place, 0) {
        // A failing `Display` only shortens the message.
        let _ = Writer::new(fault).write_fmt(message);
    }
    publish_and_exit()
}

/// The stream's `claimed` word: the highest ticket of a launch that has panicked.
///
/// # Safety
/// `control` is a stream's control block in global memory, and outlives `'a`.
#[inline(always)]
pub unsafe fn claimed<'a>(control: *mut Control) -> &'a Atomic<u64> {
    // SAFETY: the caller keeps the block alive, and kernels access this word only through here.
    unsafe { Atomic::from_ptr(&raw mut (*arch::global(control)).claimed) }
}

/// If this is the launch's first panic, starts its record and returns it.
#[inline(always)]
fn claim((control, ticket): (*mut Control, u64), place: u64, message: u64) -> Option<*mut Fault> {
    // A graph's replay has one record for all its launches.
    let key = ticket.min(Header::IN_GRAPH);
    // SAFETY: the control block and its records are in global memory, and outlive the launch. Only
    // one thread raises `claimed` to this key, so the record has one writer, and the host reads it
    // after the launch. Relaxed: the update only chooses that writer.
    unsafe {
        if claimed(control).fetch_max(key, Ordering::Relaxed) >= key {
            return None;
        }
        let fault = arch::global((*arch::global(control)).faults).add(key as usize % IN_FLIGHT);
        ((*fault).ticket, (*fault).item) = (ticket, item());
        ((*fault).place, (*fault).message) = (place, message);
        Some(fault)
    }
}

/// The index of the thread's item. Unless the grid has the range's shape, that is the thread's number.
#[inline(always)]
fn item() -> u64 {
    if arch::shaped_item() != u64::MAX {
        return arch::shaped_item();
    }
    let flatten = |[x, y, z]: [u32; 3], [width, height, _]: [u32; 3]| {
        (u64::from(z) * u64::from(height) + u64::from(y)) * u64::from(width) + u64::from(x)
    };
    let [x, y, z] = arch::block_size();
    let block = flatten(arch::block(), arch::grid_size());
    block * u64::from(x * y * z) + flatten(arch::thread(), arch::block_size())
}

#[inline(always)]
fn publish_and_exit() -> ! {
    // Release, at system scope, pairs with the Acquire of the progress word in the stream's `poll`:
    // the record reaches the host before any later report of progress.
    fence::<scope::System>(Ordering::Release);
    arch::exit()
}

/// Writes the text of a record that this thread has claimed. It keeps the length in a register,
/// since reading host memory back is slow.
struct Writer {
    fault: *mut Fault,
    len: usize,
}

impl Writer {
    #[inline(always)]
    fn new(fault: *mut Fault) -> Self {
        let mut writer = Self { fault, len: 0 };
        writer.push(&[]);
        writer
    }

    #[inline(always)]
    fn push(&mut self, bytes: &[u8]) {
        for (at, &byte) in (self.len..Fault::TEXT_BYTES).zip(bytes) {
            // SAFETY: `at` is below `TEXT_BYTES`, and this thread is the record's only writer.
            unsafe { (&raw mut (*self.fault).text).cast::<u8>().add(at).write(byte) };
        }
        self.len += bytes.len();
        // SAFETY: `claim` made this thread the record's only writer.
        unsafe { (*self.fault).len = self.len as u64 };
    }
}

impl Write for Writer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}
