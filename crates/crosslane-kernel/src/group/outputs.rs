//! The parameters through which a group kernel writes to buffers.

use super::{Member, Slots};
use crate::atomic::{Atomic, Number, scope};
use crate::sealed::Sealed;
use core::marker::PhantomData;
use crosslane_abi::Span;

/// A kernel parameter: this group's elements of a buffer with `LEN` for each group.
///
/// The first `LEN` items write them, so `LEN` is at most the group's size, and the first item writes a lone one, in
/// [`Group::once`](super::Group::once). The buffer may end within the last group's.
pub struct PerGroup<'a, T, const LEN: usize = 1>(PerItem<'a, T>);

impl<'a, T, const LEN: usize> PerGroup<'a, T, LEN> {
    /// # Safety
    /// For `'a`, only the group `index` uses its `LEN` elements of the span, and it has some.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(span: &'a Span, index: usize) -> Self {
        const { assert!(LEN > 0, "a group has at least one element of a `PerGroup`") };
        // SAFETY: passed on from the caller.
        Self(unsafe { PerItem::new(span, index, LEN) })
    }
}

/// A kernel parameter: this group's elements of a buffer with one for each item.
///
/// If the buffer ends within the last group, the items past its end sit out the phases that
/// write it.
pub struct PerItem<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T> PerItem<'a, T> {
    /// # Safety
    /// For `'a`, only the group `index` uses its `size` elements of the span.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(span: &'a Span, index: usize, size: usize) -> Self {
        Self {
            start: span.start::<T>().wrapping_add(index * size),
            len: span.len.saturating_sub(index * size).min(size),
            borrow: PhantomData,
        }
    }
}

impl<T> Sealed for PerItem<'_, T> {}

impl<T: 'static, const N: usize> Slots<N> for PerItem<'_, T> {
    type Mine<'phase> = &'phase mut T;

    #[inline(always)]
    fn count(&self) -> usize {
        self.len
    }

    #[inline(always)]
    unsafe fn slot<'phase>(&mut self, local: usize) -> &'phase mut T {
        // SAFETY: in bounds, and no other item takes this element.
        unsafe { &mut *self.start.add(local) }
    }
}

impl<T, const LEN: usize> Sealed for PerGroup<'_, T, LEN> {}

impl<T: 'static, const LEN: usize, const N: usize> Slots<N> for PerGroup<'_, T, LEN> {
    type Mine<'phase> = &'phase mut T;

    #[inline(always)]
    fn count(&self) -> usize {
        const {
            assert!(
                LEN <= N,
                "a `PerGroup` has more elements than its group has items to write them; make each element an array"
            )
        };
        if LEN == 1 { 1 } else { self.0.len.min(LEN) }
    }

    #[inline(always)]
    unsafe fn slot<'phase>(&mut self, local: usize) -> &'phase mut T {
        // SAFETY: passed on from the caller.
        unsafe { Slots::<N>::slot(&mut self.0, local) }
    }
}

/// A kernel parameter: a buffer of atomics, for a group kernel.
pub struct Atomics<'a, T: Number, S: scope::Wide = scope::Device>(&'a [Atomic<T, S>]);

impl<'a, T: Number, S: scope::Wide> Atomics<'a, T, S> {
    #[doc(hidden)]
    #[inline(always)]
    pub fn new(atomics: &'a [Atomic<T, S>]) -> Self {
        Self(atomics)
    }

    /// The atomics, which only an item may use.
    #[inline(always)]
    pub fn view(&self, _item: Member<'_>) -> &'a [Atomic<T, S>] {
        self.0
    }
}
