//! A kernel's side of a counting semaphore and of a wait group.

use super::anchor::{Anchor, NearWord, PermitsBody, Word};
use super::backoff::Halt;
use super::monitor::{Monitor, Waiter};
use super::protocol::Seat;
use super::protocol::counts::{Jobs, Party};
use super::protocol::tally::Relay;
use crate::atomic::scope::{System, Wide};
use crate::group::Group;
use core::time::Duration;

/// A kernel parameter: a `CountingSemaphore`, whose permits a group takes and gives as one.
///
/// ```
/// use crosslane::prelude::*;
/// use crosslane::sync::{CountingSemaphore, CountingSemaphoreRef};
///
/// #[kernel]
/// fn two_at_once(group: &mut Group<32>, permits: CountingSemaphoreRef, mut x: PerItem<u32>) {
///     permits.acquire(group, 1);
///     group.phase(&mut x, |_, x| *x += 1);
///     permits.release(group, 1);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let permits = CountingSemaphore::new(queue.device(), 2)?;
/// queue.launch(two_at_once(&permits, &mut queue.zeroed(256)?))?.wait()?;
/// assert_eq!(permits.available(), 2);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct CountingSemaphoreRef<'a, S: Wide = System> {
    anchor: &'a Anchor,
    body: &'a PermitsBody<S>,
    monitor: Monitor<'a>,
}

impl<'a, S: Wide> CountingSemaphoreRef<'a, S> {
    /// # Safety
    /// The anchor is that of a counting semaphore of this scope, which lives for `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(anchor: &'a Anchor, halt: Halt<'a>) -> Self {
        // SAFETY: the caller guarantees a primitive of this kind and scope that lives for `'a`.
        unsafe { Self { anchor, body: anchor.body(), monitor: Monitor::new(anchor, halt) } }
    }

    #[inline(always)]
    fn party(&self) -> Party<'a, NearWord> {
        // SAFETY: by the conditions of `new`, the anchor is this semaphore's and lives for `'a`.
        let near = unsafe { self.anchor.near() };
        (self.anchor.seat::<S>(), self.anchor.size as u64, &near.relays[0])
    }

    #[inline(always)]
    fn take(&self, waiter: &mut Waiter<'_>, count: u32, timeout: Option<Duration>) -> bool {
        // SAFETY: by the conditions of `new`, the anchor is this semaphore's and lives for `'a`.
        let lock = unsafe { self.anchor.lock(&self.body.bridge) };
        while !self.body.permits.try_take(self.party(), count.into(), &lock, || waiter.contend()) {
            if !waiter.pause_within(timeout) {
                return false;
            }
        }
        true
    }

    /// Waits for `count` permits, and takes them.
    #[inline(always)]
    pub fn acquire<const N: usize>(&self, group: &mut Group<'_, N>, count: u32) {
        self.monitor.on_leader(group, |waiter| _ = self.take(waiter, count, None));
    }

    /// Takes `count` permits if they come within `timeout`, which may be zero.
    #[inline(always)]
    #[must_use = "it says whether the permits were taken"]
    pub fn acquire_timeout<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        count: u32,
        timeout: Duration,
    ) -> bool {
        self.monitor.on_leader(group, |waiter| self.take(waiter, count, Some(timeout)))
    }

    /// Gives `count` permits. What the group wrote before is visible to whoever takes them.
    #[inline(always)]
    pub fn release<const N: usize>(&self, group: &mut Group<'_, N>, count: u32) {
        let (seat, _, relay) = self.party();
        self.monitor.on_leader_no_wait(group, || {
            _ = self.body.permits.given.add(seat, count.into(), relay)
        });
    }
}

/// A kernel parameter: a `WaitGroup`, which counts open jobs so that others can wait for them all.
///
/// ```
/// use crosslane::prelude::*;
/// use crosslane::sync::{WaitGroup, WaitGroupRef};
///
/// #[kernel]
/// fn report_done(group: &mut Group<32>, jobs: WaitGroupRef) {
///     jobs.done(group, 1);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut jobs = WaitGroup::new(queue.device(), 4)?;
/// let launch = queue.launch(report_done(&jobs).groups(4))?;
/// jobs.wait()?;
/// launch.wait()?;
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct WaitGroupRef<'a, S: Wide = System> {
    jobs: &'a Jobs<Word<S>>,
    seat: Seat,
    relays: &'a [Relay<NearWord>; 2],
    initial: u64,
    monitor: Monitor<'a>,
}

impl<'a, S: Wide> WaitGroupRef<'a, S> {
    /// # Safety
    /// The anchor is that of a wait group of this scope, which lives for `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(anchor: &'a Anchor, halt: Halt<'a>) -> Self {
        // SAFETY: the caller guarantees a primitive of this kind and scope that lives for `'a`.
        let (jobs, near, monitor) =
            unsafe { (anchor.body(), anchor.near(), Monitor::new(anchor, halt)) };
        Self {
            jobs,
            seat: anchor.seat::<S>(),
            relays: &near.relays,
            initial: anchor.size as u64,
            monitor,
        }
    }

    /// Adds `count` jobs.
    #[inline(always)]
    pub fn add<const N: usize>(&self, group: &mut Group<'_, N>, count: u32) {
        self.monitor.on_leader(group, |_| {
            _ = self.jobs.added.add(self.seat, count.into(), &self.relays[0])
        });
    }

    /// Ends `count` jobs. What the group wrote before is visible to those who wait.
    ///
    /// # Panics
    /// If fewer than `count` jobs were open.
    #[inline(always)]
    #[track_caller]
    pub fn done<const N: usize>(&self, group: &mut Group<'_, N>, count: u32) {
        let open = self.monitor.on_leader(group, |_| {
            self.jobs.done.add(self.seat, count.into(), &self.relays[1]);
            self.jobs.open(self.seat, self.initial, self.relays)
        });
        assert!(open >= 0, "a wait group was told of more jobs done than were added");
    }

    /// Whether no job is open.
    #[inline(always)]
    pub fn is_done<const N: usize>(&self, group: &mut Group<'_, N>) -> bool {
        self.monitor.on_leader(group, |_| self.jobs.open(self.seat, self.initial, self.relays) == 0)
    }

    /// Waits until no job is open.
    #[inline(always)]
    pub fn wait<const N: usize>(&self, group: &mut Group<'_, N>) {
        let is_done = || self.jobs.open(self.seat, self.initial, self.relays) == 0;
        self.monitor.on_leader(group, |waiter| waiter.until(is_done));
    }
}
