//! Running totals, of a whole buffer or of each run of equal keys.

use crate::sealed::OnQueue;
use crate::shares::Shares;
use crate::sweep::{Fold, alone, sweep, sweep_into};
use crate::value::live;
use crate::{Counted, Input, Map, Value, check_equal, check_identity, is_cpu, output};
use bytemuck::{Pod, Zeroable};
use core::any::TypeId;
use crosslane::memory::{Slice, SliceMut};
use crosslane::{IntoSlice, IntoSliceMut, Result, Scalar, prelude::*};

#[kernel(cpu)]
#[allow(clippy::too_many_arguments, reason = "each is a buffer or a closure of its own")]
fn scan_shares<const INCLUSIVE: bool, T: Element, C: Fn(T, T) -> T + Scalar>(
    item: Item,
    identity: T,
    combine: C,
    each: usize,
    totals: &[T],
    x: &[T],
    limit: &[u8],
    mut out: Patch<T, 1>,
) {
    check_identity(identity, combine);
    let mut sum = totals[..item.index() * each].iter().copied().fold(identity, combine);
    let x = live(x, limit).get(out.origin()[0]..).unwrap_or_default();
    for (element, out) in x.iter().zip(out.as_mut_slice()) {
        let before = sum;
        sum = combine(sum, *element);
        *out = if INCLUSIVE { sum } else { before };
    }
}

/// Whether `T` is an integer, for which an associative operation gives one result in any order.
fn is_integer<T: 'static>() -> bool {
    macro_rules! any_of {
        ($($type:ty)*) => { [$(TypeId::of::<$type>()),*].contains(&TypeId::of::<T>()) };
    }
    any_of!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize)
}

/// A CPU scans integers in plain loops. Other types keep a GPU's order, and so its rounding.
#[track_caller]
fn scan<const INCLUSIVE: bool, T: Element>(
    call @ (queue, name): (&Queue, &str),
    (x, out): (Counted<'_, T>, SliceMut<'_, T>),
    identity: T,
    combine: impl Fn(T, T) -> T + Scalar,
) -> Result<Event> {
    let (len, limit) = (x.slice.len(), x.limit()?);
    let out = output(name, out, len)?;
    if !is_cpu(queue) || !is_integer::<T>() {
        let fold = Fold {
            identity,
            value: |x: T, _: usize, _: &[T], _: &[T]| x,
            reads_input: false,
            combine,
        };
        return sweep_into(call, alone(x)?, fold, out, |step| {
            if INCLUSIVE { step.after } else { step.before }
        });
    }
    let shares = Shares::of(queue, len);
    let total = move |x: &[T], _: usize, _: &[T]| x.iter().copied().fold(identity, combine);
    // No share needs the last one's totals.
    let totals = shares.summarise(
        call,
        (x, x.slice.slice(..0)?),
        (shares.count - 1) * shares.each,
        total,
    )?;
    let out = out.shaped_mut([len])?.patches([shares.len])?;
    let launch = scan_shares::<INCLUSIVE, _, _>(
        identity,
        combine,
        shares.each,
        &totals,
        x.slice,
        limit,
        out,
    );
    queue.submit(|cmd| cmd.name(name).launch(launch))
}

/// What a scan by key knows of some consecutive elements. Packed, since a `Pod` has no padding.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Runs<T> {
    /// How many of the elements start a run.
    starts: usize,
    /// The combination of the values since the last of those.
    value: T,
}

/// Whether the element `index` differs from the one before it, or is the first or past the last.
#[inline(always)]
pub(crate) fn is_boundary<K: PartialEq>(keys: &[K], index: usize) -> bool {
    index == 0 || keys.get(index).is_none_or(|key| *key != keys[index - 1])
}

/// A scan that begins again at each run of equal keys. `value` gets an index and the values.
#[allow(clippy::type_complexity, reason = "closures have no names")]
fn by_key<K: Element + PartialEq, V: Element, T: Element>(
    identity: T,
    value: impl Fn(usize, &[V]) -> T + Scalar,
    combine: impl Fn(T, T) -> T + Scalar,
) -> Fold<
    Runs<T>,
    impl Fn(K, usize, &[K], &[V]) -> Runs<T> + Scalar,
    impl Fn(Runs<T>, Runs<T>) -> Runs<T> + Scalar,
