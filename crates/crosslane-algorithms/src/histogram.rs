//! Counts the elements in each of a number of bins.

use crate::counts::{
    COUNTERS, Rows, checked, clear_after, each_element, each_in_runs, groups, zero,
};
use crate::sealed::OnQueue;
use crate::shares::Shares;
use crate::value::{live, live_from};
use crate::{Counted, Input, is_cpu, tile_range};
use crosslane::atomic::Ordering::Relaxed;
use crosslane::memory::SliceMut;
use crosslane::{IntoSliceMut, Result, Scalar, prelude::*};

// All updates are Relaxed: they commute, and a phase's or the launch's end orders them before any read.

/// The pitches of a CPU's rows. The longer is only for elements of four bytes or more, beside which it is small.
const FEW: usize = 256;
const MANY: usize = 2048;
/// A CPU's share that has a table of its own ends with an atomic update of every bin, which a shorter one would not repay.
const MIN_SHARE: usize = 1 << 17;

/// Each of the bins has up to 32 counters, so that the items of a warp use different banks of group memory.
#[kernel(joins)]
fn count_in_groups<T: Element, F: Fn(T) -> usize + Scalar>(
    group: &mut Group<256>,
    bin: F,
    x: Portion<T>,
    limit: &[u8],
    mut row: PerRow<u32>,
    bins: Scatter<u64>,
) {
    let (x, len, items) = (live_from(x.start(), &x, limit), row.width(), 256 * group.count());
    let (counters, shift) =
        (group.atomics::<u32, COUNTERS>(), (COUNTERS as u32 / len as u32).ilog2().min(5));
    group.phase(
        (),
        #[inline(always)]
        |item, ()| {
            zero(item, items, bins);
            // Only the greatest bin is checked, afterwards.
            let (own, mut greatest) = (item.local() as u32 % (1 << shift), 0);
            each_element(
                x,
                item.local(),
                #[inline(always)]
                |element| {
                    let bin = u32::try_from(bin(element)).unwrap_or(u32::MAX);
                    greatest = bin.max(greatest);
                    counters.view(item)[(bin << shift | own) as usize % COUNTERS]
                        .fetch_add(1, Relaxed);
                },
            );
            if greatest as usize >= len {
                x.iter().for_each(|element| _ = checked(bin(*element), len));
            }
        },
    );
    group.sweep(&mut row, |item, bin, count| {
        let counter = |copy: usize| ((bin << shift) + (bin + copy) % (1 << shift)) % COUNTERS;
        *count = (0..1 << shift).map(|it| counters.view(item)[counter(it)].load(Relaxed)).sum();
    });
}

/// Unlike a fill, a kernel leaves the bins poisoned if they are, as the other ways to count do.
#[kernel]
fn clear(bin: &mut u64) {
    *bin = 0;
}

/// For more bins than group memory holds.
#[kernel]
fn count_directly<T: Element, F: Fn(T) -> usize + Scalar>(
    item: Item,
    bin: F,
    x: &[T],
    limit: &[u8],
    bins: &[Atomic<u64>],
) {
    if let Some(element) = live(x, limit).get(item.index()) {
        bins[checked(bin(*element), bins.len())].fetch_add(1, Relaxed);
    }
}

/// For more bins than a CPU's rows have, but fewer than a share has elements.
#[kernel(cpu)]
fn count_in_shares<T: Element, F: Fn(T) -> usize + Scalar>(
    item: Item,
    bin: F,
    share: usize,
    x: &[T],
    limit: &[u8],
    bins: &[Atomic<u64>],
) {
    let (x, mut table) = (live(x, limit), vec![0; bins.len()]);
    let x = &x[tile_range(item.index(), share, x.len())];
    each_in_runs(x, |element| table[checked(bin(element), bins.len())] += 1);
    for (bin, count) in bins.iter().zip(table).filter(|it| it.1 > 0) {
        bin.fetch_add(count, Relaxed);
    }
}

/// Counts in the way that suits a CPU, if it `is_cpu`, and else in a GPU's.
#[track_caller]
fn count<T: Element>(
    (queue, is_cpu): (&Queue, bool),
    x: Counted<'_, T>,
    mut bins: SliceMut<'_, u64>,
    bin: impl Fn(T) -> usize + Scalar,
) -> Result<Event> {
    let (call @ (_, name), len, width) = ((queue, "histogram"), x.slice.len(), bins.len());
    let limit = x.limit()?;
    match (is_cpu.then(|| Shares::of(queue, len)), width) {
        (Some(shares), 1..=MANY) if width <= FEW || size_of::<T>() >= 4 => {
            let buffers = (x, (&mut bins).into_slice_mut());
            if width <= FEW {
                let rows = shares.count::<FEW, T>(call, buffers, width, bin)?;
                Rows { counts: rows.cast()?, pitch: FEW, width }.add_to(call, bins)
            } else {
                let rows = shares.count::<MANY, T>(call, buffers, width, bin)?;
                Rows { counts: rows.cast()?, pitch: MANY, width }.add_to(call, bins)
            }
        }
        (None, 1..=COUNTERS) => {
            let groups = groups::<T>(queue, len, width);
            let mut rows = queue.scratch(width * groups)?;
            let launch =
                count_in_groups(bin, x.slice, limit, rows.shaped_mut([width, groups])?, &mut bins);
            queue.submit(|cmd| cmd.name(name).launch(launch))?;
            Rows { counts: rows.slice(..)?, pitch: width, width }.add_to(call, bins)
        }
        (shares, _) => {
            match is_cpu {
                true => queue.submit(|cmd| cmd.name(name).launch(clear(&mut bins))),
                false => clear_after(call, x.slice, (&mut bins).into_slice_mut().cast_mut()?),
            }?;
            let share = shares.map(|it| it.len.max(MIN_SHARE)).filter(|it| width <= len.min(*it));
            queue.submit(|cmd| match share {
                Some(share) => cmd.name(name).launch(
                    count_in_shares(bin, share, x.slice, limit, bins).over([len.div_ceil(share)]),
                ),
                None => {
                    cmd.name(name).launch(count_directly(bin, x.slice, limit, bins).over([len]))
                }
            })
        }
    }
}

/// Histograms.
pub trait Histogram: OnQueue {
    /// Sets `bins[i]` to the number of elements for which `bin` gives `i`. The command fails if `bin`
    /// gives an index past the last bin.
    #[track_caller]
    fn histogram<'a, T: Element>(
        &self,
        x: impl Input<'a, Element = T>,
        bins: impl IntoSliceMut<'a, Element = u64>,
        bin: impl Fn(T) -> usize + Scalar,
    ) -> Result<Event> {
        let queue = self.as_queue();
        count((queue, is_cpu(queue)), x.into_input(), bins.into_slice_mut(), bin)
    }
}

impl Histogram for Queue {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_for_gpus_also_counts_on_a_cpu() -> Result<()> {
        let queue = Device::open("cpu")?.queue()?;
        let x = queue.upload(&Vec::from_iter(0..70_000_usize))?;
        let mut bins = queue.upload(&[9; 3000])?;
        count((&queue, false), (&x).into_input(), bins.slice_mut(..)?, |x| x % 3000)?;
        assert!(
            queue.download(&bins)?.into_iter().eq((0..3000).map(|bin| 23 + u64::from(bin < 1000)))
        );
        Ok(())
    }
}
