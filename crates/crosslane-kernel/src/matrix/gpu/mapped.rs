//! A pipeline's copies by the tensor memory accelerator (TMA), which need no barrier between steps.
//!
//! Each room has a *signal*. Its phase ends when a step's tiles have arrived, and its counter says how many
//! warps have left the room since. The last warp to leave starts the room's next copies, so no warp waits for
//! another except through the data. A warp cannot lap a room, since the next copies need every warp to have
//! left it. The compiler has checked that no thread exits within the pipeline.

use super::memory::{Storage, aligned};
use super::product::finish_products;
use crate::arch::{self, matrix};
use crate::group::{Group, Lease};
use crate::matrix::{Factor, MAX_STAGES, RUN, Tile, Tiles};
use crosslane_abi::WARP;
use crosslane_abi::manifest::TensorMap;

const SIGNAL_BYTES: usize = 16;

/// The rooms for the tiles of two series. An address here is one in group memory.
pub(super) struct Rooms<'a, A, B> {
    tiles: &'a (A, B),
    first: u32,
    signals: u32,
    stages: usize,
    steps: usize,
}

/// A `Tiles` of any type and size.
pub(super) trait Series {
    const BYTES: u32;

    /// Starts to copy the tile of `step` to `at`.
    ///
    /// # Safety
    /// The target has tensor maps, `at` is an aligned room that nothing uses, and `signal` expects the bytes.
    unsafe fn copy(&self, step: usize, at: u32, signal: u32);
}

impl<T: Factor, const W: usize, const H: usize> Series for Tiles<'_, T, W, H> {
    const BYTES: u32 = Tile::<T, W, H>::BYTES as u32;

    #[inline(always)]
    unsafe fn copy(&self, step: usize, at: u32, signal: u32) {
        let ((start, stride), extent) = (self.from.grid.start_and_stride(), self.from.grid.extent);
        let (size, [x, y]) = (size_of::<T>() as u32, self.origin_of(step));
        let skew = (self.origin_of(0)[0] as u32).wrapping_mul(size) % 16;
        let map = matrix::map(
            size,
            H as u32,
            skew,
            start.cast(),
            extent[0] as u32,
            extent[1] as u32,
            stride,
        );
        let [x, y] = [x.min(TensorMap::MAX_SIDE) as u32, y.min(TensorMap::MAX_SIDE) as u32];
        unrolled!(panel in W * size_of::<T>() / RUN, {
            let (to, x) = (at + (panel * Storage::<T, W, H>::PANEL) as u32, x + (panel * RUN) as u32 / size);
            // SAFETY: passed on from the caller; the panel is within the room.
            unsafe { matrix::copy_panel(to, map, x, y, signal) };
        });
    }
}

impl<'a, A: Series, B: Series> Rooms<'a, A, B> {
    const PAIR: u32 = A::BYTES + B::BYTES;

    #[inline(always)]
    pub fn new(lease: &Lease<'_>, (stages, steps): (usize, usize), tiles: &'a (A, B)) -> Self {
        // Aligning the tiles leaves room for the signals either before them or after them.
        let start = matrix::address(arch::group_memory().wrapping_add(lease.start));
        let first = matrix::address(aligned(lease));
        let fits_before = (first - start) as usize >= MAX_STAGES * SIGNAL_BYTES;
        let signals = if fits_before { start } else { first + stages as u32 * Self::PAIR };
        Self { tiles, first, signals, stages, steps }
    }

    #[inline(always)]
    fn signal(&self, room: usize) -> u32 {
        self.signals + (room * SIGNAL_BYTES) as u32
    }

    /// # Safety
    /// The signals are open, and every warp has left the room.
    #[inline(always)]
    unsafe fn fill(&self, room: usize, step: usize) {
        let (at, signal) = (self.first + room as u32 * Self::PAIR, self.signal(room));
        if step < self.steps {
            // SAFETY: passed on from the caller.
            unsafe {
                matrix::expect(signal, Self::PAIR);
                self.tiles.0.copy(step, at, signal);
                self.tiles.1.copy(step, at + A::BYTES, signal);
            }
        }
    }

    /// Sets up the signals, and starts to fill every room.
    ///
    /// # Safety
    /// The target has tensor maps. The lease is as `pipeline` requires, and nothing else uses it.
    #[inline(always)]
    pub unsafe fn open<const N: usize>(&self, group: &mut Group<'_, N>) {
        let own = if group.is_leader() { 0..self.stages } else { 0..0 };
        // SAFETY: passed on from the caller.
        own.clone().for_each(|room| unsafe { matrix::open_signal(self.signal(room)) });
        // If a thread has panicked, the others exit here, before any copy has started.
        group.end_phase();
        // SAFETY: the signals are open, and no warp has used a room.
        own.for_each(|room| unsafe { self.fill(room, room) });
    }

    /// Waits for the tiles of the room's step in the lap of that `parity`.
    ///
    /// # Safety
    /// The rooms are open, and the warp has left the room as often as there were laps before.
    #[inline(always)]
    pub unsafe fn wait(&self, room: usize, parity: u32) {
        // SAFETY: passed on from the caller. All threads make the call, and the barrier brings a warp's
        // together again for the products.
        unsafe {
            matrix::await_signal(self.signal(room), parity);
            arch::warp_barrier(u32::MAX);
        }
    }

    /// Ends the warp's `step`. With more than two rooms, the step's last product stays in flight, and the warp
    /// leaves the room of the step before.
    ///
    /// # Safety
    /// Every thread makes this call once for each step, after its last use of the step's tiles.
    #[inline(always)]
    pub unsafe fn leave<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        step: usize,
        rooms: [usize; 2],
    ) {
        let (lags, last) = (self.stages > 2, N.div_ceil(WARP) as u32 - 1);
        // SAFETY: all threads make these calls. The wait covers the products that have read the room, and
        // the barrier and the counter order every lane's own reads before the next copies.
        unsafe {
            if lags && group.take_has_wgmma() {
                matrix::finish_products(1)
            } else {
                matrix::finish_products(0)
            }
            arch::warp_barrier(u32::MAX);
            let room = rooms[usize::from(!lags)];
            let has_room = group.thread().is_multiple_of(WARP) && (!lags || step > 0);
            if has_room && matrix::count(self.signal(room), last) == last {
                self.fill(room, step + self.stages - usize::from(lags));
            }
        }
    }

    /// Waits for the products, and ends the signals so that their memory can be reused.
    ///
    /// # Safety
    /// The rooms are open, and every thread has waited for every step.
    #[inline(always)]
    pub unsafe fn close<const N: usize>(&self, group: &mut Group<'_, N>) {
        finish_products();
        group.end_phase();
        for room in (0..self.stages).filter(|_| group.is_leader()) {
            // SAFETY: every copy has arrived, and the barrier has followed every use of the signal.
            unsafe { matrix::close_signal(self.signal(room)) };
        }
    }
}
