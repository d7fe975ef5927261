//! A graph as a back end gets it: steps that the device can run without the host, and their edges.

use super::Work;
use crate::base::Site;
use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// One replay of a graph. Replays with other arguments are other plans with the same topology.
#[derive(Clone)]
pub(crate) struct Plan<'a> {
    /// In an order that respects the edges.
    pub steps: Arc<[Step<'a>]>,
    /// Unique in the process, and different if any step's is.
    pub version: u64,
    pub repeat: Option<Loop>,
    pub topology: Arc<Topology>,
}

#[derive(Clone, Copy)]
pub(crate) struct Step<'a> {
    pub work: Work<'a>,
    /// Where the command was recorded.
    pub site: Site,
    /// Unique in the process, and different if the step's arguments are.
    pub version: u64,
}

// SAFETY: the addresses in the work are plain numbers until a stream, whose caller vouches for
// them, runs it. The rest is shared references to `Sync` data.
unsafe impl Send for Step<'_> {}
// SAFETY: as above.
unsafe impl Sync for Step<'_> {}

/// Runs a plan again while the flag is zero, up to `limit` times in all.
#[derive(Clone, Copy)]
pub(crate) struct Loop {
    /// In memory that the device can use, which the plan's steps write.
    pub flag: *const u32,
    pub limit: u64,
}

// SAFETY: as for `Step`.
unsafe impl Send for Loop {}
// SAFETY: as above.
unsafe impl Sync for Loop {}

/// What all the plans of one graph share.
#[derive(Default)]
pub(crate) struct Topology {
    /// For each step, the earlier steps that it follows.
    pub after: Vec<Vec<usize>>,
    /// Covers the steps in order if the device has `Caps::tile_bytes`, and is empty otherwise.
    pub runs: Vec<Run>,
    executable: OnceLock<Box<dyn Any + Send + Sync>>,
}

/// Neighbouring steps that may run as one. If there are several, they are element kernels over one
/// range, and each item needs only the same item of the kernels before it.
pub(crate) struct Run {
    pub steps: Range<usize>,
    /// How many items to take through all the steps at a time.
    pub tile: usize,
}

impl Topology {
    pub fn new(after: Vec<Vec<usize>>, runs: Vec<Run>) -> Self {
        Self { after, runs, executable: OnceLock::new() }
    }

    /// The back end's own form of the graph, which is made once and dropped with the graph.
    #[inline]
    pub fn executable<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> &T {
        let executable = self.executable.get_or_init(|| Box::new(make()));
        executable.downcast_ref().expect("only one device runs a plan")
    }
}
