//! A stable sort by the bytes of a key, from the lowest.
//!
//! Each pass moves every element to its place in the order of one digit: `shares.rs` on a CPU, and
//! `groups.rs` on other devices.

mod groups;
mod shares;

use crate::Key;
use crosslane::memory::SliceMut;
use crosslane::{Result, Scalar, prelude::*};
use groups::Passes;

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

/// Sorts `x` by `key`, and moves `values` with it unless that is empty. The kernels suit a CPU if it `is_cpu`,
/// and else a GPU.
#[track_caller]
pub(crate) fn sort<T: Element, V: Element, K: Key>(
    call @ (queue, name): (&Queue, &str),
    is_cpu: bool,
    (x, values): (SliceMut<'_, T>, SliceMut<'_, V>),
    key: impl Fn(T) -> K + Scalar,
) -> Result<Event> {
    let rank = move |x: T| key(x).rank();
    let (mut spare, mut spare_values) = (queue.scratch(x.len())?, queue.scratch(values.len())?);

    let mut passes = (!is_cpu).then(|| Passes::new::<T, V, K>(call, &x, rank)).transpose()?;
    let mut from = (x.slice_mut(..)?, values.slice_mut(..)?);
    let mut to = (spare.slice_mut(..)?, spare_values.slice_mut(..)?);
    for byte in 0..size_of::<K>() {
        let digit = Digit { rank, shift: 8 * byte };
        let event = if let Some(passes) = &mut passes {
            passes.run(call, digit, &from, &mut to)?
        } else {
            shares::run(call, digit, &from, &mut to)?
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_for_gpus_also_sort_on_a_cpu() -> Result<()> {
        let queue = Device::open("cpu")?.queue()?;
        for len in [0, 1, 255, 257, 3072, 6 * 3072 + 33] {
            let mut pairs: Vec<_> = (0..len).map(|i| ((i * i % 1000 * 61) as u16, i)).collect();
            let (keys, values): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
            let (mut keys, mut values) = (queue.upload(&keys)?, queue.upload(&values)?);
            sort((&queue, "sort"), false, (keys.slice_mut(..)?, values.slice_mut(..)?), |key| key)?;
            pairs.sort_by_key(|pair| pair.0);
            assert!(queue.download(&keys)?.into_iter().zip(queue.download(&values)?).eq(pairs));
        }
        Ok(())
    }
}
