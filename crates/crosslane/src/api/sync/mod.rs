//! Barriers, semaphores and channels that host threads and running kernels share.
//!
//! Each primitive has an owner, such as [`Barrier`], which the host makes and a launch takes by
//! reference, and a view, such as [`BarrierRef`], which is the kernel's parameter. A primitive's
//! scope is part of its type. At [`System`](crate::atomic::scope::System) scope, the default, host
//! threads take part. At [`Device`](crate::atomic::scope::Device) scope only kernels of its device
//! do, and the primitive lives in that device's memory, where its operations are several times as
//! fast.
//!
//! A primitive keeps no order among commands. Kernels that wait for each other belong on different
//! queues, or on one that is out of order.
//!
//! A primitive *breaks* when a launch that uses it fails, when a thread or a host task panics while
//! it owns a clone or was the last to use a borrowed one, or on `cancel`. Its kernels then stop,
//! which breaks their other primitives, and its host calls fail, all with that cause, until
//! `reset`.

pub use crosslane_kernel::sync::{
    AnyItem, Arrival, BarrierRef, ChannelRef, CountingSemaphoreRef, Grid, ItemChannel,
    LocalChannel, MutexRef, Refusal, SemaphoreArrayRef, SemaphoreRef, ShareSet, Shares, Tile, Turn,
    WaitGroupRef,
};

mod barrier;
mod channel;
mod counts;
mod handle;
mod mutex;
mod persistent;
mod semaphore;
mod turnstile;

pub use barrier::Barrier;
pub use channel::{Channel, ChannelBuilder, ChannelError, Side};
pub use counts::{CountingSemaphore, WaitGroup};
pub(crate) use handle::Primitive;
pub use mutex::{Mutex, MutexGuard};
pub use persistent::Persistent;
pub use semaphore::{Semaphore, SemaphoreArray};
pub use turnstile::Turnstile;
