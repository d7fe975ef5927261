//! Blocking a thread on an event.

use super::Event;
use crate::error::{Site, bail};
use crate::runtime::{self, Target, Waiting};
use crate::workers::{Spin, pause};
use crate::{Result, trace};
use std::cell::Cell;
use std::panic::Location;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

const SPIN: Duration = Duration::from_micros(100);
/// A thread that has polled a device for so long shows in a snapshot.
const LISTED: Duration = Duration::from_micros(500);

const LAST_LOOK: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(crate) enum Patience {
    /// The thread has nothing else to do, so it runs the lane's kernels if no worker does.
    Forever,
    /// With the whole time that it was given.
    Until(Instant, Duration),
}

impl Patience {
    pub fn within(timeout: Duration) -> Self {
        Instant::now().checked_add(timeout).map_or(Self::Forever, |end| Self::Until(end, timeout))
    }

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

/// Runs the host task whose end is `event`.
pub(crate) fn running<R>(event: Event, site: Site, task: impl FnOnce() -> R) -> R {
    let mut waiting = Waiting::at(site, false);
    if caller().is_some() {
        // The task further up this stack cannot end before this one does.
        waiting.list(|| Target::Event(event));
    }
    let outer = RUNNING.replace(Some(event));
    let result = task();
    RUNNING.set(outer);
    result
}

/// The end of the command that this thread is running, if it is.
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
    /// Whether the caller is a host task that this command has to wait for, or is part of a replay
    /// that it has to wait for.
    pub(crate) fn is_behind_caller(self) -> bool {
        std::iter::successors(caller(), |task| *task.lane()?.queue().replay.lock())
            .any(|task| self.is_on(task.timeline) && self.value >= task.value)
    }

    /// Waits for the command to finish, whether or not it succeeds.
    #[track_caller]
    pub(crate) fn block(self, patience: Patience) -> Result<()> {
        if self.is_finished() {
            return Ok(());
        }
        crate::workers::refuse_if_forked()?;
        let site = Location::caller();
        if self.is_behind_caller() {
            bail!(Usage, "the wait at {site} can never end: it is in a host task that comes first");
        }
        let _span = trace::host_wait(site);
        let mut waiting = Waiting::at(site, patience.left().is_some());
        // Only the start of a host task's wait can close a cycle, so each task looks for one at first.
        // It looks a few times, since a command can be out of sight for a moment.
        let mut period = Duration::from_millis(1);
        while caller().is_some() && patience.left().is_none() && period < LAST_LOOK {
            if self.finishes_as(Patience::within(period), &mut waiting) {
                return Ok(());
            } else if let Some(cycle) = runtime::never_ends(self) {
                bail!(Usage, "the wait at {site} can never end: {cycle}");
            }
            period *= 4;
        }
        match (self.finishes_as(patience, &mut waiting), patience) {
            (false, Patience::Until(_, timeout)) => {
                drop(waiting);
                Err(runtime::timed_out(
                    format!("the wait at {site} timed out"),
                    timeout,
                    Target::Event(self),
                ))
            }
            _ => Ok(()),
        }
    }

    /// Waits until a driver has the command, and gives its ticket, or until it has finished.
    #[track_caller]
    pub(crate) fn hand_over(self) -> Result<Option<u64>> {
        let (mut spin, mut next_look) = (Spin::new(), LISTED);
        let mut waiting = Waiting::at(Location::caller(), false);
        while let Some(lane) =
            self.lane().filter(|_| !self.is_finished() && !self.is_behind_caller())
        {
            lane.help(self.value);
            if let Some(ticket) = lane.ticket(self.value) {
                return Ok(Some(ticket));
            }
            lane.poll(self.value);
            let waited = spin.patiently();
            if waited > next_look {
                waiting.list(|| Target::Event(self));
                next_look = waited + waited.min(Duration::from_secs(1));
                if runtime::never_ends(self).is_some() {
                    break;
                }
            }
        }
        drop(waiting);
        self.block(Patience::Forever).map(|()| None)
    }

    #[track_caller]
    pub(crate) fn finishes(self, patience: Patience) -> bool {
        self.finishes_as(patience, &mut Waiting::at(Location::caller(), patience.left().is_some()))
    }

    fn finishes_as(self, patience: Patience, waiting: &mut Waiting) -> bool {
        let (lane, mut spin) = (self.lane(), Spin::new());
        let (mut waited, mut next_help) = (Duration::ZERO, Duration::ZERO);
        loop {
            let mut on_device = false;
            if let Some(lane) = &lane {
                if matches!(patience, Patience::Forever) && waited >= next_help {
                    lane.help(self.value);
                    next_help = waited * 2 + Duration::from_micros(1);
                }
                on_device =
                    lane.poll(self.value) && !lane.queue().device.backend().uses_host_cores();
            }
            if self.is_finished() || patience.left() == Some(Duration::ZERO) {
                return self.is_finished();
            }
            if on_device {
                if spin.patiently() > LISTED {
                    waiting.list(|| Target::Event(self));
                }
            } else if waited < SPIN {
                // Each look takes the count out of the cache of the thread that raises it.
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
