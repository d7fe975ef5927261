//! Chooses the buffers that a graph's kernel fetches while the kernels before it still run.
//!
//! The fetch goes to the L2 cache, through which all of a GPU's accesses pass. So it changes no result, even
//! where an unfinished kernel writes the same memory, and the choice is only a matter of speed.

use super::call::{Call, Target};
use super::launch::LaunchShape;
use crosslane_abi::Early;
use std::collections::HashSet;

/// A kernel with more bytes of a buffer than this for each thread probably looks up only a few of them.
const BYTES_PER_THREAD: usize = 1024;

/// The addresses of the buffers that a graph's kernels so far have used, which are likely to be cached.
#[derive(Default)]
pub struct Seen(HashSet<usize>);

impl Seen {
    /// Notes the buffers of the graph's next launch, which is not a fused one, and returns a bit for each that it
    /// should fetch.
    pub fn choose(&mut self, Target { function, launch, args }: Target<'_>) -> u32 {
        let (is_first, mut chosen) = (self.0.is_empty(), 0);
        for (number, (parameter, span)) in launch.spans(args).enumerate() {
            let is_new = self.0.insert(span.address.addr());
            if is_new && !parameter.writes && number < Early::BUFFERS {
                chosen |= 1 << number;
            }
        }
        if function.overlaps && !is_first { chosen } else { 0 }
    }
}

impl Call<'_> {
    /// Has the call of `target` fetch those of the `chosen` buffers that suit its grid.
    pub fn fetching(mut self, Target { launch, args, .. }: Target<'_>, chosen: u32) -> Self {
        if chosen == 0 {
            return self;
        }
        let LaunchShape { blocks, threads, .. } = self.shape;
        let (blocks, early) = (blocks[0] as usize, &mut self.header.early);
        for (number, (parameter, span)) in launch.spans(args).take(Early::BUFFERS).enumerate() {
            let share = (span.len * parameter.size).div_ceil(blocks).next_multiple_of(128);
            let suits = span.address.addr().is_multiple_of(16)
                && share <= BYTES_PER_THREAD * threads[0] as usize;
            if suits && chosen >> number & 1 == 1 {
                early.buffers |= 1 << number;
                early.share = early.share.max(share as u32);
            }
        }
        self
    }
}
