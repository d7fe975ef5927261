//! Matrix tiles, which a group multiplies on a GPU's tensor cores.
//!
//! The factors are [`Tile`]s in group memory, and their products add up in an [`Accumulator`] in
//! registers. A [`Pipeline`] copies the next tiles while the group multiplies the current ones. Each
//! operation takes the group and acts for all of its items, so it stands between phases.
//!
//! Sizes are a width and then a height, as for a `PerTile`. This kernel multiplies matrices of any size:
//!
//! ```
//! use crosslane::matrix::{Accumulator, Pipeline, Tiles};
//! use crosslane::{bf16, prelude::*};
//!
//! #[kernel]
//! fn product(group: &mut Group<128>, a: View<bf16, 2>, b: View<bf16, 2>, mut c: PerTile<f32, 64, 64>) {
//!     let ([left, top], steps) = (c.origin(), a.extent()[0].div_ceil(64));
//!     let (a, b) = (Tiles::<_, 64, 64>::across(a, [0, top]), Tiles::down(b, [left, 0]));
//!     let mut sum = Accumulator::zero(group);
//!     Pipeline::<2>::run(group, steps, (a, b), |group, _, a, b| sum.add_product(group, a, b));
//!     sum.store(group, &mut c, |_, sum, c| *c = sum);
//! }
//!
//! let queue = Device::open("cpu")?.queue()?;
//! let a = queue.upload(&[1.0, 2.0, 3.0, 4.0].map(bf16::from_f32))?;
//! let mut c = queue.zeroed(4)?;
//! queue.launch(product(a.shaped([2, 2])?, a.shaped([2, 2])?, c.shaped_mut([2, 2])?))?;
//! assert_eq!(queue.download(&c)?, [7.0, 10.0, 15.0, 22.0]);
//! # Ok::<(), crosslane::Error>(())
//! ```

mod accumulator;
#[cfg(crosslane_device)]
#[path = "gpu/mod.rs"]
mod engine;
#[cfg(not(crosslane_device))]
#[path = "cpu.rs"]
mod engine;
mod factor;
mod tile;

pub use accumulator::{Accumulator, Column};
pub use factor::{Factor, Tf32};
pub use tile::{Pipeline, Tile, Tiles};

/// The most values of an accumulator that one item holds.
const MAX_SUMS: usize = 128;
/// The most strips, of 16 rows each, that one warp has in an accumulator.
const MAX_STRIPS: usize = 8;
/// The longest side of a tile.
const MAX_SIDE: usize = 256;
/// The most pairs of tiles in a pipeline.
const MAX_STAGES: usize = 8;
/// A tile's rows are whole runs of this many bytes.
const RUN: usize = 128;
/// A tile starts at a multiple of this in group memory, so its lease is this much longer than it is.
const ALIGNMENT: usize = 1024;
