//! The scan that the scans, the selections and a GPU's searches are made from.
//!
//! It takes three launches of one kernel, and no group waits for another. The first finds the total of
//! each tile, the second scans those totals in one group, and the third scans each tile from its offset.
//! The order of the operations depends only on the length, so floats have the same bits on every device.

use crate::value::live;
use crate::{Counted, Value, check_identity, tile_range};
use core::array::from_fn;
use crosslane::group::Member;
use crosslane::memory::{Slice, SliceMut};
use crosslane::{Result, Scalar, prelude::*};

const ITEMS: usize = 256;
/// The consecutive elements that an item takes in each round.
const RUN: usize = 8;
const TILE: usize = 4 * ITEMS * RUN;

/// What is scanned: the `value` of each index, given the two inputs.
#[derive(Clone, Copy)]
pub(crate) struct Fold<U, F, C> {
    pub identity: U,
    pub value: F,
    pub combine: C,
}

/// One element of the scan.
pub(crate) struct Step<'a, A, B, U> {
    pub index: usize,
    /// The first input ends where the scan does.
    pub inputs: (&'a [A], &'a [B]),
    /// The combination of the values before this one, without it and with it.
    pub before: U,
    pub after: U,
    /// The combination of all values.
    pub total: U,
}

#[inline(always)]
pub(crate) fn check_room(needed: usize, len: usize) {
    assert!(
        needed <= len,
        "an output is too short: it has {len} elements, and needs at least {needed}"
    );
}

/// One of the scan's two outputs.
pub(crate) struct Writer<'a, T>(Member<'a>, Scatter<'a, T>);

impl<T: Element> Writer<'_, T> {
    #[inline(always)]
    pub fn put(&self, index: usize, value: T) {
        check_room(index + 1, self.1.len());
        self.1.put(self.0, index, value);
    }
}

#[kernel]
#[allow(clippy::too_many_arguments, reason = "each is a buffer of its own")]
fn scan_tiles<A: Element, B: Element, U: Element, X: Element, Y: Element, F, C, E>(
    group: &mut Group<ITEMS>,
    fold: Fold<U, F, C>,
    emit: E,
    tile: usize,
    a: &[A],
    b: &[B],
    limit: &[u8],
    offsets: &[U],
    x: Scatter<X>,
    y: Scatter<Y>,
    totals: PerGroup<U>,
) where
    F: Fn(usize, &[A], &[B]) -> U + Scalar,
    C: Fn(U, U) -> U + Scalar,
    E: Fn(Step<'_, A, B, U>, Writer<'_, X>, Writer<'_, Y>) + Scalar,
{
    let (Fold { identity, value, combine }, a) = (fold, live(a, limit));
    let (range, end) = (tile_range(group.index(), tile, a.len()), a.len());
    let [mut carry, total] =
        [offsets.get(group.index()), offsets.last()].map(|it| *it.unwrap_or(&identity));
    for first in range.step_by(ITEMS * RUN) {
        let values = group.private(|item| {
            let start = first + RUN * item.local();
            from_fn::<_, RUN, _>(
                |at| if start + at < end { value(start + at, a, b) } else { identity },
            )
        });
        let mut sums =
            group.private(|item| values[item][1..].iter().copied().fold(values[item][0], combine));
        let sum = group.exclusive_scan(&mut sums, identity, combine);
        group.phase((), |item, ()| {
            let mut before = combine(carry, sums[item]);
            for at in 0..RUN {
                let (index, after) =
                    (first + RUN * item.local() + at, combine(before, values[item][at]));
                if index < end {
                    emit(
                        Step { index, inputs: (a, b), before, after, total },
                        Writer(item, x),
                        Writer(item, y),
                    );
                }
                before = after;
            }
        });
        carry = combine(carry, sum);
    }
    group.once(totals, |_, total| {
        check_identity(identity, combine);
        *total = carry;
    });
}

/// A scan whose tiles have their offsets.
pub(crate) struct Sweep<'a, A: Element, B: Element, U: Element, F, C> {
    queue: &'a Queue,
    name: &'a str,
    fold: Fold<U, F, C>,
    inputs: (Counted<'a, A>, Slice<'a, B>),
    totals: Buffer<U>,
    /// The offset of each tile, and then the total of all.
    offsets: Buffer<U>,
}

