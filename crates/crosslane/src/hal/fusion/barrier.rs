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

/// A launch with more items in all its groups, or more bytes in its buffers, loses more at a barrier than it saves.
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
    /// A driver's launch, which takes as long as that many groups take to pass a barrier.
    SaveLaunches {
        most_groups: usize,
    },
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
        let may_join = launch.kernel.joins && is_open;
        (may_join && launch.obstacle(self.rules.takes_tasks, false).is_none())
            .then(|| self.share(launch, args))
    }

    fn share(&self, launch: &Launch, args: &[MaybeUninit<u8>]) -> Result<usize, Obstacle> {
        let (groups, size) = match launch.kernel.form {
            Form::Groups { size } => (launch.count(), size),
            Form::Task => (1, 1),
            _ => (launch.count().div_ceil(BLOCK), BLOCK),
        };
        let uses = || Use::all(launch, args, self.items());
        let depends = || uses().any(|mine| self.uses.iter().any(|it| mine.conflicts_with(it)));
        let most_calls = match self.rules.barriers {
            Barriers::Never => Err("it would need a barrier, which this device does not use"),
            Barriers::SaveNodes if groups > 1 => Err(
                "it would need a barrier between groups, and starts sooner than that in a graph or a replay",
            ),
            Barriers::SaveNodes if !depends() => {
                Err("a graph can run it beside the kernels before it")
            }
            Barriers::SaveNodes => Ok(MAX_CALLS_IN_GRAPH),
            Barriers::SaveLaunches { most_groups } if groups > most_groups => {
                Err("it would need a barrier, and has too many groups to gain from that")
            }
            Barriers::SaveLaunches { .. } => Ok(MAX_CALLS_OF_FEW_GROUPS),
        }?;
        let rounds = self.items().div_ceil((groups * size).max(1));
        let is_heavy = self.is_long || self.launches.saturating_mul(rounds) > most_calls;
        if groups * size > MAX_ITEMS {
            Err("it would need a barrier, and has over 131,072 items")
        } else if uses().map(|it| it.addresses.len()).sum::<usize>() > MAX_BYTES {
            Err("it would need a barrier, and has over 8 MiB in its buffers")
        } else if rounds > 1 && is_heavy {
            Err("it has too few items to also run the kernels before it")
        } else {
            Ok(rounds * size)
        }
    }

    /// Ends the run with a launch for which [`share_for`](Self::share_for) has given a share.
    pub fn end_behind_barrier(&mut self) {
        self.end = Some("the kernel before it has ended its run");
    }
}
