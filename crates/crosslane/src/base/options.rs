//! The plain options of queues and buffers, which every layer passes on.

/// The options that a queue was built with.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Properties {
    /// Whether commands run one after another.
    pub order: Order,
    /// Which queue's commands a busy device starts first.
    pub priority: Priority,
    /// Whether events have [`times`](crate::Event::times).
    pub profiling: bool,
}

/// Whether a queue's commands run one after another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Each command starts when the previous one has finished.
    #[default]
    InOrder,
    /// Each command waits only for its dependencies, and for barriers.
    OutOfOrder,
}

/// Which queue's commands a busy device starts first. A running command is not interrupted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// The queue's commands start after those of other priorities.
    Low,
    /// The default.
    #[default]
    Normal,
    /// The queue's commands start before those of other priorities.
    High,
}

/// Where a buffer's memory is. On a CPU device, all three kinds are ordinary host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Memory {
    /// The device's own memory: the fastest for kernels. The host reaches it by copies.
    Device,
    /// Host memory that the device can copy at full speed, and that its kernels can use.
    Pinned,
    /// Memory that migrates between the host and the device, to whichever uses it.
    Unified,
}

/// Where the contents of a [`Memory::Unified`] buffer can reside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// The host's memory.
    Host,
    /// The device's memory.
    Device,
}

/// A hint about how a [`Memory::Unified`] buffer will be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// The buffer is seldom written, so the host and the device may each keep a copy.
    ReadMostly,
    /// Keep the buffer's contents in this place.
    Prefer(Place),
    /// Forget earlier advice.
    Normal,
}
