//! The product of two tiles, with the best instructions that the target has for their type.
//!
//! In this file `a` is `K` wide and `H` high. `b` is `W` wide and `K` high, or the reverse if
//! `TRANSPOSED`. Whatever writes a tile ends with a barrier, and no thread has exited when a product starts.

use super::memory::Storage;
use super::registers::{Sums, read_pair};
use crate::Vector;
use crate::arch::matrix;
use crate::group::Group;
use crate::matrix::{Factor, MAX_SIDE, MAX_STRIPS, MAX_SUMS, RUN};
use bytemuck::Zeroable;
use crosslane_abi::WARP;
use crosslane_abi::operation::{Format, Tensors};

/// The threads that run a `wgmma` together.
const WARP_GROUP: usize = 4 * WARP;

/// Whether a group of `N` multiplies `T`s with `wgmma`.
#[inline(always)]
pub(super) fn has_warp_groups<T, const N: usize>() -> bool {
    size_of::<T>() == 2 && N.is_multiple_of(WARP_GROUP) && matrix::has(Tensors::WarpGroup)
}

/// Waits until the warp's products no longer read their tiles.
#[inline(always)]
pub(in crate::matrix) fn finish_products() {
    if matrix::has(Tensors::Mapped) {
        // SAFETY: all threads run the same code between phases, so all make this call.
        unsafe { matrix::finish_products(0) };
    }
}

/// A position in `b`, from the product's column `x` and the inner index `k`.
#[inline(always)]
fn in_b<const TRANSPOSED: bool>(x: usize, k: usize) -> [usize; 2] {
    if TRANSPOSED { [k, x] } else { [x, k] }
}

/// The `wgmma` descriptor of the part of a tile that starts at the column `x` and the row `top + y`.
/// Both `top` and `y` are multiples of 8. Descriptors with the same `top` differ only by constants.
#[inline(always)]
fn descriptor<T: Factor, const W: usize, const H: usize>(
    tile: &Storage<T, W, H>,
    top: usize,
    position: [usize; 2],
) -> u64 {
    const SWIZZLE_128: u32 = 1 << 30;
    // The fields count in 16 bytes: the start, the step to the next panel, and that to the next 8 rows.
    let first = matrix::address(tile.at([0, top]).cast()) >> 4 & 0x3fff;
    let (panel, rows) = (Storage::<T, W, H>::PANEL as u32 >> 4, (8 * RUN as u32) >> 4);
    let low = (first | panel << 16) + (Storage::<T, W, H>::offset(position) as u32 >> 4);
    u64::from(low) | u64::from(rows | SWIZZLE_128) << 32
}

impl<const W: usize, const H: usize, const N: usize> Sums<W, H, N> {
    #[inline(always)]
    pub fn add_product<T: Factor, const K: usize>(
        &mut self,
        group: &mut Group<'_, N>,
        a: &Storage<T, K, H>,
        b: &Storage<T, W, K>,
    ) {
        self.multiply::<false, T, K, W, K>(group, a, b);
    }

    #[inline(always)]
    pub fn add_product_transposed<T: Factor, const K: usize>(
        &mut self,
        group: &mut Group<'_, N>,
        a: &Storage<T, K, H>,
        b: &Storage<T, K, W>,
    ) {
        self.multiply::<true, T, K, K, W>(group, a, b);
    }

    #[inline(always)]
    fn multiply<
        const TRANSPOSED: bool,
        T: Factor,
        const K: usize,
        const BW: usize,
        const BH: usize,
    >(
        &mut self,
        group: &mut Group<'_, N>,
        a: &Storage<T, K, H>,
        b: &Storage<T, BW, BH>,
    ) {
        b.spill(group);
        group.start_product(has_warp_groups::<T, N>());
        let thread = group.thread();
        if const { size_of::<T>() == 2 && N.is_multiple_of(WARP_GROUP) }
            && matrix::has(Tensors::WarpGroup)
        {
            return self.by_warp_groups::<TRANSPOSED, T, K, BW, BH>(thread, a, b);
        }
        self.settle();
        if const { !matches!(T::FORMAT, Format::F32) } && matrix::has(Tensors::Warp) {
            self.by_warps::<TRANSPOSED, T, K, BW, BH>(thread, a, b);
        } else {
            self.by_threads::<TRANSPOSED, T, K, BW, BH>(thread, a, b);
        }
    }

    /// With `wgmma`, in which four warps multiply their strips together.
    #[inline(always)]
    fn by_warp_groups<
        const TRANSPOSED: bool,
        T: Factor,
        const K: usize,
        const BW: usize,
        const BH: usize,
    >(
        &mut self,
        thread: usize,
        a: &Storage<T, K, H>,
        b: &Storage<T, BW, BH>,
    ) {
        unrolled!(strip in 2 * H / N, {
            let top = Self::top(thread / WARP_GROUP * WARP_GROUP, strip);
            let mut descriptors = [[0; 2]; MAX_SIDE / 16];
            unrolled!(step in K / 16, {
                let k = 16 * step;
                descriptors[step] = [descriptor(a, top, [k, 0]), descriptor(b, 0, in_b::<TRANSPOSED>(0, k))];
            });
            // The operation gets a copy, so that the optimiser can keep `self` in registers from the start.
            let mut sums = [[0.0; 4]; MAX_SUMS / 4];
            unrolled!(block in W / 8, { sums[block] = *self.block(strip, block) });
            let (format, steps) = (T::FORMAT as u32, K as u32 / 16);
            // SAFETY: all threads make the call, `sums` has `W / 2` values, and each descriptor is that of
            // a part of a tile that nothing writes during this phase.
            unsafe {
                let (sums, descriptors) = (sums.as_mut_ptr().cast(), descriptors.as_ptr());
                let (width, flag) = (W as u32, TRANSPOSED.into());
                if a.is_in_registers::<N>() {
                    let mut own = [0; MAX_SUMS / 2];
                    unrolled!(block in K / 8, {
                        unrolled!(half in 2, {
                            own[2 * block + half] = a.fragments[Storage::<T, K, H>::fragment(2 * strip + half, block) % (MAX_SUMS / 2)];
                        });
                    });
                    matrix::warp_group_product(format, width, steps, flag, 1, sums, descriptors, own.as_ptr());
                } else {
                    matrix::warp_group_product(format, width, steps, flag, 0, sums, descriptors, core::ptr::null());
                }
            }
            unrolled!(block in W / 8, { *self.block(strip, block) = sums[block] });
        });
    }

