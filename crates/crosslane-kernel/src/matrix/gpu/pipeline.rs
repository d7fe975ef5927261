//! The loop of a `Pipeline`, in which step `i` has the room `i % stages`.
//!
//! With tensor maps the copies are those of `mapped.rs`. Otherwise all threads copy, and each step starts
//! with a barrier, after which its own copies are visible, and the room of the step before it is free.

use super::mapped::Rooms;
use super::memory::{Storage, aligned, commit, publish};
use crate::arch::matrix;
use crate::group::{Group, Lease};
use crate::matrix::{Factor, Tile, Tiles};
use crosslane_abi::operation::Tensors;

/// # Safety
/// The lease has room for `stages` pairs of tiles and `ALIGNMENT` more bytes. `stages` is a constant, from 2
/// to `MAX_STAGES`.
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
    let (start, thread, is_mapped) = (aligned(lease), group.thread(), matrix::has(Tensors::Mapped));
    let sizes = [Tile::<A, AW, AH>::BYTES, Tile::<B, BW, BH>::BYTES];
    let pair = |room: usize| {
        let first = start.wrapping_add(room * (sizes[0] + sizes[1]));
        (Storage::new(first), Storage::new(first.wrapping_add(sizes[0])))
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
    let rooms = Rooms::new(lease, (stages, steps), &tiles);
    group.start_whole_phase();
    if is_mapped {
        // SAFETY: the lease has that room, and a barrier has followed its last use.
        unsafe { rooms.open(group) };
    } else {
        for step in 0..stages - 1 {
            fetch!(step, step);
        }
    }
    matrix::start_pipeline();
    let (mut current, mut free, mut parity) = (0, stages - 1, 0);
    for step in 0..steps {
        if is_mapped {
            // SAFETY: the rooms are open, and these are the step's room and its lap's parity.
            unsafe { rooms.wait(current, parity) };
        } else {
            publish(stages - 2);
            group.end_phase();
            fetch!(step.saturating_add(stages - 1), free);
        }
        let (a, b) = pair(current);
        group.take_has_wgmma();
        body(group, step, &Tile::lent(a), &Tile::lent(b));
        if is_mapped {
            // SAFETY: every thread makes the call once for each step, with that step's room and the one before.
            unsafe { rooms.leave(group, step, [free, current]) };
        }
        let wraps = current + 1 == stages;
        (free, current) = (current, if wraps { 0 } else { current + 1 });
        parity ^= u32::from(wraps);
    }
    if is_mapped {
        // SAFETY: every step has been waited for.
        unsafe { rooms.close(group) };
    }
    matrix::end_pipeline();
    group.require_barrier();
}
