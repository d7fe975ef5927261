//! Blocking a thread on an event.

use super::{Event, Target, Waiting};
use crate::base::Site;
use crate::facade::{Spin, pause};
use std::cell::Cell;
use std::panic::Location;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long a thread spins before it sleeps, unless it is polling a device.
const SPIN: Duration = Duration::from_micros(100);
/// How long a thread polls a device before its wait is listed for snapshots.
pub(crate) const LISTED: Duration = Duration::from_micros(500);

/// How long a thread is prepared to wait.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    /// No timeout. The thread has nothing else to do, so it runs the lane's kernels if no worker
    /// does.
    Forever,
    /// The deadline, and the timeout from which it was computed.
    Until(Instant, Duration),
}

impl Patience {
    pub fn within(timeout: Duration) -> Self {
        Instant::now().checked_add(timeout).map_or(Self::Forever, |end| Self::Until(end, timeout))
    }

    /// The time until the deadline, or `None` if there is no deadline.
    pub fn left(self) -> Option<Duration> {
        match self {
            Self::Forever => None,
            Self::Until(deadline, _) => Some(deadline.saturating_duration_since(Instant::now())),
        }
    }
}

thread_local! {
    static RUNNING: Cell<Option<Event>> = const { Cell::new(None) };
}

/// Runs a host task, and makes [`caller`] return the task's `event` meanwhile. `task` must not
/// unwind.
pub(crate) fn running<R>(event: Event, site: Site, task: impl FnOnce() -> R) -> R {
    let mut waiting = Waiting::at(site, false);
    if caller().is_some() {
        // This task is nested in another on the same stack. The outer task cannot end before this
        // one, so list it as waiting for `event`.
        waiting.list(|| Target::Event(event));
    }
    let outer = RUNNING.replace(Some(event));
    let result = task();
    RUNNING.set(outer);
    result
}

/// The event of the host task that this thread is running, if there is one.
pub(crate) fn caller() -> Option<Event> {
    RUNNING.get()
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Event {
    /// Waits for the command, and returns whether it has finished in time.
    #[track_caller]
    pub(crate) fn finishes(self, patience: Patience) -> bool {
        self.finishes_as(patience, &mut Waiting::at(Location::caller(), patience.left().is_some()))
    }

    /// Like `finishes`, with the caller's own `waiting`, which is listed for snapshots once the
    /// wait has outlasted its spin.
    pub(crate) fn finishes_as(self, patience: Patience, waiting: &mut Waiting) -> bool {
        let (producer, mut spin) = (self.producer(), Spin::new());
        let (mut waited, mut next_help) = (Duration::ZERO, Duration::ZERO);
        loop {
            let mut on_device = false;
            if let Some(producer) = &producer {
                if matches!(patience, Patience::Forever) && waited >= next_help {
                    producer.help(self.value);
                    next_help = waited * 2 + Duration::from_micros(1);
                }
                on_device = producer.poll(self.value) && !producer.shares_cores();
            }
            if self.is_finished() || patience.left() == Some(Duration::ZERO) {
                return self.is_finished();
            }
            if on_device {
                if spin.patiently() > LISTED {
                    waiting.list(|| Target::Event(self));
                }
            } else if waited < SPIN {
                // Each load takes the count's cache line from the thread that advances it, so load
                // less often while many commands are still ahead.
                let ahead = self.value.saturating_sub(self.timeline.finished() + 1);
                if ahead > 0 {
                    pause(Duration::from_nanos(ahead.min(1000) * 20));
                }
                waited = spin.once();
            } else {
                waiting.list(|| Target::Event(self));
                return self.sleep(patience);
            }
        }
    }

    fn sleep(self, patience: Patience) -> bool {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let Some(subscription) = self.subscribe(waker) else { return true };
        while !self.is_finished() {
            match patience.left() {
                None => thread::park(),
                Some(Duration::ZERO) => {
                    self.timeline.unsubscribe(subscription);
                    break;
                }
                Some(left) => thread::park_timeout(left),
            }
        }
        self.is_finished()
    }
}
