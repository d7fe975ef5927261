//! A pass of the sort on a CPU: a few long shares, which one thread each goes through in order.

use super::{DIGITS, Digit};
use crate::counts::{Rows, each_in_runs};
use crate::shares::Shares;
use crate::{Input, tile_range};
use crosslane::memory::SliceMut;
use crosslane::{Result, Scalar, prelude::*, unroll};

/// A thread orders this many bytes at a time in its cache, and then writes each digit's run of them.
/// Single writes to 256 places in memory would miss the cache and the TLB.
const BLOCK_BYTES: usize = 64 << 10;
/// A load waits for the addresses of all earlier stores that it may alias. So this many elements get
/// their places before any of them is stored.
const RUN: usize = 8;

/// Submits the pass of one digit.
#[track_caller]
pub(super) fn run<T: Element, V: Element>(
    call @ (queue, name): (&Queue, &str),
    digit: Digit<impl Fn(T) -> u64 + Scalar>,
    (x, values): &(SliceMut<'_, T>, SliceMut<'_, V>),
    (out, out_values): &mut (SliceMut<'_, T>, SliceMut<'_, V>),
) -> Result<Event> {
    let shares = Shares::of(queue, x.len());
    let mut counts = queue.scratch(DIGITS * shares.count)?;
    let buffers = (x.into_input(), counts.slice_mut(..)?);
    let rows = shares.count::<DIGITS, T>(call, buffers, DIGITS, move |x| digit.of(x))?;
    let rows = Rows { counts: rows.cast()?, pitch: DIGITS, width: DIGITS };
    rows.add_in_parts(call, shares.each, DIGITS, counts.slice_mut(..)?)?;
    let launch = place_in_shares(digit, shares.len, counts.cast()?, x, values, out, out_values);
    queue.submit(|cmd| cmd.name(name).launch(launch.over([shares.count])))
}

/// `values` is empty if the elements have none.
#[kernel(cpu)]
#[allow(clippy::too_many_arguments, reason = "each is a buffer of its own")]
fn place_in_shares<T: Element, V: Element, F: Fn(T) -> u64 + Scalar>(
    item: Item,
    digit: Digit<F>,
    share: usize,
    counts: &[[u64; DIGITS]],
    x: &[T],
    values: &[V],
    out: Scatter<T>,
    out_values: Scatter<V>,
) {
    let (mut next, mut start) = ([0; DIGITS], 0);
    for (digit, next) in next.iter_mut().enumerate() {
        let total =
            |counts: &[[u64; DIGITS]]| counts.iter().map(|it| it[digit]).sum::<u64>() as usize;
        (*next, start) = (start + total(&counts[..item.index()]), start + total(counts));
    }
    let range = tile_range(item.index(), share, x.len());
    let len = (BLOCK_BYTES / size_of::<T>().max(size_of::<V>()).max(4))
        .max(DIGITS)
        .min(range.len().max(1));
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
    let (mut next, mut start) = ([0; DIGITS], 0);
    each_in_runs(
        x,
        #[inline(always)]
        |element| next[digit.of(element)] += 1,
    );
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
