//! How a lane's commands and its runner pass between threads. `tests/loom` includes this file.

use super::command::Batch;
use super::runner::{Driver, Runner, Stop};
use super::{Action, Dependency, Lane, Receipt};
use crate::Event;
use crate::device::Mode;
use crate::queue::{Order, Priority, Properties};
use crate::workers::{Job, QuickGuard, Spin};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

/// A worker that took a batch this small waits before it looks again, since each look takes the
/// inbox out of the submitter's cache: a moment after one command, and longer after several,
/// unless something needs the worker or the lane.
const SMALL_BATCH: usize = 256;
const LINGER: Duration = Duration::from_micros(2);
const LINGER_IN_STREAM: Duration = Duration::from_micros(20);

/// A resident queue with this many unfinished commands is fed by a worker.
const RUN: u64 = 64;
/// So is any other in-order one, once it has had this many without a wait. Shorter runs would lose
/// more by the change of threads than they gain.
const LONG_RUN: u64 = 1024;

pub(super) struct Inbox {
    pub batch: Batch,
    pub submitted: u64,
    /// What that was at the latest wait.
    helped: u64,
    /// Absent while a thread drives the lane. That thread looks at the inbox before it leaves.
    pub runner: Option<Box<Runner>>,
    /// A worker will look at the inbox.
    queued: bool,
    /// An event will wake the lane.
    parked: bool,
    /// The next command is one that only a worker may start.
    reserved: bool,
}

/// The right to start a command that was just submitted; see [`Lane::push`].
#[must_use]
pub(crate) struct Kick(Arc<Lane>, Option<(Box<Runner>, u64)>);

impl Kick {
    /// Call with no lock held.
    pub fn run(self) {
        let Self(lane, runner) = self;
        match runner {
            Some((runner, value)) => drop(lane.drive(runner, Driver::Submitter, value)),
            None => lane.enlist(),
        }
    }
}

impl Lane {
    /// Adds a command, and takes its action. The caller runs the kick once it has let go of its locks.
    #[inline]
    pub fn push(
        self: &Arc<Self>,
        action: &mut Action,
        receipt: Receipt,
        dependencies: &[Dependency],
        payload: &[MaybeUninit<u8>],
    ) -> (Event, Option<Kick>) {
        let mut inbox = self.inbox.lock();
        inbox.batch.push(action, receipt, dependencies, payload);
        inbox.submitted += 1;
        let event = Event { timeline: self.timeline, value: inbox.submitted };
        let kick = if self.is_fed_by_worker(&inbox) {
            inbox.claim_worker().then(|| Kick(self.clone(), None))
        } else {
            inbox.lend().map(|runner| Kick(self.clone(), Some((runner, event.value))))
        };
        (event, kick)
    }

    /// Whether a worker starts the latest command, and not its submitter. In a long run of
    /// commands, handing them to a device then overlaps with submitting them.
    #[inline]
    fn is_fed_by_worker(&self, inbox: &Inbox) -> bool {
        match self.queue.device.mode() {
            Mode::Queued => {
                // The count is in the worker's cache while it is at work.
                let is_busy = inbox.queued || inbox.runner.is_none();
                let Properties { resident, order, .. } = self.queue.properties;
                (resident || order == Order::InOrder && inbox.submitted > inbox.helped + LONG_RUN)
                    && (is_busy || inbox.submitted > self.timeline.finished() + RUN)
            }
            mode => mode == Mode::Pooled,
        }
    }

    /// Starts the commands up to `value` on this thread, unless another thread is at it.
    pub fn help(self: &Arc<Self>, value: u64) {
        let mut inbox = self.inbox.lock();
        inbox.helped = inbox.submitted;
        let runner = inbox.lend();
        drop(inbox);
        if let Some(runner) = runner {
            drop(self.drive(runner, Driver::Waiter, value));
        }
    }

    fn enlist(self: Arc<Self>) {
        let (workers, priority) = (self.queue.device.workers(), self.queue.properties.priority);
        workers.push(self, priority);
    }

    /// Starts commands up to `limit`, then puts the runner back and sees to whatever is left.
    /// Returns the inbox if a worker should linger on it.
    fn drive<'a>(
        self: &'a Arc<Self>,
        mut runner: Box<Runner>,
        driver: Driver,
        limit: u64,
    ) -> Option<QuickGuard<'a, Inbox>> {
        let (workers, priority) = (self.queue.device.workers(), self.queue.properties.priority);
        loop {
            let stop = runner.run(self, driver, limit);
            let mut inbox = self.inbox.lock();
            let is_worker = driver == Driver::Worker;
            if matches!(stop, Stop::Empty) {
                let gives_way = is_worker && workers.has_work(priority);
                let is_pooled = self.is_fed_by_worker(&inbox);
                let lingers = is_worker && is_pooled && !gives_way && runner.taken() < SMALL_BATCH;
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
            inbox.reserved = matches!(stop, Stop::NeedsWorker);
            if let Stop::Blocked(event) = stop {
                inbox.parked = true;
                drop(inbox);
                if event.subscribe(self.clone().into()).is_none() {
                    self.clone().wake();
                }
            } else if inbox.claim_worker() {
                drop(inbox);
                self.clone().enlist();
            }
            return None;
        }
    }

    fn linger(&self, in_stream: bool) {
        let workers = self.queue.device.workers();
        let is_needed = || workers.has_work(Priority::Low) || self.timeline.wanted() != u64::MAX;
        Spin::new().until(if in_stream { LINGER_IN_STREAM } else { LINGER }, is_needed);
    }
}

impl Inbox {
    pub fn after(submitted: u64) -> Self {
        let runner = Some(Box::new(Runner::after(submitted)));
        let (batch, queued, parked, reserved) = Default::default();
        Self { batch, submitted, helped: submitted, runner, queued, parked, reserved }
    }

    fn has_work(&self) -> bool {
        !self.parked && self.runner.as_ref().is_some_and(|it| it.next_value() <= self.submitted)
    }

    /// Whether the caller has to enlist a worker.
    fn claim_worker(&mut self) -> bool {
        !self.queued && self.has_work() && !std::mem::replace(&mut self.queued, true)
    }

    fn take(&mut self) -> Option<Box<Runner>> {
        let mut runner = self.has_work().then(|| self.runner.take())??;
        runner.refill(&mut self.batch);
        Some(runner)
    }

    /// The runner, for a thread that is not a worker.
    fn lend(&mut self) -> Option<Box<Runner>> {
        if self.reserved { None } else { self.take() }
    }
}

impl Job for Lane {
    fn run(self: Arc<Self>) {
        let mut inbox = self.inbox.lock();
        loop {
            (inbox.queued, inbox.reserved) = (false, false);
            let Some(runner) = inbox.take() else { return };
            drop(inbox);
            let Some(idle) = self.drive(runner, Driver::Worker, u64::MAX) else { return };
            inbox = idle;
            // The runner stays in the inbox meanwhile, for a waiter to take.
            inbox.queued = true;
            let in_stream = inbox.runner.as_ref().is_some_and(|runner| runner.taken() > 1);
            QuickGuard::unlocked(&mut inbox, || self.linger(in_stream));
        }
    }
}

impl Wake for Lane {
    fn wake(self: Arc<Self>) {
        let mut inbox = self.inbox.lock();
        inbox.parked = false;
        if inbox.claim_worker() {
            drop(inbox);
            self.enlist();
        }
    }
}
