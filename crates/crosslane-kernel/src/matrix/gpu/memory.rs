//! Tiles in group memory, and the copies that fill them.
//!
//! A tile is stored as *panels*, each of which has one run of 128 bytes from every row. Within a
//! run, the 16-byte *chunks* are permuted by an exclusive or with the row's number modulo 8. This is
//! the hardware's 128-byte swizzle, in which neither a row nor a column has bank conflicts.

use super::product::{finish_products, has_warp_groups};
use super::registers::{Sums, write_pair};
use crate::arch::{self, matrix};
use crate::group::{Group, Lease};
use crate::matrix::{ALIGNMENT, Factor, MAX_STAGES, MAX_SUMS, RUN};
use crate::view::Strided;
use core::marker::PhantomData;
use crosslane_abi::operation::Tensors;

const CHUNK: usize = 16;

/// The memory of a `Tile`, which starts at a multiple of `ALIGNMENT`.
pub(in crate::matrix) struct Storage<T, const W: usize, const H: usize> {
    start: *mut u8,
    /// The thread's pairs of a tile that was rounded for `wgmma`, in an accumulator's order. They serve as a
    /// product's `a`, and go to the memory only for use as its `b`.
    pub(super) fragments: [u32; MAX_SUMS / 2],
    is_rounded: bool,
    element: PhantomData<T>,
}

// SAFETY: a shared tile is only read, by operations of its own group.
unsafe impl<T: Sync, const W: usize, const H: usize> Sync for Storage<T, W, H> {}

/// The first aligned address in a lease.
#[inline(always)]
pub(super) fn aligned(lease: &Lease<'_>) -> *mut u8 {
    arch::use_group_memory(lease.end);
    let start = arch::group_memory().wrapping_add(lease.start);
    start.wrapping_add(matrix::address(start).wrapping_neg() as usize % ALIGNMENT)
}

/// Waits for all but the latest `pending` batches of copies, and readies the thread's writes for the
/// tensor cores.
#[inline(always)]
pub(super) fn publish(pending: usize) {
    if matrix::has(Tensors::Warp) {
        matrix::wait(pending as u32);
    }
}

#[inline(always)]
pub(super) fn commit() {
    if matrix::has(Tensors::Warp) {
        matrix::commit();
    }
}

impl<T: Factor, const W: usize, const H: usize> Storage<T, W, H> {
    /// The distance in bytes between two panels.
    pub const PANEL: usize = H * RUN;

    #[inline(always)]
    pub(super) fn new(start: *mut u8) -> Self {
        Self { start, fragments: [0; _], is_rounded: false, element: PhantomData }
    }

    /// Whether the tile is in `fragments`, and not in its memory.
    #[inline(always)]
    pub(super) fn is_in_registers<const N: usize>(&self) -> bool {
        self.is_rounded && has_warp_groups::<T, N>()
    }

    /// An element's distance in bytes from the tile's start. The rest of its chunk follows it.
    #[inline(always)]
    pub fn offset([x, y]: [usize; 2]) -> usize {
        let byte = x * size_of::<T>();
        byte / RUN * Self::PANEL + y * RUN + ((byte % RUN) ^ (y % 8 * CHUNK))
    }

    #[inline(always)]
    pub fn at(&self, position: [usize; 2]) -> *mut T {
        self.start.wrapping_add(Self::offset(position)).cast()
    }

    /// # Safety
    /// The lease has room for an aligned tile, and nothing writes `from` meanwhile.
    #[inline(always)]
    pub unsafe fn load<const N: usize>(
        group: &mut Group<'_, N>,
        lease: &Lease<'_>,
        from: Strided<T, 2>,
    ) -> Self {
        let tile = Self::new(aligned(lease));
        group.start_whole_phase();
        // SAFETY: a barrier has followed the memory's last use, and another follows the copy.
        unsafe { tile.start_copy::<N>(group.thread(), from) };
        commit();
        publish(0);
        group.end_phase();
        tile
    }

