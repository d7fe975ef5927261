//! The plain options of queues and buffers, which every layer passes on.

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
    /// [`QueueBuilder::resident`](crate::queue::QueueBuilder::resident).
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

/// Where a buffer lives. On a CPU all three are ordinary memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Memory {
    /// The device's own memory: the fastest for kernels. The host reaches it by copies.
    Device,
    /// Host memory that the device can copy at full speed, and that its kernels can use.
    Pinned,
    /// Memory that moves to whichever side uses it.
    Unified,
}

/// One side of a [`Memory::Unified`] buffer.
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
    /// Each side may keep a copy.
    ReadMostly,
    /// Keep it on this side.
    Prefer(Place),
    /// Forget earlier advice.
    Normal,
}
