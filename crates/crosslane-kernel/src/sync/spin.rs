//! The start of every wait of a host thread, in a primitive or in the runtime: it spins, and then
//! yields its core.

#![allow(missing_docs)]

use std::time::{Duration, Instant};

/// How long a wait keeps its core before it starts to offer it to other threads.
pub const SPIN_TIME: Duration = Duration::from_micros(4);

/// A wait that costs no system call while it is short.
pub struct Spin {
    spin_time: Duration,
    start: Option<Instant>,
    elapsed: Duration,
}

impl Spin {
    #[inline]
    #[allow(clippy::new_without_default, reason = "it is only ever a local")]
    pub fn new() -> Self {
        Self::with_spin_time(SPIN_TIME)
    }

    #[inline]
    pub fn with_spin_time(spin_time: Duration) -> Self {
        Self { spin_time, start: None, elapsed: Duration::ZERO }
    }

    /// When the wait first read the clock.
    pub fn start(&self) -> Option<Instant> {
        self.start
    }

    /// Reads the clock, and returns the time since the first reading.
    #[inline]
    pub fn elapsed(&mut self) -> Duration {
        let now = Instant::now();
        self.elapsed = now - *self.start.get_or_insert(now);
        self.elapsed
    }

    /// Waits for a moment, in the way that suits the latest reading of the clock.
    #[inline]
    pub fn relax(&mut self) {
        if self.elapsed > self.spin_time {
            std::thread::yield_now();
        } else {
            std::hint::spin_loop();
        }
    }

    /// Waits for a moment. Returns the time since the first call.
    #[inline]
    pub fn once(&mut self) -> Duration {
        self.relax();
        self.elapsed()
    }

    /// Whether `ready` came true within `limit`.
    #[inline]
    pub fn until(&mut self, limit: Duration, mut ready: impl FnMut() -> bool) -> bool {
        while !ready() {
            if self.once() > limit {
                return false;
            }
        }
        true
    }

    /// Waits for a moment for something that has to be polled. After 20 ms it sleeps, for so
    /// small a share of the time waited that the result is hardly later.
    pub fn patiently(&mut self) -> Duration {
        if self.once() > Duration::from_millis(20) {
            std::thread::sleep((self.elapsed / 256).min(Duration::from_millis(1)));
        }
        self.elapsed
    }
}

/// Spins for `time` without touching shared memory.
pub fn pause(time: Duration) {
    Spin::new().until(time, || false);
}
