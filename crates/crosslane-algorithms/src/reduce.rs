//! Algorithms that combine all elements into one value.

use crate::sealed::OnQueue;
use crate::search::{Found, search};
use crate::value::live_from;
use crate::{Counted, Index, Input, Key, Value, check_equal, check_identity, segments};
use bytemuck::{Pod, Zeroable};
use core::ops::{Add, Mul};
use crosslane::memory::Slice;
use crosslane::{IntoSlice, IntoSliceMut, Result, Scalar, prelude::*};

/// How many groups reduce `len` elements. Small portions keep a GPU busy, also with the kernels that are fused
/// into the reduction, and large ones spread a group's fixed cost. The number fixes the order of a float sum.
pub(crate) fn groups(len: usize) -> usize {
    len.div_ceil(1 << 12).clamp(1, 1024).max(len.div_ceil(1 << 14))
}

/// A `bool` that a buffer can hold.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Flag(u32);

impl Flag {
    /// The truth value.
    #[inline(always)]
    pub fn get(self) -> bool {
        self.0 != 0
    }
}

#[kernel(joins)]
#[allow(clippy::too_many_arguments, reason = "each is a buffer or a closure of its own")]
fn reduce_portions<T: Element, U: Element, F: Fn(T, T) -> U + Scalar, C: Fn(U, U) -> U + Scalar>(
    group: &mut Group<256>,
    identity: U,
    value: F,
    combine: C,
    a: Portion<T>,
    b: Portion<T>,
    limit: &[u8],
    out: PerGroup<U>,
) {
    let a = live_from(a.start(), &a, limit);
    let total = group.map_reduce([a, &b[..a.len()]], identity, |[a, b]| value(a, b), combine);
    group.once(out, |_, out| {
        check_identity(identity, combine);
        *out = total;
    });
}

fn first<U>(a: U, _: U) -> U {
    a
}

/// Combines `value(a[i], b[i])`. One launch gives each portion's result, and another combines those.
#[track_caller]
fn fold<T: Element, U: Element>(
    (queue, name): (&Queue, &str),
    (a, b): (Counted<'_, T>, Slice<'_, T>),
    identity: U,
    value: impl Fn(T, T) -> U + Scalar,
    combine: impl Fn(U, U) -> U + Scalar,
) -> Result<Value<U>> {
    let mut parts = queue.scratch(groups(b.len()))?;
    let launch = reduce_portions(identity, value, combine, a.slice, b, a.limit()?, &mut parts);
    queue.submit(|cmd| cmd.name(name).launch(launch))?;
    if parts.len() == 1 {
        return Ok(Value(parts));
    }
    let (mut total, none) = (queue.scratch(1)?, parts.slice(..0)?.cast()?);
    let launch = reduce_portions(identity, first, combine, &parts, &parts, none, &mut total);
    queue.submit(|cmd| cmd.name(name).launch(launch))?;
    Ok(Value(total))
}

#[track_caller]
fn fold_one<T: Element, U: Element>(
    call: (&Queue, &str),
    x: Counted<'_, T>,
    identity: U,
    value: impl Fn(T) -> U + Scalar,
    combine: impl Fn(U, U) -> U + Scalar,
) -> Result<Value<U>> {
    fold(call, (x, x.slice), identity, move |x, _| value(x), combine)
}

