//! Algorithms in which each element is independent of the others.

use crate::sealed::OnQueue;
use crate::{Index, check_equal, output};
use core::convert::identity;
use crosslane::memory::{Slice, SliceMut};
use crosslane::{IntoSlice, IntoSliceMut, Result, Scalar, prelude::*};

#[kernel]
fn map_one<T: Element, U: Element, F: Fn(T) -> U + Scalar>(f: F, x: &T, out: &mut U) {
    *out = f(*x);
}

#[kernel]
fn map_two<A: Element, B: Element, U: Element, F: Fn(A, B) -> U + Scalar>(
    f: F,
    a: &A,
    b: &B,
    out: &mut U,
) {
    *out = f(*a, *b);
}

#[kernel]
fn update_each<T: Element, F: Fn(usize, &mut T) + Scalar>(item: Item, f: F, x: &mut T) {
    f(item.index(), x);
}

#[kernel(joins)]
fn gather_each<T: Element, I: Index>(x: &[T], index: &I, out: &mut T) {
    *out = x[index.get()];
}

#[kernel(joins)]
fn scatter_each<T: Element, I: Index>(item: Item, x: &T, index: &I, out: Scatter<T>) {
    out.put(item, index.get(), *x);
}

#[kernel]
fn reverse_each<T: Element>(item: Item, x: &[T], out: &mut T) {
    *out = x[x.len() - 1 - item.index()];
}

/// Copies `x` to scratch memory. Unlike a copy command, the kernel can be fused with those around it.
#[track_caller]
pub(crate) fn copy_of<'a, T: Element>(
    (queue, name): (&Queue, &str),
    x: impl IntoSlice<'a, Element = T>,
) -> Result<Buffer<T>> {
    let x = x.into_slice();
    let mut copy = queue.scratch(x.len())?;
    queue.submit(|cmd| cmd.name(name).launch(map_one(identity, x, &mut copy))).map(|_| copy)
}

/// `x` and `out` have the same length.
#[track_caller]
pub(crate) fn copy_reversed<T: Element>(
    (queue, name): (&Queue, &str),
    x: Slice<'_, T>,
    out: SliceMut<'_, T>,
) -> Result<Event> {
    queue.submit(|cmd| cmd.name(name).launch(reverse_each(x, out)))
}

/// Maps, gathers and scatters. An output may be longer than its input, and then keeps its other elements.
pub trait Map: OnQueue {
    /// Sets `out[i]` to `f(x[i])`.
    #[track_caller]
    fn map<'a, T: Element, U: Element>(
        &self,
        x: impl IntoSlice<'a, Element = T>,
        out: impl IntoSliceMut<'a, Element = U>,
        f: impl Fn(T) -> U + Scalar,
    ) -> Result<Event> {
        let x = x.into_slice();
        let out = output("map", out, x.len())?;
        self.as_queue().submit(|cmd| cmd.name("map").launch(map_one(f, x, out)))
    }

    /// Sets `out[i]` to `f(a[i], b[i])`.
    #[track_caller]
    fn zip_map<'a, A: Element, B: Element, U: Element>(
        &self,
        a: impl IntoSlice<'a, Element = A>,
        b: impl IntoSlice<'a, Element = B>,
        out: impl IntoSliceMut<'a, Element = U>,
        f: impl Fn(A, B) -> U + Scalar,
    ) -> Result<Event> {
        let (a, b) = (a.into_slice(), b.into_slice());
        check_equal("zip_map", "lengths", [a.len(), b.len()])?;
        let out = output("zip_map", out, a.len())?;
        self.as_queue().submit(|cmd| cmd.name("zip_map").launch(map_two(f, a, b, out)))
    }

    /// Calls `f(i, &mut x[i])` for each element.
    #[track_caller]
    fn for_each<'a, T: Element>(
        &self,
        x: impl IntoSliceMut<'a, Element = T>,
        f: impl Fn(usize, &mut T) + Scalar,
    ) -> Result<Event> {
        self.as_queue().submit(|cmd| cmd.name("for_each").launch(update_each(f, x)))
    }

    /// Sets `out[i]` to `f(i)`.
    #[track_caller]
    fn generate<'a, T: Element>(
        &self,
        out: impl IntoSliceMut<'a, Element = T>,
        f: impl Fn(usize) -> T + Scalar,
    ) -> Result<Event> {
        let set = move |index: usize, out: &mut T| *out = f(index);
        self.as_queue().submit(|cmd| cmd.name("generate").launch(update_each(set, out)))
    }

    /// Sets `out[i]` to `x[indices[i]]`.
    #[track_caller]
    fn gather<'a, T: Element, I: Index>(
        &self,
        x: impl IntoSlice<'a, Element = T>,
        indices: impl IntoSlice<'a, Element = I>,
        out: impl IntoSliceMut<'a, Element = T>,
    ) -> Result<Event> {
        let indices = indices.into_slice();
        let out = output("gather", out, indices.len())?;
        self.as_queue().submit(|cmd| cmd.name("gather").launch(gather_each(x, indices, out)))
    }

    /// Sets `out[indices[i]]` to `x[i]`. An element whose index occurs twice gets parts of either value.
    #[track_caller]
    fn scatter<'a, T: Element, I: Index>(
        &self,
        x: impl IntoSlice<'a, Element = T>,
        indices: impl IntoSlice<'a, Element = I>,
        out: impl IntoSliceMut<'a, Element = T>,
    ) -> Result<Event> {
        let (x, indices) = (x.into_slice(), indices.into_slice());
        check_equal("scatter", "lengths", [x.len(), indices.len()])?;
        self.as_queue().submit(|cmd| cmd.name("scatter").launch(scatter_each(x, indices, out)))
    }

    /// Reverses the order of the elements.
    #[track_caller]
    fn reverse<'a, T: Element>(&self, x: impl IntoSliceMut<'a, Element = T>) -> Result<Event> {
        let (call, x) = ((self.as_queue(), "reverse"), x.into_slice_mut());
        copy_reversed(call, copy_of(call, &x)?.slice(..)?, x)
    }
}

impl Map for Queue {}
