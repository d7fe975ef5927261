//! A pass of the sort on a GPU: many short tiles, in which a group ranks 256 elements at a time.
//!
//! The atomics are Relaxed: they are in group memory, and phases order their updates and their reads.

use super::{DIGITS, Digit};
use crate::tile_range;
use crosslane::atomic::Ordering::Relaxed;
use crosslane::{Scalar, prelude::*};

const WARPS: usize = DIGITS / 32;
pub(super) const TILE: usize = 16 * DIGITS;

#[kernel]
pub(super) fn count_in_groups<T: Element, F: Fn(T) -> u64 + Scalar>(
    group: &mut Group<DIGITS>,
    digit: Digit<F>,
    x: &[T],
    counts: Scatter<usize>,
) {
    let (tile, tiles) = (group.index(), group.count());
    let (x, bins) = (&x[tile_range(tile, TILE, x.len())], group.atomics::<u32, DIGITS>());
    group.phase((), |item, ()| {
        for index in (item.local()..x.len()).step_by(DIGITS) {
            bins.view(item)[digit.of(x[index])].fetch_add(1, Relaxed);
        }
    });
    group.phase((), |item, ()| {
        counts.put(item, item.local() * tiles + tile, bins[item].load(Relaxed) as usize)
    });
}

/// `values` is empty if the elements have none.
#[kernel]
pub(super) fn place_in_groups<T: Element, V: Element, F: Fn(T) -> u64 + Scalar>(
    group: &mut Group<DIGITS>,
    digit: Digit<F>,
    starts: &[usize],
    x: &[T],
    values: &[V],
    out: Scatter<T>,
    out_values: Scatter<V>,
) {
    let (tile, tiles) = (group.index(), group.count());
    let mut next = group.local(|item| starts[item.local() * tiles + tile]);
    // For each warp and digit, a bit for each of the warp's items that has the digit in this round.
    let masks = group.atomics::<u32, { WARPS * DIGITS }>();
    for first in tile_range(tile, TILE, x.len()).step_by(DIGITS) {
        let own = group.private(|item| {
            let element = *x.get(first + item.local())?;
            let digit = digit.of(element);
            masks.view(item)[item.local() / 32 * DIGITS + digit]
                .fetch_or(1 << (item.local() % 32), Relaxed);
            Some((element, digit))
        });
        group.phase((), |item, ()| {
            let Some((element, digit)) = own[item] else { return };
            let (warp, lane) = (item.local() / 32, item.local() % 32);
            let mask = |warp: usize| masks.view(item)[warp * DIGITS + digit].load(Relaxed);
            let earlier: u32 = (0..warp).map(|it| mask(it).count_ones()).sum();
            let place = next.view(item)[digit]
                + (earlier + (mask(warp) % (1 << lane)).count_ones()) as usize;
            out.put(item, place, element);
            if let Some(value) = values.get(first + item.local()) {
                out_values.put(item, place, *value);
            }
        });
        group.phase(&mut next, |item, next| {
            for warp in 0..WARPS {
                *next += masks.view(item)[warp * DIGITS + item.local()]
                    .swap(0, Relaxed)
                    .count_ones() as usize;
            }
        });
    }
}
