//! The search for one element that `find`, `min` and `max` are made from.

use crate::sweep::{Fold, alone, sweep};
use crate::value::live;
use crate::{Counted, Value, cpu_share, tile_range};
use bytemuck::{Pod, Zeroable};
use crosslane::{Result, Scalar, prelude::*};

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

#[inline(always)]
fn better<T: Copy>(beats: impl Fn(T, T) -> bool, a: Found<T>, b: Found<T>) -> Found<T> {
    // Choosing between whole packed structs would keep a GPU from holding them in registers.
    let (x, y) = ((a.number, a.element), (b.number, b.element));
    let (number, element) = if x.0 == 0 || y.0 != 0 && beats(y.1, x.1) { y } else { x };
    Found { number, element }
}

#[kernel(cpu)]
fn search_shares<T: Element, C: Fn(T) -> bool + Scalar, B: Fn(T, T) -> bool + Scalar>(
    item: Item,
    is_candidate: C,
    beats: B,
    share: usize,
    x: &[T],
    limit: &[u8],
    found: &mut Found<T>,
) {
    let range = tile_range(item.index(), share, live(x, limit).len());
    let candidates = (range.start + 1..).zip(&x[range]).filter(|it| is_candidate(*it.1));
    let all = candidates.map(|(number, &element)| Found { number, element });
    *found = all.fold(*found, |a, b| better(beats, a, b));
}

#[kernel(task, cpu)]
fn best_of<T: Element, B: Fn(T, T) -> bool + Scalar>(
    beats: B,
    all: &[Found<T>],
    best: &mut Found<T>,
) {
    *best = all.iter().fold(*best, |a, b| better(beats, a, *b));
}

/// The first of the `is_candidate` elements that no later one `beats`.
#[track_caller]
pub(crate) fn search<T: Element>(
    call @ (queue, name): (&Queue, &str),
    x: Counted<'_, T>,
    is_candidate: impl Fn(T) -> bool + Scalar,
    beats: impl Fn(T, T) -> bool + Scalar,
) -> Result<Value<Found<T>>> {
    let Some(share) = cpu_share(queue, x.slice.len()) else {
        let value = move |element: T, index: usize, _: &[T], _: &[T]| Found {
            number: if is_candidate(element) { index + 1 } else { 0 },
            element,
        };
        let (identity, combine) = (Found::zeroed(), move |a, b| better(beats, a, b));
        let (fold, mut none) = (Fold { identity, value, combine }, queue.scratch::<u8>(0)?);
        let outputs = none.slice_mut(..)?.split_at_mut(0)?;
        return sweep(call, alone(x)?, fold, outputs, |_, _, _| None).map(|it| it.1);
    };
    let (mut all, mut best) =
        (queue.zeroed(x.slice.len().div_ceil(share).max(1))?, queue.zeroed(1)?);
    let launch = search_shares(is_candidate, beats, share, x.slice, x.limit()?, &mut all);
    queue.submit(|cmd| cmd.name(name).launch(launch))?;
    queue.submit(|cmd| cmd.name(name).launch(best_of(beats, &all, &mut best)))?;
    Ok(Value(best))
}
