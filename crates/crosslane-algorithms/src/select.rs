//! Algorithms that keep some of the elements, in their order.

use crate::chain::{self, Chain, ITEMS, Tiles};
use crate::scan::{fold_runs, is_boundary};
use crate::sealed::OnQueue;
use crate::shares::Shares;
use crate::sweep::{alone, check_room};
use crate::value::{live, live_from};
use crate::{Counted, Input, Value, is_cpu, load_striped, output, tile_range};
use crosslane::group::Private;
use crosslane::memory::{Slice, SliceMut};
use crosslane::{IntoSliceMut, Result, Scalar, prelude::*, unroll};

#[inline(always)]
fn add(a: usize, b: usize) -> usize {
    a + b
}

/// How many elements of a portion are kept. It starts at that index of the input, which is the `context`.
#[inline(always)]
fn count_kept<T: Copy>(
    keeps: impl Fn(T, &[T], usize) -> bool,
    x: &[T],
    start: usize,
    context: &[T],
) -> usize {
    // The others have their neighbours in the portion, where the loop's bounds cover them.
    let mut kept = x.first().map_or(0, |first| keeps(*first, context, start).into());
    for index in 1..x.len() {
        kept += usize::from(keeps(x[index], x, index));
    }
    kept
}

/// Packs a block of elements at a time on the stack, which takes no branch on any of them.
#[kernel(cpu)]
#[allow(clippy::too_many_arguments, reason = "each is a buffer of its own")]
fn place_in_shares<const REST: bool, T: Element, F: Fn(T, &[T], usize) -> bool + Scalar>(
    item: Item,
    keeps: F,
    shares: Shares,
    x: &[T],
    limit: &[u8],
    counts: &[usize],
    out: Scatter<T>,
    total: Scatter<usize>,
) {
    const BLOCK: usize = 256;
    let (x, mut block) = (live(x, limit), vec![T::zeroed(); BLOCK]);
    let (range, block) = (tile_range(item.index(), shares.len, x.len()), &mut block[..BLOCK]);
    let [before, all] =
        [&counts[..item.index() * shares.each], counts].map(|it| it.iter().sum::<usize>());
    total.put(item, 0, all);
    for (wanted, mut next) in [(true, before), (false, all + range.start - before)] {
        for first in range.clone().step_by(BLOCK).filter(|_| wanted || REST) {
            let (x, mut len) = (&x[..range.end.min(first + BLOCK)], 0);
            for index in first..x.len() {
                block[len % BLOCK] = x[index];
                len += usize::from(keeps(x[index], x, index) == wanted);
            }
            check_room(next + len, out.len());
            out.put_slice(item, next, &block[..len]);
            next += len;
        }
    }
}

/// Each item's elements of a `tile` that has the index `start` in the input, with a bit for each that it `keeps`. A
/// subgroup has `32 * ROUNDS` consecutive elements.
#[inline(always)]
fn mark<const ROUNDS: usize, T: Element>(
    group: &mut Group<ITEMS>,
    (start, tile): (usize, &[T]),
    keeps: impl Fn(T, usize) -> bool + Sync,
) -> Private<([T; ROUNDS], u32), ITEMS> {
    group.private(
        #[inline(always)]
        |item| {
            let first = item.local() / 32 * 32 * ROUNDS + item.local() % 32;
            let (elements, start) = (load_striped::<ROUNDS, T>(tile, first), start + first);
            let (mut kept, len) = (0_u32, (tile.len() as u32).saturating_sub(first as u32));
            unroll::<ROUNDS>(
                0..ROUNDS,
                #[inline(always)]
                |round| {
                    let is_kept =
                        32 * (round as u32) < len && keeps(elements[round], start + 32 * round);
                    kept |= u32::from(is_kept) << round;
                },
            );
            (elements, kept)
        },
    )
}

/// The first launch for `place_in_groups`, on a device that is no GPU.
#[kernel(joins)]
fn count_in_groups<const ROUNDS: usize, T: Element, F: Fn(T, &[T], usize) -> bool + Scalar>(
    group: &mut Group<ITEMS>,
    keeps: F,
    wanted: bool,
    tile: Portion<T>,
    context: &[T],
    limit: &[u8],
    links: Atomics<u32>,
) {
    let tile = (tile.start(), live_from(tile.start(), &tile, limit));
    let own = mark::<ROUNDS, T>(
        group,
        tile,
        #[inline(always)]
        |x, index| keeps(x, context, index) == wanted,
    );
    let count = group.reduce(|item| own[item].1.count_ones(), |a, b| a + b);
    chain::prepare(group, &links, count as usize);
}

