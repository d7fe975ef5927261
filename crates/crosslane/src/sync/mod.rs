//! Barriers, semaphores and channels that host threads and running kernels share.
//!
//! Each primitive has an owner, such as [`Barrier`], which the host makes and a launch takes by
//! reference, and a view, such as [`BarrierRef`], which is the kernel's parameter. Its scope is in
//! its type. At [`System`](crate::atomic::scope::System) scope, the default, host threads take
//! part. At [`Device`](crate::atomic::scope::Device) scope only kernels of its device do, and it
//! lives in that device's memory, where they are several times as fast.
//!
//! A primitive keeps no order among commands. Kernels that wait for each other belong on different
//! queues, or on one that is out of order.
//!
//! A primitive *breaks* when a launch that uses it fails, when a thread panics while it owns a
//! clone, or on `cancel`. Its kernels then stop, which breaks their other primitives, and its host
//! calls fail, all with that cause, until `reset`. Move a clone into each thread that takes part:
//! one that only borrows its handle drops nothing in a panic, and its peers go on waiting.

pub use crosslane_kernel::sync::{
    AnyItem, Arrival, BarrierRef, ChannelRef, CountingSemaphoreRef, Grid, ItemChannel,
    LocalChannel, MutexRef, Refusal, SemaphoreArrayRef, SemaphoreRef, ShareSet, Shares, Tile, Turn,
    WaitGroupRef,
};

mod host;

pub use host::*;
