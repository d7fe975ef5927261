//! How a lane's commands and its runner pass between threads.
//!
//! The runner is a value, and holding it is the right to start commands. It lies in the inbox
//! unless a thread has taken it: a worker, a thread that waits for the lane, or the submitter
//! itself where starting only means handing work to a driver. The inbox's lock guards everything in
//! [`Inbox`], and is never held while a command starts. A lane is in one of these states:
//!
//! | State | In the inbox | Who goes on |
//! |---|---|---|
//! | idle | the runner, and no unstarted command | the next submitter |
//! | running | no runner | the runner's holder, which looks at the inbox before it leaves |
//! | scheduled | `is_scheduled` | a worker, for which the pool holds a job or which has [stood by](Lane::await_burst) |
//! | parked | `is_parked` | the event that the next command needs, through [`Wake`] |
//!
//! No command is left behind, because each change that can leave unstarted commands beside an
//! unused runner is followed, in the same critical section, by taking the runner or by
//! [`Inbox::claim_worker`]. There are three such changes: a submit, the runner's return, and a
//! wake. A lane is marked as parked before it subscribes, so a wake always finds the mark to clear.

use super::Lane;
use super::runner::{Role, Runner, Stop};
use crate::base::{Job, Order, Priority};
use crate::command::{Action, Batch, Receipt};
use crate::facade::{QuickGuard, Spin};
use crate::hal::{Caps, Mode};
use crate::timeline::{Dependency, Event};
use std::mem::{MaybeUninit, replace};
use std::sync::Arc;
use std::task::Wake;
use std::time::{Duration, Instant};

/// After a batch smaller than this, a worker lingers before it checks the inbox again, since each
/// check takes the inbox out of the submitter's cache. It waits `LINGER` after a single command and
/// `LINGER_IN_STREAM` after several, unless something needs the worker or the lane.
const SMALL_BATCH: usize = 256;
const LINGER: Duration = Duration::from_micros(2);
const LINGER_IN_STREAM: Duration = Duration::from_micros(20);
const LINGER_FOR_WINDOW: Duration = Duration::from_micros(5);
/// On a repeating lane, a command that comes this soon after the one before is part of a burst.
const BURST: Duration = Duration::from_micros(20);

/// A worker waits for a repeating lane's next burst until this long after the lane's work has finished, and at most
/// for `LONGEST_STANDBY`.
const STANDBY: Duration = Duration::from_micros(200);
const LONGEST_STANDBY: Duration = Duration::from_millis(3);

pub(super) struct Inbox {
    pub batch: Batch,
    /// The value on the timeline of the latest command submitted.
    pub submitted: u64,
    /// `submitted` when a thread last waited on this lane. `Caps::long_run` commands later, a
    /// worker takes over from the submitter.
    submitted_at_last_wait: u64,
    /// On a repeating lane, when a command last came while no thread was driving it, or its submitter had started it.
    last_arrival: Option<Instant>,
    /// The runner, or `None` while a thread drives the lane. That thread checks the inbox before it
    /// leaves.
    pub runner: Option<Box<Runner>>,
    /// Whether a worker is due to check the inbox.
    is_scheduled: bool,
    /// Whether a worker is in `await_burst`. Whoever clears this and sets `is_scheduled` needs no job for the pool.
    has_standby: bool,
    /// Whether the lane has subscribed to an event, and waits to be woken by it.
    is_parked: bool,
    /// The next command is one that only a worker may start.
    needs_worker: bool,
}

/// The right to start a command that was just submitted; see [`Lane::push`].
#[must_use]
pub(crate) struct PendingStart(Arc<Lane>, Option<(Box<Runner>, u64)>);

impl PendingStart {
    /// Starts the command on this thread, or schedules a worker to. Call it with no lock held.
    pub fn run(self) {
        let Self(lane, runner) = self;
        match runner {
            Some((runner, value)) => drop(lane.drive(runner, Role::Submitter, value)),
            None => lane.schedule(),
        }
    }
}

impl Lane {
    /// Adds a command to the inbox, moving its action out of `action`. The caller runs the returned
    /// [`PendingStart`] once it has released its locks.
    #[inline(always)]
    pub fn push(
        self: &Arc<Self>,
        action: &mut Action,
        receipt: Receipt,
        dependencies: &[Dependency],
        payload: &[MaybeUninit<u8>],
    ) -> (Event, Option<PendingStart>) {
        let mut inbox = self.inbox.lock();
        inbox.batch.push(action, receipt, dependencies, payload);
        inbox.submitted += 1;
        let event = Event { timeline: self.timeline, value: inbox.submitted };
        let start = if self.is_fed_by_worker(&inbox) || self.is_in_burst(&mut inbox) {
            inbox.claim_worker().then(|| PendingStart(self.clone(), None))
        } else {
            inbox.lend().map(|runner| PendingStart(self.clone(), Some((runner, event.value))))
        };
        (event, start)
    }