/// Writes the elements for which `keeps` gives `wanted`, from the place whose bytes are `first`, if any. A subgroup
/// packs 32 elements in each round.
#[kernel(joins, max_registers = 80)]
#[allow(clippy::too_many_arguments, reason = "each is a buffer of its own")]
fn place_in_groups<const ROUNDS: usize, T: Element, F: Fn(T, &[T], usize) -> bool + Scalar>(
    group: &mut Group<ITEMS>,
    keeps: F,
    wanted: bool,
    tiles: Tiles,
    x: &[T],
    limit: &[u8],
    first: &[u8],
    links: Atomics<u32>,
    out: Scatter<T>,
    total: Scatter<usize>,
) {
    let (x, chain) = (live(x, limit), Chain { links, identity: 0, combine: add });
    tiles.prefetch(group, x);
    let ((own, mut next), ends) = chain.run(
        group,
        #[inline(always)]
        |group, tile| {
            let range = tiles.range(tile, x.len());
            let own = mark::<ROUNDS, T>(
                group,
                (range.start, &x[range]),
                #[inline(always)]
                |element, index| keeps(element, x, index) == wanted,
            );
            let mut next = group.private(|item| own[item].1.count_ones());
            let count = group.exclusive_scan(&mut next, 0, |a, b| a + b);
            ((own, next), count as usize)
        },
    );

    let [start, end] =
        ends.map(|it| it + first.first_chunk().map_or(0, |it| usize::from_ne_bytes(*it)));
    check_room(end, out.len());
    if group.index() + 1 == group.count() {
        group.once((), |item, ()| total.put(item, 0, end));
    }
    let Some(out) = out.part(start, end - start).filter(|_| end > start) else { return };
    let mut subgroups = group.subgroups::<32>();
    subgroups.shuffle(&mut next, |_| 0);
    unroll::<ROUNDS>(
        0..ROUNDS,
        #[inline(always)]
        |round| {
            let kept = subgroups.ballot(&own, |own| own.1 & 1 << round != 0);
            subgroups.phase(
                &mut next,
                #[inline(always)]
                |item, next| {
                    let (earlier, (elements, bits)) =
                        (kept[item] % (1 << (item.local() % 32)), &own[item]);
                    let place = (*next + earlier.count_ones()) as usize;
                    // The place is in bounds anyway. Saying so spares each store a way to panic.
                    if bits & 1 << round != 0 && place < out.len() {
                        out.put(item, place, elements[round]);
                    }
                    *next += kept[item].count_ones();
                },
            );
        },
    );
}

/// Submits `place_in_groups`, and returns the place after the last element that it writes.
#[track_caller]
fn place<T: Element>(
    call @ (queue, name): (&Queue, &str),
    (x, context): (Counted<'_, T>, Slice<'_, T>),
    out: &mut SliceMut<'_, T>,
    keeps: impl Fn(T, &[T], usize) -> bool + Scalar,
    after: Option<&Value<usize>>,
) -> Result<Value<usize>> {
    let (limit, mut total) = (x.limit()?, queue.scratch(1)?);
    let first = after.map_or(limit.slice(..0), |it| it.cast())?;
    let wanted = after.is_none();
    macro_rules! in_rounds {
        ($rounds:literal) => {{
            let tiles = Tiles::new(queue, x.slice.len(), $rounds * ITEMS);
            let (mut links, needs_totals) = tiles.links::<usize, T>(call, x.slice)?;
            if needs_totals {
                let launch = count_in_groups::<$rounds, _, _>(
                    keeps, wanted, x.slice, context, limit, &mut links,
                );
                queue.submit(|cmd| cmd.name(name).launch(launch.groups(tiles.count)))?;
            }
            let launch = place_in_groups::<$rounds, _, _>(
                keeps, wanted, tiles, x.slice, limit, first, &mut links, out, &mut total,
            );
            queue.submit(|cmd| cmd.name(name).launch(launch.groups(tiles.count)))
        }};
    }
    // An item's elements fill about 32 registers.
    let event = if const { size_of::<T>() <= 4 } {
        in_rounds!(32)
    } else if const { size_of::<T>() <= 12 } {
        in_rounds!(12)
    } else {
        in_rounds!(4)
    };
    event.map(|_| Value(total))
}

