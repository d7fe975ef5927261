//! The primitives as a kernel sees them. `crosslane::sync` has their owners.
//!
//! A call that can wait takes `&mut Group`, and the whole group makes it. The group's first item,
//! its *leader*, does the waiting between two of the group's barriers. If the primitive breaks, the
//! call does not return, and the launch fails with the cause.

#[doc(hidden)]
pub mod anchor;
#[doc(hidden)]
pub mod backoff_cpu;
#[cfg(crosslane_device)]
mod backoff_gpu;
mod barrier;
mod channel;
mod counts;
mod grid;
mod local_channel;
mod monitor;
mod mutex;
#[doc(hidden)]
pub mod protocol;
mod raw_channel;
mod semaphore;
#[doc(hidden)]
pub mod spin;
mod turn;

// The two modules have one interface (`Backoff`, `Halt` and `wake`) and no logic in common: a CPU
// thread parks and is woken, and a GPU thread only polls. `backoff_cpu` is in the device compile
// too, because the runtime, which is compiled there as well, uses it for host threads.
#[cfg(not(crosslane_device))]
use backoff_cpu as backoff;
#[cfg(crosslane_device)]
use backoff_gpu as backoff;

pub use crate::item::AnyItem;
#[doc(hidden)]
pub use backoff::Halt;
pub use barrier::{Arrival, BarrierRef};
pub use channel::{ChannelRef, ItemChannel};
pub use counts::{CountingSemaphoreRef, WaitGroupRef};
#[doc(hidden)]
pub use grid::GridState;
pub use grid::{Grid, ShareSet, Shares, Tile};
pub use local_channel::LocalChannel;
pub use mutex::MutexRef;
pub use protocol::Refusal;
pub use semaphore::{SemaphoreArrayRef, SemaphoreRef};
pub use turn::Turn;
