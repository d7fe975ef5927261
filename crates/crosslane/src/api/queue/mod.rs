//! Queues: where commands are submitted.

mod builder;
mod command;
mod copies;
mod host_task;
pub(crate) mod launch;
mod reads;
mod scope;
mod shortcuts;
mod views;

pub use crate::base::{Order, Priority, Properties};
pub use builder::QueueBuilder;
pub use command::Command;
pub use scope::Scope;
pub use views::Views;
pub(crate) use views::{Accesses, Lend, Regions};

use crate::base::Result;
use crate::engine::QueueCore;
use crate::storage::Device;
use crate::timeline::{Event, Patience};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Takes commands for one device, from any number of threads. Clones are the same queue.
///
/// Submitting returns at once. Dropping the queue does not wait: its commands still run, and the
/// end of the process waits for them.
#[derive(Clone)]
pub struct Queue(pub(crate) Arc<QueueCore>);

impl Queue {
    /// Submits the one command that `describe` gives, with its options.
    ///
    /// ```
    /// # use crosslane::prelude::*;
    /// # let queue = Device::open("cpu")?.queue()?;
    /// # let (mut x, earlier) = (queue.zeroed::<f32>(4)?, queue.barrier()?);
    /// let event = queue.submit(|cmd| cmd.after(earlier).name("reset").fill(1.0, &mut x))?;
    /// # Ok::<(), crosslane::Error>(())
    /// ```
    ///
    /// # Errors
    /// The command's refusal, or [`Usage`](crate::ErrorKind::Usage) if `describe` submits anything
    /// else.
    #[track_caller]
    #[inline]
    pub fn submit<'q>(
        &'q self,
        describe: impl FnOnce(Command<'q>) -> Result<Event>,
    ) -> Result<Event> {
        self.command().describe(describe)
    }

    /// Like [`submit`](Self::submit), with no event. A failure reaches [`wait`](Self::wait).
    #[track_caller]
    #[inline]
    pub fn post<'q>(&'q self, describe: impl FnOnce(Command<'q>) -> Result<Event>) -> Result<()> {
        self.submit(describe).map(drop)
    }

    /// Blocks until everything submitted so far has finished.
    ///
    /// # Errors
    /// The oldest failure on this queue that the program has not seen; the next call gives the
    /// next. Threads that wait at the same time get the same one. A queue with an error handler
    /// gives its failures to that instead.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        self.0.wait(Patience::Forever)
    }

    /// Like [`wait`](Self::wait), but gives up with [`Timeout`](crate::ErrorKind::Timeout).
    #[track_caller]
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.0.wait(Patience::within(timeout))
    }

    /// Whether everything submitted so far, and every external event, has finished.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The event of the latest command, if there has been one.
    pub fn last_event(&self) -> Option<Event> {
        self.0.last_event()
    }

    /// Makes the next command depend on `event`. Until that command is submitted,
    /// [`wait`](Self::wait) waits for it.
    pub fn depend_on(&self, event: Event) {
        self.0.depend_on(event);
    }

    /// Whether the queue's commands go into a graph, and do not run.
    pub fn is_recording(&self) -> bool {
        self.0.is_recording()
    }

    /// A number that no other queue in the process has.
    pub fn id(&self) -> u64 {
        self.0.shared.id
    }

    /// The device that runs the queue's commands.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.shared.device
    }

    /// The properties that the queue was built with.
    pub fn properties(&self) -> &Properties {
        &self.0.shared.properties
    }

    #[track_caller]
    #[inline]
    pub(crate) fn command(&self) -> Command<'_> {
        Command::new(self)
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Queue({}, {})", self.id(), self.device().name())
    }
}
