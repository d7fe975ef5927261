//! Turns the spans of a launch into what a kernel's parameters promise.
//!
//! Each function needs the span to hold `T`s, the index or range to lie within it, and no other
//! item or command to write (or, for a `&mut`, to use) the same elements meanwhile.

#![allow(clippy::missing_safety_doc, clippy::mut_from_ref)]

use crate::atomic::{Atomic, Number, scope::Wide};
use core::ops::Range;
use core::slice::{from_raw_parts, from_raw_parts_mut};
use crosslane_abi::Span;

#[inline(always)]
pub unsafe fn element<T>(span: &Span, index: usize) -> &T {
    // SAFETY: passed on from the caller.
    unsafe { &*span.start::<T>().add(index) }
}

#[inline(always)]
pub unsafe fn element_mut<T>(span: &Span, index: usize) -> &mut T {
    // SAFETY: passed on from the caller.
    unsafe { &mut *span.start::<T>().add(index) }
}

#[inline(always)]
pub unsafe fn part<'a, T>(span: &'a Span, range: &Range<usize>) -> &'a [T] {
    // SAFETY: passed on from the caller.
    unsafe { from_raw_parts(span.start::<T>().add(range.start), range.end - range.start) }
}

#[inline(always)]
pub unsafe fn part_mut<'a, T>(span: &'a Span, range: &Range<usize>) -> &'a mut [T] {
    // SAFETY: passed on from the caller.
    unsafe { from_raw_parts_mut(span.start::<T>().add(range.start), range.end - range.start) }
}

#[inline(always)]
pub unsafe fn whole<T>(span: &Span) -> &[T] {
    // SAFETY: passed on from the caller.
    unsafe { from_raw_parts(span.start(), span.len) }
}

#[inline(always)]
pub unsafe fn whole_mut<T>(span: &Span) -> &mut [T] {
    // SAFETY: passed on from the caller.
    unsafe { from_raw_parts_mut(span.start(), span.len) }
}

#[inline(always)]
pub unsafe fn atomics<T: Number, S: Wide>(span: &Span) -> &[Atomic<T, S>] {
    // SAFETY: an atomic has its number's layout, and all items use the buffer through this view.
    unsafe { from_raw_parts(span.start(), span.len) }
}
