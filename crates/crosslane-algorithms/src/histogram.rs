//! Counts the elements in each of a number of bins.

use crate::sealed::OnQueue;
use crate::value::live;
use crate::{Counted, Input, cpu_share, tile_range};
use crosslane::atomic::Ordering::Relaxed;
use crosslane::memory::SliceMut;
use crosslane::{IntoSliceMut, Result, Scalar, prelude::*};

// All updates are Relaxed: they commute, and a phase's or the launch's end orders them before any read.

const TILE: usize = 1 << 15;
/// A group counts this many of the first bins in group memory, and a CPU's thread on its stack.
const NEAR: usize = 2048;
/// Each of a CPU's shares ends with an atomic update of every bin, which a shorter one would not repay.
const MIN_SHARE: usize = 1 << 17;

#[inline(always)]
fn checked(bin: usize, bins: usize) -> usize {
    assert!(bin < bins, "an element belongs in bin {bin}, but the histogram has {bins} bins");
    bin
}

#[kernel]
fn count_in_groups<T: Element, F: Fn(T) -> usize + Scalar>(
    group: &mut Group<256>,
    bin: F,
    x: &[T],
    limit: &[u8],
    bins: Atomics<u64>,
) {
    let (x, near) =
        (&x[tile_range(group.index(), TILE, live(x, limit).len())], group.atomics::<u32, NEAR>());
    group.phase((), |item, ()| {
        for index in (item.local()..x.len()).step_by(256) {
            let bin = checked(bin(x[index]), bins.view(item).len());
            match near.view(item).get(bin) {
                Some(count) => _ = count.fetch_add(1, Relaxed),
                None => _ = bins.view(item)[bin].fetch_add(1, Relaxed),
            }
        }
    });
    group.phase((), |item, ()| {
        for (count, bin) in
            near.view(item).iter().zip(bins.view(item)).skip(item.local()).step_by(256)
        {
            bin.fetch_add(count.load(Relaxed).into(), Relaxed);
        }
    });
}

#[kernel(cpu)]
fn count_in_shares<T: Element, F: Fn(T) -> usize + Scalar>(
    item: Item,
    bin: F,
    share: usize,
    x: &[T],
    limit: &[u8],
    bins: &[Atomic<u64>],
) {
    let x = &x[tile_range(item.index(), share, live(x, limit).len())];
    // A table of a fixed size needs no bounds check where the bin's type already limits it.
    let (mut near, mut far) = ([0; NEAR], Vec::new());
    let mut count = |element: T| match bin(element) {
        bin @ ..NEAR => near[bin] += 1,
        bin if bins.len() > x.len() => _ = bins[checked(bin, bins.len())].fetch_add(1, Relaxed),
        bin => {
            far.resize(bins.len(), 0);
            far[checked(bin, bins.len())] += 1;
        }
    };
    let (runs, rest) = x.as_chunks::<8>();
    for &run in runs {
        crosslane::unroll::<8>(0..8, |at| count(run[at]));
    }
    rest.iter().copied().for_each(count);
    for table in [&near[..], &far] {
        for (bin, count) in table.iter().enumerate().filter(|it| *it.1 > 0) {
            bins[checked(bin, bins.len())].fetch_add(*count, Relaxed);
        }
    }
}

/// `share` is `None` for the kernel that suits a GPU.
#[track_caller]
fn count<T: Element>(
    queue: &Queue,
    (x, share): (Counted<'_, T>, Option<usize>),
    mut bins: SliceMut<'_, u64>,
    bin: impl Fn(T) -> usize + Scalar,
) -> Result<Event> {
    let (name, len, limit) = ("histogram", x.slice.len(), x.limit()?);
    queue.submit(|cmd| cmd.name(name).fill(0, &mut bins))?;
    queue.submit(|cmd| match share {
        Some(share) => cmd
            .name(name)
            .launch(count_in_shares(bin, share, x.slice, limit, bins).over([len.div_ceil(share)])),
        None => cmd
            .name(name)
            .launch(count_in_groups(bin, x.slice, limit, bins).groups(len.div_ceil(TILE))),
    })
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
        let (queue, x) = (self.as_queue(), x.into_input());
        let share = cpu_share(queue, x.slice.len()).map(|it| it.max(MIN_SHARE));
        count(queue, (x, share), bins.into_slice_mut(), bin)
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
        count(&queue, ((&x).into_input(), None), bins.slice_mut(..)?, |x| x % 3000)?;
        assert!(
            queue.download(&bins)?.into_iter().eq((0..3000).map(|bin| 23 + u64::from(bin < 1000)))
        );
        Ok(())
    }
}
