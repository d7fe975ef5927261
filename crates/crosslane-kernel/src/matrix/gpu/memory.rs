//! Tiles in group memory, and the copies that fill them.
//!
//! A tile is stored as *panels*, each of which has one run of 128 bytes from every row. Within a
//! run, the 16-byte *chunks* are permuted by an exclusive or with the row's number modulo 8. This is
//! the hardware's 128-byte swizzle, in which neither a row nor a column has bank conflicts.

use super::registers::{Sums, write_pair};
use crate::arch::{self, matrix};
use crate::group::{Group, Lease};
use crate::matrix::{ALIGNMENT, Factor, MAX_STAGES, RUN, Tile, Tiles};
use crate::view::Strided;
use core::marker::PhantomData;
use crosslane_abi::operation::Tensors;

const CHUNK: usize = 16;

/// The memory of a `Tile`, which starts at a multiple of `ALIGNMENT`.
pub(in crate::matrix) struct Storage<T, const W: usize, const H: usize>(*mut u8, PhantomData<T>);

// SAFETY: a shared tile is only read, by operations of its own group.
unsafe impl<T: Sync, const W: usize, const H: usize> Sync for Storage<T, W, H> {}

/// The first aligned address in a lease.
#[inline(always)]
fn aligned(lease: &Lease<'_>) -> *mut u8 {
    arch::use_group_memory(lease.end);
    let start = arch::group_memory().wrapping_add(lease.start);
    start.wrapping_add(matrix::address(start).wrapping_neg() as usize % ALIGNMENT)
}

/// Waits for all but the latest `pending` batches of copies, and readies the thread's writes for the
/// tensor cores.
#[inline(always)]
fn publish(pending: usize) {
    if matrix::has(Tensors::Warp) {
        matrix::wait(pending as u32);
    }
}

#[inline(always)]
fn commit() {
    if matrix::has(Tensors::Warp) {
        matrix::commit();
    }
}

impl<T: Factor, const W: usize, const H: usize> Storage<T, W, H> {
    /// The distance in bytes between two panels.
    pub const PANEL: usize = H * RUN;

    /// An element's distance in bytes from the tile's start. The rest of its chunk follows it.
    #[inline(always)]
    pub fn offset([x, y]: [usize; 2]) -> usize {
        let byte = x * size_of::<T>();
        byte / RUN * Self::PANEL + y * RUN + ((byte % RUN) ^ (y % 8 * CHUNK))
    }

    #[inline(always)]
    pub fn at(&self, position: [usize; 2]) -> *mut T {
        self.0.wrapping_add(Self::offset(position)).cast()
    }

    /// # Safety
    /// The lease has room for an aligned tile, and nothing writes `from` meanwhile.
    #[inline(always)]
    pub unsafe fn load<const N: usize>(
        group: &mut Group<'_, N>,
        lease: &Lease<'_>,
        from: Strided<T, 2>,
    ) -> Self {
        let tile = Self(aligned(lease), PhantomData);
        group.start_whole_phase();
        // SAFETY: a barrier has followed the memory's last use, and the next phase starts with one.
        unsafe { tile.start_copy::<N>(group.thread(), from) };
        commit();
        publish(0);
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
        let tile = Self(aligned(lease), PhantomData);
        group.start_whole_phase();
        from.each_pair(
            group.thread(),
            #[inline(always)]
            // SAFETY: only this thread has the pair, whose `x` is even. A barrier has followed the
            // memory's last use, and the next phase starts with one.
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
        tile
    }

    /// Starts this thread's share of a copy of `from`, with zeros for the rest of the tile.
    ///
    /// # Safety
    /// Nothing else uses the tile's memory, or writes `from`, until the copy has been waited for.
    #[inline(always)]
    unsafe fn start_copy<const N: usize>(&self, thread: usize, from: Strided<T, 2>) {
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

/// Step `i` has the room `i % stages`. Each step starts with a barrier, after which its own copies
/// are visible, and the room of the step before it is free for the next copies.
///
/// # Safety
/// The lease has room for `stages` aligned pairs of tiles. `stages` is a constant, at least 2.
#[inline(always)]
pub(in crate::matrix) unsafe fn pipeline<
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
    (lease, stages): (&Lease<'_>, usize),
    steps: usize,
    tiles: (Tiles<'_, A, AW, AH>, Tiles<'_, B, BW, BH>),
    mut body: impl FnMut(&mut Group<'g, N>, usize, &Tile<'g, A, AW, AH>, &Tile<'g, B, BW, BH>),
) {
    let (start, thread) = (aligned(lease), group.thread());
    let sizes = [Tile::<A, AW, AH>::BYTES, Tile::<B, BW, BH>::BYTES];
    let pair = |room: usize| {
        let first = start.wrapping_add(room * (sizes[0] + sizes[1]));
        (Storage(first, PhantomData), Storage(first.wrapping_add(sizes[0]), PhantomData))
    };
    // A step past the end has an empty batch, so that the number of pending batches is a constant.
    macro_rules! fetch {
        ($step:expr, $room:expr) => {
            if $step < steps {
                let (a, b) = pair($room);
                // SAFETY: a barrier has followed the room's last use, and its step waits for the copy.
                // Nothing writes a view's elements.
                unsafe {
                    a.start_copy::<N>(thread, tiles.0.nth($step));
                    b.start_copy::<N>(thread, tiles.1.nth($step));
                }
            }
            commit();
        };
    }
    group.start_whole_phase();
    for step in 0..stages - 1 {
        fetch!(step, step);
    }
    let (mut current, mut free) = (0, stages - 1);
    for step in 0..steps {
        publish(stages - 2);
        group.end_phase();
        fetch!(step.saturating_add(stages - 1), free);
        let (a, b) = pair(current);
        body(group, step, &Tile::lent(a), &Tile::lent(b));
        (free, current) = (current, if current + 1 == stages { 0 } else { current + 1 });
    }
    group.require_barrier();
}
