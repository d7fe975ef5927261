//! How a host thread or a CPU kernel waits: it spins, then yields its core, then sleeps.
//!
//! A primitive's `sleepers` word is odd while a thread may be asleep on it. A waiter first *arms*
//! the word by making it odd, polls its condition once more, and then parks unless the word has
//! changed. After changing the primitive, a thread calls [`wake`]; if the word is odd, that
//! increments it and unparks every sleeper.
//!
//! `wake` costs one load and no fence, so it can miss a thread that is arming at that moment. And a
//! GPU wakes nobody. For both reasons every sleep has a timeout: a short one after arming, and then
//! a sixteenth of the time waited, within bounds. A missed wake-up is only a delay.

#![allow(missing_docs)]

use super::anchor::Signals;
use super::spin::{SPIN_TIME, Spin};
use crate::atomic::Ordering::{AcqRel, Relaxed};
use crate::cpu::Chunk;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::time::Duration;
use parking_lot_core::{DEFAULT_PARK_TOKEN, DEFAULT_UNPARK_TOKEN, park, unpark_all};
use std::time::Instant;

/// The pauses before a wait first reads the clock.
const UNTIMED_PAUSES: u32 = 16;
const FIRST_SLEEP: Duration = Duration::from_micros(50);

/// Rises whenever a group on a CPU sleeps in a wait. The runtime then starts further groups, one of
/// which may end that wait. Relaxed: it is a hint, and publishes no data.
pub static LONG_WAITS: AtomicUsize = AtomicUsize::new(0);

/// The state of one wait.
pub struct Backoff {
    crosses: bool,
    pauses: u32,
    /// The calls of `contend` so far, up to 4: the exponent of its spin.
    conflicts: u32,
    spin: Spin,
    /// The `sleepers` word as this thread armed it, or 0, and whether the thread has slept since.
    armed: (u64, bool),
    /// When the wait times out. No sleep lasts beyond it.
    deadline: Option<Instant>,
}

impl Backoff {
    /// `crosses` says that a GPU may be the one to end the wait.
    #[inline]
    pub fn new(crosses: bool) -> Self {
        // An answer from a GPU takes longer than one from another core.
        let spin = Spin::with_spin_time(if crosses {
            const { SPIN_TIME.saturating_mul(4) }
        } else {
            SPIN_TIME
        });
        Self { crosses, pauses: 0, conflicts: 0, spin, armed: (0, false), deadline: None }
    }

    /// Waits for a moment. Returns whether the caller should now check for a reason to stop, which
    /// on a CPU it always should.
    pub fn pause(&mut self, signals: &Signals) -> bool {
        self.pauses = self.pauses.saturating_add(1);
        let (awake, longest) = match self.crosses {
            true => (Duration::from_millis(1), Duration::from_millis(1)),
            false => (Duration::from_micros(100), Duration::from_millis(100)),
        };
        let waited =
            if self.pauses < UNTIMED_PAUSES { Duration::ZERO } else { self.spin.elapsed() };
        if waited < awake {
            self.spin.relax();
        } else {
            self.sleep(signals, (waited / 16).clamp(FIRST_SLEEP, longest));
        }
        true
    }

    /// Like [`pause`](Self::pause), for a lock that is held only briefly. Backing off exponentially
    /// lets the holder take the lock many times while it is in that core's cache.
    pub fn contend(&mut self, signals: &Signals) -> bool {
        self.conflicts = (self.conflicts + 1).min(4);
        (0..16 << self.conflicts).for_each(|_| core::hint::spin_loop());
        self.pauses = self.pauses.max(UNTIMED_PAUSES);
        self.pause(signals)
    }

    /// Whether the wait has lasted long enough to arm the `sleepers` word.
    #[inline]
    pub fn has_slept(&self) -> bool {
        self.armed.0 != 0
    }

    /// Counts a long wait in [`LONG_WAITS`], and marks the group as waiting unless it has a timeout.
    #[inline]
    pub fn mark(&self, signals: &Signals, halt: Halt<'_>) {
        if self.has_slept() {
            if self.deadline.is_none() {
                signals.mark_waiting(halt.1);
            }
            LONG_WAITS.fetch_add(1, Relaxed);
        }
    }

    /// Whether `limit` has passed since the wait first read the clock. Later sleeps end by then.
    pub fn has_waited(&mut self, limit: Duration) -> bool {
        if limit.is_zero() {
            return true;
        }
        let waited = self.spin.elapsed();
        self.deadline = self.spin.start().and_then(|start| start.checked_add(limit));
        waited >= limit
    }

    #[cold]
    fn sleep(&mut self, signals: &Signals, time: Duration) {
        // AcqRel pairs with the exchange in `wake`, on the host: the caller's next poll sees the
        // change that the waker made.
        let word = signals.sleepers.fetch_or(1, AcqRel) | 1;
        if word != self.armed.0 {
            // Newly armed: have the caller poll once more before this thread parks.
            self.armed = (word, false);
            return;
        }
        let has_slept = core::mem::replace(&mut self.armed.1, true);
        let end = Instant::now() + if has_slept { time } else { FIRST_SLEEP };
        let end = self.deadline.map_or(end, |deadline| deadline.min(end));
        // Relaxed: the lock of `parking_lot_core`'s queue orders this load against `unpark_all`.
        let is_unchanged = || signals.sleepers.load(Relaxed) == word;
        // SAFETY: the key is the address of the primitive's `Signals`, on which no other code
        // parks, and none of the closures panics or parks.
        unsafe {
            park(key(signals), is_unchanged, || {}, |_, _| {}, DEFAULT_PARK_TOKEN, Some(end))
        };
    }
}

fn key(signals: &Signals) -> usize {
    core::ptr::from_ref(signals).addr()
}

/// Wakes the threads that sleep on a primitive, after a change to it.
#[inline]
pub fn wake(signals: &Signals) {
    #[cold]
    fn wake_all(signals: &Signals, word: u64) {
        // AcqRel pairs with the `fetch_or` in `sleep`. If the exchange fails, another waker has
        // disarmed the word, and unparks the sleepers.
        if signals.sleepers.compare_exchange(word, word.wrapping_add(1), AcqRel, Relaxed).is_ok() {
            // SAFETY: the key is the address of the primitive's `Signals`, on which only `sleep`
            // parks.
            unsafe { unpark_all(key(signals), DEFAULT_UNPARK_TOKEN) };
        }
    }
    // Relaxed, and without a fence: a sleeper that this load misses wakes by its timeout.
    let word = signals.sleepers.load(Relaxed);
    if word % 2 == 1 {
        wake_all(signals, word);
    }
}

/// Tells whether an item of this launch has panicked. The second field is the start of the chunk,
/// which in a group kernel that can wait is the group's index.
#[derive(Clone, Copy)]
pub struct Halt<'a>(Option<&'a AtomicBool>, usize);

impl<'a> Halt<'a> {
    #[inline(always)]
    pub fn new(chunk: &'a Chunk) -> Self {
        Self(chunk.halted.as_deref(), chunk.range.start)
    }

    /// Stops the launch's other groups, and makes the launch fail. Relaxed: as in `is_set`.
    pub fn set(self) {
        self.0.into_iter().for_each(|halted| halted.store(true, Relaxed));
    }

    /// Relaxed: the flag only ends waits, and publishes no data.
    #[inline(always)]
    pub fn is_set(self) -> bool {
        self.0.is_some_and(|halted| halted.load(Relaxed))
    }
}