    /// # Safety
    /// The lease has room for an aligned tile.
    #[inline(always)]
    pub unsafe fn round<const N: usize>(
        group: &mut Group<'_, N>,
        lease: &Lease<'_>,
        from: &Sums<W, H, N>,
    ) -> Self {
        let mut tile = Self { is_rounded: true, ..Self::new(aligned(lease)) };
        from.settle();
        if tile.is_in_registers::<N>() {
            unrolled!(row in 4 * H / N, {
                unrolled!(block in W / 8, {
                    let [low, high] = from.pair(row, block);
                    // SAFETY: the format has 16 bits, and the target has tensor cores.
                    tile.fragments[Self::fragment(row, block)] = unsafe { matrix::pack(T::FORMAT as u32, low, high) };
                });
            });
            group.require_barrier();
            return tile;
        }
        group.start_whole_phase();
        from.each_pair(
            group.thread(),
            #[inline(always)]
            // SAFETY: only this thread has the pair, whose `x` is even. A barrier has followed the
            // memory's last use, and another follows these writes.
            |position, [low, high]| unsafe {
                if size_of::<T>() == 2 && matrix::has(Tensors::Warp) {
                    tile.at(position).cast::<u32>().write(matrix::pack(
                        T::FORMAT as u32,
                        low,
                        high,
                    ));
                } else {
                    write_pair(tile.at(position), [T::narrow(low), T::narrow(high)]);
                }
            },
        );
        // An enclosing pipeline's copies may go on.
        publish(MAX_STAGES);
        group.end_phase();
        tile
    }

    /// The index in `fragments` of the pair in a block of one of the thread's rows.
    #[inline(always)]
    pub(super) fn fragment(row: usize, block: usize) -> usize {
        2 * (row / 2 * (W / 8) + block) + row % 2
    }

    /// Makes sure that the tile is in its memory.
    #[inline(always)]
    pub(super) fn spill<const N: usize>(&self, group: &mut Group<'_, N>) {
        if self.is_in_registers::<N>() {
            finish_products();
            group.start_whole_phase();
            unrolled!(row in 4 * H / N, {
                unrolled!(block in W / 8, {
                    let to = self.at(Sums::<W, H, N>::position(group.thread(), row, block));
                    // SAFETY: as in `round`.
                    unsafe { to.cast::<u32>().write(self.fragments[Self::fragment(row, block)]) };
                });
            });
            publish(MAX_STAGES);
            group.end_phase();
        }
    }

    /// Starts this thread's share of a copy of `from`, with zeros for the rest of the tile.
    ///
    /// # Safety
    /// Nothing else uses the tile's memory, or writes `from`, until the copy has been waited for.
    #[inline(always)]
    pub(super) unsafe fn start_copy<const N: usize>(&self, thread: usize, from: Strided<T, 2>) {
        let (start, lanes) = (from.at([0, 0]), CHUNK / size_of::<T>());
        let is_aligned = (start.addr() | from.at([0, 1]).addr()).is_multiple_of(CHUNK);
        let is_asynchronous = matrix::has(Tensors::Warp) && is_aligned;
        if is_asynchronous && from.extent == [W, H] && (8 * H).is_multiple_of(N) {
            // Eight neighbouring threads copy one run, which is a whole cache line.
            let [x, top] = [thread % 8 * lanes, thread / 8];
            let step = from.at([0, N / 8]).addr().wrapping_sub(start.addr());
            let mut row = from.at([x, top]);
            for y in (0..8 * H / N).map(|round| top + round * (N / 8)) {
                unrolled!(panel in W * size_of::<T>() / RUN, {
                    let to = matrix::address(self.at([x, y]).cast()) + (panel * Self::PANEL) as u32;
                    // SAFETY: the chunk is in the tile and in the grid, and only this thread has it.
                    // Both addresses are aligned.
                    unsafe { matrix::copy(to, row.cast::<u8>().add(panel * RUN), CHUNK as u32) };
                });
                row = row.wrapping_byte_add(step);
            }
            return;
        }
        // Unrolled, these loops would take the registers that the caller's accumulator needs.
        core::hint::cold_path();
        let (mut index, end) = (thread, matrix::unknown((W * H) as u32) as usize);
        while is_asynchronous && index * lanes < end {
            let position @ [x, y] = [index * lanes % W, index * lanes / W];
            let count =
                if y < from.extent[1] { from.extent[0].saturating_sub(x).min(lanes) } else { 0 };
            let (to, bytes) = (matrix::address(self.at(position).cast()), count * size_of::<T>());
            // SAFETY: the chunk is in the tile, and only this thread has it. Both addresses are aligned,
            // and the `bytes` that are read are in the grid.
            unsafe { matrix::copy(to, from.at(position).cast(), bytes as u32) };
            index += N;
        }
        while !is_asynchronous && index < end {
            let position = [index % W, index / W];
            // SAFETY: the position is in the tile, and only this thread has it. It is read only if it
            // is in the grid.
            unsafe {
                let value = if from.contains(position) { *from.at(position) } else { T::zeroed() };
                self.at(position).write(value);
            }
            index += N;
        }
    }
}
