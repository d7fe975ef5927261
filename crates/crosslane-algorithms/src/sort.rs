//! Sorts, merges and searches in sorted data.

use crate::map::{copy_of, copy_reversed};
use crate::sealed::OnQueue;
use crate::{Index, Key, check_equal, is_cpu, merge, output, radix};
use core::cmp::Ordering;
use core::convert::identity;
use crosslane::memory::SliceMut;
use crosslane::{IntoSlice, IntoSliceMut, Result, Scalar, prelude::*};

/// An element kernel with a loop would need a barrier to be fused with those that write the needles. A portion has one for each item.
#[kernel(joins)]
fn find_places<T: Key>(
    group: &mut Group<256>,
    sorted: &[T],
    needles: Portion<T>,
    out: PerItem<usize>,
) {
    group.phase(out, |item, out| {
        if let Some(needle) = needles.get(item.local()) {
            *out = sorted.partition_point(|it| it.rank() < needle.rank());
        }
    });
}

/// Numbers the segments, from 0 for the elements before the first offset. It takes the elements only so that it can be
/// fused with the kernels that write them.
#[kernel(joins)]
fn find_segments<T: Element, I: Index>(
    group: &mut Group<256>,
    _elements: Portion<T>,
    offsets: &[I],
    out: PerItem<usize>,
) {
    group.phase(out, |item, out| *out = offsets.partition_point(|it| it.get() <= item.global()));
}

#[kernel]
fn number_each(item: Item, out: &mut usize) {
    *out = item.index();
}

#[track_caller]
fn by_radix<T: Element, V: Element, K: Key>(
    call: (&Queue, &str),
    buffers: (SliceMut<'_, T>, SliceMut<'_, V>),
    key: impl Fn(T) -> K + Scalar,
) -> Result<Event> {
    radix::sort(call, is_cpu(call.0), buffers, key)
}

/// `x`, and no values.
fn alone<'a, T: Element>(
    x: impl IntoSliceMut<'a, Element = T>,
) -> Result<(SliceMut<'a, T>, SliceMut<'a, T>)> {
    let x = x.into_slice_mut();
    let len = x.len();
    x.split_at_mut(len)
}

