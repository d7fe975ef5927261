use super::anchor::{Anchor, Word};
use super::backoff::Halt;
use super::monitor::Monitor;
use super::protocol::turns;
use crate::atomic::scope::{System, Wide};
use crate::group::Group;
use core::marker::PhantomData;

/// A kernel parameter: a `Semaphore`, the turnstile at which groups wait for a value.
///
/// Groups of one launch may wait for each other only if it is cooperative; [`Turn`](super::Turn)
/// has no such limit.
#[derive(Clone, Copy)]
pub struct SemaphoreRef<'a, S: Wide = System> {
    word: &'a Word<S>,
    /// Whether there is a fetched value, and the value, which only the first item has.
    fetched: Option<u64>,
    monitor: Monitor<'a>,
}

impl<'a, S: Wide> SemaphoreRef<'a, S> {
    /// # Safety
    /// The anchor is that of a semaphore of this scope, which lives for `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(anchor: &'a Anchor, halt: Halt<'a>) -> Self {
        // SAFETY: passed on from the caller.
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

/// A kernel parameter: a `SemaphoreArray`.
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
        // SAFETY: passed on from the caller.
        Self { anchor, monitor: unsafe { Monitor::new(anchor, halt) }, scope: PhantomData }
    }

    /// How many semaphores it has.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.anchor.size
    }

    /// One of them.
    ///
    /// # Panics
    /// If there is no such semaphore.
    #[inline(always)]
    #[track_caller]
    pub fn at(&self, index: usize) -> SemaphoreRef<'a, S> {
        assert!(index < self.count(), "the array has no semaphore of that index");
        // SAFETY: in bounds.
        let word = unsafe { self.anchor.semaphore(index) };
        SemaphoreRef { word, fetched: None, monitor: self.monitor }
    }
}
