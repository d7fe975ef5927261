//! Algorithms that keep some of the elements, in their order.

use crate::scan::{fold_runs, is_boundary};
use crate::sealed::OnQueue;
use crate::sweep::{Sweep, alone, check_room};
use crate::value::live;
use crate::{Counted, Input, Value, cpu_share, output, tile_range};
use crosslane::memory::SliceMut;
use crosslane::{IntoSliceMut, Result, Scalar, prelude::*};

#[inline(always)]
fn add(a: usize, b: usize) -> usize {
    a + b
}

#[kernel(cpu)]
fn count_in_shares<T: Element, F: Fn(&[T], usize) -> bool + Scalar>(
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
        kept += usize::from(keeps(x, index));
    }
    *count = kept;
}

/// Packs a block of elements at a time on the stack, which takes no branch on any of them.
#[kernel(cpu)]
#[allow(clippy::too_many_arguments, reason = "each is a buffer of its own")]
fn place_in_shares<const REST: bool, T: Element, F: Fn(&[T], usize) -> bool + Scalar>(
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
                len += usize::from(keeps(x, index) == wanted);
            }
            check_room(next + len, out.len());
            out.put_slice(item, next, &block[..len]);
            next += len;
        }
    }
}

/// Writes the elements for whose index `keeps` is true. With `REST`, the others follow them. `keeps`
/// looks at no later element.
#[track_caller]
fn select<const REST: bool, T: Element>(
    call @ (queue, name): (&Queue, &str),
    x: Counted<'_, T>,
    out: SliceMut<'_, T>,
    keeps: impl Fn(&[T], usize) -> bool + Scalar,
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
    let count = move |index: usize, x: &[T], _: &[T]| usize::from(keeps(x, index));
    let mut sweep = Sweep::start(call, alone(x)?, 0, count, add)?;
    let written = sweep.finish_one(out, |step, out| {
        if step.after > step.before {
            out.put(step.before, step.inputs.0[step.index]);
        } else if REST {
            out.put(step.total + step.index - step.before, step.inputs.0[step.index]);
        }
    })?;
    sweep.total(Some(written))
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
        select::<false, T>(call, x.into_input(), out.into_slice_mut(), move |x, at| keep(x[at]))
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
        select::<true, T>((self.as_queue(), name), x, out, move |x, at| is_first(x[at]))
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
            is_boundary,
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
