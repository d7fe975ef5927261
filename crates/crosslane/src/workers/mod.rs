//! A device's threads.

pub(crate) mod cache;
mod contain;
mod crew;
mod fork;
mod lock;
mod pool;
mod spin;
mod stack;
mod team;

pub(crate) use contain::{abandon, contain, is_abandoning};
pub(crate) use fork::{is_forked, refuse_if_forked, watch_forks};
pub(crate) use lock::{QuickGuard, QuickLock};
pub(crate) use pool::{Job, Workers};
pub(crate) use spin::{Spin, pause};
pub(crate) use stack::on_kernel_stack;
pub(crate) use team::Team;

use std::cell::Cell;

thread_local! {
    /// Zero on the program's own threads.
    static NUMBER: Cell<usize> = const { Cell::new(0) };
}

/// Starts one of the runtime's threads. `number` is not zero.
pub(crate) fn spawn(number: usize, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let thread = std::thread::Builder::new().name("crosslane".into()).stack_size(stack::BYTES);
    let work = move || {
        NUMBER.set(number);
        work();
    };
    thread.spawn(work).map(drop)
}

#[inline]
pub(crate) fn is_runtime_thread() -> bool {
    NUMBER.get() != 0
}
