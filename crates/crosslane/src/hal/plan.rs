//! A graph as a back end gets it: steps that the device can run without the host, and their edges.

use super::Work;
use crate::base::Site;
use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// What one replay of a graph runs. A replay with other arguments has another plan, which shares
/// the same [`Topology`].
#[derive(Clone)]
pub(crate) struct Plan<'a> {
    /// The steps, in a topological order of the edges.
    pub steps: Arc<[Step<'a>]>,
    /// Identifies `steps` within the process: plans with equal versions have the same steps and
    /// arguments. The version does not cover `repeat`.
    pub version: u64,
    /// Set if the plan is the body of a loop.
    pub repeat: Option<Loop>,
    pub topology: Arc<Topology>,
}

/// One command of a plan.
#[derive(Clone, Copy)]
pub(crate) struct Step<'a> {
    pub work: Work<'a>,
    /// Where the command was recorded.
    pub site: Site,
    /// Identifies the step within the process. A copy with other arguments has another version.
    pub version: u64,
}

// SAFETY: the addresses in the work are plain numbers until a stream, whose caller vouches for
// them, runs it. The rest is shared references to `Sync` data.
unsafe impl Send for Step<'_> {}
// SAFETY: as above.
unsafe impl Sync for Step<'_> {}

/// Repeats a plan while the flag is zero, for at most `limit` runs in all.
#[derive(Clone, Copy)]
pub(crate) struct Loop {
    /// The address of the flag, in memory that the device can use. The plan's steps write the flag.
    pub flag: *const u32,
    pub limit: u64,
}

// SAFETY: as for `Step`.
unsafe impl Send for Loop {}
// SAFETY: as above.
unsafe impl Sync for Loop {}

/// The edges and the cached executable that all plans of one graph share.
#[derive(Default)]
pub(crate) struct Topology {
    /// For each step, the indices of the earlier steps that it depends on.
    pub after: Vec<Vec<usize>>,
    /// The steps divided into consecutive runs if the device has `Caps::tile_bytes`, and otherwise
    /// empty.
    pub runs: Vec<Run>,
    executable: OnceLock<Box<dyn Any + Send + Sync>>,
}

/// Consecutive steps that may be fused. If there are several, one `Fusion` has accepted them.
pub(crate) struct Run {
    pub steps: Range<usize>,
    /// How many items to take through all the steps at a time.
    pub tile: usize,
}

impl Topology {
    pub fn new(after: Vec<Vec<usize>>, runs: Vec<Run>) -> Self {
        Self { after, runs, executable: OnceLock::new() }
    }

    /// The back end's compiled form of the graph. `make` builds it on first use, and it is dropped
    /// with the graph.
    #[inline]
    pub fn executable<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> &T {
        let executable = self.executable.get_or_init(|| Box::new(make()));
        executable.downcast_ref().expect("only one device runs a plan")
    }
}
