//! Events: the ends of commands, to wait for and to depend on.

mod future;
mod marker;

pub use crate::timeline::{Event, Status, Times, UserEvent};
pub use future::EventFuture;
pub use marker::Marker;

use crate::base::{Result, bail};
use crate::timeline::{Patience, TIMES_KEPT};
use std::time::Duration;

impl Event {
    /// Blocks until the command has finished.
    ///
    /// # Errors
    /// The command's failure, or [`Usage`](crate::ErrorKind::Usage) in a host task that the
    /// command has to wait for.
    #[track_caller]
    pub fn wait(self) -> Result<()> {
        self.block(Patience::Forever)?;
        self.outcome()
    }

    /// Like [`wait`](Self::wait), but gives up with [`Timeout`](crate::ErrorKind::Timeout), which
    /// [explains](crate::runtime) what was holding the command up.
    #[track_caller]
    pub fn wait_timeout(self, timeout: Duration) -> Result<()> {
        self.block(Patience::within(timeout))?;
        self.outcome()
    }

    /// Waits for the command, and returns its times.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait), and [`Usage`](crate::ErrorKind::Usage) unless the queue was
    /// built with [`profiling`](crate::queue::QueueBuilder::profiling) and this is one of its
    /// latest 65,536 commands, or of its latest 1,024 once the queue has been dropped.
    #[track_caller]
    pub fn times(self) -> Result<Times> {
        self.wait()?;
        let Some(times) = self.timeline.times(self.value) else {
            bail!(
                Usage,
                "this event has no times: a queue built with `profiling(true)` keeps them for \
                 its latest {} commands",
                TIMES_KEPT
            );
        };
        Ok(times)
    }
}
