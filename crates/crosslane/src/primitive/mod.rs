//! The state of a barrier, channel, semaphore or lock, and what connects it to those who use it.
//!
//! The algorithms are in `crosslane_kernel::sync::protocol`, and the host's calls in `api/sync`.
//! This layer ensures that nobody waits for ever for a peer that has failed: the primitive
//! *breaks*, and its waiters get the error.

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

/// Locked for reading by diagnostic code while it holds temporary references to primitives. A check
/// that a handle is a primitive's only owner locks it for writing, to wait for those references to
/// go.
pub(crate) static LOOKING: parking_lot::RwLock<()> = parking_lot::RwLock::new(());
