use super::errors::{Errors, Handler};
use super::{Inner, Lanes, Queue, Shared};
use crate::backend::Stream;
use crate::device::Mode;
use crate::native::Keeper;
use crate::workers::QuickLock;
use crate::{Device, Error, Result};
use parking_lot::ReentrantMutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a queue was built with.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Properties {
    /// Whether commands run one after another.
    pub order: Order,
    /// Which queue's commands a busy device starts first.
    pub priority: Priority,
    /// Whether events have [`times`](crate::Event::times).
    pub profiling: bool,
    /// Whether a GPU runs small launches from a kernel that stays on it; see
    /// [`QueueBuilder::resident`].
    pub resident: bool,
}

/// Whether a queue's commands run one after another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Each starts when the one before has finished.
    #[default]
    InOrder,
    /// Each waits only for its dependencies, and for barriers.
    OutOfOrder,
}

/// Which queue's commands a busy device starts first. A running command is not interrupted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// After the others.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Before the others.
    High,
}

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
        let properties =
            Properties { resident: device.prefers_resident(), ..Properties::default() };
        Self { device, properties, handler: None }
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

    /// Makes small launches on a GPU many times cheaper, with the same meaning. A dispatcher
    /// kernel runs them from a ring in pinned memory, and leaves when the queue is idle. Any other
    /// command takes the ordinary way, in order. Only CUDA has this; elsewhere it changes nothing.
    pub fn resident(mut self, resident: bool) -> Self {
        self.properties.resident = resident;
        self
    }

    /// Gives each cause of failure to `handler`, once, whether or not anyone waits.
    ///
    /// It runs on one of the runtime's threads, or in [`Queue::wait`], which returns only after it
    /// has had the failures of the commands waited for. A wait in a host task or in another handler
    /// does not wait for a call that is under way, since that call may be waiting for it in turn.
    pub fn on_error(mut self, handler: impl Fn(Error) + Send + 'static) -> Self {
        self.handler = Some(Box::new(handler));
        self
    }

    /// Makes the queue.
    pub fn build(self) -> Result<Queue> {
        self.build_on(None)
    }

    pub(crate) fn build_on(self, adopted: Option<(Box<dyn Stream>, Keeper)>) -> Result<Queue> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        // Relaxed: the counter orders nothing.
        let (id, Self { device, properties, handler }) = (NEXT.fetch_add(1, Relaxed), self);
        if device.mode() != Mode::Inline
            && let Err(error) = device.workers().keep_one()
        {
            crate::error::bail!(System, "cannot start a thread: {error}");
        }
        let (errors, replay) = (Errors::new(id, handler), Default::default());
        let (stream, _keeper) = adopted.unzip();
        let shared = Arc::new(Shared { id, device, properties, errors, replay, _keeper });
        let lanes = QuickLock::new(Lanes::new(&shared, stream)?);
        let turn = (shared.device.mode() == Mode::Inline).then(ReentrantMutex::default);
        Ok(Queue(Arc::new(Inner { shared, lanes, turn })))
    }
}
