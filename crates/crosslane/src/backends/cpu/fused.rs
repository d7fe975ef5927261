//! Runs a queue's fused launches tile by tile. Unlike a graph's, each of them fails by itself.

use super::stream::CpuStream;
use super::tiling::Tiling;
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
        let tiling = Tiling::new(parts[0].launch, parts[parts.len() - 1].launch, tile);
        let run_tile = |tile: Range<usize>| {
            for (index, part) in
                parts.iter().enumerate().filter(|(_, it)| it.needs & failed.load(Relaxed) == 0)
            {
                let range = tiling.part(part.launch, &tile);
                // SAFETY: passed on from the caller. Each item or group is in one tile, and needs only that
                // tile of the parts before.
                let panic = unsafe { self.chunk(part.launch, part.args, range, None) };
                if let Some(panic) = panic {
                    part.panic.get_or_init(|| panic);
                    failed.fetch_or(1 << index, Relaxed);
                }
            }
        };
        // Relaxed: the costs are guesses.
        let costs = || {
            parts
                .iter()
                .map(|it| (&it.launch.kernel.picoseconds_per_item, tiling.scale(it.launch) as u64))
        };
        let each = costs().map(|(cost, scale)| cost.load(Relaxed).saturating_mul(scale));
        let total = AtomicU64::new(each.fold(0, u64::saturating_add));
        self.spread(tiling.steps, &total, |steps| {
            tiling.tiles(steps).for_each(run_tile);
            None::<()>
        });
        let share = total.load(Relaxed) / parts.len() as u64;
        costs().for_each(|(cost, scale)| cost.store(share / scale, Relaxed));
    }
}
