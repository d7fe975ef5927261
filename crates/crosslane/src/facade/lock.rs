//! The lock of the submit path, whose sections are a few dozen instructions and seldom contended.
//!
//! Nobody sleeps on it, so unlocking is a plain store. That halves a submit's atomic operations.

use super::Spin;
use parking_lot::lock_api::{self, GuardNoSend, RawMutex};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

pub(crate) type QuickLock<T> = lock_api::Mutex<Flag, T>;
pub(crate) type QuickGuard<'a, T> = lock_api::MutexGuard<'a, Flag, T>;

pub(crate) struct Flag(AtomicBool);

impl Flag {
    #[cold]
    fn contend(&self) {
        // Relaxed: only the swap in `try_lock` takes the lock.
        let take = || !self.0.load(Relaxed) && self.try_lock();
        while !Spin::new().until(Duration::from_micros(100), take) {
            // The holder is not running, and may have a lower priority than this thread.
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}

// SAFETY: the swap lets one thread through until that thread clears the flag.
unsafe impl RawMutex for Flag {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.contend();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        // Acquire pairs with the Release in `unlock`.
        !self.0.swap(true, Acquire)
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }
}