/// Writes the elements for which `keeps` is true, given also a slice and its index there. With `REST`, the others
/// follow them. `keeps` may look at the element before, if it `reads_neighbour`, and at no other.
#[track_caller]
fn select<const REST: bool, T: Element>(
    call @ (queue, name): (&Queue, &str),
    x: Counted<'_, T>,
    mut out: SliceMut<'_, T>,
    reads_neighbour: bool,
    keeps: impl Fn(T, &[T], usize) -> bool + Scalar,
) -> Result<Value<usize>> {
    let input = (x, if reads_neighbour { x.slice } else { x.slice.slice(..0)? });
    if is_cpu(queue) {
        let (shares, mut total) = (Shares::of(queue, x.slice.len()), queue.scratch(1)?);
        let count = move |x: &[T], start, context: &[T]| count_kept(keeps, x, start, context);
        let counts = shares.summarise(call, input, shares.portions, count)?;
        let launch = place_in_shares::<REST, _, _>(
            keeps,
            shares,
            x.slice,
            x.limit()?,
            &counts,
            out,
            &mut total,
        );
        queue.submit(|cmd| cmd.name(name).launch(launch.over([shares.count])))?;
        return Ok(Value(total));
    }
    let count = place(call, input, &mut out, keeps, None)?;
    if REST {
        place(call, input, &mut out, keeps, Some(&count)).map(drop)?;
    }
    Ok(count)
}

/// Selections. Each writes to the start of its output, and returns a count that a later call can take
/// as a length. If the output turns out to be too short, the command that writes it fails.
pub trait Select: OnQueue {
    /// Writes the elements for which `keep` is true, and returns their number.
    #[track_caller]
    fn filter<'a, T: Element>(
        &self,
        x: impl Input<'a, Element = T>,
        out: impl IntoSliceMut<'a, Element = T>,
        keep: impl Fn(T) -> bool + Scalar,
    ) -> Result<Value<usize>> {
        let call = (self.as_queue(), "filter");
        select::<false, T>(call, x.into_input(), out.into_slice_mut(), false, move |x, _, _| {
            keep(x)
        })
    }

    /// Writes the elements for which `is_first` is true and then the others. Returns the number of the
    /// former.
    #[track_caller]
    fn partition<'a, T: Element>(
        &self,
        x: impl Input<'a, Element = T>,
        out: impl IntoSliceMut<'a, Element = T>,
        is_first: impl Fn(T) -> bool + Scalar,
    ) -> Result<Value<usize>> {
        let (name, x) = ("partition", x.into_input());
        let out = output(name, out, x.slice.len())?;
        select::<true, T>((self.as_queue(), name), x, out, false, move |x, _, _| is_first(x))
    }

    /// Writes the first element of each run of equal ones, and returns the number of runs.
    #[track_caller]
    fn dedup<'a, T: Element + PartialEq>(
        &self,
        x: impl Input<'a, Element = T>,
        out: impl IntoSliceMut<'a, Element = T>,
    ) -> Result<Value<usize>> {
        select::<false, T>(
            (self.as_queue(), "dedup"),
            x.into_input(),
            out.into_slice_mut(),
            true,
            |_, x, index| is_boundary(x, index),
        )
    }

    /// For each run of equal elements, writes the element to `out.0` and the run's length to `out.1`.
    /// Returns the number of runs.
    #[track_caller]
    fn run_lengths<'a, T: Element + PartialEq>(
        &'a self,
        x: impl Input<'a, Element = T>,
        out: (impl IntoSliceMut<'a, Element = T>, impl IntoSliceMut<'a, Element = usize>),
    ) -> Result<Value<usize>> {
        fold_runs((self.as_queue(), "run_lengths"), alone(x.into_input())?, out, 0, |_, _| 1, add)
    }
}

impl Select for Queue {}
