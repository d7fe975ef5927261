//! Graphs.

mod building;
pub mod fusion;
mod recording;
mod replaying;

use crate::support::*;

/// `x` after `mix` with each of `keys`.
pub fn after(x: u32, keys: impl IntoIterator<Item = u32>) -> u32 {
    keys.into_iter().fold(x, mixed)
}

pub fn mixes(
    queue: &Queue,
    x: &mut Buffer<u32>,
    keys: impl IntoIterator<Item = u32>,
) -> crosslane::Result<()> {
    keys.into_iter().try_for_each(|key| queue.mix(key, &mut *x).map(drop))
}
