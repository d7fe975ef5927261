//! A timeline wakes each subscriber once, and no sooner than its value finishes.

use crate::base::{Error, ErrorKind};
use crate::threads::{Log, check};
use crate::timeline::{Event, Timeline};
use loom::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::Arc;
use std::task::{Wake, Waker};

struct State {
    timeline: &'static Timeline,
    /// The values of the subscribers that were woken, or told that there is no need.
    told: Log<u64>,
    /// What a command writes.
    result: AtomicU64,
}

struct Subscriber(Event, Log<u64>);

impl Wake for Subscriber {
    fn wake(self: Arc<Self>) {
        assert!(self.0.is_finished(), "woken early");
        self.1.push(self.0.value);
    }
}

impl State {
    fn new() -> Self {
        Self { timeline: Timeline::acquire(), told: Log::default(), result: AtomicU64::new(0) }
    }

    fn event(&self, value: u64) -> Event {
        Event { timeline: self.timeline, value }
    }

    fn waker(&self, value: u64) -> Waker {
        Arc::new(Subscriber(self.event(value), self.told.clone())).into()
    }

    fn subscribe(&self, value: u64) {
        if self.event(value).subscribe(self.waker(value)).is_none() {
            self.waker(value).wake();
        }
    }

    fn told(&self) -> Vec<u64> {
        let mut told = self.told.entries();
        told.sort_unstable();
        told
    }
}

#[test]
fn a_subscriber_is_woken_or_sees_the_count() {
    let threads: [fn(&State); _] = [|it| it.event(1).finish(), |it| it.subscribe(1)];
    check(4, State::new, threads, |it| assert_eq!(it.told(), [1]));
}

#[test]
fn only_those_that_are_due_are_woken() {
    let threads: [fn(&State); _] = [
        |it| [1, 2].into_iter().for_each(|value| it.event(value).finish()),
        |it| [3, 1].into_iter().for_each(|value| it.subscribe(value)),
        |it| it.subscribe(2),
    ];
    check(2, State::new, threads, |it| assert_eq!(it.told(), [1, 2]));
}

/// Whoever retires a GPU's commands notifies after it has let go of the lane.
#[test]
fn two_notifiers_wake_each_subscriber_once() {
    let new = || {
        let state = State::new();
        [1, 2].into_iter().for_each(|value| state.subscribe(value));
        state.timeline.advance(1);
        state
    };
    let threads: [fn(&State); _] =
        [|it| it.timeline.notify(), |it| it.event(2).finish(), |it| it.subscribe(3)];
    check(3, new, threads, |it| assert_eq!(it.told(), [1, 2]));
}

#[test]
fn one_that_leaves_takes_no_other_with_it() {
    let leave = |it: &State| {
        let subscription = it.event(1).subscribe(Waker::noop().clone());
        subscription.into_iter().for_each(|subscription| it.timeline.unsubscribe(subscription));
    };
    let threads: [fn(&State); _] = [leave, |it| it.event(1).finish(), |it| it.subscribe(1)];
    check(3, State::new, threads, |it| assert_eq!(it.told(), [1]));
}

#[test]
fn results_and_failures_are_visible_with_the_count() {
    let run = |it: &State| {
        it.result.store(7, Relaxed);
        it.event(1).finish();
        it.timeline.fail(2, Error::new(ErrorKind::Usage, "nine"), None);
        it.event(2).finish();
    };
    let look = |it: &State| {
        let cause = |value| it.timeline.failure(value).map(|(cause, _)| cause.kind());
        let finished = it.timeline.finished();
        if finished == 2 {
            assert_eq!(cause(2), Some(ErrorKind::Usage));
        }
        if finished >= 1 {
            assert_eq!((it.result.load(Relaxed), cause(1)), (7, None));
        }
    };
    check(4, State::new, [run, look], |_| {});
}
