//! A stable sort by the bytes of a key, from the lowest.
//!
//! Each pass counts every tile's digits, scans the counts in the order of the digit and then the tile,
//! and moves each element to its place. A CPU has a few long tiles, which one thread each goes through
//! in order. A GPU has many short ones, in which a group ranks 256 elements at a time.

use crate::sweep::{Step, Sweep, Writer, alone, element};
use crate::{Input, Key, tile_range};
use core::ops::Add;
use crosslane::atomic::Ordering::Relaxed;
use crosslane::memory::SliceMut;
use crosslane::{Result, Scalar, prelude::*};

// The atomics are Relaxed: they are in group memory, and phases order their updates and their reads.

/// The number of digits, and of the items in a GPU's group.
const DIGITS: usize = 256;
const WARPS: usize = DIGITS / 32;
const TILE: usize = 16 * DIGITS;

/// One byte of an element's key.
#[derive(Clone, Copy)]
struct Digit<F> {
    rank: F,
    shift: usize,
}

impl<F> Digit<F> {
    #[inline(always)]
    fn of<T>(&self, element: T) -> usize
    where
        F: Fn(T) -> u64,
    {
        ((self.rank)(element) >> self.shift) as usize % DIGITS
    }
}

#[kernel]
fn count_in_groups<T: Element, F: Fn(T) -> u64 + Scalar>(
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
fn place_in_groups<T: Element, V: Element, F: Fn(T) -> u64 + Scalar>(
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

#[kernel(cpu)]
fn count_in_shares<T: Element, F: Fn(T) -> u64 + Scalar>(
    item: Item,
    digit: Digit<F>,
    share: usize,
    x: &[T],
    counts: Scatter<usize>,
) {
    let mut bins = [0; DIGITS];
    for element in &x[tile_range(item.index(), share, x.len())] {
        bins[digit.of(*element)] += 1;
    }
    for (digit, count) in bins.into_iter().enumerate() {
        counts.put(item, digit * item.extent()[0] + item.index(), count);
    }
}

#[kernel(cpu)]
#[allow(clippy::too_many_arguments, reason = "each is a buffer of its own")]
fn place_in_shares<T: Element, V: Element, F: Fn(T) -> u64 + Scalar>(
    item: Item,
    digit: Digit<F>,
    share: usize,
    starts: &[usize],
    x: &[T],
    values: &[V],
    out: Scatter<T>,
    out_values: Scatter<V>,
) {
    let mut next: [_; DIGITS] =
        core::array::from_fn(|digit| starts[digit * item.extent()[0] + item.index()]);
    let range = tile_range(item.index(), share, x.len());
    for (index, element) in range.clone().zip(&x[range]) {
        let next = &mut next[digit.of(*element)];
        let place = core::mem::replace(next, *next + 1);
        out.put(item, place, *element);
        if let Some(value) = values.get(index) {
            out_values.put(item, place, *value);
        }
    }
}

/// Sorts `x` by `key`, and moves `values` with it unless that is empty. `share` is the length of a CPU's
/// tiles, or `None` for the kernels that suit a GPU.
#[track_caller]
pub(crate) fn sort<T: Element, V: Element, K: Key>(
    (queue, name): (&Queue, &str),
    share: Option<usize>,
    (x, values): (SliceMut<'_, T>, SliceMut<'_, V>),
    key: impl Fn(T) -> K + Scalar,
) -> Result<Event> {
    let (rank, tiles) = (move |x: T| key(x).rank(), x.len().div_ceil(share.unwrap_or(TILE)));
    let (mut spare, mut spare_values) = (queue.zeroed(x.len())?, queue.zeroed(values.len())?);
    let (mut counts, mut starts) = (queue.zeroed(DIGITS * tiles)?, queue.zeroed(DIGITS * tiles)?);
    let mut from = (x.slice_mut(..)?, values.slice_mut(..)?);
    let mut to = (spare.slice_mut(..)?, spare_values.slice_mut(..)?);
    for byte in 0..size_of::<K>() {
        let digit = Digit { rank, shift: 8 * byte };
        queue.submit(|cmd| match share {
            Some(share) => cmd
                .name(name)
                .launch(count_in_shares(digit, share, &from.0, &mut counts).over([tiles])),
            None => {
                cmd.name(name).launch(count_in_groups(digit, &from.0, &mut counts).groups(tiles))
            }
        })?;
        Sweep::start((queue, name), alone((&counts).into_input())?, 0, element, usize::add)?
            .finish_one(starts.slice_mut(..)?, put_start)?;
        let ((x, values), (out, out_values)) = (&from, &mut to);
        let event = queue.submit(|cmd| match share {
            Some(share) => cmd.name(name).launch(
                place_in_shares(digit, share, &starts, x, values, out, out_values).over([tiles]),
            ),
            None => cmd
                .name(name)
                .launch(place_in_groups(digit, &starts, x, values, out, out_values).groups(tiles)),
        })?;
        core::mem::swap(&mut from, &mut to);
        if byte % 2 == 1 && byte + 1 == size_of::<K>() {
            return Ok(event);
        }
    }
    // After an odd number of passes the result is in the spare buffers.
    let moved = queue.submit(|cmd| cmd.name(name).copy(&from.1, to.1))?;
    queue.submit(|cmd| cmd.name(name).after(moved).copy(&from.0, to.0))
}

/// A function, so that all sorts share one instance of the scan.
fn put_start(step: Step<'_, usize, usize, usize>, out: Writer<'_, usize>) {
    out.put(step.index, step.before);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_for_gpus_also_sort_on_a_cpu() -> Result<()> {
        let queue = Device::open("cpu")?.queue()?;
        for len in [0, 1, 255, 257, TILE, 2 * TILE + 33] {
            let mut pairs: Vec<_> = (0..len).map(|i| ((i * i % 1000 * 61) as u16, i)).collect();
            let (keys, values): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
            let (mut keys, mut values) = (queue.upload(&keys)?, queue.upload(&values)?);
            sort((&queue, "sort"), None, (keys.slice_mut(..)?, values.slice_mut(..)?), |key| key)?;
            pairs.sort_by_key(|pair| pair.0);
            assert!(queue.download(&keys)?.into_iter().zip(queue.download(&values)?).eq(pairs));
        }
        Ok(())
    }
}
