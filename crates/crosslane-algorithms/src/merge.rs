//! Merges, and the stable sort by comparison that is made of them.
//!
//! Each item writes a piece of the output. It finds where its piece starts and ends in both inputs by
//! binary search, and its neighbour makes the same search for their common border. So whatever the
//! comparison does, the pieces use each element once, or a piece's borders cross and its item panics.

use crate::{is_cpu, reduce, tile_range};
use core::cmp::Ordering;
use core::ops::Range;
use crosslane::memory::{Slice, SliceMut};
use crosslane::{Result, Scalar, prelude::*};

/// The items in a group of a sort's first pass, and the elements that each of them sorts. The first is a
/// multiple of the second, so a portion has whole runs.
const ITEMS: usize = 128;
const FIRST_RUN: usize = 8;

/// A merge of `LONG` elements or more first takes one of every `SAMPLED` as a sample. Neighbouring items make the same
/// search in those, and only its last steps in the inputs.
const LONG: usize = 1 << 21;
const SAMPLED: usize = 128;

/// Bounds that say nothing of a [`split`].
const ANYWHERE: [usize; 2] = [0, usize::MAX];

/// The elements in an item's piece, which is a power of two.
fn piece(queue: &Queue) -> usize {
    if is_cpu(queue) { 1024 } else { 16 }
}

/// How many of the first `count` elements of the merge come from `a`, which is known to be from `low` to `high`.
#[inline(always)]
fn split<T: Copy>(
    (a, b): (&[T], &[T]),
    count: usize,
    [low, high]: [usize; 2],
    compare: impl Fn(T, T) -> Ordering,
) -> usize {
    let mut low = low.max(count.saturating_sub(b.len()));
    let mut high = high.min(count).min(a.len());
    while low < high {
        let middle = low + (high - low) / 2;
        if compare(b[count - 1 - middle], a[middle]).is_lt() {
            high = middle
        } else {
            low = middle + 1
        }
    }
    low
}

/// Calls `put` with the index and the element of each place of the merge that is in `piece`. `bounds` gives
/// those for the [`split`] at a place. With `checks_order`, some piece panics if an input is not sorted.
#[inline(always)]
fn merge_piece<T: Copy>(
    (a, b): (&[T], &[T]),
    (piece, bounds): (Range<usize>, impl Fn(usize) -> [usize; 2]),
    (compare, checks_order): (impl Fn(T, T) -> Ordering + Copy, bool),
    put: impl Fn(usize, T),
) {
    let require =
        |it: bool| assert!(it, "the comparison is not a total order, or an input is not sorted");
    let [start, end] =
        [piece.start, piece.end].map(|count| split((a, b), count, bounds(count), compare));
    require(start <= end && end - start <= piece.len());
    let mut latest = match (a[..start].last(), b[..piece.start - start].last()) {
        (Some(a), Some(b)) if checks_order && compare(*a, *b).is_lt() => Some(*b),
        (a, b) => a.or(b).copied(),
    };
    let (a, b) = (&a[start..end], &b[piece.start - start..piece.end - end]);
    let (mut i, mut j, mut descends) = (0, 0, false);
    for index in piece {
        let takes_a = j == b.len() || i < a.len() && !compare(b[j], a[i]).is_lt();
        let element = if takes_a { a[i] } else { b[j] };
        descends |=
            checks_order && latest.replace(element).is_some_and(|it| compare(element, it).is_lt());
        put(index, element);
        (i, j) = (i + usize::from(takes_a), j + usize::from(!takes_a));
    }
    require(!descends);
}

/// A long merge's first launch, which can be fused with the kernels that write either input. A portion starts at a sample.
#[kernel]
fn take_samples<T: Element>(
    group: &mut Group<SAMPLED>,
    a: Portion<T>,
    b: Portion<T>,
    of_a: Scatter<T>,
    of_b: Scatter<T>,
) {
    group.phase((), |item, ()| {
        for (x, samples) in [(a, of_a), (b, of_b)] {
            for at in (item.local() * SAMPLED..x.len()).step_by(SAMPLED * SAMPLED) {
                samples.put(item, (x.start() + at) / SAMPLED, x[at]);
            }
        }
    });
}

#[kernel(joins)]
#[allow(clippy::too_many_arguments, reason = "each is a buffer or a scalar of its own")]
fn merge_two<T: Element, F: Fn(T, T) -> Ordering + Scalar>(
    item: Item,
    compare: F,
    piece: usize,
    a: &[T],
    b: &[T],
    of_a: &[T],
    of_b: &[T],
    out: Scatter<T>,
) {
    let piece = tile_range(item.index(), piece, out.len());
    // The last sample that the split of the samples takes from either input comes before the place `count`.
    let bounds = |count: usize| {
        if of_a.is_empty() && of_b.is_empty() {
            return ANYWHERE;
        }
        let taken = split((of_a, of_b), count / SAMPLED, ANYWHERE, compare);
        [taken.saturating_sub(1) * SAMPLED, (taken + 2) * SAMPLED]
    };
    merge_piece((a, b), (piece, bounds), (compare, true), |index, element| {
        out.put(item, index, element)
    });
}

