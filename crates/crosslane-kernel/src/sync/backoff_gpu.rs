//! How a GPU thread waits, for every primitive: it sleeps for a share of its wait so small that
//! a short one ends no later, and a long one leaves the memory system alone.

#![allow(missing_docs)]

use super::anchor::Signals;
use crate::atomic::Ordering::Relaxed;
use crate::{arch, report::fault};
use core::time::Duration;

/// Polls with nothing between them. One thread runs its instructions slowly, and each would show.
const BURST: u32 = 32;
const LONGEST_SLEEP_NS: u32 = 4000;

pub struct Backoff {
    pauses: u32,
    start: Option<u64>,
}

impl Backoff {
    #[inline(always)]
    pub fn new(_crosses: bool) -> Self {
        Self { pauses: 0, start: None }
    }

    /// Waits for a moment. Returns whether it is time to look for a reason to stop.
    #[inline(always)]
    pub fn pause(&mut self, signals: &Signals) -> bool {
        self.pauses = self.pauses.wrapping_add(1);
        if !self.pauses.is_multiple_of(BURST) {
            return false;
        }
        core::hint::cold_path();
        if self.pauses >= 32 * BURST {
            signals.mark_waiting(arch::block()[0] as usize);
            arch::sleep((self.pauses / 8).min(LONGEST_SLEEP_NS));
        }
        true
    }

    /// `pause` has marked the group.
    #[inline(always)]
    pub fn mark(&self, _: &Signals, _: Halt<'_>) {}

    #[inline(always)]
    pub fn contend(&mut self, signals: &Signals) -> bool {
        self.pause(signals)
    }

    /// Whether `limit` has passed since the first call.
    #[inline(always)]
    pub fn has_waited(&mut self, limit: Duration) -> bool {
        let now = arch::clock();
        let limit = limit
            .as_secs()
            .saturating_mul(1_000_000_000)
            .saturating_add(limit.subsec_nanos().into());
        now.wrapping_sub(*self.start.get_or_insert(now)) >= limit
    }
}

/// Whoever waits on the host for a GPU polls.
#[inline(always)]
pub fn wake(_: &Signals) {}

/// Tells whether an item of this launch has panicked.
#[derive(Clone, Copy, Default)]
pub struct Halt<'a>(core::marker::PhantomData<&'a ()>);

impl Halt<'_> {
    #[inline(always)]
    pub fn is_set(self) -> bool {
        // SAFETY: the launch's control block is in global memory, and outlives the launch.
        unsafe { fault::claimed(arch::control()) }.load(Relaxed) >= arch::ticket()
    }
}