    /// Whether a worker starts the latest command, and not its submitter. In a long run of
    /// commands, handing them to a device then overlaps with submitting them.
    #[inline]
    fn is_fed_by_worker(&self, inbox: &Inbox) -> bool {
        match self.queue.device.mode() {
            Mode::Queued => {
                // While a worker is busy, the timeline's count is in that worker's cache, so
                // `is_busy` is tested first to avoid reading the count.
                let is_busy = inbox.is_scheduled || inbox.runner.is_none();
                let Caps { long_run, backlog, .. } = *self.queue.device.caps();
                self.queue.properties.order == Order::InOrder
                    && inbox.submitted > inbox.submitted_at_last_wait + long_run
                    && (is_busy || inbox.submitted > self.timeline.finished() + backlog)
            }
            mode => mode == Mode::Pooled,
        }
    }

    /// Whether the latest command closely follows others on a repeating lane, so that a worker should collect
    /// it in the stream's window. The first command after a wait or a pause never does, nor one whose
    /// predecessors are known to have finished, as they are after an `.await`.
    #[inline]
    fn is_in_burst(&self, inbox: &mut Inbox) -> bool {
        if !self.is_repeating() {
            return false;
        }
        let follows = inbox.submitted > inbox.submitted_at_last_wait + 1;
        if follows && (inbox.is_scheduled || inbox.runner.is_none()) {
            return true;
        }
        let now = Instant::now();
        inbox.last_arrival.replace(now).is_some_and(|it| follows && now < it + BURST)
            && inbox.submitted > self.timeline.finished() + 1
    }

    /// Starts the commands up to `value` on this thread, unless another thread holds the runner.
    pub(super) fn start_as_waiter(&self, value: u64) {
        let mut inbox = self.inbox.lock();
        inbox.submitted_at_last_wait = inbox.submitted;
        let runner = inbox.lend();
        drop(inbox);
        if let Some(runner) = runner {
            drop(self.drive(runner, Role::Waiter, value));
        }
    }

    fn schedule(self: Arc<Self>) {
        let (workers, priority) = (self.queue.device.workers(), self.queue.properties.priority);
        workers.push(self, priority);
    }

    /// Starts commands up to `limit`, then puts the runner back and, if commands are left, parks
    /// the lane or schedules a worker. Returns the inbox if a worker should linger on it, and the worker then
    /// has to flush the lane.
    fn drive(
        &self,
        mut runner: Box<Runner>,
        role: Role,
        limit: u64,
    ) -> Option<QuickGuard<'_, Inbox>> {
        let (workers, priority) = (self.queue.device.workers(), self.queue.properties.priority);
        loop {
            let stop = runner.run(self, role, limit);
            let mut inbox = self.inbox.lock();
            let is_worker = role == Role::Worker;
            if matches!(stop, Stop::Empty) {
                let gives_way = is_worker && workers.has_work(priority);
                let is_short =
                    runner.taken() < SMALL_BATCH || self.is_repeating() && inbox.batch.len() == 0;
                let is_pooled = self.is_fed_by_worker(&inbox) || self.is_repeating();
                let lingers = is_worker && is_pooled && !gives_way && is_short;
                if lingers {
                    inbox.runner = Some(runner);
                    return Some(inbox);
                }
                runner.refill(&mut inbox.batch);
                if !gives_way && runner.has_work() && runner.next_value() <= limit {
                    continue;
                }
            }
            inbox.runner = Some(runner);
            inbox.needs_worker = matches!(stop, Stop::NeedsWorker);
            if role == Role::Submitter && self.is_repeating() {
                // The driver's time is no pause of the program's.
                inbox.last_arrival = Some(Instant::now());
            }
            // A lane that waits for its own stream goes on after a poll, which starts a held launch if need be.
            let goes_on = matches!(stop, Stop::Blocked(event) if event.is_on(self.timeline));
            if let Stop::Blocked(event) = stop {
                inbox.is_parked = true;
                drop(inbox);
                if event.subscribe(self.to_arc().into()).is_none() {
                    self.to_arc().wake();
                }
            } else if inbox.claim_worker() {
                drop(inbox);
                self.to_arc().schedule();
            } else {
                drop(inbox);
            }
            if !goes_on {
                self.flush();
            }
            return None;
        }
    }

    /// Whether a worker that finds nothing to start should linger, because a waiter runs the CPU's commands itself.
    /// That spares each of the waiter's next submits a job for the pool, which costs more than a short command.
    fn stands_by(&self, inbox: &Inbox) -> bool {
        let device = &self.queue.device;
        device.mode() == Mode::Pooled
            && inbox.submitted_at_last_wait == inbox.submitted
            && !inbox.is_parked
            && !device.workers().has_work(Priority::Low)
    }

    /// Keeps this worker awake while the program waits between two bursts, and returns the inbox if the lane has
    /// called on it. Waking a worker for each burst would leave the device idle for longer than the burst's first
    /// window takes to fill.
    fn await_burst(&self) -> Option<QuickGuard<'_, Inbox>> {
        let (workers, mut inbox) = (self.queue.device.workers(), self.inbox.lock());
        if inbox.is_scheduled || replace(&mut inbox.has_standby, true) {
            return None;
        }
        let (start, last) = (Instant::now(), inbox.submitted);
        let mut busy_at = Duration::ZERO;
        while inbox.has_standby && !workers.has_work(Priority::Low) {
            let waited = start.elapsed();
            busy_at = if self.timeline.finished() < last { waited } else { busy_at };
            if waited > LONGEST_STANDBY.min(busy_at + STANDBY) {
                break;
            }
            QuickGuard::unlocked(&mut inbox, || Spin::new().until(LINGER, || false));
        }
        (!replace(&mut inbox.has_standby, false)).then_some(inbox)
    }

    fn linger(&self, in_stream: bool) {
        let workers = self.queue.device.workers();
        let is_needed = || workers.has_work(Priority::Low) || self.timeline.wanted() != u64::MAX;
        let alone = if self.is_repeating() { LINGER_FOR_WINDOW } else { LINGER };
        Spin::new().until(if in_stream { LINGER_IN_STREAM } else { alone }, is_needed);
    }
}

