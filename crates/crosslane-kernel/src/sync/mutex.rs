//! A kernel's side of a mutex.

use super::anchor::{Anchor, MutexBody, NearWord, Word};
use super::backoff::Halt;
use super::monitor::{Monitor, Waiter};
use super::protocol::lock::Lock;
use crate::atomic::scope::{System, Wide};
use crate::group::{Group, Part};
use bytemuck::Pod;
use core::marker::PhantomData;
use core::time::Duration;

/// A kernel parameter: a `Mutex`, which a whole group holds.
///
/// ```
/// use crosslane::prelude::*;
/// use crosslane::sync::{Mutex, MutexRef};
///
/// #[kernel]
/// fn count_groups(group: &mut Group<32>, total: MutexRef<u32>) {
///     total.lock(group, |group, total| group.once(total, |_, total| *total += 1));
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let total = Mutex::new(queue.device(), 0)?;
/// queue.launch(count_groups(&total).groups(5))?.wait()?;
/// assert_eq!(*total.lock()?, 5);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct MutexRef<'a, T, S: Wide = System> {
    anchor: &'a Anchor,
    monitor: Monitor<'a>,
    types: PhantomData<fn(T, S) -> T>,
}

impl<'a, T: Pod + Send, S: Wide> MutexRef<'a, T, S> {
    /// # Safety
    /// The anchor is that of a mutex of this type and scope, which lives for `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(anchor: &'a Anchor, halt: Halt<'a>) -> Self {
        // SAFETY: the caller keeps the mutex alive for `'a`.
        Self { anchor, monitor: unsafe { Monitor::new(anchor, halt) }, types: PhantomData }
    }

    #[inline(always)]
    fn inner(&self) -> Lock<'a, Word<S>, NearWord> {
        // SAFETY: the anchor is this mutex's, whose body starts with the bridge.
        unsafe { self.anchor.lock(self.anchor.body()) }
    }

    #[inline(always)]
    fn take(&self, waiter: &mut Waiter<'_>, timeout: Option<Duration>) -> bool {
        self.inner().take(|| waiter.pause_within(timeout))
    }

    /// # Safety
    /// The group has taken the lock.
    #[inline(always)]
    unsafe fn hold<'g, const N: usize, R>(
        &self,
        group: &mut Group<'g, N>,
        section: impl FnOnce(&mut Group<'g, N>, Part<'_, T>) -> R,
    ) -> R {
        // SAFETY: the lock gives this group the value. `section` is generic over the part's
        // lifetime, so the part cannot outlive it. If `section` unwinds the lock stays taken, so
        // nobody else sees a half-written value.
        let value = unsafe {
            Part::new(&raw mut (*self.anchor.start().cast::<MutexBody<T, S>>()).value, 1)
        };
        let result = self.monitor.fail_on_unwind(|| section(group, value));
        self.monitor.on_leader_no_wait(group, || self.inner().release());
        result
    }

    /// Waits for the lock, runs `section`, and unlocks. `section` gets the value as a [`Part`] with
    /// one slot, for its phases.
    #[inline(always)]
    pub fn lock<'g, const N: usize, R>(
        &self,
        group: &mut Group<'g, N>,
        section: impl FnOnce(&mut Group<'g, N>, Part<'_, T>) -> R,
    ) -> R {
        self.monitor.on_leader(group, |waiter| _ = self.take(waiter, None));
        // SAFETY: without a timeout, `take` returns only with the lock.
        unsafe { self.hold(group, section) }
    }

    /// Like [`lock`](Self::lock), if the lock comes within `timeout`, which may be zero.
    #[inline(always)]
    #[must_use = "it says whether the section ran"]
    pub fn lock_timeout<'g, const N: usize, R>(
        &self,
        group: &mut Group<'g, N>,
        timeout: Duration,
        section: impl FnOnce(&mut Group<'g, N>, Part<'_, T>) -> R,
    ) -> Option<R> {
        let has_it = self.monitor.on_leader(group, |waiter| self.take(waiter, Some(timeout)));
        // SAFETY: the closure runs only if `take` got the lock.
        has_it.then(|| unsafe { self.hold(group, section) })
    }
}
