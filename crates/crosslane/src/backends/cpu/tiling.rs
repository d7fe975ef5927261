//! Cuts a fused run into tiles, each of which goes through all the run's kernels while it is in the cache.

use crate::hal::Launch;
use std::ops::Range;

/// Threads share a run by *steps*. A step is an item or, if a group kernel ends the run, one of its groups.
pub(super) struct Tiling {
    pub steps: usize,
    items: usize,
    /// The items of each step, if the steps are groups.
    portion: Option<usize>,
    steps_in_tile: usize,
}

impl Tiling {
    /// For a run from the launch `first` to `last`, whose tiles should have about `tile` items.
    pub fn new(first: &Launch, last: &Launch, tile: usize) -> Self {
        let (items, portion) = (first.count(), last.portion(first.count()));
        Self {
            steps: last.count(),
            items,
            portion,
            steps_in_tile: tile.div_ceil(portion.unwrap_or(1)),
        }
    }

    /// Divides some steps into tiles.
    pub fn tiles(&self, steps: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let (end, len) = (steps.end, self.steps_in_tile);
        steps.step_by(len).map(move |start| start..end.min(start + len))
    }

    /// How many items or groups of one of the run's launches a whole step has.
    pub fn scale(&self, launch: &Launch) -> usize {
        self.portion.filter(|_| launch.portion(self.items).is_none()).unwrap_or(1)
    }

    /// The items or groups of one of the run's launches in a tile. The last groups may have no items.
    pub fn part(&self, launch: &Launch, tile: &Range<usize>) -> Range<usize> {
        let bound = |step: usize| (step * self.scale(launch)).min(launch.count());
        bound(tile.start)..bound(tile.end)
    }
}
