//! Turns the spans of a launch into the references that a kernel's parameters declare.
//!
//! # Safety
//! Each function requires that the span holds `T`s, that the index or range lies within it, and
//! that no other item or command writes the same elements meanwhile. For a `&mut`, none may read
//! them either.

#![allow(clippy::missing_safety_doc, clippy::mut_from_ref)]

use crate::atomic::{Atomic, Number, scope::Wide};
use core::ops::Range;
use core::slice::{from_raw_parts, from_raw_parts_mut};
use crosslane_abi::Span;

#[inline(always)]
pub unsafe fn element<T>(span: &Span, index: usize) -> &T {
    // SAFETY: the caller guarantees valid elements, in bounds, with no conflicting access.
    unsafe { &*span.start::<T>().add(index) }
}

#[inline(always)]
pub unsafe fn element_mut<T>(span: &Span, index: usize) -> &mut T {
    // SAFETY: the caller guarantees valid elements, in bounds, with no conflicting access.
    unsafe { &mut *span.start::<T>().add(index) }
}

#[inline(always)]
pub unsafe fn part<'a, T>(span: &'a Span, range: &Range<usize>) -> &'a [T] {
    // SAFETY: the caller guarantees valid elements, in bounds, with no conflicting access.
    unsafe { from_raw_parts(span.start::<T>().add(range.start), range.end - range.start) }
}

#[inline(always)]
pub unsafe fn part_mut<'a, T>(span: &'a Span, range: &Range<usize>) -> &'a mut [T] {
    // SAFETY: the caller guarantees valid elements, in bounds, with no conflicting access.
    unsafe { from_raw_parts_mut(span.start::<T>().add(range.start), range.end - range.start) }
}

#[inline(always)]
pub unsafe fn whole<T>(span: &Span) -> &[T] {
    // SAFETY: the caller guarantees valid elements, in bounds, with no conflicting access.
    unsafe { from_raw_parts(span.start(), span.len) }
}

#[inline(always)]
pub unsafe fn whole_mut<T>(span: &Span) -> &mut [T] {
    // SAFETY: the caller guarantees valid elements, in bounds, with no conflicting access.
    unsafe { from_raw_parts_mut(span.start(), span.len) }
}

#[inline(always)]
pub unsafe fn atomics<T: Number, S: Wide>(span: &Span) -> &[Atomic<T, S>] {
    // SAFETY: an atomic has its number's layout, and all items use the buffer through this view.
    unsafe { from_raw_parts(span.start(), span.len) }
}