/// A sort's first pass, which can be fused with the kernels that write `x`. Each item sorts the indices of its run
/// by insertion, so it needs no room for elements, and uses each of them once whatever the comparison does.
#[kernel(joins)]
fn sort_runs<T: Element, F: Fn(T, T) -> Ordering + Scalar>(
    group: &mut Group<ITEMS>,
    compare: F,
    x: Portion<T>,
    out: Scatter<T>,
) {
    group.phase((), |item, ()| {
        let range = tile_range(item.local(), FIRST_RUN, x.len());
        let (start, run) = (x.start() + range.start, &x[range]);
        let mut order: [usize; FIRST_RUN] = core::array::from_fn(|index| index);
        for last in (1..FIRST_RUN).filter(|it| *it < run.len()) {
            for at in (0..last).rev() {
                if !compare(run[order[at + 1]], run[order[at]]).is_lt() {
                    break;
                }
                order.swap(at, at + 1);
            }
        }
        for place in (0..FIRST_RUN).filter(|it| *it < run.len()) {
            out.put(item, start + place, run[order[place]]);
        }
    });
}

/// Merges each two neighbouring runs of `run` elements, which is a power of two.
#[kernel]
fn merge_runs<T: Element, F: Fn(T, T) -> Ordering + Scalar>(
    item: Item,
    compare: F,
    piece: usize,
    run: usize,
    x: &[T],
    out: Scatter<T>,
) {
    let piece = tile_range(item.index(), piece, x.len());
    for start in piece.clone().step_by(2 * run) {
        let first = start & !(2 * run - 1);
        let pair = &x[first..x.len().min(first + 2 * run)];
        let own = start - first..pair.len().min(piece.end - first);
        let put = |index, element| out.put(item, first + index, element);
        merge_piece(pair.split_at(run.min(pair.len())), (own, |_| ANYWHERE), (compare, false), put);
    }
}

/// `out` has as many elements as both inputs.
#[track_caller]
pub(crate) fn merge<T: Element>(
    (queue, name): (&Queue, &str),
    (a, b): (Slice<'_, T>, Slice<'_, T>),
    out: SliceMut<'_, T>,
    compare: impl Fn(T, T) -> Ordering + Scalar,
) -> Result<Event> {
    let (piece, len) = (piece(queue), out.len());
    let (mut of_a, mut of_b, mut samples) = (a.slice(..0)?, b.slice(..0)?, None);
    if len >= LONG {
        let [in_a, in_b] = [a, b].map(|it| it.len().div_ceil(SAMPLED));
        let samples = samples.insert(queue.scratch(in_a + in_b)?);
        let (to_a, to_b) = samples.slice_mut(..)?.split_at_mut(in_a)?;
        let launch = take_samples(a, b, to_a, to_b).groups(reduce::groups(len));
        queue.submit(|cmd| cmd.name(name).launch(launch))?;
        (of_a, of_b) = (samples.slice(..in_a)?, samples.slice(in_a..)?);
    }
    let launch = merge_two(compare, piece, a, b, of_a, of_b, out).over([len.div_ceil(piece)]);
    queue.submit(|cmd| cmd.name(name).launch(launch))
}

#[track_caller]
pub(crate) fn sort<T: Element>(
    (queue, name): (&Queue, &str),
    mut x: SliceMut<'_, T>,
    compare: impl Fn(T, T) -> Ordering + Scalar,
) -> Result<Event> {
    let (piece, len, mut run) = (piece(queue), x.len(), FIRST_RUN);
    let (mut spare, items) = (queue.scratch(len)?, [len.div_ceil(piece)]);
    let first = sort_runs(compare, &x, &mut spare).groups(len.div_ceil(ITEMS * FIRST_RUN));
    queue.submit(|cmd| cmd.name(name).launch(first))?;
    // The last pass has to end in `x`. A pass over a single run copies it.
    loop {
        let back = merge_runs(compare, piece, run, &spare, &mut x).over(items);
        let event = queue.submit(|cmd| cmd.name(name).launch(back))?;
        if 2 * run >= len {
            return Ok(event);
        }
        let forth = merge_runs(compare, piece, 2 * run, &x, &mut spare).over(items);
        queue.submit(|cmd| cmd.name(name).launch(forth))?;
        run *= 4;
    }
}
