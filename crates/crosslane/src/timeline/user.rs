//! Events that the program completes or fails by hand.

use super::{Event, Timeline};
use crate::base::{Error, ErrorKind, Site};
use std::fmt::Display;
use std::panic::Location;

/// An event that the program completes itself. Dropping it without calling
/// [`complete`](Self::complete) or [`fail`](Self::fail) fails the commands that depend on it.
///
/// ```
/// # use crosslane::{Device, event::UserEvent};
/// # let queue = Device::open("cpu")?.queue()?;
/// let gate = UserEvent::new();
/// let task = queue.submit(|cmd| cmd.after(gate.event()).host_task((), |()| println!("open")))?;
/// gate.complete();
/// task.wait()?;
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Debug)]
pub struct UserEvent {
    event: Event,
    made: Site,
    outcome: Option<crate::base::Result<()>>,
}

impl UserEvent {
    /// Creates a pending event.
    #[track_caller]
    pub fn new() -> Self {
        let timeline = Timeline::acquire();
        let value = timeline.finished() + 1;
        timeline.set_open_until(value);
        timeline.set_maker(Location::caller());
        Self { event: Event { timeline, value }, made: Location::caller(), outcome: None }
    }

    /// The event to wait for and depend on.
    pub fn event(&self) -> Event {
        self.event
    }

    /// Completes the event, so that the commands that depend on it can run.
    pub fn complete(mut self) {
        self.outcome = Some(Ok(()));
    }

    /// Fails the event and the commands that depend on it, with [`Cancelled`](ErrorKind::Cancelled)
    /// and this reason.
    pub fn fail(mut self, reason: impl Display) {
        self.outcome = Some(Err(self.error(format_args!("failed: {reason}"))));
    }

    fn error(&self, what: impl Display) -> Error {
        Error::new(ErrorKind::Cancelled, format!("the user event made at {} {what}", self.made))
    }
}

impl Default for UserEvent {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for UserEvent {
    fn drop(&mut self) {
        let Event { timeline, value } = self.event;
        let outcome = self.outcome.take();
        if let Err(error) = outcome.unwrap_or_else(|| Err(self.error("was dropped unset"))) {
            timeline.fail(value, error, None);
        }
        timeline.advance(value);
        timeline.notify();
        timeline.release();
    }
}
