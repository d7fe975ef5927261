//! The search for one element that `find`, `min` and `max` are made from.

use crate::reduce::groups;
use crate::value::live_from;
use crate::{Counted, Value, is_gpu};
use bytemuck::{Pod, Zeroable};
use crosslane::{Result, Scalar, prelude::*};

const ITEMS: usize = 256;

/// The result of a search, in a form that a buffer can hold.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Found<T> {
    /// One more than the element's index, or zero if there is no element.
    number: usize,
    element: T,
}

impl<T: Copy> Found<T> {
    /// The index of the element that was found, and the element.
    #[inline(always)]
    pub fn get(self) -> Option<(usize, T)> {
        Some((self.number.checked_sub(1)?, self.element))
    }
}

/// The later of two finds if it `beats` the earlier, and else the earlier. `b` is the later if `is_in_order`.
#[inline(always)]
fn better<T: Copy>(
    beats: impl Fn(T, T) -> bool,
    [a, b]: [Found<T>; 2],
    is_in_order: bool,
) -> Found<T> {
    // Choosing between whole packed structs would keep a GPU from holding them in registers.
    let (a, b) = ((a.number, a.element), (b.number, b.element));
    let (x, y) = if is_in_order || a.0 < b.0 { (a, b) } else { (b, a) };
    let (number, element) = if x.0 == 0 || y.0 != 0 && beats(y.1, x.1) { y } else { x };
    Found { number, element }
}

/// `find` gets an element and its index. The items take the elements in turn if `is_strided`, as suits a GPU, and
/// otherwise each takes consecutive ones.
#[kernel(joins)]
fn search_portions<
    T: Element,
    U: Element,
    F: Fn(T, usize) -> Found<U> + Scalar,
    B: Fn(U, U) -> bool + Scalar,
>(
    group: &mut Group<ITEMS>,
    find: F,
    beats: B,
    is_strided: bool,
    x: Portion<T>,
    limit: &[u8],
    out: PerGroup<Found<U>>,
) {
    let (start, x) = (x.start(), live_from(x.start(), &x, limit));
    let each = x.len().div_ceil(ITEMS);
    let best = group.reduce(
        #[inline(always)]
        |item| {
            let (mut index, step, end) = match is_strided {
                true => (item.local(), ITEMS, x.len()),
                false => (item.local() * each, 1, x.len().min((item.local() + 1) * each)),
            };
            let mut best = Found::zeroed();
            while index < end {
                best = better(beats, [best, find(x[index], start + index)], true);
                index += step;
            }
            best
        },
        |a, b| better(beats, [a, b], false),
    );
    group.once(out, |_, out| *out = best);
}

/// The first of the `is_candidate` elements that no later one `beats`. One launch gives each portion's result, and
/// another searches those.
#[track_caller]
pub(crate) fn search<T: Element>(
    (queue, name): (&Queue, &str),
    x: Counted<'_, T>,
    is_candidate: impl Fn(T) -> bool + Scalar,
    beats: impl Fn(T, T) -> bool + Scalar,
) -> Result<Value<Found<T>>> {
    let find = move |element: T, index: usize| Found {
        number: if is_candidate(element) { index + 1 } else { 0 },
        element,
    };
    let (mut parts, is_strided) = (queue.scratch(groups(x.slice.len()))?, is_gpu(queue));
    let launch = search_portions(find, beats, is_strided, x.slice, x.limit()?, &mut parts);
    queue.submit(|cmd| cmd.name(name).launch(launch))?;
    if parts.len() == 1 {
        return Ok(Value(parts));
    }
    let (mut best, none) = (queue.scratch(1)?, parts.slice(..0)?.cast()?);
    let same = |found: Found<T>, _: usize| found;
    let launch = search_portions(same, beats, is_strided, &parts, none, &mut best);
    queue.submit(|cmd| cmd.name(name).launch(launch))?;
    Ok(Value(best))
}
