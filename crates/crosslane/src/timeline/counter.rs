//! A timeline: a count of finished commands that only increases, with its subscribers and failures.
//!
//! Timelines are never freed, so an event is a plain pair that needs no reference count. When a
//! timeline's owner is dropped, a later owner reuses the timeline and continues from the same
//! count.
//!
//! Only the owner calls `fail` and `advance`, in the order of the values. Any thread may subscribe.
//!
//! No wake-up is lost. The owner stores the count, issues a SeqCst fence in `notify`, and then
//! loads `wanted`. A subscriber stores `wanted` and then loads the count, both with SeqCst. So
//! either the owner sees the subscriber and wakes it, or the subscriber sees the count and does not
//! wait.

use super::failures::{FailureLog, Reported};
use super::times::TimeLog;
use super::{Producer, Reporter, Times};
use crate::base::Error;
use crate::facade::{AtomicU64, Mutex, Spare, fence};
use crossbeam_utils::CachePadded;
use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, Weak};
use std::task::Waker;

static SPARE: Spare<&'static Timeline> = Spare::new();

pub(crate) struct Timeline {
    finished: CachePadded<AtomicU64>,
    /// The least value that has a subscriber, or `u64::MAX`. Written only with `state` locked.
    /// A lingering worker polls it, so it shares no cache line with that lock, which each wait takes.
    wanted: CachePadded<AtomicU64>,
    /// The greatest value that failed. Relaxed: it is stored before the Release in `advance`, and
    /// read after the Acquire in `finished`.
    last_failed: AtomicU64,
    /// The greatest value that waits for the program itself, through a host task, a user event or
    /// a primitive, and so may never come. Relaxed: it only steers placement and throttling.
    open_until: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    subscribers: BTreeMap<Subscription, Waker>,
    subscriptions: u64,
    failures: FailureLog,
    times: TimeLog,
    /// The producer, and the count at which it took over.
    producer: Option<(Weak<dyn Producer>, u64)>,
    /// Where the timeline's owner was created, if that owner is a user event.
    maker: Option<&'static Location<'static>>,
}

/// Identifies a registered waker. Subscriptions sort by value, and then by age.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Subscription {
    value: u64,
    number: u64,
}

impl Timeline {
    /// Takes a released timeline, or creates one. The caller becomes its owner.
    pub fn acquire() -> &'static Self {
        SPARE.take().unwrap_or_else(|| {
            let (finished, last_failed, open_until, state) = Default::default();
            let wanted = AtomicU64::new(u64::MAX).into();
            Box::leak(Box::new(Self { finished, wanted, last_failed, open_until, state }))
        })
    }

    /// Gives the timeline back, once every value that was handed out has finished.
    pub fn release(&'static self) {
        let mut state = self.state.lock();
        (state.producer, state.maker) = (None, None);
        state.times.release();
        drop(state);
        SPARE.give(self);
    }

    pub fn set_producer(&self, producer: Weak<dyn Producer>) {
        self.state.lock().producer = Some((producer, self.finished()));
    }

    pub fn set_maker(&self, site: &'static Location<'static>) {
        self.state.lock().maker = Some(site);
    }

    pub fn maker(&self) -> Option<&'static Location<'static>> {
        self.state.lock().maker
    }

    /// The producer of the command `value`, if it still exists.
    pub fn producer(&self, value: u64) -> Option<Arc<dyn Producer>> {
        let state = self.state.lock();
        let (producer, base) = state.producer.as_ref()?;
        if value > *base { producer.upgrade() } else { None }
    }

    pub fn finished(&self) -> u64 {
        // Acquire pairs with the store in `advance`: the commands' writes are visible.
        self.finished.load(Acquire)
    }

    /// Finishes the commands up to `value`. Call `notify` next, with no lock held.
    pub fn advance(&self, value: u64) {
        // Release pairs with the Acquire in `finished`.
        self.finished.store(value, Release);
    }

    /// Wakes the subscribers whose values have finished.
    pub fn notify(&self) {
        // SeqCst here and in `subscribe`: either the subscriber sees the count that this thread
        // has advanced, or this sees the subscriber.
        fence(SeqCst);
        while self.wanted.load(SeqCst) <= self.finished() {
            let mut state = self.state.lock();
            let first = state.subscribers.first_entry();
            let due = first.filter(|it| it.key().value <= self.finished()).map(|it| it.remove());
            self.update_wanted(&state);
            drop(state);
            if let Some(waker) = due {
                // A waker is the user's code, and other subscribers depend on this loop.
                let _ = crate::base::contain(|| waker.wake());
            }
        }
    }

    fn update_wanted(&self, state: &State) {
        let least = state.subscribers.first_key_value().map_or(u64::MAX, |(it, _)| it.value);
        self.wanted.store(least, SeqCst);
    }

    /// The least value that has a subscriber, or `u64::MAX`. Relaxed: a hint for polling.
    pub fn wanted(&self) -> u64 {
        self.wanted.load(Relaxed)
    }

    /// Registers `waker` to be woken when `value` finishes. Returns `None` if `value` has already
    /// finished.
    pub fn subscribe(&self, value: u64, waker: Waker) -> Option<Subscription> {
        let mut state = self.state.lock();
        state.subscriptions += 1;
        let subscription = Subscription { value, number: state.subscriptions };
        state.subscribers.insert(subscription, waker);
        self.update_wanted(&state);
        if self.finished.load(SeqCst) < value {
            return Some(subscription);
        }
        let unused = state.subscribers.remove(&subscription);
        self.update_wanted(&state);
        drop(state);
        drop(unused);
        None
    }

    pub fn unsubscribe(&self, subscription: Subscription) {
        let mut state = self.state.lock();
        let unused = state.subscribers.remove(&subscription);
        self.update_wanted(&state);
        drop(state);
        drop(unused);
    }

    /// Records that `value`, the next command to finish, failed.
    pub fn fail(&self, value: u64, cause: Error, reporter: Option<Weak<dyn Reporter>>) {
        self.state.lock().failures.push(value, (cause, reporter));
        self.last_failed.store(value, Relaxed);
    }

    /// If the finished command `value` failed, returns the cause and the queue that reports it.
    #[inline]
    pub fn failure(&self, value: u64) -> Option<Reported> {
        if self.last_failed.load(Relaxed) < value {
            return None;
        }
        self.state.lock().failures.get(value)
    }

    pub fn open_until(&self) -> u64 {
        self.open_until.load(Relaxed)
    }

    pub fn set_open_until(&self, value: u64) {
        self.open_until.store(value, Relaxed);
    }

    pub fn record_times(&self, value: u64, times: Times) {
        self.state.lock().times.push(value, times);
    }

    pub fn times(&self, value: u64) -> Option<Times> {
        self.state.lock().times.get(value)
    }
}
