//! Accumulators in registers.
//!
//! The rows are dealt to the warps in *strips* of 16, and a strip is cut into *blocks* of 8 columns.
//! Of each block, the lane `l` holds the columns `2 * (l % 4)` and the next, in the rows `l / 4` and
//! `l / 4 + 8`. So the four lanes of a *quad* hold two whole rows of each of the warp's strips.

use crate::arch::matrix;
use crate::gpu::shuffle_xor;
use crate::group::Group;
use crate::matrix::{MAX_STRIPS, MAX_SUMS};
use crate::view::Strided;
use bytemuck::{Pod, cast};
use core::cell::UnsafeCell;
use crosslane_abi::WARP;
use crosslane_abi::operation::Tensors;

/// A thread's values of a `Column`: two for each strip. The lanes of a quad have the same.
pub(in crate::matrix) struct Rows<const H: usize, const N: usize>([[f32; 2]; MAX_STRIPS]);

impl<const H: usize, const N: usize> Rows<H, N> {
    #[inline(always)]
    pub fn splat(value: f32) -> Self {
        Self([[value; 2]; MAX_STRIPS])
    }

    #[inline(always)]
    pub fn zip(&self, _: &mut Group<'_, N>, other: &Self, f: impl Fn(f32, f32) -> f32) -> Self {
        let mut rows = Self::splat(0.0);
        unrolled!(row in 4 * H / N, {
            rows.0[row / 2][row % 2] = f(self.0[row / 2][row % 2], other.0[row / 2][row % 2]);
        });
        rows
    }
}

/// A thread's values of an `Accumulator`, by strip and then by block. The optimiser removes those
/// that a smaller accumulator does not use.
///
/// A `wgmma` may still be writing the values, so every other use starts with [`settle`](Self::settle).
pub(in crate::matrix) struct Sums<const W: usize, const H: usize, const N: usize>(
    UnsafeCell<[[f32; 4]; MAX_SUMS / 4]>,
);

// SAFETY: each thread has its own, and no reference to it reaches another.
unsafe impl<const W: usize, const H: usize, const N: usize> Sync for Sums<W, H, N> {}

impl<const W: usize, const H: usize, const N: usize> Sums<W, H, N> {
    #[inline(always)]
    pub fn zero() -> Self {
        Self(UnsafeCell::new([[0.0; 4]; MAX_SUMS / 4]))
    }

    /// Waits for the products that are adding to the values.
    #[inline(always)]
    pub(super) fn settle(&self) {
        if const { N.is_multiple_of(4 * WARP) } && matrix::has(Tensors::Mapped) {
            // SAFETY: all threads make the call, and no reference to the values outlives a method. The
            // operation gets a copy, so that the optimiser can keep the values in registers from the start.
            unsafe {
                let mut copy = [[0.0; 4]; MAX_SUMS / 4];
                unrolled!(block in W * H / N / 4, { copy[block] = (*self.0.get())[block] });
                matrix::settle((W * H / N) as u32, copy.as_mut_ptr().cast());
                unrolled!(block in W * H / N / 4, { (*self.0.get())[block] = copy[block] });
            }
        }
    }

    /// The first row of one of a thread's strips.
    #[inline(always)]
    pub(super) fn top(thread: usize, strip: usize) -> usize {
        strip * (N / 2) + thread / WARP * 16
    }

    /// The position of the thread's pair of values in a block of one of its rows, which are numbered
    /// through all its strips.
    #[inline(always)]
    pub(super) fn position(thread: usize, row: usize, block: usize) -> [usize; 2] {
        [block * 8 + thread % 4 * 2, Self::top(thread, row / 2) + row % 2 * 8 + thread % WARP / 4]
    }

    #[inline(always)]
    pub(super) fn block(&mut self, strip: usize, block: usize) -> &mut [f32; 4] {
        &mut self.0.get_mut()[strip * (W / 8) + block]
    }

    #[inline(always)]
    pub(super) fn value(&mut self, row: usize, block: usize, column: usize) -> &mut f32 {
        &mut self.block(row / 2, block)[row % 2 * 2 + column]
    }

    #[inline(always)]
    pub(super) fn pair(&self, row: usize, block: usize) -> [f32; 2] {
        // SAFETY: only `settle` writes through a shared reference, and it is not running.
        let block = unsafe { &(*self.0.get())[row / 2 * (W / 8) + block] };
        [block[row % 2 * 2], block[row % 2 * 2 + 1]]
    }

