//! Reduces each of many segments, for segmented reductions and sparse products.
//!
//! A segment's values come from two buffers of equal length, and a table that they may index.

mod chunks;

use crate::{Index, check_identity, is_gpu, output};
use core::ops::Range;
use crosslane::memory::Slice;
use crosslane::{IntoSliceMut, Result, Scalar, prelude::*};

const ITEMS: usize = 128;
/// The items that share a segment of middling length.
const TEAM: usize = 16;
const TEAMS: usize = ITEMS / TEAM;

type Inputs<'a, A, B, U> = (Slice<'a, A>, Slice<'a, B>, Slice<'a, U>);

/// The elements of the segment `index`, in an input of `len`.
#[inline(always)]
fn segment<I: Index>(offsets: &[I], index: usize, len: usize) -> Range<usize> {
    let (start, end) = (offsets[index].get(), offsets[index + 1].get());
    assert!(
        start <= end && end <= len,
        "offsets have to ascend within the {len} elements, but {start} at index {index} is followed by {end}"
    );
    start..end
}

#[kernel(joins)]
fn fold_by_items<I: Index, A: Element, B: Element, U: Element, F, C>(
    item: Item,
    fold: (U, F, C),
    offsets: &[I],
    a: &[A],
    b: &[B],
    table: &[U],
    out: &mut U,
) where
    F: Fn(A, B, &[U]) -> U + Scalar,
    C: Fn(U, U) -> U + Scalar,
{
    let ((identity, value, combine), range) = (fold, segment(offsets, item.index(), a.len()));
    if item.index() == 0 {
        check_identity(identity, combine);
    }
    *out = a[range.clone()]
        .iter()
        .zip(&b[range])
        .map(|(a, b)| value(*a, *b, table))
        .fold(identity, combine);
}

#[kernel(joins)]
fn fold_by_groups<I: Index, A: Element, B: Element, U: Element, F, C>(
    group: &mut Group<ITEMS>,
    fold: (U, F, C),
    offsets: &[I],
    a: &[A],
    b: &[B],
    table: &[U],
    out: PerGroup<U>,
) where
    F: Fn(A, B, &[U]) -> U + Scalar,
    C: Fn(U, U) -> U + Scalar,
{
    let ((identity, value, combine), range) = (fold, segment(offsets, group.index(), a.len()));
    let (a, b) = (&a[range.clone()], &b[range]);
    let total = group.reduce(
        |item| {
            (item.local()..a.len())
                .step_by(ITEMS)
                .map(|at| value(a[at], b[at], table))
                .fold(identity, combine)
        },
        combine,
    );
    group.once(out, |_, out| {
        check_identity(identity, combine);
        *out = total;
    });
}

#[kernel(joins)]
fn fold_by_subgroups<I: Index, A: Element, B: Element, U: Element, F, C>(
    group: &mut Group<ITEMS>,
    fold: (U, F, C),
    offsets: &[I],
    a: &[A],
    b: &[B],
    table: &[U],
    out: PerGroup<U, TEAMS>,
) where
    F: Fn(A, B, &[U]) -> U + Scalar,
    C: Fn(U, U) -> U + Scalar,
{
    let (identity, value, combine) = fold;
    let mut totals = group.private(|item| {
        let index = item.global() / TEAM;
        let range = if index + 1 < offsets.len() { segment(offsets, index, a.len()) } else { 0..0 };
        let (a, b) = (&a[range.clone()], &b[range]);
        (item.local() % TEAM..a.len())
            .step_by(TEAM)
            .map(|at| value(a[at], b[at], table))
            .fold(identity, combine)
    });
    group.subgroups::<TEAM>().reduce(&mut totals, combine);
    let totals = group.local(|item| totals[item]);
    group.phase(out, |item, out| *out = totals.view(item)[item.local() * TEAM % ITEMS]);
}

/// Gives each segment an item, a group if they are long on average, or [many](chunks) if they are also few.
///
/// With `ANY_ORDER`, a GPU gives a segment of middling length a subgroup, and a CPU gives none a group. Otherwise the
/// choice does not depend on the device, so neither does the order of the operations.
#[track_caller]
pub(crate) fn fold<'a, const ANY_ORDER: bool, I: Index, A: Element, B: Element, U: Element>(
    call @ (queue, name): (&Queue, &str),
    offsets: Slice<'_, I>,
    inputs @ (a, b, table): Inputs<'_, A, B, U>,
    out: impl IntoSliceMut<'a, Element = U>,
    fold: (U, impl Fn(A, B, &[U]) -> U + Scalar, impl Fn(U, U) -> U + Scalar),
) -> Result<Event> {
    let out = output(name, out, offsets.len().saturating_sub(1))?;
    if chunks::suits(a.len(), out.len()) {
        return chunks::fold(call, offsets, inputs, out, fold);
    }
    let is_middling = (TEAM / 2..=ITEMS).contains(&(a.len() / out.len().max(1)));
    queue.submit(|cmd| {
        if ANY_ORDER && is_middling && is_gpu(queue) {
            cmd.name(name).launch(fold_by_subgroups(fold, offsets, a, b, table, out))
        } else if a.len() / ITEMS > out.len() && (!ANY_ORDER || is_gpu(queue)) {
            cmd.name(name).launch(fold_by_groups(fold, offsets, a, b, table, out))
        } else {
            cmd.name(name).launch(fold_by_items(fold, offsets, a, b, table, out))
        }
    })
}
