//! The order of events when the process ends.
//!
//! 1. The engine finishes the queued commands, for which the drivers still have to work.
//! 2. The runtime's threads are kept out of the drivers from then on.
//! 3. The drivers' own exit handlers shut them down.
//!
//! Exit handlers run last to first, and a driver may register more at any time. So [`register`] is
//! called again after each driver call that is known to do so. Step 1 also runs from a thread-local
//! destructor of the main thread, since those run before every exit handler.

#![cfg_attr(not(any(feature = "cuda", feature = "opencl")), allow(dead_code))]

use super::{contain, is_forked};
use crate::facade::{Spin, is_runtime_thread};
use parking_lot::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Once, OnceLock};
use std::time::Duration;

/// The engine's function that performs step 1.
static FINISH: OnceLock<fn()> = OnceLock::new();

/// The number of driver calls in progress on the runtime's threads. Step 2 sets the `EXITING` bit.
static CALLS: AtomicUsize = AtomicUsize::new(0);
const EXITING: usize = 1 << (usize::BITS - 1);

/// Whether step 2 has begun. [`delaying`] holds the lock.
static IS_OVER: Mutex<bool> = Mutex::new(false);

/// Runs a long driver call that no command waits for, unless the process is ending. Step 2 waits for it.
pub(crate) fn delaying<R>(call: impl FnOnce() -> R) -> Option<R> {
    let is_over = IS_OVER.lock();
    (!*is_over).then(call)
}

/// Makes `finish` step 1, and registers the exit handler.
pub(crate) fn finish_with(finish: fn()) {
    /// Runs step 1 when the main thread's thread-locals are destroyed.
    struct OnThreadExit;

    impl Drop for OnThreadExit {
        fn drop(&mut self) {
            finish_once();
            // A compiler that is running may have registered handlers that would come before ours.
            if !is_forked() {
                *IS_OVER.lock() = true;
            }
        }
    }

    thread_local!(static MAIN: OnThreadExit = const { OnThreadExit });

    FINISH.get_or_init(|| finish);
    register();
    #[cfg(target_os = "linux")]
    // SAFETY: both system calls take no arguments and have no preconditions.
    if unsafe { libc::gettid() == libc::getpid() } {
        let _ = MAIN.try_with(|_| ());
    }
}

/// Puts steps 1 and 2 before every exit handler that has been registered so far.
pub(crate) fn register() {
    extern "C" fn handler() {
        // A forked child inherits `CALLS`, but not the threads that would end those calls.
        if is_forked() {
            return;
        }
        finish_once();
        *IS_OVER.lock() = true;
        // Relaxed is enough against the `fetch_add` in `DriverCall::enter`: all updates of one
        // atomic are totally ordered, so each call is either counted here or sees `EXITING`. The
        // Acquire pairs with the Release in `DriverCall::drop`, so the counted calls have returned.
        CALLS.fetch_or(EXITING, Relaxed);
        Spin::new().until(Duration::from_secs(1), || CALLS.load(Acquire) == EXITING);
    }
    // SAFETY: `handler` does not unwind.
    unsafe { libc::atexit(handler) };
}

fn finish_once() {
    static ONCE: Once = Once::new();
    // A worker that calls `exit` would wait for itself, and a forked child has no workers.
    if let Some(finish) = FINISH.get().filter(|_| !is_runtime_thread() && !is_forked()) {
        ONCE.call_once(|| drop(contain(finish)));
    }
}

/// Marks a driver call in progress on one of the runtime's threads. Step 2 waits up to a second for
/// such calls to return.
pub(crate) struct DriverCall(());

impl DriverCall {
    /// Call before entering a driver. Returns `None` on the program's own threads. On one of the
    /// runtime's threads, blocks for ever once step 2 has begun.
    #[inline]
    pub fn enter() -> Option<Self> {
        if !is_runtime_thread() {
            return None;
        }
        // Relaxed: see the `fetch_or` in `register`.
        if CALLS.fetch_add(1, Relaxed) & EXITING != 0 {
            drop(Self(()));
            // The process is about to end, and an error now would be reported as a command's.
            loop {
                std::thread::park();
            }
        }
        Some(Self(()))
    }
}

impl Drop for DriverCall {
    fn drop(&mut self) {
        // Release pairs with the Acquire in the exit handler, which then lets the drivers shut
        // down.
        CALLS.fetch_sub(1, Release);
    }
}
