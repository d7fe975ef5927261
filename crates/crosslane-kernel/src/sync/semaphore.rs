//! A kernel's side of the semaphores that hold a value.

use super::anchor::{Anchor, Word};
use super::backoff::Halt;
use super::monitor::Monitor;
use super::protocol::turns;
use crate::atomic::scope::{System, Wide};
use crate::group::Group;
use core::marker::PhantomData;

/// A kernel parameter: a `Semaphore`, which holds a value that groups set and wait for.
///
/// Groups of one launch may wait for each other only if it is cooperative; [`Turn`](super::Turn)
/// has no such limit.
///
/// ```
/// use crosslane::prelude::*;
/// use crosslane::sync::{Semaphore, SemaphoreRef};
///
/// #[kernel]
/// fn answer(group: &mut Group<32>, mut step: SemaphoreRef) {
///     step.wait(group, 1);
///     step.release(group, 2);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut step = Semaphore::new(queue.device())?;
/// let launch = queue.launch(answer(&step).groups(1))?;
/// step.release(1)?;
/// step.wait(2)?;
/// launch.wait()?;
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct SemaphoreRef<'a, S: Wide = System> {
    word: &'a Word<S>,
    /// The value that `fetch` read. On a GPU all threads agree on whether there is one, but only
    /// the leader has the value.
    fetched: Option<u64>,
    monitor: Monitor<'a>,
}

impl<'a, S: Wide> SemaphoreRef<'a, S> {
    /// # Safety
    /// The anchor is that of a semaphore of this scope, which lives for `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(anchor: &'a Anchor, halt: Halt<'a>) -> Self {
        // SAFETY: the caller guarantees a primitive of this kind and scope that lives for `'a`.
        unsafe {
            Self { word: anchor.semaphore(0), fetched: None, monitor: Monitor::new(anchor, halt) }
        }
    }

    /// Has the first item read the value now, while the others go on. The next
    /// [`state`](Self::state) or [`wait`](Self::wait) starts from that reading.
    #[inline(always)]
    pub fn fetch<const N: usize>(&mut self, group: &mut Group<'_, N>) {
        self.fetched = Some(if group.is_leader() { turns::state(self.word) } else { 0 });
    }

    /// The value that was fetched, or else the value now.
    #[inline(always)]
    pub fn state<const N: usize>(&mut self, group: &mut Group<'_, N>) -> u32 {
        let fetched = self.fetched.take();
        self.monitor.on_leader(group, |_| fetched.unwrap_or_else(|| turns::state(self.word)) as u32)
    }

    /// Waits until the value is `value`. What its releaser wrote before is then visible.
    #[inline(always)]
    pub fn wait<const N: usize>(&mut self, group: &mut Group<'_, N>, value: u32) {
        let (fetched, value) = (self.fetched.take(), u64::from(value));
        let is_due = || fetched == Some(value) || turns::state(self.word) == value;
        self.monitor.on_leader(group, |waiter| waiter.until(is_due));
    }

    /// Sets the value, once every item has finished the phases before.
    #[inline(always)]
    pub fn release<const N: usize>(&mut self, group: &mut Group<'_, N>, value: u32) {
        self.fetched = None;
        self.monitor.on_leader_no_wait(group, || turns::release(self.word, value.into()));
    }
}

/// A kernel parameter: a `SemaphoreArray`, which is many semaphores in one argument.
///
/// ```
/// use crosslane::prelude::*;
/// use crosslane::sync::{SemaphoreArray, SemaphoreArrayRef};
///
/// #[kernel]
/// fn signal(group: &mut Group<32>, ready: SemaphoreArrayRef) {
///     ready.at(group.index()).release(group, 1);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut ready = SemaphoreArray::new(queue.device(), 3)?;
/// let launch = queue.launch(signal(&ready).groups(3))?;
/// ready.wait(2, 1)?;
/// launch.wait()?;
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct SemaphoreArrayRef<'a, S: Wide = System> {
    anchor: &'a Anchor,
    monitor: Monitor<'a>,
    scope: PhantomData<S>,
}

impl<'a, S: Wide> SemaphoreArrayRef<'a, S> {
    /// # Safety
    /// The anchor is that of an array of this scope, which lives for `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(anchor: &'a Anchor, halt: Halt<'a>) -> Self {
        // SAFETY: the caller guarantees a primitive of this kind and scope that lives for `'a`.
        Self { anchor, monitor: unsafe { Monitor::new(anchor, halt) }, scope: PhantomData }
    }

    /// The number of semaphores in the array.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.anchor.size
    }

    /// The semaphore at `index`.
    ///
    /// # Panics
    /// If there is no such semaphore.
    #[inline(always)]
    #[track_caller]
    pub fn at(&self, index: usize) -> SemaphoreRef<'a, S> {
        assert!(index < self.count(), "the array has no semaphore of that index");
        // SAFETY: the array lives for `'a`, and the assertion keeps `index` within it.
        let word = unsafe { self.anchor.semaphore(index) };
        SemaphoreRef { word, fetched: None, monitor: self.monitor }
    }
}
