//! A queue's failures, until the program has seen them.
//!
//! Once any wait has returned an error, the queue does not report the same cause again for a
//! command that had been submitted by then, even if that command fails later. So what `wait`
//! reports does not depend on timing.

use super::QueueShared;
use crate::base::{Error, Job, Priority, Result, bail, complain, contain};
use crate::facade::Spin;
use crate::timeline::{Patience, Reporter};
use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, ReentrantMutex};
use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How many entries are searched for the same cause, and how many reported ones are remembered.
const RECENT: usize = 64;

thread_local! {
    /// How many calls of error handlers are on this thread's stack.
    static HANDLERS_RUNNING: Cell<usize> = const { Cell::new(0) };
}

pub(crate) type Handler = Box<dyn Fn(Error) + Send>;

pub(crate) struct Errors {
    queue: u64,
    /// How many commands have been submitted. Relaxed: it is written under the lock of the lanes,
    /// and a reader needs to see only the submits that happened before its read.
    submitted: CachePadded<AtomicU64>,
    /// How many errors `wait` has returned. Relaxed: changed under the lock of `state`.
    clock: AtomicU64,
    state: Mutex<State>,
    /// The program's error handler, which is locked while it runs. The lock is reentrant because
    /// the handler may itself wait on the queue.
    handler: Option<ReentrantMutex<Handler>>,
}

#[derive(Default)]
struct State {
    /// The unreported causes, oldest first, each with the serial number of the latest command that
    /// failed by it.
    pending: VecDeque<(Error, u64)>,
    /// The latest errors that `wait` has returned, kept for other threads that were waiting at the
    /// time.
    reported: VecDeque<Error>,
}

impl Errors {
    pub(super) fn new(queue: u64, handler: Option<Handler>) -> Self {
        let (submitted, clock, state) = Default::default();
        Self { queue, submitted, clock, state, handler: handler.map(ReentrantMutex::new) }
    }

    pub fn submitted(&self) -> u64 {
        self.submitted.load(Relaxed)
    }

    /// Numbers the next command.
    #[inline]
    pub(super) fn count_command(&self) -> u64 {
        let serial = self.submitted() + 1;
        self.submitted.store(serial, Relaxed);
        serial
    }

    pub(super) fn clock(&self) -> u64 {
        self.clock.load(Relaxed)
    }

    fn mark_seen(&self, error: &Error) {
        if self.handler.is_none() {
            error.mark_seen(self.queue, self.submitted());
            let pending = &mut self.state.lock().pending;
            while pending.pop_back_if(|(it, serial)| it.was_seen(self.queue, *serial)).is_some() {}
        }
    }

    /// Takes the oldest pending failure that the program has not seen.
    fn next(&self, state: &mut State) -> Option<Error> {
        let mut entries = std::iter::from_fn(|| state.pending.pop_front());
        entries.find(|(error, serial)| !error.was_seen(self.queue, *serial)).map(|(error, _)| error)
    }

    /// The result of a wait that began when the clock stood at `since`.
    pub(super) fn after_wait(&self, since: u64, patience: Patience) -> Result<()> {
        if let Some(handler) = &self.handler {
            return self.await_handler(handler, patience);
        }
        let mut state = self.state.lock();
        let missed = (self.clock() - since) as usize;
        if missed > 0 {
            return Err(state.reported[state.reported.len().saturating_sub(missed)].clone());
        }
        let Some(error) = self.next(&mut state) else { return Ok(()) };
        error.mark_seen(self.queue, self.submitted());
        if state.reported.len() == RECENT {
            state.reported.pop_front();
        }
        state.reported.push_back(error.clone());
        self.clock.fetch_add(1, Relaxed);
        Err(error)
    }

    /// Makes sure that the handler gets the pending failures, by calling it or by waiting for the
    /// thread that does.
    fn await_handler(&self, handler: &ReentrantMutex<Handler>, patience: Patience) -> Result<()> {
        if patience.left().is_some() && !handler.is_owned_by_current_thread() {
            // Calling the handler here could outlast the timeout, so this only waits for the job
            // that `report` has given to a worker.
            let mut spin = Spin::new();
            while !self.state.lock().pending.is_empty() || handler.is_locked() {
                if patience.left() == Some(Duration::ZERO) {
                    bail!(
                        Timeout,
                        "the wait timed out while the queue's error handler was running"
                    );
                }
                spin.patiently();
            }
        } else if crate::timeline::caller().is_some() || HANDLERS_RUNNING.get() > 0 {
            // A thread that is running the handler may be waiting for this one, so this must not
            // block. That thread then delivers all the pending failures.
            handler.try_lock().inspect(|handler| self.deliver(handler));
        } else {
            self.deliver(&handler.lock());
        }
        Ok(())
    }

    /// Delivers or prints the unseen failures of a queue that is still alive when the process ends.
    pub fn report_at_exit(&self) {
        match &self.handler {
            // A handler that is itself ending the process must not be called to do so again.
            Some(handler) if !handler.is_owned_by_current_thread() => {
                drop(self.await_handler(handler, Patience::within(Duration::from_secs(1))))
            }
            _ => self.complain_of_unseen("the process ends"),
        }
    }

    fn complain_of_unseen(&self, occasion: &str) {
        while let Some(error) = { self.next(&mut self.state.lock()) } {
            complain(format_args!("{occasion} with an error that nobody saw: {error}"));
        }
    }

    fn deliver(&self, handler: &Handler) {
        HANDLERS_RUNNING.set(HANDLERS_RUNNING.get() + 1);
        while let Some(error) = { self.next(&mut self.state.lock()) } {
            error.mark_seen(self.queue, u64::MAX);
            if let Err(panic) = contain(|| handler(error.clone())) {
                complain(format_args!("an error handler panicked ({}) on: {error}", panic.message));
            }
        }
        HANDLERS_RUNNING.set(HANDLERS_RUNNING.get() - 1);
    }
}

impl QueueShared {
    /// Notes that the command `serial` failed.
    #[cold]
    pub fn report(self: &Arc<Self>, error: Error, serial: u64) {
        let mut state = self.errors.state.lock();
        match state.pending.iter_mut().rev().take(RECENT).find(|(known, _)| known.is(&error)) {
            Some((_, latest)) => *latest = serial.max(*latest),
            None if error.was_seen(self.id, serial) => {}
            None => {
                state.pending.push_back((error, serial));
                if self.errors.handler.is_some() && state.pending.len() == 1 {
                    self.device.workers().push(self.clone(), Priority::High);
                }
            }
        }
    }
}

impl Reporter for QueueShared {
    fn mark_seen(&self, error: &Error) {
        self.errors.mark_seen(error);
    }
}

impl Job for QueueShared {
    fn run(self: Arc<Self>) {
        let deliver = |handler: &ReentrantMutex<Handler>| self.errors.deliver(&handler.lock());
        self.device.workers().blocking(|| self.errors.handler.as_ref().map(deliver));
    }
}

impl Drop for Errors {
    fn drop(&mut self) {
        self.complain_of_unseen("a queue was dropped");
    }
}
