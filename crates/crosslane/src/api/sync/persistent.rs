//! The handle of a persistent kernel, which waits for it or stops it.

use crate::Queue;
use crate::base::{Error, ErrorKind, Result, Site};
use crate::primitive::Links;
use crate::timeline::Event;
use std::fmt;
use std::sync::Arc;

/// A kernel that runs until it is told to end; see [`Queue::launch_persistent`].
///
/// Dropping this stops the kernel, as [`cancel`](Self::cancel) does.
#[must_use = "dropping it stops the kernel"]
pub struct Persistent {
    pub(crate) event: Event,
    pub(crate) queue: Queue,
    pub(crate) links: Arc<Links>,
    pub(crate) name: &'static str,
    pub(crate) site: Site,
}

impl Persistent {
    /// The event that finishes when the kernel ends.
    pub fn event(&self) -> Event {
        self.event
    }

    /// Waits for the kernel to end by itself.
    #[track_caller]
    pub fn wait(self) -> Result<()> {
        self.event.wait()
    }

    /// Stops the kernel at its next use of a primitive, without waiting for that.
    ///
    /// Unless the kernel has ended, this breaks its primitives, and it fails with
    /// [`Cancelled`](ErrorKind::Cancelled). Its queue does not report that failure.
    pub fn cancel(&self) {
        if !self.event.refresh() {
            let message = format!("the persistent kernel `{}` was cancelled", self.name);
            let error = Error::new(ErrorKind::Cancelled, message).at(self.site);
            self.queue.0.expect(&error);
            self.links.fail(&error);
        }
    }
}

impl Drop for Persistent {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl fmt::Debug for Persistent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Persistent({}, {})", self.name, self.queue.device().name())
    }
}
