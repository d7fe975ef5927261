//! How a host thread or a CPU kernel waits: it spins, then offers its core, then sleeps.
//!
//! Waking costs the waker one load and no fence. So it can miss a thread that is just then
//! falling asleep, and a GPU wakes nobody. For both reasons every sleep ends by itself: the first
//! one soon, and later ones after a small share of the time waited.

#![allow(missing_docs)]

use super::anchor::Signals;
use crate::atomic::Ordering::{AcqRel, Relaxed};
use crate::cpu::Chunk;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::time::Duration;
use parking_lot_core::{DEFAULT_PARK_TOKEN, DEFAULT_UNPARK_TOKEN, park, unpark_all};
use std::time::Instant;

/// Pauses before the first look at the clock.
const UNTIMED_PAUSES: u32 = 16;
const SPIN_TIME: Duration = Duration::from_micros(4);
const FIRST_SLEEP: Duration = Duration::from_micros(50);

/// Rises whenever a group on a CPU sleeps in a wait. Relaxed: it only tells the runtime to start
/// further groups, one of which may end that wait.
pub static LONG_WAITS: AtomicUsize = AtomicUsize::new(0);

pub struct Backoff {
    crosses: bool,
    pauses: u32,
    conflicts: u32,
    start: Option<Instant>,
    /// The sleepers' word as this thread armed it, and whether it has slept on that since.
    armed: (u64, bool),
    deadline: Option<Instant>,
}

impl Backoff {
    /// `crosses` says that a GPU may be the one to end the wait.
    #[inline]
    pub fn new(crosses: bool) -> Self {
        Self { crosses, pauses: 0, conflicts: 0, start: None, armed: (0, false), deadline: None }
    }

    /// Waits for a moment. Returns whether it is time to look for a reason to stop.
    pub fn pause(&mut self, signals: &Signals) -> bool {
        self.pauses = self.pauses.saturating_add(1);
        let (awake, longest) = match self.crosses {
            true => (Duration::from_millis(1), Duration::from_millis(1)),
            false => (Duration::from_micros(100), Duration::from_millis(100)),
        };
        let waited = if self.pauses < UNTIMED_PAUSES { Duration::ZERO } else { self.waited() };
        if waited < SPIN_TIME * if self.crosses { 4 } else { 1 } {
            core::hint::spin_loop();
        } else if waited < awake {
            std::thread::yield_now();
        } else {
            self.sleep(signals, (waited / 16).clamp(FIRST_SLEEP, longest));
        }
        true
    }

    /// The same for a lock that is held only briefly. Standing well back lets its holder take it
    /// many times while the lock is in that core's cache.
    pub fn contend(&mut self, signals: &Signals) -> bool {
        self.conflicts = (self.conflicts + 1).min(4);
        (0..16 << self.conflicts).for_each(|_| core::hint::spin_loop());
        self.pauses = self.pauses.max(UNTIMED_PAUSES);
        self.pause(signals)
    }

    #[inline]
    pub fn has_slept(&self) -> bool {
        self.armed.0 != 0
    }

    /// Marks a group whose wait is long.
    #[inline]
    pub fn mark(&self, signals: &Signals, halt: Halt<'_>) {
        if self.has_slept() {
            signals.mark_waiting(halt.1);
            LONG_WAITS.fetch_add(1, Relaxed);
        }
    }

    fn waited(&mut self) -> Duration {
        let now = Instant::now();
        now - *self.start.get_or_insert(now)
    }

    /// Whether `limit` has passed since the wait began.
    pub fn has_waited(&mut self, limit: Duration) -> bool {
        if limit.is_zero() {
            return true;
        }
        let waited = self.waited();
        self.deadline = self.start.and_then(|start| start.checked_add(limit));
        waited >= limit
    }

    #[cold]
    fn sleep(&mut self, signals: &Signals, time: Duration) {
        // AcqRel pairs with the exchange in `wake`: the caller's next look sees that waker's work.
        let word = signals.sleepers.fetch_or(1, AcqRel) | 1;
        if word != self.armed.0 {
            self.armed = (word, false);
            return;
        }
        let has_slept = core::mem::replace(&mut self.armed.1, true);
        let end = Instant::now() + if has_slept { time } else { FIRST_SLEEP };
        let end = self.deadline.map_or(end, |deadline| deadline.min(end));
        // Relaxed: the queue's lock orders this look against `unpark_all`.
        let is_unchanged = || signals.sleepers.load(Relaxed) == word;
        // SAFETY: the key is an address of ours, and no closure panics or parks.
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
        if signals.sleepers.compare_exchange(word, word.wrapping_add(1), AcqRel, Relaxed).is_ok() {
            // SAFETY: the key is an address of ours.
            unsafe { unpark_all(key(signals), DEFAULT_UNPARK_TOKEN) };
        }
    }
    // Relaxed: see the top of the file.
    let word = signals.sleepers.load(Relaxed);
    if word % 2 == 1 {
        wake_all(signals, word);
    }
}

/// Tells whether an item of this launch has panicked. With the chunk's group, if it waits.
#[derive(Clone, Copy)]
pub struct Halt<'a>(Option<&'a AtomicBool>, usize);

impl<'a> Halt<'a> {
    #[inline(always)]
    pub fn new(chunk: &'a Chunk) -> Self {
        Self(chunk.halted.as_deref(), chunk.range.start)
    }

    /// Relaxed: it only ends waits.
    #[inline(always)]
    pub fn is_set(self) -> bool {
        self.0.is_some_and(|halted| halted.load(Relaxed))
    }
}