impl Inbox {
    /// An empty inbox for a lane whose timeline stands at `submitted`.
    pub fn after(submitted: u64, may_hold: bool) -> Self {
        let runner = Some(Box::new(Runner::after(submitted, may_hold)));
        let (batch, is_scheduled, has_standby, is_parked, needs_worker) = Default::default();
        Self {
            batch,
            submitted,
            submitted_at_last_wait: submitted,
            last_arrival: None,
            runner,
            is_scheduled,
            has_standby,
            is_parked,
            needs_worker,
        }
    }

    /// Whether the runner is in the inbox and has a command to start, and the lane is not parked.
    fn has_work(&self) -> bool {
        !self.is_parked && self.runner.as_ref().is_some_and(|it| it.next_value() <= self.submitted)
    }

    /// Marks the lane as scheduled if it needs a worker and has none. If this returns true, no worker
    /// stands by, and the caller must call `Lane::schedule`.
    fn claim_worker(&mut self) -> bool {
        !self.is_scheduled
            && self.has_work()
            && !replace(&mut self.is_scheduled, true)
            && !replace(&mut self.has_standby, false)
    }

    fn take(&mut self) -> Option<Box<Runner>> {
        let mut runner = self.has_work().then(|| self.runner.take())??;
        runner.refill(&mut self.batch);
        Some(runner)
    }

    /// Takes the runner for a submitter or a waiter, unless the next command needs a worker.
    fn lend(&mut self) -> Option<Box<Runner>> {
        if self.needs_worker { None } else { self.take() }
    }
}

impl Job for Lane {
    fn run(self: Arc<Self>) {
        let (mut inbox, mut seen) = (self.inbox.lock(), None);
        loop {
            (inbox.is_scheduled, inbox.needs_worker) = (false, false);
            let Some(runner) = inbox.take() else {
                if seen.replace(inbox.submitted) != Some(inbox.submitted) && self.stands_by(&inbox)
                {
                    inbox.is_scheduled = true;
                    QuickGuard::unlocked(&mut inbox, || self.linger(false));
                    continue;
                }
                // If another thread has the runner or the lane is parked, more launches may yet join.
                let is_idle = inbox.runner.is_some() && !inbox.is_parked;
                drop(inbox);
                if is_idle {
                    self.flush();
                }
                let Some(called) = self.is_repeating().then(|| self.await_burst()).flatten() else {
                    return;
                };
                inbox = called;
                continue;
            };
            drop(inbox);
            let Some(idle) = self.drive(runner, Role::Worker, u64::MAX) else { return };
            inbox = idle;
            // The runner stays in the inbox meanwhile, for a waiter to take.
            inbox.is_scheduled = true;
            let in_stream = inbox.runner.as_ref().is_some_and(|runner| runner.taken() > 1);
            // A window's launches wait for as long as the worker lingers.
            let in_stream = in_stream && !self.is_repeating();
            QuickGuard::unlocked(&mut inbox, || self.linger(in_stream));
        }
    }
}

impl Wake for Lane {
    fn wake(self: Arc<Self>) {
        let mut inbox = self.inbox.lock();
        inbox.is_parked = false;
        if inbox.claim_worker() {
            drop(inbox);
            self.schedule();
        }
    }
}
