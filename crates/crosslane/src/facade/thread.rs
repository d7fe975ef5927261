//! The runtime's own threads.

use std::cell::Cell;

/// The stack of a CPU kernel, which keeps group memory and per-item values there. Only the pages
/// that a kernel touches take memory.
pub(crate) const STACK_BYTES: usize = 256 << 20;

thread_local! {
    /// The thread's number in its pool, or zero on the program's own threads.
    static NUMBER: Cell<usize> = const { Cell::new(0) };
}

/// Starts one of the runtime's threads. `number` is not zero.
pub(crate) fn spawn(number: usize, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let thread = std::thread::Builder::new().name("crosslane".into()).stack_size(STACK_BYTES);
    let work = move || {
        NUMBER.set(number);
        work();
    };
    thread.spawn(work).map(drop)
}

#[inline]
pub(crate) fn thread_number() -> usize {
    NUMBER.get()
}

#[inline]
pub(crate) fn is_runtime_thread() -> bool {
    thread_number() != 0
}