> {
    let one = move |_: K, index: usize, keys: &[K], values: &[V]| Runs {
        starts: is_boundary(keys, index).into(),
        value: value(index, values),
    };
    let join = move |a: Runs<T>, b: Runs<T>| {
        let value = if b.starts > 0 { b.value } else { combine(a.value, b.value) };
        Runs { starts: a.starts + b.starts, value }
    };
    Fold {
        identity: Runs { starts: 0, value: identity },
        value: one,
        reads_input: true,
        combine: join,
    }
}

/// Writes the key and the combined value of each run, and returns the number of runs.
#[track_caller]
pub(crate) fn fold_runs<'a, K: Element + PartialEq, V: Element, T: Element>(
    call @ (queue, _): (&'a Queue, &'a str),
    inputs: (Counted<'a, K>, Slice<'a, V>),
    (keys, values): (impl IntoSliceMut<'a, Element = K>, impl IntoSliceMut<'a, Element = T>),
    identity: T,
    value: impl Fn(usize, &[V]) -> T + Scalar,
    combine: impl Fn(T, T) -> T + Scalar,
) -> Result<Value<usize>> {
    let (fold, outputs) =
        (by_key(identity, value, combine), (keys.into_slice_mut(), values.into_slice_mut()));
    let (_, total) = sweep(call, inputs, fold, outputs, |step, keys, values| {
        if is_boundary(step.input, step.index + 1) {
            keys.put(step.after.starts - 1, step.input[step.index]);
            values.put(step.after.starts - 1, step.after.value);
        }
        None
    })?;
    let mut count = queue.scratch(1)?;
    queue.map(&*total, &mut count, |runs| runs.starts).map(|_| Value(count))
}

/// Scans. `combine` has to be associative, and to leave a value as it is when combined with `identity`.
/// It need not be commutative.
pub trait Scan: OnQueue {
    /// Sets `out[i]` to the combination of `x[..=i]`.
    #[track_caller]
    fn inclusive_scan<'a, T: Element>(
        &'a self,
        x: impl Input<'a, Element = T>,
        out: impl IntoSliceMut<'a, Element = T>,
        identity: T,
        combine: impl Fn(T, T) -> T + Scalar,
    ) -> Result<Event> {
        scan::<true, T>(
            (self.as_queue(), "inclusive_scan"),
            (x.into_input(), out.into_slice_mut()),
            identity,
            combine,
        )
    }

    /// Sets `out[i]` to the combination of `x[..i]`.
    #[track_caller]
    fn exclusive_scan<'a, T: Element>(
        &'a self,
        x: impl Input<'a, Element = T>,
        out: impl IntoSliceMut<'a, Element = T>,
        identity: T,
        combine: impl Fn(T, T) -> T + Scalar,
    ) -> Result<Event> {
        scan::<false, T>(
            (self.as_queue(), "exclusive_scan"),
            (x.into_input(), out.into_slice_mut()),
            identity,
            combine,
        )
    }

    /// An inclusive scan of `values` that starts again wherever a key differs from the one before it.
    #[track_caller]
    fn scan_by_key<'a, K: Element + PartialEq, T: Element>(
        &'a self,
        keys: impl Input<'a, Element = K>,
        values: impl IntoSlice<'a, Element = T>,
        out: impl IntoSliceMut<'a, Element = T>,
        identity: T,
        combine: impl Fn(T, T) -> T + Scalar,
    ) -> Result<Event> {
        let (name, keys, values) = ("scan_by_key", keys.into_input(), values.into_slice());
        check_equal(name, "lengths", [keys.slice.len(), values.len()])?;
        let out = output(name, out, values.len())?;
        let fold = by_key(identity, |at, values: &[T]| values[at], combine);
        sweep_into((self.as_queue(), name), (keys, values), fold, out, |step| step.after.value)
    }

    /// For each run of equal keys, writes its key to `out.0` and the combination of its values to
    /// `out.1`. Returns the number of runs.
    #[track_caller]
    fn reduce_by_key<'a, K: Element + PartialEq, T: Element>(
        &'a self,
        keys: impl Input<'a, Element = K>,
        values: impl IntoSlice<'a, Element = T>,
        out: (impl IntoSliceMut<'a, Element = K>, impl IntoSliceMut<'a, Element = T>),
        identity: T,
        combine: impl Fn(T, T) -> T + Scalar,
    ) -> Result<Value<usize>> {
        let (name, keys, values) = ("reduce_by_key", keys.into_input(), values.into_slice());
        check_equal(name, "lengths", [keys.slice.len(), values.len()])?;
        fold_runs(
            (self.as_queue(), name),
            (keys, values),
            out,
            identity,
            |at, values| values[at],
            combine,
        )
    }
}

impl Scan for Queue {}