    #[inline(always)]
    pub(super) fn each_pair(&self, thread: usize, mut visit: impl FnMut([usize; 2], [f32; 2])) {
        unrolled!(row in 4 * H / N, {
            unrolled!(block in W / 8, {
                visit(Self::position(thread, row, block), self.pair(row, block));
            });
        });
    }

    #[inline(always)]
    pub fn map(
        &mut self,
        group: &mut Group<'_, N>,
        rows: &Rows<H, N>,
        f: impl Fn([usize; 2], f32, f32) -> f32,
    ) {
        let thread = group.thread();
        self.settle();
        unrolled!(row in 4 * H / N, {
            unrolled!(block in W / 8, {
                let ([x, y], of_row) = (Self::position(thread, row, block), rows.0[row / 2][row % 2]);
                let [left, right] = self.pair(row, block);
                *self.value(row, block, 0) = f([x, y], left, of_row);
                *self.value(row, block, 1) = f([x + 1, y], right, of_row);
            });
        });
    }

    #[inline(always)]
    pub fn reduce_rows(
        &self,
        _: &mut Group<'_, N>,
        combine: impl Fn(f32, f32) -> f32,
    ) -> Rows<H, N> {
        let mut totals = Rows::splat(0.0);
        self.settle();
        unrolled!(row in 4 * H / N, {
            let mut parts = self.pair(row, 0);
            unrolled!(block in W / 8 - 1, {
                let next = self.pair(row, block + 1);
                parts = [combine(parts[0], next[0]), combine(parts[1], next[1])];
            });
            // SAFETY: all threads run the same code between phases, so each thread of the warp makes
            // this call or has exited.
            let with_lane = |own: f32, bit| combine(own, unsafe { shuffle_xor(u32::MAX, own, bit) });
            totals.0[row / 2][row % 2] = with_lane(with_lane(combine(parts[0], parts[1]), 1), 2);
        });
        totals
    }

    /// # Safety
    /// Only this group uses the elements of `to`, and nothing refers to them.
    #[inline(always)]
    pub unsafe fn store<T: Pod>(
        &self,
        group: &mut Group<'_, N>,
        to: Strided<T, 2>,
        write: impl Fn([usize; 2], f32, &mut T),
    ) {
        self.settle();
        group.start_whole_phase();
        let is_aligned =
            (to.at([0, 0]).addr() | to.at([0, 1]).addr()).is_multiple_of(size_of::<[T; 2]>());
        if matches!(size_of::<T>(), 2 | 4) && is_aligned && to.extent == [W, H] {
            return self.each_pair(
                group.thread(),
                #[inline(always)]
                // SAFETY: the pair is aligned and in the grid, and only this thread has it.
                |[x, y], sums| unsafe {
                    let mut pair = read_pair(to.at([x, y]));
                    write([x, y], sums[0], &mut pair[0]);
                    write([x + 1, y], sums[1], &mut pair[1]);
                    write_pair(to.at([x, y]), pair);
                },
            );
        }
        self.each_pair(
            group.thread(),
            #[inline(always)]
            |[x, y], sums| {
                for (position, sum) in [([x, y], sums[0]), ([x + 1, y], sums[1])] {
                    if to.contains(position) {
                        // SAFETY: the position is in the grid, and only this thread has it.
                        write(position, sum, unsafe { &mut *to.at(position) });
                    }
                }
            },
        );
    }
}

#[repr(C, align(8))]
#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
struct TwoWords([u32; 2]);

/// Reads two elements of 2 or 4 bytes with one instruction.
///
/// # Safety
/// The pair can be read, and is aligned to its whole size.
#[inline(always)]
pub(super) unsafe fn read_pair<T: Pod>(at: *const T) -> [T; 2] {
    // SAFETY: passed on from the caller.
    unsafe {
        if size_of::<T>() == 2 { cast(*at.cast::<u32>()) } else { cast(*at.cast::<TwoWords>()) }
    }
}

/// # Safety
/// As for [`read_pair`], and the pair can be written.
#[inline(always)]
pub(super) unsafe fn write_pair<T: Pod>(at: *mut T, pair: [T; 2]) {
    // SAFETY: passed on from the caller.
    unsafe {
        if size_of::<T>() == 2 {
            *at.cast::<u32>() = cast(pair)
        } else {
            *at.cast::<TwoWords>() = cast(pair)
        }
    }
}
