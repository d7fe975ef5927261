//! Panics: the first thread records one in host memory, and every panicking thread exits.
//!
//! `trap` would end the CUDA context for the whole process. The handler itself formats nothing,
//! because `core::fmt` would raise the register count of every kernel with a bounds check.

use super::{message, registers, space};
use crate::abi::{Fault, Header, IN_FLIGHT, Text};
use crate::atomic::{Atomic, Ordering, fence, scope};
use core::arch::asm;
use core::fmt;
use core::panic::{Location, PanicInfo};

#[panic_handler]
fn handle(info: &PanicInfo<'_>) -> ! {
    if let Some(mut text) = claim(info.location()) {
        message::write(&info.message(), &mut |bytes| text.push(bytes));
    }
    leave()
}

/// The target of the `panic!` and `assert!` that kernels see: a literal message costs what
/// `core`'s does, and any other is formatted in full.
#[inline(always)]
#[track_caller]
pub const fn panic(message: fmt::Arguments<'_>) -> ! {
    const fn compiling(message: fmt::Arguments<'_>, _: &Location<'_>) -> ! {
        match message.as_str() {
            Some(text) => core::panic!("{}", text),
            None => core::panic!(),
        }
    }
    #[inline(always)]
    fn running(message: fmt::Arguments<'_>, location: &Location<'_>) -> ! {
        match message.as_str() {
            Some(text) => literal(text, location),
            None => formatted(message, location),
        }
    }
    core::intrinsics::const_eval_select((message, Location::caller()), compiling, running)
}

#[cold]
#[inline(never)]
pub(crate) fn literal(message: &str, location: &Location<'_>) -> ! {
    if let Some(mut text) = claim(Some(location)) {
        text.push(message.as_bytes());
    }
    leave()
}

#[cold]
#[inline(never)]
fn formatted(message: fmt::Arguments<'_>, location: &Location<'_>) -> ! {
    if let Some(mut text) = claim(Some(location)) {
        // A failing `Display` only shortens the message.
        let _ = fmt::write(&mut text, message);
    }
    leave()
}

/// If this is the launch's first panic, records where it is and returns the place for its message.
#[inline(always)]
fn claim(location: Option<&Location<'_>>) -> Option<impl Record> {
    let (control, ticket) = space::context();
    // A replay has one record for all its launches.
    let key = ticket.min(Header::IN_GRAPH);
    // SAFETY: the control block and its records outlive the launch. One thread raises `claimed`
    // to this ticket (Relaxed: it only elects), and the host reads the record after the launch.
    unsafe {
        let claimed = Atomic::<u64>::from_ptr(&raw mut (*control).claimed);
        if claimed.fetch_max(key, Ordering::Relaxed) >= key {
            return None;
        }
        let fault: *mut Fault = (*control).faults.add(key as usize % IN_FLIGHT);
        (*fault).item = registers::linear_thread();
        (*fault).line = location.map_or(0, Location::line);
        (*fault).column = location.map_or(0, Location::column);
        let mut file = Writer::new(&raw mut (*fault).file);
        let name = location.map_or("", Location::file).as_bytes();
        // The end of a long path says more than its start.
        let skip = name.len().saturating_sub(size_of_val(&(*fault).file.bytes));
        file.push(name.get_unchecked(skip..));
        (*fault).ticket = ticket;
        Some(Writer::new(&raw mut (*fault).message))
    }
}

#[inline(always)]
fn leave() -> ! {
    // Release, at system scope: the record reaches the host before any later report of progress,
    // which the stream's `poll` reads with Acquire.
    fence::<scope::System>(Ordering::Release);
    // SAFETY: barriers and shuffles do not wait for a thread that has exited.
    unsafe { asm!("exit;", options(noreturn, nostack)) }
}

trait Record: fmt::Write {
    fn push(&mut self, bytes: &[u8]);
}

/// Keeps the length in a register, since reading host memory back is slow.
struct Writer<const N: usize> {
    text: *mut Text<N>,
    len: usize,
}

impl<const N: usize> Writer<N> {
    /// # Safety
    /// Only this thread uses `text` until the launch ends.
    #[inline(always)]
    unsafe fn new(text: *mut Text<N>) -> Self {
        // SAFETY: passed on from the caller.
        unsafe { (*text).len = 0 };
        Self { text, len: 0 }
    }
}

impl<const N: usize> Record for Writer<N> {
    #[inline(always)]
    fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            // SAFETY: in bounds, in a record that is this thread's. The empty statement stops
            // unrolling, which would cost registers.
            unsafe {
                if self.len < N {
                    (*self.text).bytes[self.len] = byte;
                }
                asm!(".pragma \"nounroll\";", options(nostack));
            }
            self.len += 1;
        }
        // SAFETY: the record is this thread's.
        unsafe { (*self.text).len = self.len as u32 };
    }
}

impl<const N: usize> fmt::Write for Writer<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! device_panic {
    () => { ::core::panic!() };
    ($($message:tt)+) => { $crate::device::fault::panic(::core::format_args!($($message)+)) };
}

#[doc(hidden)]
#[macro_export]
macro_rules! device_assert {
    ($condition:expr $(,)?) => { ::core::assert!($condition) };
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            $crate::device_panic!($($message)+)
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! device_compare {
    ($op:tt, $left:expr, $right:expr $(,)?) => {
        $crate::device_compare!(@ $op, $left, $right, "")
    };
    ($op:tt, $left:expr, $right:expr, $($message:tt)+) => {
        $crate::device_compare!(
            @ $op, $left, $right, ::core::format_args!(": {}", ::core::format_args!($($message)+))
        )
    };
    (@ $op:tt, $left:expr, $right:expr, $note:expr) => {
        match (&$left, &$right) {
            (left, right) => {
                if !(*left $op *right) {
                    $crate::device_panic!(
                        "assertion `left {} right` failed{}\n  left: {:?}\n right: {:?}",
                        ::core::stringify!($op), $note, left, right
                    )
                }
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! device_assert_eq {
    ($($tokens:tt)+) => { $crate::device_compare!(==, $($tokens)+) };
}

#[doc(hidden)]
#[macro_export]
macro_rules! device_assert_ne {
    ($($tokens:tt)+) => { $crate::device_compare!(!=, $($tokens)+) };
}
