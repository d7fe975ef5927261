//! Builds a queue with the properties that the program chooses.

use super::Queue;
use crate::base::{Error, Order, Priority, Properties, Result};
use crate::engine::{Handler, QueueCore};
use crate::hal::Stream;
use crate::storage::{Device, Keeper};

/// Sets the properties of a new queue; see [`Device::queue_builder`].
///
/// ```
/// use crosslane::{Device, queue::Order};
///
/// let builder = Device::open("auto")?.queue_builder().order(Order::OutOfOrder);
/// let queue = builder.on_error(|error| eprintln!("{error}")).build()?;
/// # Ok::<(), crosslane::Error>(())
/// ```
#[must_use = "call `build` to get the queue"]
pub struct QueueBuilder {
    device: Device,
    properties: Properties,
    handler: Option<Handler>,
}

impl QueueBuilder {
    pub(crate) fn new(device: Device) -> Self {
        Self { device, properties: Properties::default(), handler: None }
    }

    /// Sets [`Properties::order`].
    pub fn order(mut self, order: Order) -> Self {
        self.properties.order = order;
        self
    }

    /// Sets [`Properties::priority`].
    pub fn priority(mut self, priority: Priority) -> Self {
        self.properties.priority = priority;
        self
    }

    /// Sets [`Properties::profiling`].
    pub fn profiling(mut self, profiling: bool) -> Self {
        self.properties.profiling = profiling;
        self
    }

    /// Gives each cause of failure to `handler`, once, whether or not anyone waits.
    ///
    /// The handler runs on one of the runtime's threads, or in [`Queue::wait`], which returns only
    /// after the handler has had the failures of the commands waited for. A wait in a host task or
    /// in another handler does not wait for a call that is under way, since that call may be
    /// waiting for it in turn.
    pub fn on_error(mut self, handler: impl Fn(Error) + Send + 'static) -> Self {
        self.handler = Some(Box::new(handler));
        self
    }

    /// Makes the queue.
    pub fn build(self) -> Result<Queue> {
        self.build_on(None)
    }

    pub(crate) fn build_on(self, adopted: Option<(Box<dyn Stream>, Keeper)>) -> Result<Queue> {
        QueueCore::new(self.device, self.properties, self.handler, adopted).map(Queue)
    }
}
