//! Which launches can end a run behind a barrier, whatever they use of its buffers.
//!
//! The fused kernel has that launch's grid. Its groups first claim *shares* of the run's items from a counter, until none
//! is left, and then wait until all shares are done. Only a group that has started can hold a share, so none waits
//! for one that has yet to find room on the device.
//!
//! That saves the driver's launch, and costs each group two or three round trips to memory. It also takes away the last
//! kernel's read-only loads. So it is only for small launches, of kernels that are declared with `joins`.

use super::{Fusion, MAX_CALLS_OF_FEW_GROUPS, Obstacle, Use};
use crate::hal::Launch;
use crate::program::Form;
use crosslane_abi::BLOCK;
use std::mem::MaybeUninit;

/// A launch with more groups, more items in all of them, or more bytes in its buffers loses more at a barrier than it saves.
const MAX_GROUPS: usize = 1024;
const MAX_ITEMS: usize = 1 << 17;
const MAX_BYTES: usize = 8 << 20;
/// The calls of element kernels that an item makes in the time that a graph takes to start its next kernel.
const MAX_CALLS_IN_GRAPH: usize = 16;

/// What a barrier would save, which decides how much it may cost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Barriers {
    Never,
    /// A node of a native graph, which starts sooner than several groups pass a barrier.
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    SaveNodes,
    SaveLaunches,
}

impl Fusion {
    /// The items in each share if `launch` can end the run behind a barrier, or else why it cannot. `None` if
    /// the question does not arise.
    #[inline]
    pub fn share_for(
        &self,
        launch: &Launch,
        args: &[MaybeUninit<u8>],
    ) -> Option<Result<usize, Obstacle>> {
        let is_open = self.extent.is_some() && self.end.is_none();
        if !(launch.kernel.joins && is_open && self.rules.barriers != Barriers::Never)
            || launch.obstacle(self.rules.takes_tasks, false).is_some()
        {
            return None;
        }
        let uses = || Use::all(launch, args, self.items());
        let depends = uses().any(|mine| self.uses.iter().any(|it| mine.conflicts_with(it)));
        depends.then(|| self.share(launch, uses().map(|it| it.addresses.len()).sum()))
    }

    fn share(&self, launch: &Launch, bytes: usize) -> Result<usize, Obstacle> {
        let (groups, size) = match launch.kernel.form {
            Form::Groups { size } => (launch.count(), size),
            Form::Task => (1, 1),
            _ => (launch.count().div_ceil(BLOCK), BLOCK),
        };
        let rounds = self.items().div_ceil((groups * size).max(1));
        let is_in_graph = self.rules.barriers == Barriers::SaveNodes;
        let most_calls = if is_in_graph { MAX_CALLS_IN_GRAPH } else { MAX_CALLS_OF_FEW_GROUPS };
        let is_heavy = self.is_long || self.launches.saturating_mul(rounds) > most_calls;
        if groups > MAX_GROUPS || groups * size > MAX_ITEMS || bytes > MAX_BYTES {
            Err("it would need a barrier, and is too large to gain from that")
        } else if groups > 1 && is_in_graph {
            Err(
                "it would need a barrier between groups, and starts sooner than that in a graph or a replay",
            )
        } else if rounds > 1 && is_heavy {
            Err("it has too few items to also run the kernels before it")
        } else {
            Ok(rounds * size)
        }
    }

    /// Ends the run with a launch for which [`share_for`](Self::share_for) has given a share.
    pub fn end_behind_barrier(&mut self) {
        self.end = Some("the kernel before it is behind a barrier");
    }
}
