//! A pass of the sort on a CPU: a few long shares, which one thread each goes through in order.

use super::{DIGITS, Digit};
use crate::tile_range;
use crosslane::{Scalar, prelude::*, unroll};

/// A thread orders this many bytes at a time in its cache, and then writes each digit's run of them.
/// Single writes to 256 places in memory would miss the cache and the TLB.
const BLOCK_BYTES: usize = 64 << 10;
/// A load waits for the addresses of all earlier stores that it may alias. So this many elements get
/// their places before any of them is stored.
const RUN: usize = 8;

#[inline(always)]
fn count<T: Copy>(digit: Digit<impl Fn(T) -> u64>, x: &[T]) -> [usize; DIGITS] {
    let (mut counts, (runs, rest)) = ([0; DIGITS], x.as_chunks::<RUN>());
    for &run in runs {
        unroll::<RUN>(
            0..RUN,
            #[inline(always)]
            |at| counts[digit.of(run[at])] += 1,
        );
    }
    rest.iter().for_each(|element| counts[digit.of(*element)] += 1);
    counts
}

#[kernel(cpu)]
pub(super) fn count_in_shares<T: Element, F: Fn(T) -> u64 + Scalar>(
    item: Item,
    digit: Digit<F>,
    share: usize,
    x: &[T],
    counts: &mut [usize; DIGITS],
) {
    *counts = count(digit, &x[tile_range(item.index(), share, x.len())]);
}

/// `values` is empty if the elements have none.
#[kernel(cpu)]
#[allow(clippy::too_many_arguments, reason = "each is a buffer of its own")]
pub(super) fn place_in_shares<T: Element, V: Element, F: Fn(T) -> u64 + Scalar>(
    item: Item,
    digit: Digit<F>,
    share: usize,
    counts: &[[usize; DIGITS]],
    x: &[T],
    values: &[V],
    out: Scatter<T>,
    out_values: Scatter<V>,
) {
    let (mut next, mut start) = ([0; DIGITS], 0);
    for (digit, next) in next.iter_mut().enumerate() {
        let total = |counts: &[[usize; DIGITS]]| counts.iter().map(|it| it[digit]).sum::<usize>();
        (*next, start) = (start + total(&counts[..item.index()]), start + total(counts));
    }
    let range = tile_range(item.index(), share, x.len());
    let len = (BLOCK_BYTES / size_of::<T>().max(size_of::<V>()).max(4)).max(DIGITS).min(share);
    let (mut block, mut value_block) =
        (vec![T::zeroed(); len], vec![V::zeroed(); len.min(values.len())]);
    for part in range.clone().step_by(len).map(|first| first..range.end.min(first + len)) {
        let ends = match values.get(part.clone()) {
            Some(values) => {
                order(digit, &x[part], &mut block, |from, to| value_block[to] = values[from])
            }
            None => order(digit, &x[part], &mut block, |_, _| {}),
        };
        let mut start = 0;
        for (next, end) in next.iter_mut().zip(ends) {
            out.put_slice(item, *next, &block[start..end]);
            if !values.is_empty() {
                out_values.put_slice(item, *next, &value_block[start..end]);
            }
            (*next, start) = (*next + end - start, end);
        }
    }
}

/// Puts `x` into `block` in the order of the digits, tells `moved` of each element's old and new
/// index, and returns where each digit's elements end.
#[inline(always)]
fn order<T: Copy>(
    digit: Digit<impl Fn(T) -> u64 + Copy>,
    x: &[T],
    block: &mut [T],
    mut moved: impl FnMut(usize, usize),
) -> [usize; DIGITS] {
    let (mut next, mut start) = (count(digit, x), 0);
    for next in &mut next {
        (*next, start) = (start, start + *next);
    }
    let mut take = |element: T| {
        let next = &mut next[digit.of(element)];
        core::mem::replace(next, *next + 1)
    };
    let (runs, rest) = x.as_chunks::<RUN>();
    for (number, &run) in runs.iter().enumerate() {
        let mut places = [0; RUN];
        unroll::<RUN>(
            0..RUN,
            #[inline(always)]
            |at| places[at] = take(run[at]),
        );
        unroll::<RUN>(
            0..RUN,
            #[inline(always)]
            |at| {
                block[places[at]] = run[at];
                moved(RUN * number + at, places[at]);
            },
        );
    }
    for (index, &element) in (RUN * runs.len()..).zip(rest) {
        let place = take(element);
        block[place] = element;
        moved(index, place);
    }
    next
}
