//! How a GPU thread waits, for every primitive: it polls, and in a long wait sleeps between bursts
//! of polls.
//!
//! Each sleep is a small share of the time waited. So a short wait ends no later for it, and a long
//! wait leaves the memory system to others. Nothing wakes a GPU thread.

#![allow(missing_docs)]

use super::anchor::Signals;
use crate::atomic::Ordering::Relaxed;
use crate::{arch, report::fault};
use core::time::Duration;

/// The polls between two checks for a reason to stop. A lone GPU thread runs slowly, so every extra
/// instruction between polls would lengthen the wait.
const BURST: u32 = 32;
const LONGEST_SLEEP_NS: u32 = 4000;

/// The state of one wait.
pub struct Backoff {
    pauses: u32,
    /// Only a wait with a timeout has a start.
    start: Option<u64>,
    long_since: Option<u64>,
}

impl Backoff {
    #[inline(always)]
    pub fn new(_crosses: bool) -> Self {
        Self { pauses: 0, start: None, long_since: None }
    }

    /// Counts a poll, and may sleep. Returns whether the caller should now check for a reason to
    /// stop.
    #[inline(always)]
    pub fn pause(&mut self, signals: &Signals) -> bool {
        self.pauses = self.pauses.wrapping_add(1);
        if !self.pauses.is_multiple_of(BURST) {
            return false;
        }
        core::hint::cold_path();
        if self.pauses >= 32 * BURST {
            if self.start.is_none() {
                signals.mark_waiting(arch::block()[0] as usize);
                if arch::may_block_host() {
                    self.limit_wait();
                }
            }
            arch::sleep((self.pauses / 8).min(LONGEST_SLEEP_NS));
        }
        true
    }

    /// Panics once the wait has lasted for 30 s since the first call.
    #[inline(always)]
    fn limit_wait(&mut self) {
        let now = arch::clock();
        if now.wrapping_sub(*self.long_since.get_or_insert(now)) > 30_000_000_000 {
            fault::panic_with(
                "waited for 30 s in a primitive; on this OpenCL driver, a kernel can rely only on the groups \
                 of its own launch to end a wait",
            );
        }
    }

    /// Does nothing: on a GPU, `pause` marks the group as waiting.
    #[inline(always)]
    pub fn mark(&self, _: &Signals, _: Halt<'_>) {}

    #[inline(always)]
    pub fn contend(&mut self, signals: &Signals) -> bool {
        self.pause(signals)
    }

    /// Whether `limit` has passed since the first call.
    #[inline(always)]
    pub fn has_waited(&mut self, limit: Duration) -> bool {
        // The calls that never wait need no clock, which some devices lack.
        if limit.is_zero() {
            return true;
        }
        let now = arch::clock();
        let limit = limit
            .as_secs()
            .saturating_mul(1_000_000_000)
            .saturating_add(limit.subsec_nanos().into());
        now.wrapping_sub(*self.start.get_or_insert(now)) >= limit
    }
}

/// Does nothing: a GPU cannot wake a host thread, whose sleeps therefore end by themselves.
#[inline(always)]
pub fn wake(_: &Signals) {}

/// Tells whether an item of this launch has panicked.
#[derive(Clone, Copy, Default)]
pub struct Halt<'a>(core::marker::PhantomData<&'a ()>);

impl Halt<'_> {
    #[inline(always)]
    pub fn is_set(self) -> bool {
        // SAFETY: the launch's control block is in global memory, and outlives the launch. Relaxed:
        // the word only ends waits, and publishes no data.
        unsafe { fault::claimed(arch::control()) }.load(Relaxed) >= arch::ticket()
    }
}