/// Reductions and searches. `combine` has to be associative and commutative, and to leave a value as it
/// is when combined with `identity`. Floats give the same bits in every run and on every device.
pub trait Reduce: OnQueue {
    /// Combines the elements.
    #[track_caller]
    fn reduce<'a, T: Element>(
        &self,
        x: impl Input<'a, Element = T>,
        identity: T,
        combine: impl Fn(T, T) -> T + Scalar,
    ) -> Result<Value<T>> {
        fold((self.as_queue(), "reduce"), with_itself(x), identity, first, combine)
    }

    /// Combines `f` of each element.
    #[track_caller]
    fn map_reduce<'a, T: Element, U: Element>(
        &self,
        x: impl Input<'a, Element = T>,
        identity: U,
        f: impl Fn(T) -> U + Scalar,
        combine: impl Fn(U, U) -> U + Scalar,
    ) -> Result<Value<U>> {
        fold_one((self.as_queue(), "map_reduce"), x.into_input(), identity, f, combine)
    }

    /// Adds the elements, starting from the value whose bytes are zero.
    #[track_caller]
    fn sum<'a, T: Element + Add<Output = T>>(
        &self,
        x: impl Input<'a, Element = T>,
    ) -> Result<Value<T>> {
        fold((self.as_queue(), "sum"), with_itself(x), T::zeroed(), first, T::add)
    }

    /// The sum of `a[i] * b[i]`.
    #[track_caller]
    fn dot<'a, T: Element + Add<Output = T> + Mul<Output = T>>(
        &self,
        a: impl Input<'a, Element = T>,
        b: impl IntoSlice<'a, Element = T>,
    ) -> Result<Value<T>> {
        let (a, b) = (a.into_input(), b.into_slice());
        check_equal("dot", "lengths", [a.slice.len(), b.len()])?;
        fold((self.as_queue(), "dot"), (a, b), T::zeroed(), T::mul, T::add)
    }

    /// The number of elements for which `f` is true.
    #[track_caller]
    fn count<'a, T: Element>(
        &self,
        x: impl Input<'a, Element = T>,
        f: impl Fn(T) -> bool + Scalar,
    ) -> Result<Value<usize>> {
        fold_one((self.as_queue(), "count"), x.into_input(), 0, move |x| f(x).into(), usize::add)
    }

    /// Whether `f` is true of some element.
    #[track_caller]
    fn any<'a, T: Element>(
        &self,
        x: impl Input<'a, Element = T>,
        f: impl Fn(T) -> bool + Scalar,
    ) -> Result<Value<Flag>> {
        let value = move |x| Flag(f(x).into());
        fold_one((self.as_queue(), "any"), x.into_input(), Flag(0), value, |a, b| Flag(a.0 | b.0))
    }

    /// Whether `f` is true of every element.
    #[track_caller]
    fn all<'a, T: Element>(
        &self,
        x: impl Input<'a, Element = T>,
        f: impl Fn(T) -> bool + Scalar,
    ) -> Result<Value<Flag>> {
        let value = move |x| Flag(f(x).into());
        fold_one((self.as_queue(), "all"), x.into_input(), Flag(1), value, |a, b| Flag(a.0 & b.0))
    }

    /// The first element for which `f` is true.
    #[track_caller]
    fn find<'a, T: Element>(
        &self,
        x: impl Input<'a, Element = T>,
        f: impl Fn(T) -> bool + Scalar,
    ) -> Result<Value<Found<T>>> {
        search((self.as_queue(), "find"), x.into_input(), f, |_, _| false)
    }

    /// The first of the least elements.
    #[track_caller]
    fn min<'a, T: Key>(&self, x: impl Input<'a, Element = T>) -> Result<Value<Found<T>>> {
        search((self.as_queue(), "min"), x.into_input(), |_| true, |a, b| a.rank() < b.rank())
    }

    /// The last of the greatest elements, as with `Iterator::max`.
    #[track_caller]
    fn max<'a, T: Key>(&self, x: impl Input<'a, Element = T>) -> Result<Value<Found<T>>> {
        search((self.as_queue(), "max"), x.into_input(), |_| true, |a, b| a.rank() >= b.rank())
    }

    /// The first of the elements with the least key.
    #[track_caller]
    fn min_by_key<'a, T: Element, K: Key>(
        &self,
        x: impl Input<'a, Element = T>,
        key: impl Fn(T) -> K + Scalar,
    ) -> Result<Value<Found<T>>> {
        let beats = move |a, b| key(a).rank() < key(b).rank();
        search((self.as_queue(), "min_by_key"), x.into_input(), |_| true, beats)
    }

    /// The last of the elements with the greatest key.
    #[track_caller]
    fn max_by_key<'a, T: Element, K: Key>(
        &self,
        x: impl Input<'a, Element = T>,
        key: impl Fn(T) -> K + Scalar,
    ) -> Result<Value<Found<T>>> {
        let beats = move |a, b| key(a).rank() >= key(b).rank();
        search((self.as_queue(), "max_by_key"), x.into_input(), |_| true, beats)
    }

    /// Sets `out[i]` to the combination of `x[offsets[i]..offsets[i + 1]]`.
    #[track_caller]
    fn reduce_segments<'a, T: Element, I: Index>(
        &self,
        x: impl IntoSlice<'a, Element = T>,
        offsets: impl IntoSlice<'a, Element = I>,
        out: impl IntoSliceMut<'a, Element = T>,
        identity: T,
        combine: impl Fn(T, T) -> T + Scalar,
    ) -> Result<Event> {
        let (call, x) = ((self.as_queue(), "reduce_segments"), x.into_slice());
        let value = |x: T, _: T, _: &[T]| x;
        segments::fold::<false, _, _, _, _>(
            call,
            offsets.into_slice(),
            (x, x, x.slice(..0)?),
            out,
            (identity, value, combine),
        )
    }
}

impl Reduce for Queue {}

fn with_itself<'a, T: Element>(x: impl Input<'a, Element = T>) -> (Counted<'a, T>, Slice<'a, T>) {
    let x = x.into_input();
    (x, x.slice)
}
