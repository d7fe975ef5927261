//! Running totals, of a whole buffer or of each run of equal keys.

use crate::sealed::OnQueue;
use crate::sweep::{Sweep, alone, element};
use crate::{Counted, Input, Map, Value, check_equal, output};
use bytemuck::{Pod, Zeroable};
use crosslane::memory::Slice;
use crosslane::{IntoSlice, IntoSliceMut, Result, Scalar, prelude::*};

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

/// Starts a scan that begins again at each run of equal keys. `value` gets an index and the values.
#[track_caller]
#[allow(clippy::type_complexity, reason = "closures have no names")]
fn by_key<'a, K: Element + PartialEq, V: Element, T: Element>(
    call: (&'a Queue, &'a str),
    inputs: (Counted<'a, K>, Slice<'a, V>),
    identity: T,
    value: impl Fn(usize, &[V]) -> T + Scalar,
    combine: impl Fn(T, T) -> T + Scalar,
) -> Result<
    Sweep<
        'a,
        K,
        V,
        Runs<T>,
        impl Fn(usize, &[K], &[V]) -> Runs<T> + Scalar,
        impl Fn(Runs<T>, Runs<T>) -> Runs<T> + Scalar,
    >,
> {
    let one = move |index: usize, keys: &[K], values: &[V]| Runs {
        starts: is_boundary(keys, index).into(),
        value: value(index, values),
    };
    let join = move |a: Runs<T>, b: Runs<T>| {
        let value = if b.starts > 0 { b.value } else { combine(a.value, b.value) };
        Runs { starts: a.starts + b.starts, value }
    };
    Sweep::start(call, inputs, Runs { starts: 0, value: identity }, one, join)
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
    let mut sweep = by_key(call, inputs, identity, value, combine)?;
    let written =
        sweep.finish((keys.into_slice_mut(), values.into_slice_mut()), |step, keys, values| {
            if is_boundary(step.inputs.0, step.index + 1) {
                keys.put(step.after.starts - 1, step.inputs.0[step.index]);
                values.put(step.after.starts - 1, step.after.value);
            }
        })?;
    let mut count = queue.zeroed(1)?;
    queue.map(&*sweep.total(Some(written))?, &mut count, |runs| runs.starts).map(|_| Value(count))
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
        let (name, x) = ("inclusive_scan", x.into_input());
        let out = output(name, out, x.slice.len())?;
        let mut sweep =
            Sweep::start((self.as_queue(), name), alone(x)?, identity, element, combine)?;
        sweep.finish_one(out, |step, out| out.put(step.index, step.after))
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
        let (name, x) = ("exclusive_scan", x.into_input());
        let out = output(name, out, x.slice.len())?;
        let mut sweep =
            Sweep::start((self.as_queue(), name), alone(x)?, identity, element, combine)?;
        sweep.finish_one(out, |step, out| out.put(step.index, step.before))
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
        let mut sweep = by_key(
            (self.as_queue(), name),
            (keys, values),
            identity,
            |at, values| values[at],
            combine,
        )?;
        sweep.finish_one(out, |step, out| out.put(step.index, step.after.value))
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
