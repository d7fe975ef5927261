//! A kernel's side of a barrier.

use super::anchor::{Anchor, NearWord, Word};
use super::backoff::Halt;
use super::monitor::Monitor;
use super::protocol::{Seat, barrier::Barrier, tally::Relay};
use crate::atomic::scope::{System, Wide};
use crate::group::Group;

/// A kernel parameter: a `Barrier`, at which each group is one participant.
///
/// A launch that takes a barrier is cooperative: all its groups run at once.
///
/// ```
/// use crosslane::prelude::*;
/// use crosslane::sync::{Barrier, BarrierRef};
///
/// #[kernel]
/// fn meet_the_host(group: &mut Group<32>, barrier: BarrierRef) {
///     barrier.wait(group);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut barrier = Barrier::new(queue.device(), 2)?;
/// let launch = queue.launch(meet_the_host(&barrier).groups(1))?;
/// barrier.wait()?;
/// launch.wait()?;
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct BarrierRef<'a, S: Wide = System> {
    barrier: &'a Barrier<Word<S>>,
    seat: Seat,
    relay: &'a Relay<NearWord>,
    participants: u32,
    monitor: Monitor<'a>,
}

/// An arrival at a barrier, with which to wait for the others of its round.
#[derive(Clone, Copy)]
#[must_use = "wait for it, or discard it with `let _ =` to arrive without waiting"]
pub struct Arrival(u64);

impl Arrival {
    #[doc(hidden)]
    pub fn new(end: u64) -> Self {
        Self(end)
    }

    /// The total of arrivals at which the round ends. On a GPU only the group's leader has it, so
    /// the code between phases must not depend on it.
    #[doc(hidden)]
    pub fn end(self) -> u64 {
        self.0
    }
}

impl<'a, S: Wide> BarrierRef<'a, S> {
    /// # Safety
    /// The anchor is that of a barrier of this scope, which lives for `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(anchor: &'a Anchor, halt: Halt<'a>) -> Self {
        // SAFETY: the caller guarantees a barrier that lives for `'a`, whose body is a `Barrier`.
        let (barrier, near, monitor) =
            unsafe { (anchor.body(), anchor.near(), Monitor::new(anchor, halt)) };
        let (seat, participants) = (anchor.seat::<S>(), anchor.size as u32);
        Self { barrier, seat, relay: &near.relays[0], participants, monitor }
    }

    /// Arrives, and waits for the other participants. What each wrote before it arrived is then
    /// visible.
    #[inline(always)]
    pub fn wait<const N: usize>(&self, group: &mut Group<'_, N>) {
        self.monitor.on_leader(group, |waiter| {
            let (end, is_last) = self.barrier.arrive(self.seat, self.participants, self.relay);
            if !is_last {
                waiter.until(|| self.barrier.has_passed(self.seat, end, self.relay));
            }
        });
    }

    /// Arrives without waiting. The group has to wait for this round before it arrives again.
    #[inline(always)]
    pub fn arrive<const N: usize>(&self, group: &mut Group<'_, N>) -> Arrival {
        let mut end = 0;
        self.monitor.on_leader_no_wait(group, || {
            end = self.barrier.arrive(self.seat, self.participants, self.relay).0
        });
        Arrival(end)
    }

    /// Waits until all have arrived in the round of `arrival`.
    #[inline(always)]
    pub fn wait_for<const N: usize>(&self, group: &mut Group<'_, N>, arrival: Arrival) {
        let has_passed = || self.barrier.has_passed(self.seat, arrival.0, self.relay);
        self.monitor.on_leader(group, |waiter| waiter.until(has_passed));
    }
}
