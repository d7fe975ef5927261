//! Markers: reusable events that are recorded on a queue.

use crate::Queue;
use crate::base::{Result, bail};
use crate::timeline::Event;
use parking_lot::Mutex;

/// An event that can be recorded again and again, like CUDA's.
///
/// Each [`record`](Self::record) is a new version. A wait or a dependency binds to the version
/// that is current when it is issued, and later records do not move it.
///
/// ```
/// # let queue = crosslane::Device::open("cpu")?.queue()?;
/// let (other, marker) = (queue.device().queue()?, crosslane::event::Marker::new());
/// marker.record(&queue)?;
/// other.depend_on(marker.event()?);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Marker {
    latest: Mutex<Option<Event>>,
}

impl Marker {
    /// A marker that has not been recorded.
    pub fn new() -> Self {
        Self::default()
    }

    /// Marks the end of everything submitted to `queue` so far.
    #[track_caller]
    pub fn record(&self, queue: &Queue) -> Result<Event> {
        let event = queue.command().marker()?;
        *self.latest.lock() = Some(event);
        Ok(event)
    }

    /// The event of the latest [`record`](Self::record).
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) if the marker was never recorded.
    pub fn event(&self) -> Result<Event> {
        let Some(event) = *self.latest.lock() else {
            bail!(Usage, "cannot wait for a marker that was never recorded");
        };
        Ok(event)
    }

    /// Waits for the current version.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        self.event()?.wait()
    }
}
