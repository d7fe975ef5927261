//! Counts the elements in each of a number of bins.

use crate::sealed::OnQueue;
use crate::value::live;
use crate::{Counted, Input, clear, cpu_share, tile_range};
use crosslane::atomic::Ordering::Relaxed;
use crosslane::memory::SliceMut;
use crosslane::{IntoSliceMut, Result, Scalar, prelude::*};

// All updates are Relaxed: they commute, and a phase's or the launch's end orders them before any read.

/// The counters that a group has in group memory.
const COUNTERS: usize = 8192;
/// The fewest bytes for each of a GPU's groups, and the groups for each of its units.
const MIN_TILE_BYTES: usize = 1 << 14;
const GROUPS: usize = 6;
/// A CPU's thread counts this many of the first bins on its stack.
const NEAR: usize = 2048;
/// Each of a CPU's shares ends with an atomic update of every bin, which a shorter one would not repay.
const MIN_SHARE: usize = 1 << 17;

#[inline(always)]
fn checked(bin: usize, bins: usize) -> usize {
    assert!(bin < bins, "an element belongs in bin {bin}, but the histogram has {bins} bins");
    bin
}

/// Calls `each` for an item's share of `x`, with loads of 16 bytes if that is a whole number of elements.
#[inline(always)]
pub(crate) fn each_element<T: Element>(x: &[T], local: usize, mut each: impl FnMut(T)) {
    let (head, vectors, tail) = match 16 % size_of::<T>() {
        0 => bytemuck::pod_align_to::<T, Vector<u32>>(x),
        _ => (x, &[][..], &[][..]),
    };
    // Several loads are in flight together.
    let mut index = local;
    while index < vectors.len() {
        let batch: [_; 4] =
            core::array::from_fn(|it| vectors[(index + 256 * it).min(vectors.len() - 1)]);
        crosslane::unroll::<4>(
            0..4,
            #[inline(always)]
            |it| {
                if index + 256 * it < vectors.len() {
                    bytemuck::cast_slice(&[batch[it]]).iter().copied().for_each(&mut each);
                }
            },
        );
        index += 4 * 256;
    }
    for part in [head, tail] {
        (local..part.len()).step_by(256).for_each(|index| each(part[index]));
    }
}

/// Each of the `len` bins has up to 32 counters, so that the items of a warp use different banks of group memory.
#[kernel]
fn count_in_groups<T: Element, F: Fn(T) -> usize + Scalar>(
    group: &mut Group<256>,
    bin: F,
    tile: usize,
    len: usize,
    x: &[T],
    limit: &[u8],
    bins: Atomics<u64>,
) {
    let x = &x[tile_range(group.index(), tile, live(x, limit).len())];
    if !(1..=COUNTERS).contains(&len) {
        return group.phase((), |item, ()| {
            for index in (item.local()..x.len()).step_by(256) {
                bins.view(item)[checked(bin(x[index]), len)].fetch_add(1, Relaxed);
            }
        });
    }
    let (counters, shift) =
        (group.atomics::<u32, COUNTERS>(), (COUNTERS as u32 / len as u32).ilog2().min(5));
    group.phase(
        (),
        #[inline(always)]
        |item, ()| {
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
    group.phase((), |item, ()| {
        for bin in (item.local()..len).step_by(256) {
            let counter = |copy: usize| ((bin << shift) + (bin + copy) % (1 << shift)) % COUNTERS;
            let count: u32 =
                (0..1 << shift).map(|it| counters.view(item)[counter(it)].load(Relaxed)).sum();
            if count > 0 {
                bins.view(item)[bin].fetch_add(count.into(), Relaxed);
            }
        }
    });
}

/// The elements for each group of a kernel that counts in group memory: enough to repay its flush, and
/// fewer than a counter can hold.
pub(crate) fn tile_for<T>(queue: &Queue, len: usize) -> usize {
    let share = len.div_ceil(GROUPS * queue.device().info().units).next_multiple_of(1024);
    share.clamp(MIN_TILE_BYTES.div_ceil(size_of::<T>()), 1 << 31)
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
    let tile = tile_for::<T>(queue, len);
    queue.submit(|cmd| cmd.name(name).launch(clear(&mut bins)))?;
    queue.submit(|cmd| match share {
        Some(share) => cmd
            .name(name)
            .launch(count_in_shares(bin, share, x.slice, limit, bins).over([len.div_ceil(share)])),
        None => cmd.name(name).launch(
            count_in_groups(bin, tile, bins.len(), x.slice, limit, bins).groups(len.div_ceil(tile)),
        ),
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
