//! Runs a queue's fused launches tile by tile. Unlike a graph's, each of them fails by itself.

use super::stream::CpuStream;
use crate::base::counts::FUSED_RUNS;
use crate::hal::Part;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

impl CpuStream {
    /// # Safety
    /// As for `Stream::submit`.
    pub(super) unsafe fn fused(&self, parts: &[Part<'_>], tile: usize) {
        FUSED_RUNS.add_one();
        // A bit for each part that has panicked. Relaxed: a thread sees its own tile's panics, which are
        // the only ones that could spoil its inputs, and the end of `spread` orders the rest.
        let failed = AtomicU64::new(0);
        let run_tile = |range: Range<usize>| {
            for (index, part) in
                parts.iter().enumerate().filter(|(_, it)| it.needs & failed.load(Relaxed) == 0)
            {
                // SAFETY: passed on from the caller. Each item is in one tile, and needs only the same item
                // of the parts before.
                let panic = unsafe { self.chunk(part.launch, part.args, range.clone(), None) };
                if let Some(panic) = panic {
                    part.panic.get_or_init(|| panic);
                    failed.fetch_or(1 << index, Relaxed);
                }
            }
        };
        // Relaxed: the costs are guesses.
        let costs = || parts.iter().map(|it| &it.launch.kernel.picoseconds_per_item);
        let cost = AtomicU64::new(costs().map(|it| it.load(Relaxed)).fold(0, u64::saturating_add));
        self.spread(parts[0].launch.extent.iter().product(), &cost, |range| {
            range
                .clone()
                .step_by(tile)
                .for_each(|start| run_tile(start..range.end.min(start + tile)));
            None::<()>
        });
        costs().for_each(|it| it.store(cost.load(Relaxed) / parts.len() as u64, Relaxed));
    }
}
