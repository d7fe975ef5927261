//! The one-pass scan that the scans and the reductions by key are made from.
//!
//! A tile is some *rounds*, in each of which every item has a *run* of consecutive elements. The order of
//! the operations depends only on the buffer's length and the types, so floats have the same bits on every device.

use crate::chain::{self, Chain, ITEMS, Tiles};
use crate::value::{live, live_from};
use crate::{Counted, Value, check_identity};
use crosslane::group::{Member, Private};
use crosslane::memory::{Slice, SliceMut};
use crosslane::{Result, Scalar, prelude::*, unroll};

const RUN: usize = 4;

/// What is scanned: the `value` of each element of the first input, given its index and the two inputs.
#[derive(Clone, Copy)]
pub(crate) struct Fold<U, F, C> {
    pub identity: U,
    pub value: F,
    /// Whether `value` looks at the first input, beyond the element that it is given.
    pub reads_input: bool,
    pub combine: C,
}

/// One element of the scan.
pub(crate) struct Step<'a, A, U> {
    pub index: usize,
    /// The first input, which ends where the scan does.
    pub input: &'a [A],
    /// The combination of the values before this one, without it and with it.
    pub before: U,
    pub after: U,
}

#[inline(always)]
pub(crate) fn check_room(needed: usize, len: usize) {
    assert!(
        needed <= len,
        "an output is too short: it has {len} elements, and there are more results"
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

/// An item's runs of a tile, with any of its elements or zeros past its end. A whole, aligned tile of words takes a load for each run.
#[inline(always)]
fn load_runs<const ROUNDS: usize, A: Element>(tile: &[A], local: usize) -> [[A; RUN]; ROUNDS] {
    let mut runs = [[A::zeroed(); RUN]; ROUNDS];
    match bytemuck::try_cast_slice::<A, Vector<u32>>(tile) {
        Ok(vectors) if size_of::<A>() == 4 && vectors.len() == ROUNDS * ITEMS => {
            unroll::<ROUNDS>(
                0..ROUNDS,
                #[inline(always)]
                |round| {
                    let vector = vectors[round * ITEMS + local % ITEMS];
                    runs[round] = bytemuck::pod_read_unaligned(bytemuck::bytes_of(&vector));
                },
            );
        }
        _ if tile.is_empty() => {}
        _ => unroll::<ROUNDS>(
            0..ROUNDS,
            #[inline(always)]
            |round| {
                for at in 0..RUN {
                    runs[round][at] =
                        tile[(RUN * (round * ITEMS + local) + at).min(tile.len() - 1)];
                }
            },
        ),
    }
    runs
}

/// Replaces the total of each run with the combination of the tile's runs before it, and returns the tile's
/// total. `RUNS` is `ROUNDS * ITEMS`.
#[inline(always)]
fn scan_runs<const ROUNDS: usize, const RUNS: usize, U: Element>(
    group: &mut Group<ITEMS>,
    totals: &mut Private<[U; ROUNDS], ITEMS>,
    identity: U,
    combine: impl Fn(U, U) -> U + Sync + Copy,
) -> U {
    // Through group memory, each item gets the totals of `ROUNDS` consecutive runs.
    if const { ROUNDS > 1 } {
        let all = group.array::<U, RUNS>(|item, run| totals[item][run / ITEMS % ROUNDS]);
        group.phase(&mut *totals, |item, totals| {
            *totals = all.view(item).as_chunks().0[item.local()]
        });
    }
    let mut sums =
        group.private(|item| totals[item][1..].iter().copied().fold(totals[item][0], combine));
    let total = group.exclusive_scan(&mut sums, identity, combine);
    let starts = |item: Member<'_>, mut totals: [U; ROUNDS]| {
        let mut sum = sums[item];
        totals.iter_mut().for_each(|it| (*it, sum) = (sum, combine(sum, *it)));
        totals
    };
    if const { ROUNDS > 1 } {
        let all = group.local(|item| starts(item, totals[item]));
        group.phase(totals, |item, totals| {
            for (round, total) in totals.iter_mut().enumerate() {
                *total = all.view(item).as_flattened()[round * ITEMS + item.local()];
            }
        });
    } else {
        group.phase(totals, |item, totals| *totals = starts(item, *totals));
    }
    total
}

/// Scans a `tile` that has the index `first` in the input. Returns each item's values, the combination of the tile's
/// runs before each of its own, and the tile's total.
#[inline(always)]
#[allow(clippy::type_complexity, reason = "only the kernels below call it")]
fn scan_tile<const ROUNDS: usize, const RUNS: usize, A: Element, U: Element>(
    group: &mut Group<ITEMS>,
    (first, tile): (usize, &[A]),
    identity: U,
    value: impl Fn(A, usize) -> U + Sync,
    combine: impl Fn(U, U) -> U + Sync + Copy,
) -> ((Private<[[U; RUN]; ROUNDS], ITEMS>, Private<[U; ROUNDS], ITEMS>), U) {
    let len = tile.len() as u32;
    let values = group.private(
        #[inline(always)]
        |item| {
            let runs = load_runs::<ROUNDS, A>(tile, item.local());
            let mut values = [[identity; RUN]; ROUNDS];
            unroll::<ROUNDS>(
                0..ROUNDS,
                #[inline(always)]
                |round| {
                    unroll::<RUN>(
                        0..RUN,
                        #[inline(always)]
                        |at| {
                            let place = RUN * (round * ITEMS + item.local()) + at;
                            if (place as u32) < len {
                                values[round][at] = value(runs[round][at], first + place);
                            }
                        },
                    );
                },
            );
            values
        },
    );
    let add = |[a, b, c, d]: [U; RUN]| combine(combine(combine(a, b), c), d);
    let mut starts = group.private(
        #[inline(always)]
        |item| core::array::from_fn(|round| add(values[item][round])),
    );
    let total = scan_runs::<ROUNDS, RUNS, U>(group, &mut starts, identity, combine);
    ((values, starts), total)
}

/// The first launch on a device that is no GPU. `a` is the whole first input, or empty if the fold does not read it.
#[kernel(joins)]
fn total_tiles<const ROUNDS: usize, const RUNS: usize, A: Element, B: Element, U: Element, F, C>(
    group: &mut Group<ITEMS>,
    fold: Fold<U, F, C>,
    tile: Portion<A>,
    a: &[A],
    b: &[B],
    limit: &[u8],
    links: Atomics<u32>,
) where
    F: Fn(A, usize, &[A], &[B]) -> U + Scalar,
    C: Fn(U, U) -> U + Scalar,
{
    let (Fold { identity, value, combine, .. }, a) = (fold, live(a, limit));
    let tile = (tile.start(), live_from(tile.start(), &tile, limit));
    let (_, total) = scan_tile::<ROUNDS, RUNS, A, U>(
        group,
        tile,
        identity,
        #[inline(always)]
        |x, index| value(x, index, a, b),
        combine,
    );
    chain::prepare(group, &links, total);
}

#[kernel(joins, max_registers = 80)]
#[allow(clippy::too_many_arguments, reason = "each is a buffer of its own")]
fn scan_tiles<
    const ROUNDS: usize,
    const RUNS: usize,
    A: Element,
    B: Element,
    U: Element,
    X: Element,
    Y: Element,
    F,
    C,
    E,
>(
    group: &mut Group<ITEMS>,
    fold: Fold<U, F, C>,
    emit: E,
    tiles: Tiles,
    a: &[A],
    b: &[B],
    limit: &[u8],
    links: Atomics<u32>,
    x: Scatter<X>,
    y: Scatter<Y>,
    total: Scatter<U>,
) where
    F: Fn(A, usize, &[A], &[B]) -> U + Scalar,
    C: Fn(U, U) -> U + Scalar,
    E: Fn(Step<'_, A, U>, Writer<'_, X>, Writer<'_, Y>) -> Option<X> + Scalar,
{
    let (Fold { identity, value, combine, .. }, a) = (fold, live(a, limit));
    tiles.prefetch(group, a);
    let ((values, starts), [carry, last]) = Chain { links, identity, combine }.run(
        group,
        #[inline(always)]
        |group, tile| {
            let range = tiles.range(tile, a.len());
            scan_tile::<ROUNDS, RUNS, A, U>(
                group,
                (range.start, &a[range]),
                identity,
                #[inline(always)]
                |x, index| value(x, index, a, b),
                combine,
            )
        },
    );

    let (range, is_last) =
        (tiles.range(group.index(), a.len()), group.index() + 1 == group.count());
    let first = range.start;
    let emit_all = inlined(
        #[inline(always)]
        |item: Member<'_>, len: usize, dense: Scatter<X>, start: usize| {
            unroll::<ROUNDS>(
                0..ROUNDS,
                #[inline(always)]
                |round| {
                    let (place, mut results) = (RUN * (round * ITEMS + item.local()), [None; RUN]);
                    let mut before = combine(carry, starts[item][round]);
                    unroll::<RUN>(
                        0..RUN,
                        #[inline(always)]
                        |at| {
                            let (index, after) =
                                (first + place + at, combine(before, values[item][round][at]));
                            if place + at < len {
                                let step = Step { index, input: a, before, after };
                                results[at] = emit(step, Writer(item, x), Writer(item, y));
                            }
                            before = after;
                        },
                    );
                    match results {
                        [Some(p), Some(q), Some(r), Some(s)]
                            if ROUNDS == 1 || len == RUN * RUNS =>
                        {
                            dense.put_slice(item, start + place, &[p, q, r, s])
                        }
                        _ => unroll::<RUN>(
                            0..RUN,
                            #[inline(always)]
                            |at| {
                                if let Some(result) = results[at] {
                                    dense.put(item, start + place + at, result);
                                }
                            },
                        ),
                    }
                },
            );
        },
    );
    group.phase(
        (),
        #[inline(always)]
        |item, ()| {
            // A whole tile's stores need no checks of their own.
            match x.part(first, RUN * RUNS) {
                Some(part) if ROUNDS > 1 && range.len() == RUN * RUNS => {
                    emit_all(item, RUN * RUNS, part, 0)
                }
                _ => emit_all(item, range.len(), x, first),
            }
            if is_last && item.local() == 0 {
                check_identity(identity, combine);
                total.put(item, 0, last);
            }
        },
    );
}

/// Stable Rust allows an attribute on a closure only where that is an argument.
#[inline(always)]
fn inlined<F>(closure: F) -> F {
    closure
}

/// Submits a scan under the algorithm's `name`, and returns its event and the combination of all values.
///
/// `emit` is called for each element. It may write anywhere in the two outputs, or return the element of the
/// first output at its own index.
#[track_caller]
pub(crate) fn sweep<A: Element, B: Element, U: Element, X: Element, Y: Element>(
    call @ (queue, name): (&Queue, &str),
    (a, b): (Counted<'_, A>, Slice<'_, B>),
    fold: Fold<U, impl Fn(A, usize, &[A], &[B]) -> U + Scalar, impl Fn(U, U) -> U + Scalar>,
    (x, y): (SliceMut<'_, X>, SliceMut<'_, Y>),
    emit: impl Fn(Step<'_, A, U>, Writer<'_, X>, Writer<'_, Y>) -> Option<X> + Scalar,
) -> Result<(Event, Value<U>)> {
    let (limit, mut total) = (a.limit()?, queue.scratch(1)?);
    let context = if fold.reads_input { a.slice } else { a.slice.slice(..0)? };
    macro_rules! in_rounds {
        ($rounds:literal) => {{
            const RUNS: usize = $rounds * ITEMS;
            let tiles = Tiles::new(queue, a.slice.len(), RUN * RUNS);
            let (mut links, needs_totals) = tiles.links::<U, A>(call, a.slice)?;
            if needs_totals {
                let launch = total_tiles::<$rounds, RUNS, _, _, _, _, _>(
                    fold, a.slice, context, b, limit, &mut links,
                );
                queue.submit(|cmd| cmd.name(name).launch(launch.groups(tiles.count)))?;
            }
            let launch = scan_tiles::<$rounds, RUNS, _, _, _, _, _, _, _, _>(
                fold, emit, tiles, a.slice, b, limit, &mut links, x, y, &mut total,
            );
            queue.submit(|cmd| cmd.name(name).launch(launch.groups(tiles.count)))
        }};
    }
    // An item's values fill about 32 registers.
    let event = if const { size_of::<U>() <= 4 && size_of::<A>() <= 4 } {
        in_rounds!(8)
    } else if const { size_of::<U>() <= 8 && size_of::<A>() <= 8 } {
        in_rounds!(4)
    } else {
        in_rounds!(1)
    };
    event.map(|event| (event, Value(total)))
}

/// Like [`sweep`], for an `out` of the inputs' length, whose elements are the `result`s of the steps.
#[track_caller]
pub(crate) fn sweep_into<A: Element, B: Element, U: Element, X: Element>(
    call: (&Queue, &str),
    inputs: (Counted<'_, A>, Slice<'_, B>),
    fold: Fold<U, impl Fn(A, usize, &[A], &[B]) -> U + Scalar, impl Fn(U, U) -> U + Scalar>,
    out: SliceMut<'_, X>,
    result: impl Fn(Step<'_, A, U>) -> X + Scalar,
) -> Result<Event> {
    let len = out.len();
    sweep(call, inputs, fold, out.split_at_mut(len)?, move |step, _, _| Some(result(step)))
        .map(|it| it.0)
}

/// `x`, and an empty second input.
pub(crate) fn alone<T: Element>(x: Counted<'_, T>) -> Result<(Counted<'_, T>, Slice<'_, T>)> {
    Ok((x, x.slice.slice(..0)?))
}
