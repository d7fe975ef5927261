//! Process-wide counters of execution paths. A fast path gives the same results as its fallback, so
//! a test reads these to tell which one ran. Each counter is incremented where the cost cannot be
//! measured.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Replays, or parts of replays, that the host has made command by command.
pub static HOST_REPLAYS: Count = Count(AtomicU64::new(0));
/// Runs of several kernels that a device has fused.
pub static FUSED_RUNS: Count = Count(AtomicU64::new(0));
/// Sequences of a queue's launches that a device has replayed as a native graph.
pub static REPLAYED_RUNS: Count = Count(AtomicU64::new(0));
/// Launches whose matrix tiles are copied through tensor maps.
pub static MAPPED_LAUNCHES: Count = Count(AtomicU64::new(0));
/// Fused runs that have not stored some buffer, because the program had dropped it.
pub static DROPPED_STORES: Count = Count(AtomicU64::new(0));
/// Replays in which some kernel fetches a buffer before its predecessor has ended.
pub static EARLY_LOADS: Count = Count(AtomicU64::new(0));
/// Launches that a dispatcher kernel has taken from its mailbox.
pub static DISPATCHED: Count = Count(AtomicU64::new(0));

/// A counter that only increases.
///
/// Accesses are Relaxed: a reader first waits for the commands that it asks about, and that wait
/// orders their increments before the read.
pub struct Count(AtomicU64);

impl Count {
    pub(crate) fn add_one(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