/// Sorts, all of which are stable, and ascending in the order of [`Key`]. Each takes about as much
/// memory again as it sorts.
pub trait Sort: OnQueue {
    /// Sorts numbers.
    #[track_caller]
    fn sort<'a, T: Key>(&self, x: impl IntoSliceMut<'a, Element = T>) -> Result<Event> {
        by_radix((self.as_queue(), "sort"), alone(x)?, identity)
    }

    /// Sorts any elements by a number, with one pass over them for each of its bytes.
    #[track_caller]
    fn sort_by_key<'a, T: Element, K: Key>(
        &self,
        x: impl IntoSliceMut<'a, Element = T>,
        key: impl Fn(T) -> K + Scalar,
    ) -> Result<Event> {
        by_radix((self.as_queue(), "sort_by_key"), alone(x)?, key)
    }

    /// Sorts `keys`, and moves each of `values` with its key.
    #[track_caller]
    fn sort_pairs<'a, K: Key, V: Element>(
        &self,
        keys: impl IntoSliceMut<'a, Element = K>,
        values: impl IntoSliceMut<'a, Element = V>,
    ) -> Result<Event> {
        let (name, keys, values) = ("sort_pairs", keys.into_slice_mut(), values.into_slice_mut());
        check_equal(name, "lengths", [keys.len(), values.len()])?;
        by_radix((self.as_queue(), name), (keys, values), identity)
    }

    /// Sorts by a comparison, which is several times slower than by a key. If `compare` is not a total
    /// order, the elements end in some order, or the command fails.
    #[track_caller]
    fn sort_by<'a, T: Element>(
        &self,
        x: impl IntoSliceMut<'a, Element = T>,
        compare: impl Fn(T, T) -> Ordering + Scalar,
    ) -> Result<Event> {
        merge::sort((self.as_queue(), "sort_by"), x.into_slice_mut(), compare)
    }

    /// Writes the indices of `x`'s elements in the order that would sort them.
    #[track_caller]
    fn argsort<'a, T: Key>(
        &self,
        x: impl IntoSlice<'a, Element = T>,
        out: impl IntoSliceMut<'a, Element = usize>,
    ) -> Result<Event> {
        let (call @ (queue, name), x) = ((self.as_queue(), "argsort"), x.into_slice());
        let (mut out, mut keys) = (output(name, out, x.len())?, copy_of(call, x)?);
        queue.submit(|cmd| cmd.name(name).launch(number_each(&mut out)))?;
        by_radix(call, (keys.slice_mut(..)?, out), identity)
    }

    /// Cuts `x` at each of the ascending `offsets`, and sorts each segment by itself.
    #[track_caller]
    fn sort_segments<'a, T: Key, I: Index>(
        &self,
        x: impl IntoSliceMut<'a, Element = T>,
        offsets: impl IntoSlice<'a, Element = I>,
    ) -> Result<Event> {
        let (call @ (queue, name), mut x) =
            ((self.as_queue(), "sort_segments"), x.into_slice_mut());
        let (mut segments, offsets) = (queue.scratch(x.len())?, offsets.into_slice());
        queue.submit(|cmd| cmd.name(name).launch(find_segments(&x, offsets, &mut segments)))?;
        by_radix(call, ((&mut x).into_slice_mut(), segments.slice_mut(..)?), identity)?;
        match u16::try_from(offsets.len()) {
            Ok(_) => by_radix(call, (segments.slice_mut(..)?, x), |it| it as u16),
            Err(_) => by_radix(call, (segments.slice_mut(..)?, x), identity),
        }
    }

    /// Fills `out` with the greatest elements of `x`, the greatest first. It sorts a copy of `x`.
    #[track_caller]
    fn top_k<'a, T: Key>(
        &self,
        x: impl IntoSlice<'a, Element = T>,
        out: impl IntoSliceMut<'a, Element = T>,
    ) -> Result<Event> {
        let (call @ (_, name), x, out) =
            ((self.as_queue(), "top_k"), x.into_slice(), out.into_slice_mut());
        let Some(first) = x.len().checked_sub(out.len()) else {
            let message = format!("`{name}` cannot take {} elements from {}", out.len(), x.len());
            return Err(crosslane::Error::refusal(crosslane::ErrorKind::Length, message));
        };
        let mut sorted = copy_of(call, x)?;
        by_radix(call, alone(&mut sorted)?, identity)?;
        copy_reversed(call, sorted.slice(first..)?, out)
    }

    /// Merges two inputs that are sorted by `compare`, which has to be a total order. Of equal elements, those of `a`
    /// come first. The command fails if an input is not sorted.
    #[track_caller]
    fn merge<'a, T: Element>(
        &self,
        a: impl IntoSlice<'a, Element = T>,
        b: impl IntoSlice<'a, Element = T>,
        out: impl IntoSliceMut<'a, Element = T>,
        compare: impl Fn(T, T) -> Ordering + Scalar,
    ) -> Result<Event> {
        let (name, a, b) = ("merge", a.into_slice(), b.into_slice());
        merge::merge(
            (self.as_queue(), name),
            (a, b),
            output(name, out, a.len() + b.len())?,
            compare,
        )
    }

    /// Sets `out[i]` to the number of elements of `sorted` that are less than `needles[i]`.
    #[track_caller]
    fn search_sorted<'a, T: Key>(
        &self,
        sorted: impl IntoSlice<'a, Element = T>,
        needles: impl IntoSlice<'a, Element = T>,
        out: impl IntoSliceMut<'a, Element = usize>,
    ) -> Result<Event> {
        let (name, needles) = ("search_sorted", needles.into_slice());
        let out = output(name, out, needles.len())?;
        self.as_queue().submit(|cmd| cmd.name(name).launch(find_places(sorted, needles, out)))
    }
}

impl Sort for Queue {}