impl<'a, A: Element, B: Element, U: Element, F, C> Sweep<'a, A, B, U, F, C>
where
    F: Fn(usize, &[A], &[B]) -> U + Scalar,
    C: Fn(U, U) -> U + Scalar,
{
    /// Submits the first two launches, under the algorithm's `name`.
    #[track_caller]
    pub fn start(
        (queue, name): (&'a Queue, &'a str),
        inputs @ (a, b): (Counted<'a, A>, Slice<'a, B>),
        identity: U,
        value: F,
        combine: C,
    ) -> Result<Self> {
        let (fold, tiles) =
            (Fold { identity, value, combine }, a.slice.len().div_ceil(TILE).max(1));
        let (mut totals, mut offsets) = (queue.zeroed(tiles)?, queue.zeroed(tiles + 1)?);

        let ((none, out), limit) = (totals.slice_mut(..)?.split_at_mut(0)?, a.limit()?);
        let (x, y) = none.split_at_mut(0)?;
        let launch =
            scan_tiles(fold, skip, TILE, a.slice, b, limit, offsets.slice(..0)?, x, y, out);
        queue.submit(|cmd| cmd.name(name).launch(launch))?;

        let (x, total) = offsets.slice_mut(..)?.split_at_mut(tiles)?;
        let ((x, y), none) = (x.split_at_mut(tiles)?, totals.slice(..0)?);
        let of_tiles = Fold { identity, value: element::<U, U>, combine };
        let launch =
            scan_tiles(of_tiles, put_before, tiles, &totals, none, none.cast()?, none, x, y, total);
        queue.submit(|cmd| cmd.name(name).launch(launch))?;
        Ok(Self { queue, name, fold, inputs, totals, offsets })
    }

    /// Submits the last launch, which calls `emit` for each element.
    #[track_caller]
    pub fn finish<X: Element, Y: Element>(
        &mut self,
        (x, y): (SliceMut<'_, X>, SliceMut<'_, Y>),
        emit: impl Fn(Step<'_, A, B, U>, Writer<'_, X>, Writer<'_, Y>) + Scalar,
    ) -> Result<Event> {
        let (a, b) = self.inputs;
        let launch = scan_tiles(
            self.fold,
            emit,
            TILE,
            a.slice,
            b,
            a.limit()?,
            &self.offsets,
            x,
            y,
            &mut self.totals,
        );
        self.queue.submit(|cmd| cmd.name(self.name).launch(launch))
    }

    /// Like [`finish`](Self::finish), with one output.
    #[track_caller]
    pub fn finish_one<X: Element>(
        &mut self,
        out: SliceMut<'_, X>,
        emit: impl Fn(Step<'_, A, B, U>, Writer<'_, X>) + Scalar,
    ) -> Result<Event> {
        let len = out.len();
        self.finish(out.split_at_mut(len)?, move |step, out, _| emit(step, out))
    }

    /// The combination of all values. It fails if `after` does, so that a count is never that of an
    /// output which was not written.
    #[track_caller]
    pub fn total(&self, after: Option<Event>) -> Result<Value<U>> {
        let (mut total, last) = (self.queue.zeroed(1)?, self.offsets.slice(self.totals.len()..)?);
        self.queue
            .submit(|cmd| cmd.name(self.name).after_all(after).copy(last, &mut total))
            .map(|_| Value(total))
    }
}

/// The value of a plain scan.
#[inline(always)]
pub(crate) fn element<A: Copy, B>(index: usize, a: &[A], _: &[B]) -> A {
    a[index]
}

fn skip<A, B, U>(_: Step<'_, A, B, U>, _: Writer<'_, U>, _: Writer<'_, U>) {}

#[inline(always)]
fn put_before<U: Element>(step: Step<'_, U, U, U>, out: Writer<'_, U>, _: Writer<'_, U>) {
    out.put(step.index, step.before);
}

/// `x`, and an empty second input.
pub(crate) fn alone<T: Element>(x: Counted<'_, T>) -> Result<(Counted<'_, T>, Slice<'_, T>)> {
    Ok((x, x.slice.slice(..0)?))
}
