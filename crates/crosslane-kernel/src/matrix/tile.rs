//! The factors of a product: tiles in group memory, and the pipeline that copies them there.

use super::engine::{self, Storage};
use super::{ALIGNMENT, Accumulator, Factor, MAX_SIDE, MAX_STAGES, RUN};
use crate::group::{Group, Lease};
use crate::view::{Strided, View};

/// A matrix in group memory, `W` wide and `H` high, that can only be multiplied.
///
/// A row has a multiple of 128 bytes, `H` is a multiple of 16, and neither side is above 256. A tile
/// takes its own size and another 1 KiB of group memory.
///
/// ```
/// use crosslane::matrix::{Accumulator, Tile};
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn square(group: &mut Group<32>, a: View<f32, 2>, mut out: PerTile<f32, 32, 32>) {
///     let (a, mut sum) = (Tile::<_, 32, 32>::load(group, a, [0, 0]), Accumulator::zero(group));
///     sum.add_product(group, &a, &a);
///     sum.store(group, &mut out, |_, sum, out| *out = sum);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let (a, mut out) = (queue.upload(&[1.0, 1.0, 0.0, 2.0])?, queue.zeroed(4)?);
/// queue.launch(square(a.shaped([2, 2])?, out.shaped_mut([2, 2])?))?;
/// assert_eq!(queue.download(&out)?, [1.0, 3.0, 0.0, 4.0]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct Tile<'g, T, const W: usize, const H: usize> {
    pub(super) storage: Storage<T, W, H>,
    /// `None` in a pipeline, which has one lease for all its tiles.
    _room: Option<Room<'g>>,
}

struct Room<'g> {
    _lease: Lease<'g>,
}

impl<'g, T: Factor, const W: usize, const H: usize> Tile<'g, T, W, H> {
    pub(super) const BYTES: usize = {
        assert!(
            W > 0 && (W * size_of::<T>()).is_multiple_of(RUN),
            "a matrix tile's width must be a multiple of 64 for 16-bit elements, and of 32 for others"
        );
        assert!(H > 0 && H.is_multiple_of(16), "a matrix tile's height must be a multiple of 16");
        assert!(W <= MAX_SIDE && H <= MAX_SIDE, "a matrix tile's sides must be at most 256");
        W * H * size_of::<T>()
    };

    /// Copies the tile at `origin` into group memory. Elements outside the grid are zero.
    ///
    /// # Panics
    /// If the group then holds more group memory than its kernel may.
    #[inline(always)]
    #[track_caller]
    pub fn load<const N: usize>(
        group: &mut Group<'g, N>,
        from: View<'_, T, 2>,
        origin: [usize; 2],
    ) -> Self {
        let lease = group.lease(Self::BYTES + ALIGNMENT);
        // SAFETY: the lease has room for an aligned tile, and nothing writes a view's elements.
        let storage = unsafe { Storage::load(group, &lease, from.grid.clipped(origin, [W, H])) };
        Self { storage, _room: Some(Room { _lease: lease }) }
    }

    /// Rounds an accumulator's values to `T`, as a factor for a further product.
    ///
    /// # Panics
    /// If the group then holds more group memory than its kernel may.
    #[inline(always)]
    #[track_caller]
    pub fn round<const N: usize>(group: &mut Group<'g, N>, from: &Accumulator<W, H, N>) -> Self {
        let lease = group.lease(Self::BYTES + ALIGNMENT);
        // SAFETY: the lease has room for an aligned tile.
        let storage = unsafe { Storage::round(group, &lease, &from.0) };
        Self { storage, _room: Some(Room { _lease: lease }) }
    }

    /// A tile whose memory belongs to a pipeline.
    #[inline(always)]
    pub(super) fn lent(storage: Storage<T, W, H>) -> Self {
        Self { storage, _room: None }
    }
}

/// The tile's memory is about to be reused, and a product may still be reading it.
#[cfg(crosslane_device)]
impl Drop for Room<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        engine::finish_products();
    }
}

/// A row or a column of a grid's tiles, each `W` wide and `H` high, for a [`Pipeline`] to copy.
/// Elements outside the grid are zero.
pub struct Tiles<'a, T, const W: usize, const H: usize> {
    pub(super) from: View<'a, T, 2>,
    origin: [usize; 2],
    step: [usize; 2],
}

impl<'a, T: Factor, const W: usize, const H: usize> Tiles<'a, T, W, H> {
    /// The tile at `origin`, and those to its right.
    #[inline(always)]
    pub fn across(from: View<'a, T, 2>, origin: [usize; 2]) -> Self {
        Self { from, origin, step: [W, 0] }
    }

    /// The tile at `origin`, and those below it.
    #[inline(always)]
    pub fn down(from: View<'a, T, 2>, origin: [usize; 2]) -> Self {
        Self { from, origin, step: [0, H] }
    }

    #[inline(always)]
    pub(super) fn origin_of(&self, index: usize) -> [usize; 2] {
        let at = |axis: usize| self.origin[axis].wrapping_add(index.wrapping_mul(self.step[axis]));
        [at(0), at(1)]
    }

    /// The part of the tile `index` that is within the grid.
    #[inline(always)]
    pub(super) fn nth(&self, index: usize) -> Strided<T, 2> {
        self.from.grid.clipped(self.origin_of(index), [W, H])
    }
}

/// Copies pairs of tiles to group memory ahead of their use, and has room for `STAGES` pairs.
///
/// `STAGES` is from 2 to 8. The pipeline takes that many pairs' size and another 1 KiB of group memory.
/// The copies are asynchronous from compute capability 8.0, if each row starts at a multiple of 16 bytes.
pub struct Pipeline<const STAGES: usize>(());

impl<const STAGES: usize> Pipeline<STAGES> {
    /// Calls `body` with each step's number, and that step's tile from each of the two series.
    ///
    /// # Panics
    /// If the group then holds more group memory than its kernel may.
    #[inline(always)]
    #[track_caller]
    pub fn run<
        'g,
        const N: usize,
        A: Factor,
        const AW: usize,
        const AH: usize,
        B: Factor,
        const BW: usize,
        const BH: usize,
    >(
        group: &mut Group<'g, N>,
        steps: usize,
        tiles: (Tiles<'_, A, AW, AH>, Tiles<'_, B, BW, BH>),
        body: impl FnMut(&mut Group<'g, N>, usize, &Tile<'g, A, AW, AH>, &Tile<'g, B, BW, BH>),
    ) {
        const { assert!(2 <= STAGES && STAGES <= MAX_STAGES, "a pipeline has 2 to 8 stages") };
        let pair = Tile::<A, AW, AH>::BYTES + Tile::<B, BW, BH>::BYTES;
        let lease = group.lease(STAGES * pair + ALIGNMENT);
        // SAFETY: the lease has room for `STAGES` aligned pairs, and lasts until the call returns.
        unsafe { engine::pipeline(group, (&lease, STAGES), steps, tiles, body) }
    }
}
