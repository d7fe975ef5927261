//! A stable sort by the bytes of a key, from the lowest.
//!
//! Each pass counts every tile's digits, scans the counts in the order of the digit and then the tile,
//! and moves each element to its place.

mod groups;
mod shares;

use crate::sweep::{Step, Sweep, Writer, alone, element};
use crate::{Input, Key};
use core::ops::Add;
use crosslane::memory::SliceMut;
use crosslane::{Result, Scalar, prelude::*};
use groups::{TILE, count_in_groups, place_in_groups};
use shares::{count_in_shares, place_in_shares};

/// The number of digits, and of the items in a GPU's group.
const DIGITS: usize = 256;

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
        let ((x, values), (out, out_values)) = (&from, &mut to);
        let event = if let Some(share) = share {
            let launch = count_in_shares(digit, share, x, counts.cast_mut()?);
            queue.submit(|cmd| cmd.name(name).launch(launch))?;
            let launch = place_in_shares(digit, share, counts.cast()?, x, values, out, out_values);
            queue.submit(|cmd| cmd.name(name).launch(launch.over([tiles])))?
        } else {
            queue.submit(|cmd| {
                cmd.name(name).launch(count_in_groups(digit, x, &mut counts).groups(tiles))
            })?;
            Sweep::start((queue, name), alone((&counts).into_input())?, 0, element, usize::add)?
                .finish_one(starts.slice_mut(..)?, put_start)?;
            let launch = place_in_groups(digit, &starts, x, values, out, out_values);
            queue.submit(|cmd| cmd.name(name).launch(launch.groups(tiles)))?
        };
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
