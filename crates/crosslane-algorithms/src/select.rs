//! Algorithms that keep some of the elements, in their order.

use crate::chain::{self, Chain, ITEMS};
use crate::scan::{fold_runs, is_boundary};
use crate::sealed::OnQueue;
use crate::sweep::{alone, check_room};
use crate::value::live;
use crate::{Counted, Input, Value, cpu_share, load_striped, output, tile_range};
use crosslane::memory::SliceMut;
use crosslane::{IntoSliceMut, Result, Scalar, prelude::*, unroll};

#[inline(always)]
fn add(a: usize, b: usize) -> usize {
    a + b
}

#[kernel(cpu)]
fn count_in_shares<T: Element, F: Fn(T, &[T], usize) -> bool + Scalar>(
    item: Item,
    keeps: F,
    share: usize,
    x: &[T],
    limit: &[u8],
    count: &mut usize,
) {
    let (x, mut kept) = (live(x, limit), 0);
    let range = tile_range(item.index(), share, x.len());
    let x = &x[..range.end];
    for index in range.start..x.len() {
        kept += usize::from(keeps(x[index], x, index));
    }
    *count = kept;
}

/// Packs a block of elements at a time on the stack, which takes no branch on any of them.
#[kernel(cpu)]
#[allow(clippy::too_many_arguments, reason = "each is a buffer of its own")]
fn place_in_shares<const REST: bool, T: Element, F: Fn(T, &[T], usize) -> bool + Scalar>(
    item: Item,
    keeps: F,
    share: usize,
    x: &[T],
    limit: &[u8],
    counts: &[usize],
    out: Scatter<T>,
    total: Scatter<usize>,
) {
    const BLOCK: usize = 256;
    let (x, mut block) = (live(x, limit), vec![T::zeroed(); BLOCK]);
    let (range, block) = (tile_range(item.index(), share, x.len()), &mut block[..BLOCK]);
    let [before, all] = [&counts[..item.index()], counts].map(|it| it.iter().sum::<usize>());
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

/// Writes the elements for which `keeps` gives `wanted`, from the place whose bytes are `first`, if any. A subgroup
/// has `32 * ROUNDS` consecutive elements, and packs 32 of them in each round.
#[kernel(max_registers = 80)]
#[allow(clippy::too_many_arguments, reason = "each is a buffer of its own")]
fn place_in_groups<const ROUNDS: usize, T: Element, F: Fn(T, &[T], usize) -> bool + Scalar>(
    group: &mut Group<ITEMS>,
    keeps: F,
    wanted: bool,
    only_publishes: bool,
    ahead: usize,
    x: &[T],
    limit: &[u8],
    first: &[u8],
    links: Atomics<u32>,
    out: Scatter<T>,
    total: Scatter<usize>,
) {
    let (x, chain) = (live(x, limit), Chain { links, identity: 0, combine: add });
    group.prefetch(&x[tile_range(group.index() + ahead, ROUNDS * ITEMS, x.len())]);
    let scanned = chain.run(
        group,
        only_publishes,
        #[inline(always)]
        |group, tile| {
            let range = tile_range(tile, ROUNDS * ITEMS, x.len());
            // An item's elements, with a bit for each that it keeps.
            let own = group.private(
                #[inline(always)]
                |item| {
                    let first = item.local() / 32 * 32 * ROUNDS + item.local() % 32;
                    let (elements, start) =
                        (load_striped::<ROUNDS, T>(&x[range.clone()], first), range.start + first);
                    let (mut kept, len) =
                        (0_u32, (range.len() as u32).saturating_sub(first as u32));
                    unroll::<ROUNDS>(
                        0..ROUNDS,
                        #[inline(always)]
                        |round| {
                            let is_kept = 32 * (round as u32) < len
                                && keeps(elements[round], x, start + 32 * round) == wanted;
                            kept |= u32::from(is_kept) << round;
                        },
                    );
                    (elements, kept)
                },
            );
            let mut next = group.private(|item| own[item].1.count_ones());
            let count = group.exclusive_scan(&mut next, 0, |a, b| a + b);
            ((own, next), count as usize)
        },
    );
    let Some(((own, mut next), ends)) = scanned else { return };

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
    call @ (queue, _): (&Queue, &str),
    (x, out): (Counted<'_, T>, &mut SliceMut<'_, T>),
    keeps: impl Fn(T, &[T], usize) -> bool + Scalar,
    after: Option<&Value<usize>>,
) -> Result<Value<usize>> {
    let (limit, mut total) = (x.limit()?, queue.scratch(1)?);
    let first = after.map_or(limit.slice(..0), |it| it.cast())?;
    macro_rules! in_rounds {
        ($rounds:literal) => {{
            let tiles = x.slice.len().div_ceil($rounds * ITEMS).max(1);
            let mut links = chain::links::<usize>(call, tiles)?;
            chain::submit!(call, tiles, |only_publishes| place_in_groups::<$rounds, _, _>(
                keeps,
                after.is_none(),
                only_publishes,
                chain::ahead(queue),
                x.slice,
                limit,
                first,
                &mut links,
                &mut *out,
                &mut total,
            ))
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

/// Writes the elements for which `keeps` is true, given also all elements and its index. With `REST`, the
/// others follow them. `keeps` looks at no later element.
#[track_caller]
fn select<const REST: bool, T: Element>(
    call @ (queue, name): (&Queue, &str),
    x: Counted<'_, T>,
    mut out: SliceMut<'_, T>,
    keeps: impl Fn(T, &[T], usize) -> bool + Scalar,
) -> Result<Value<usize>> {
    if let Some(share) = cpu_share(queue, x.slice.len()) {
        let (shares, limit) = (x.slice.len().div_ceil(share).max(1), x.limit()?);
        let (mut counts, mut total) = (queue.zeroed(shares)?, queue.zeroed(1)?);
        queue.submit(|cmd| {
            cmd.name(name).launch(count_in_shares(keeps, share, x.slice, limit, &mut counts))
        })?;
        let launch =
            place_in_shares::<REST, _, _>(keeps, share, x.slice, limit, &counts, out, &mut total);
        queue.submit(|cmd| cmd.name(name).launch(launch.over([shares])))?;
        return Ok(Value(total));
    }
    let count = place(call, (x, &mut out), keeps, None)?;
    if REST {
        place(call, (x, &mut out), keeps, Some(&count)).map(drop)?;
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
        select::<false, T>(call, x.into_input(), out.into_slice_mut(), move |x, _, _| keep(x))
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
        select::<true, T>((self.as_queue(), name), x, out, move |x, _, _| is_first(x))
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
