//! The state of a barrier, channel, semaphore or lock, and what connects it to those who use it.
//!
//! The algorithms are in `crosslane_kernel::sync::protocol`, and the host's calls in `api/sync`. This
//! layer sees to it that nobody waits for a peer that has failed: the primitive *breaks* instead.

mod borrowers;
mod crowding;
mod describe;
mod links;
mod state;

pub(crate) use borrowers::{Borrower, with_own_borrows};
pub(crate) use crowding::share_of_device;
pub(crate) use describe::Protocol;
pub(crate) use links::{Links, RecordedLinks};
pub use state::State;
pub(crate) use state::{Spec, Waits};

/// Read by whoever inspects primitives, and so keeps references to them for a moment.
pub(crate) static LOOKING: parking_lot::RwLock<()> = parking_lot::RwLock::new(());
