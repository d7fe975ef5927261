//! Locks, atomics, spinning and threads.
//!
//! `tests/loom` compiles the layers up to the engine against its own version of this module, so the
//! code that it checks is the code that ships. State that takes part in a checked protocol has to
//! use these types.

mod lock;
mod thread;

pub(crate) use crosslane_kernel::sync::spin::{Spin, pause};
pub(crate) use lock::{QuickGuard, QuickLock};
pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};
pub(crate) use std::sync::atomic::{AtomicU8, AtomicU64, fence};
pub(crate) use thread::{STACK_BYTES, is_runtime_thread, spawn, thread_number};

/// Values that are kept in a `static` for their next user. Loom's cannot outlive one execution, so
/// its version keeps none.
pub(crate) struct Spare<T>(Mutex<Vec<T>>);

impl<T> Spare<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn take(&self) -> Option<T> {
        self.0.lock().pop()
    }

    pub fn give(&self, value: T) {
        self.0.lock().push(value);
    }
}
