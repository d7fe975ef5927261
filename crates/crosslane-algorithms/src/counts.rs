//! Counting in two launches, for the histogram and the sorts.
//!
//! The first launch counts each [`Portion`] into a *row* of its own, and zeroes the totals. It needs no launch before
//! it, so it can be fused with the kernels that write its input. The second launch adds the rows to the totals.

use crate::shares::{MAX_PORTION, Shares};
use crate::value::live_from;
use crate::{Counted, is_gpu};
use crosslane::atomic::Ordering::Relaxed;
use crosslane::group::Member;
use crosslane::memory::{Slice, SliceMut};
use crosslane::{Result, Scalar, prelude::*, unroll};

/// The counters that a GPU's group has in group memory.
pub(crate) const COUNTERS: usize = 8192;
/// The fewest bytes for each of a GPU's groups, and the groups for each of its units.
const MIN_PORTION_BYTES: usize = 1 << 14;
const GROUPS: usize = 6;
/// The items in a group that only clears.
const ITEMS: usize = 256;
/// The rows whose loads are in flight together.
const BATCH: usize = 16;

/// Whether a row of that `width` is small beside a portion that is short enough to be fused.
fn is_light<T>(width: usize) -> bool {
    256 * width <= MAX_PORTION * size_of::<T>()
}

/// The groups of a kernel that counts in group memory. Each has enough elements to repay its row of that `width`,
/// and fewer than a counter can hold.
pub(crate) fn groups<T>(queue: &Queue, len: usize, width: usize) -> usize {
    let share = len.div_ceil(GROUPS * queue.device().info().units).next_multiple_of(1024);
    let least = MIN_PORTION_BYTES.max(8 * width).div_ceil(size_of::<T>());
    let most = if is_light::<T>(width) { MAX_PORTION } else { 1 << 31 };
    len.div_ceil(share.min(most).max(least)).max(1)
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
        unroll::<4>(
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

/// `bin`, if the histogram has it.
#[inline(always)]
pub(crate) fn checked(bin: usize, bins: usize) -> usize {
    assert!(bin < bins, "an element belongs in bin {bin}, but the histogram has {bins} bins");
    bin
}

/// Zeroes an item's part of `totals`, in a launch of that many `items`.
#[inline(always)]
pub(crate) fn zero<T: Element>(item: Member<'_>, items: usize, totals: Scatter<'_, T>) {
    let mut index = item.global();
    while index < totals.len() {
        totals.put(item, index, T::zeroed());
        index += items;
    }
}

#[kernel(joins)]
fn clear_words<T: Element>(group: &mut Group<ITEMS>, _input: Portion<T>, words: Scatter<u32>) {
    let items = ITEMS * group.count();
    group.phase((), |item, ()| zero(item, items, words));
}

/// Zeroes `words` on a GPU, in a launch that takes the `input` only so that it can be fused with the kernels that write that.
#[track_caller]
pub(crate) fn clear_after<T: Element>(
    (queue, name): (&Queue, &str),
    input: Slice<'_, T>,
    words: SliceMut<'_, u32>,
) -> Result<Event> {
    // More groups for the input's sake would delay a call that is not fused.
    let groups = input.len().div_ceil(4 * ITEMS).clamp(1, 256).max(words.len() / (16 * ITEMS));
    queue.submit(|cmd| cmd.name(name).launch(clear_words(input, words).groups(groups)))
}

/// The rows of a first launch.
pub(crate) struct Rows<'a> {
    pub counts: Slice<'a, u32>,
    /// The counts in a row, and how many of them are used.
    pub pitch: usize,
    pub width: usize,
}

impl Rows<'_> {
    /// Adds all rows to `totals`.
    #[track_caller]
    pub fn add_to(self, call: (&Queue, &str), totals: SliceMut<'_, u64>) -> Result<Event> {
        self.add_in_parts(call, if is_gpu(call.0) { BATCH } else { 16 * BATCH }, 0, totals)
    }

    /// Adds `each` rows at a time, to totals that are `step` further on for each such part.
    #[track_caller]
    pub fn add_in_parts(
        self,
        (queue, name): (&Queue, &str),
        each: usize,
        step: usize,
        totals: SliceMut<'_, u64>,
    ) -> Result<Event> {
        let range = [self.width, self.counts.len().div_ceil(self.pitch * each)];
        let launch = add_rows(self.pitch, each, step, self.counts, totals).over(range);
        queue.submit(|cmd| cmd.name(name).launch(launch))
    }
}

#[kernel]
fn add_rows(
    item: Item<2>,
    pitch: usize,
    each: usize,
    step: usize,
    counts: &[u32],
    totals: &[Atomic<u64>],
) {
    let [column, part] = item.position();
    let counts = &counts[..counts.len().min((part + 1) * each * pitch)];
    let (mut index, mut sum) = (part * each * pitch + column, 0);
    while index < counts.len() {
        unroll::<BATCH>(
            0..BATCH,
            #[inline(always)]
            |row| sum += counts.get(index + row * pitch).map_or(0, |it| u64::from(*it)),
        );
        index += BATCH * pitch;
    }
    if sum > 0 {
        // Relaxed: the additions commute, and the launch's end orders them before any read.
        totals[part * step + column].fetch_add(sum, Relaxed);
    }
}

/// Calls `each` for the elements, several in each turn of the loop.
#[inline(always)]
pub(crate) fn each_in_runs<T: Copy>(x: &[T], mut each: impl FnMut(T)) {
    let (runs, rest) = x.as_chunks::<8>();
    for &run in runs {
        unroll::<8>(
            0..8,
            #[inline(always)]
            |at| each(run[at]),
        );
    }
    rest.iter().copied().for_each(each);
}

#[kernel]
fn count_portions<const PITCH: usize, T: Element, F: Fn(T) -> usize + Scalar>(
    group: &mut Group<1>,
    column: F,
    width: usize,
    x: Portion<T>,
    limit: &[u8],
    row: PerGroup<[u32; PITCH]>,
    totals: Scatter<u64>,
) {
    let items = group.count();
    group.once(row, |item, row| {
        zero(item, items, totals);
        row.fill(0);
        each_in_runs(
            live_from(x.start(), &x, limit),
            #[inline(always)]
            |element| match column(element) {
                // This takes no test where the column's type already limits it.
                column if column < PITCH => row[column] += 1,
                column => _ = checked(column, width),
            },
        );
        if let Some(past) = row[width..].iter().position(|it| *it > 0) {
            checked(width + past, width);
        }
    });
}

impl Shares {
    /// Submits a CPU's first launch, and returns its rows. `column` has to give less than `width`, which is
    /// at most `PITCH`.
    #[track_caller]
    pub fn count<const PITCH: usize, T: Element>(
        self,
        (queue, name): (&Queue, &str),
        (x, totals): (Counted<'_, T>, SliceMut<'_, u64>),
        width: usize,
        column: impl Fn(T) -> usize + Scalar,
    ) -> Result<Buffer<[u32; PITCH]>> {
        let mut rows = queue.scratch(self.portions)?;
        let launch =
            count_portions::<PITCH, _, _>(column, width, x.slice, x.limit()?, &mut rows, totals);
        queue.submit(|cmd| cmd.name(name).launch(launch)).map(|_| rows)
    }
}
