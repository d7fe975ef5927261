//! An event: a timeline and a value.

use super::{Producer, Subscription, Timeline};
use crate::base::{Error, Result};
use std::fmt;
use std::sync::Arc;
use std::task::Waker;

/// The completion of a command. An event is two words, and costs nothing until it is used.
///
/// A command on any queue can depend on an event, and `.await` waits for one on any executor.
#[derive(Clone, Copy)]
pub struct Event {
    pub(crate) timeline: &'static Timeline,
    pub(crate) value: u64,
}

/// How far a command has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Status {
    /// The command is waiting or running.
    Pending,
    /// The command succeeded.
    Complete,
    /// The command failed, or one of its dependencies did.
    Failed(Error),
}

/// An event that a command has to wait for.
#[derive(Clone, Copy)]
pub(crate) struct Dependency {
    pub event: Event,
    /// Whether the command needs the event's result, and so fails if the event does. Otherwise the
    /// dependency only orders the two.
    pub inherits: bool,
}

impl Dependency {
    /// The failure that the command inherits, if the event is known to have failed.
    #[inline]
    pub fn inherited_failure(&self) -> Option<Error> {
        (self.inherits && self.event.is_finished()).then(|| self.event.failure()).flatten()
    }
}

impl Event {
    /// How far the command has come, without waiting.
    pub fn status(self) -> Status {
        if !self.refresh() {
            return Status::Pending;
        }
        self.failure().map_or(Status::Complete, Status::Failed)
    }

    /// Whether the host knows that the command has finished.
    #[inline]
    pub(crate) fn is_finished(self) -> bool {
        self.timeline.finished() >= self.value
    }

    /// Whether the command has finished, asking its device if need be.
    pub(crate) fn refresh(self) -> bool {
        if !self.is_finished()
            && let Some(producer) = self.producer()
        {
            producer.poll(self.value);
        }
        self.is_finished()
    }

    /// Whether the command may be waiting for the program itself.
    pub(crate) fn is_open_ended(self) -> bool {
        let finished = self.timeline.finished();
        finished < self.value && finished < self.timeline.open_until()
    }

    #[inline]
    pub(crate) fn failure(self) -> Option<Error> {
        self.timeline.failure(self.value).map(|(cause, _)| cause)
    }

    /// Returns the finished command's result, and marks a failure as seen, so that the command's
    /// queue need not report it.
    pub(crate) fn outcome(self) -> Result<()> {
        let Some((error, reporter)) = self.timeline.failure(self.value) else { return Ok(()) };
        if let Some(reporter) = reporter.and_then(|it| it.upgrade()) {
            reporter.mark_seen(&error);
        }
        Err(error)
    }

    pub(crate) fn producer(self) -> Option<Arc<dyn Producer>> {
        self.timeline.producer(self.value)
    }

    pub(crate) fn is_on(self, timeline: &Timeline) -> bool {
        std::ptr::eq(self.timeline, timeline)
    }

    /// Registers `waker` to be woken when the command finishes. Returns `None` if it has already
    /// finished.
    pub(crate) fn subscribe(self, waker: Waker) -> Option<Subscription> {
        let subscription = self.timeline.subscribe(self.value, waker)?;
        if let Some(producer) = self.producer() {
            producer.expedite();
        }
        Some(subscription)
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        self.is_on(other.timeline) && self.value == other.value
    }
}

impl Eq for Event {}

impl std::hash::Hash for Event {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (std::ptr::from_ref(self.timeline), self.value).hash(state);
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event({:p}, {})", self.timeline, self.value)
    }
}
