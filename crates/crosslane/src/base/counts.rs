//! How often the process has taken paths that give the same results as their alternatives, so that a
//! test can tell which ran. Each is counted where it costs nothing that can be measured.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Replays, or parts of replays, that the host has made command by command.
pub static HOST_REPLAYS: Count = Count(AtomicU64::new(0));
/// Runs of several kernels that a CPU has scheduled tile by tile.
pub static FUSED_RUNS: Count = Count(AtomicU64::new(0));
/// Launches of a resident queue's dispatcher, each of which is for at least one command.
pub static DISPATCHER_STARTS: Count = Count(AtomicU64::new(0));

/// A count that only rises. Relaxed: a reader waits for the commands that it asks about.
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
