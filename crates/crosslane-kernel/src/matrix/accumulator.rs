//! The sums of products, and the values that belong to their rows.

use super::engine::{Rows, Sums};
use super::{Factor, MAX_SIDE, MAX_STRIPS, MAX_SUMS, Tile};
use crate::group::{Group, PerTile};
use bytemuck::Pod;
use crosslane_abi::WARP;

/// A matrix of `f32` sums, `W` wide and `H` high, that is spread over the registers of a group of `N`.
///
/// `N` is a multiple of 32, `W` a multiple of 16, and `H` a multiple of `N / 2`. Each item holds
/// `W * H / N` values, which may be at most 128. Hopper's `wgmma` needs `N` to be a multiple of 128.
///
/// The closures of its methods follow the rules of a phase, and may run more than once for a value.
/// This kernel divides each row of a product by the row's sum:
///
/// ```
/// use crosslane::matrix::{Accumulator, Tile};
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn shares(group: &mut Group<32>, a: View<f32, 2>, mut out: PerTile<f32, 16, 16>) {
///     let (a, mut sum) = (Tile::<_, 32, 16>::load(group, a, [0, 0]), Accumulator::zero(group));
///     sum.add_product_transposed(group, &a, &a);
///     let totals = sum.reduce_rows(group, |a, b| a + b);
///     sum.map_rows(group, &totals, |value, total| value / total);
///     sum.store(group, &mut out, |_, share, out| *out = share);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let (a, mut out) = (queue.upload(&[1.0, 3.0])?, queue.zeroed(4)?);
/// queue.launch(shares(a.shaped([1, 2])?, out.shaped_mut([2, 2])?))?;
/// assert_eq!(queue.download(&out)?, [0.25, 0.75, 0.25, 0.75]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct Accumulator<const W: usize, const H: usize, const N: usize>(pub(super) Sums<W, H, N>);

/// One `f32` for each of the `H` rows of an [`Accumulator`].
pub struct Column<const H: usize, const N: usize>(Rows<H, N>);

const fn check_height(height: usize, items: usize) {
    assert!(
        items.is_multiple_of(WARP),
        "a group that multiplies tiles must have a multiple of 32 items"
    );
    assert!(
        height > 0 && height.is_multiple_of(items / 2),
        "an accumulator's height must be a multiple of half the group's size"
    );
    assert!(
        height <= MAX_SIDE && height <= MAX_STRIPS * items / 2,
        "an accumulator's height must be at most 256, and at most 4 times the group's size"
    );
}

impl<const W: usize, const H: usize, const N: usize> Accumulator<W, H, N> {
    /// A matrix of zeros.
    #[inline(always)]
    pub fn zero(_group: &mut Group<'_, N>) -> Self {
        const {
            check_height(H, N);
            assert!(
                W > 0 && W.is_multiple_of(16),
                "an accumulator's width must be a multiple of 16"
            );
            assert!(
                W * H <= MAX_SUMS * N,
                "an accumulator may have at most 128 values for each item"
            );
        };
        Self(Sums::zero())
    }

    /// Adds the matrix product of `a` and `b`.
    #[inline(always)]
    pub fn add_product<T: Factor, const K: usize>(
        &mut self,
        group: &mut Group<'_, N>,
        a: &Tile<'_, T, K, H>,
        b: &Tile<'_, T, W, K>,
    ) {
        self.0.add_product(group, &a.storage, &b.storage);
    }

    /// Adds the product of `a` and the transpose of `b`: the dot products of their rows.
    #[inline(always)]
    pub fn add_product_transposed<T: Factor, const K: usize>(
        &mut self,
        group: &mut Group<'_, N>,
        a: &Tile<'_, T, K, H>,
        b: &Tile<'_, T, K, W>,
    ) {
        self.0.add_product_transposed(group, &a.storage, &b.storage);
    }

    /// Replaces each value with `f` of its position `[x, y]` and itself.
    #[inline(always)]
    pub fn map(&mut self, group: &mut Group<'_, N>, f: impl Fn([usize; 2], f32) -> f32 + Sync) {
        self.0.map(group, &Rows::splat(0.0), |position, value, _| f(position, value));
    }

    /// Replaces each value with `f` of itself and its row's value in `column`.
    #[inline(always)]
    pub fn map_rows(
        &mut self,
        group: &mut Group<'_, N>,
        column: &Column<H, N>,
        f: impl Fn(f32, f32) -> f32 + Sync,
    ) {
        self.0.map(group, &column.0, |_, value, of_row| f(value, of_row));
    }

    /// Combines the values of each row, in the same order on every device.
    ///
    /// `combine` should be associative and commutative.
    #[inline(always)]
    pub fn reduce_rows(
        &self,
        group: &mut Group<'_, N>,
        combine: impl Fn(f32, f32) -> f32 + Sync,
    ) -> Column<H, N> {
        Column(self.0.reduce_rows(group, combine))
    }

    /// Calls `write` for each element of the group's output tile, with its position in the tile and
    /// the accumulator's value there.
    #[inline(always)]
    pub fn store<T: Pod>(
        &self,
        group: &mut Group<'_, N>,
        to: &mut PerTile<'_, T, W, H>,
        write: impl Fn([usize; 2], f32, &mut T) + Sync,
    ) {
        if !group.has_lost_access() {
            // SAFETY: only this group has the tile, which is at most `W` by `H`, and is borrowed here.
            unsafe { self.0.store(group, to.grid, write) }
        }
    }
}

impl<const H: usize, const N: usize> Column<H, N> {
    /// A column with `value` in every row.
    #[inline(always)]
    pub fn splat(_group: &mut Group<'_, N>, value: f32) -> Self {
        const { check_height(H, N) };
        Self(Rows::splat(value))
    }

    /// A column of `f` of the two columns' values in each row.
    #[inline(always)]
    pub fn zip(
        &self,
        group: &mut Group<'_, N>,
        other: &Self,
        f: impl Fn(f32, f32) -> f32 + Sync,
    ) -> Self {
        Self(self.0.zip(group, &other.0, f))
    }
}
