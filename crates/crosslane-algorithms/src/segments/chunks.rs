//! Reduces a few long segments, which could not fill a device with a group each.
//!
//! One launch reduces each *chunk* of the input that lies within a segment. It takes the input as [`Portion`]s, and so
//! can be fused with the kernels that write it. Another combines each segment's chunks, and the elements around them.

use super::{ITEMS, Inputs, segment};
use crate::{Index, check_identity};
use crosslane::memory::{Slice, SliceMut};
use crosslane::{Result, Scalar, prelude::*};

/// The elements in a chunk, and the most chunks in a portion. The second is a multiple of the first, so a portion
/// starts with a chunk.
const CHUNK: usize = 16;
const CHUNKS: usize = 256;

/// How many loads an item of the second launch has in flight.
const LOADS: usize = 8;

/// Whether this way is the faster one for `len` elements in that many `segments`.
pub(super) fn suits(len: usize, segments: usize) -> bool {
    (1..=512).contains(&segments) && len / segments >= 1 << 14
}

/// Leaves out the other chunks, since the closures may panic on elements that no segment has together.
#[kernel]
fn fold_chunks<I: Index, A: Element, B: Element, U: Element, F, C>(
    group: &mut Group<CHUNKS>,
    fold: (U, F, C),
    offsets: &[I],
    a: Portion<A>,
    b: Portion<B>,
    table: &[U],
    chunks: Scatter<U>,
) where
    F: Fn(A, B, &[U]) -> U + Scalar,
    C: Fn(U, U) -> U + Scalar,
{
    let (identity, value, combine) = fold;
    let passed = offsets.partition_point(|it| it.get() <= a.start());
    let (all_a, all_b) = (a.as_chunks::<CHUNK>().0, b.as_chunks::<CHUNK>().0);
    group.phase((), |item, ()| {
        let start = a.start() + item.local() * CHUNK;
        let next = (passed..offsets.len()).find(|it| offsets[*it].get() > start);
        if next.is_some_and(|it| it > 0 && offsets[it].get() >= start + CHUNK)
            && let (Some(a), Some(b)) = (all_a.get(item.local()), all_b.get(item.local()))
        {
            let total = (0..CHUNK).map(|at| value(a[at], b[at], table)).fold(identity, combine);
            chunks.put(item, start / CHUNK, total);
        }
    });
}

#[kernel]
#[allow(clippy::too_many_arguments, reason = "each is a buffer or a closure of its own")]
fn finish_segments<I: Index, A: Element, B: Element, U: Element, F, C>(
    group: &mut Group<ITEMS>,
    fold: (U, F, C),
    offsets: &[I],
    a: &[A],
    b: &[B],
    table: &[U],
    chunks: &[U],
    out: PerGroup<U>,
) where
    F: Fn(A, B, &[U]) -> U + Scalar,
    C: Fn(U, U) -> U + Scalar,
{
    let ((identity, value, combine), range) = (fold, segment(offsets, group.index(), a.len()));
    let (a, b, first) = (&a[range.clone()], &b[range.clone()], range.start.div_ceil(CHUNK));
    let chunks = &chunks[first..first.max(range.end / CHUNK)];
    let before = a.len().min(first * CHUNK - range.start);
    let (rounds, rest) = chunks.as_chunks::<{ LOADS * ITEMS }>();
    let total = group.reduce(
        |item| {
            let own = item.local();
            let at = if own < before { own } else { own + chunks.len() * CHUNK };
            let mut total = if at < a.len() { value(a[at], b[at], table) } else { identity };
            for round in rounds {
                total = (0..LOADS).map(|it| round[it * ITEMS + own]).fold(total, combine);
            }
            (own..rest.len()).step_by(ITEMS).map(|at| rest[at]).fold(total, combine)
        },
        combine,
    );
    group.once(out, |_, out| {
        check_identity(identity, combine);
        *out = total;
    });
}

#[track_caller]
pub(super) fn fold<I: Index, A: Element, B: Element, U: Element>(
    (queue, name): (&Queue, &str),
    offsets: Slice<'_, I>,
    (a, b, table): Inputs<'_, A, B, U>,
    out: SliceMut<'_, U>,
    fold: (U, impl Fn(A, B, &[U]) -> U + Scalar, impl Fn(U, U) -> U + Scalar),
) -> Result<Event> {
    let mut chunks = queue.scratch(a.len().div_ceil(CHUNK))?;
    let groups = chunks.len().div_ceil(CHUNKS);
    let first = fold_chunks(fold, offsets, a, b, table, &mut chunks).groups(groups);
    queue.submit(|cmd| cmd.name(name).launch(first))?;
    let second = finish_segments(fold, offsets, a, b, table, &chunks, out);
    queue.submit(|cmd| cmd.name(name).launch(second))
}
