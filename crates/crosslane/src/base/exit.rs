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
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Once, OnceLock};
use std::time::Duration;

/// Step 1.
static FINISH: OnceLock<fn()> = OnceLock::new();

/// The driver calls that are under way on the runtime's threads, plus `EXITING` from step 2 on.
static CALLS: AtomicUsize = AtomicUsize::new(0);
const EXITING: usize = 1 << (usize::BITS - 1);

/// Makes `finish` step 1, and registers the exit handler.
pub(crate) fn finish_with(finish: fn()) {
    struct OnThreadExit;

    impl Drop for OnThreadExit {
        fn drop(&mut self) {
            finish_once();
        }
    }

    thread_local!(static MAIN: OnThreadExit = const { OnThreadExit });

    FINISH.get_or_init(|| finish);
    register();
    #[cfg(target_os = "linux")]
    // SAFETY: two system calls without arguments.
    if unsafe { libc::gettid() == libc::getpid() } {
        let _ = MAIN.try_with(|_| ());
    }
}

/// Puts steps 1 and 2 before every exit handler that has been registered so far.
pub(crate) fn register() {
    extern "C" fn handler() {
        finish_once();
        // Relaxed: changes of one word are ordered among themselves, so a call is either counted
        // or refused. The Acquire pairs with the Release in `DriverCall::drop`.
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

/// A driver call by one of the runtime's threads, which step 2 waits for.
pub(crate) struct DriverCall(());

impl DriverCall {
    /// Never returns on one of the runtime's threads after step 2.
    #[inline]
    pub fn enter() -> Option<Self> {
        if !is_runtime_thread() {
            return None;
        }
        // Relaxed: see `handler`.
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
        CALLS.fetch_sub(1, Release);
    }
}