    /// With `mma.sync`, for two blocks at a time.
    #[inline(always)]
    fn by_warps<
        const TRANSPOSED: bool,
        T: Factor,
        const K: usize,
        const BW: usize,
        const BH: usize,
    >(
        &mut self,
        thread: usize,
        a: &Storage<T, K, H>,
        b: &Storage<T, BW, BH>,
    ) {
        // Each fragment is four squares of 8 rows by one chunk. `ldmatrix` takes the address of row
        // `lane % 8` of the square `lane / 8` from each lane.
        let (lane, chunk) = (thread % WARP, Vector::<T>::LEN);
        let load = |transposes: bool, at: *mut T| {
            let mut fragment = [0; 4];
            // SAFETY: all threads make the call, each with the start of a chunk of a tile.
            unsafe { matrix::load(transposes.into(), matrix::address(at.cast()), &mut fragment) };
            fragment
        };
        for k in (0..K / (2 * chunk)).map(|step| step * 2 * chunk) {
            let mut lefts = [[0; 4]; MAX_STRIPS];
            unrolled!(strip in 2 * H / N, {
                lefts[strip] = load(false, a.at([k + lane / 16 * chunk, Self::top(thread, strip) + lane % 16]));
            });
            unrolled!(pair in W / 16, {
                let x = 16 * pair;
                let right = if TRANSPOSED {
                    load(false, b.at([k + lane / 8 % 2 * chunk, x + lane / 16 * 8 + lane % 8]))
                } else if size_of::<T>() == 2 {
                    load(true, b.at([x + lane / 16 * 8, k + lane % 16]))
                } else {
                    // `ldmatrix` transposes only 16-bit elements.
                    // SAFETY: the position is in the tile, whose elements have 4 bytes.
                    let word = |x: usize, k: usize| unsafe { *b.at([x + lane / 4, k + lane % 4]).cast() };
                    [word(x, k), word(x, k + 4), word(x + 8, k), word(x + 8, k + 4)]
                };
                unrolled!(index in 4 * H / N, {
                    let (strip, half) = (index / 2, index % 2);
                    let (mut sum, left) = (*self.block(strip, 2 * pair + half), lefts[strip]);
                    let right = [right[2 * half], right[2 * half + 1]];
                    // SAFETY: all threads make the call.
                    unsafe { matrix::warp_product(T::FORMAT as u32, &mut sum, &left, &right) };
                    *self.block(strip, 2 * pair + half) = sum;
                });
            });
        }
    }

    /// With fused multiply-adds, for one chunk of each of the thread's rows of `a` at a time.
    #[inline(always)]
    fn by_threads<
        const TRANSPOSED: bool,
        T: Factor,
        const K: usize,
        const BW: usize,
        const BH: usize,
    >(
        &mut self,
        thread: usize,
        a: &Storage<T, K, H>,
        b: &Storage<T, BW, BH>,
    ) {
        // SAFETY: each address that is passed is the start of a chunk of a tile.
        let chunk = |at: *mut T| unsafe { *at.cast::<Vector<T>>() };
        // In each turn the rows of `b` have every swizzle once, so their addresses are constants. The
        // turn is added to the address, since the optimiser would merge a part of the position into each swizzle.
        for first in (0..K / 8).map(|turn| 8 * turn) {
            unrolled!(part in 8 / Vector::<T>::LEN, {
                let (k, mut lefts) = (first + part * Vector::<T>::LEN, [Vector::zeroed(); 2 * MAX_STRIPS]);
                unrolled!(row in 4 * H / N, {
                    lefts[row] = chunk(a.at([k, Self::position(thread, row, 0)[1]]));
                });
                unrolled!(block in W / 8, {
                    let x = Self::position(thread, 0, block)[0];
                    let rights = match TRANSPOSED {
                        true => [chunk(b.at([k, x])), chunk(b.at([k, x + 1]))],
                        false => Zeroable::zeroed(),
                    };
                    unrolled!(step in Vector::<T>::LEN, {
                        let right = match TRANSPOSED {
                            true => [rights[0][step], rights[1][step]],
                            // SAFETY: `x` is even, so the pair is aligned, and within one chunk.
                            false => unsafe { read_pair(b.at([x, k - first + step]).wrapping_byte_add(first * RUN)) },
                        };
                        let right = [right[0].widen(), right[1].widen()];
                        unrolled!(index in 8 * H / N, {
                            let (row, column) = (index / 2, index % 2);
                            let sum = self.value(row, block, column);
                            *sum = lefts[row][step].widen().mul_add(right[column], *sum);
                        });
                    });
                });
            });
        }
    }
}
