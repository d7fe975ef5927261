//! The parameters through which a group kernel writes to buffers.

use super::{Member, Slots};
use crate::atomic::{Atomic, Number, scope};
use crate::sealed::Sealed;
use core::marker::PhantomData;
use crosslane_abi::Span;

/// A kernel parameter: this group's elements of a buffer with `LEN` for each group.
///
/// The group's first `LEN` items write one element each, so `LEN` is at most the group's size. With
/// the default `LEN` of 1, write the element in [`Group::once`](super::Group::once). The last group
/// may have fewer than `LEN` elements.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn largest(group: &mut Group<2>, x: &[u32], mut out: PerGroup<u32>) {
///     let max = group.reduce(|item| x[item.global()], u32::max);
///     group.once(&mut out, |_, out| *out = max);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut out = queue.zeroed(2)?;
/// queue.launch(largest(&queue.upload(&[3, 1, 4, 5])?, &mut out))?;
/// assert_eq!(queue.download(&out)?, [3, 5]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct PerGroup<'a, T, const LEN: usize = 1>(PerItem<'a, T>);

impl<'a, T, const LEN: usize> PerGroup<'a, T, LEN> {
    /// # Safety
    /// For `'a`, only the group `index` uses its `LEN` elements of the span, of which at least the
    /// first exists.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(span: &'a Span, index: usize) -> Self {
        const { assert!(LEN > 0, "a group has at least one element of a `PerGroup`") };
        // SAFETY: the caller guarantees that this group alone uses these `LEN` elements.
        Self(unsafe { PerItem::new(span, index, LEN) })
    }
}

/// A kernel parameter: this group's elements of a buffer with one for each item.
///
/// If the buffer ends within the last group, the items past its end skip the phases that write it.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn group_of(group: &mut Group<2>, mut out: PerItem<usize>) {
///     let index = group.index();
///     group.phase(&mut out, |_, out| *out = index);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut out = queue.zeroed(5)?;
/// queue.launch(group_of(&mut out))?;
/// assert_eq!(queue.download(&out)?, [0, 0, 1, 1, 2]);
/// # Ok::<(), crosslane::Error>(())
/// ```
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

// SAFETY: a shared `PerItem` gives only shared references.
unsafe impl<T: Sync> Sync for PerItem<'_, T> {}

impl<T> PerItem<'_, T> {
    /// The item's own element, as the earlier phases left it. `None` past the buffer's end.
    #[inline(always)]
    pub fn get(&self, item: Member<'_>) -> Option<&T> {
        // SAFETY: the element is in bounds. A phase that writes it holds `&mut self`.
        (item.local < self.len).then(|| unsafe { &*self.start.add(item.local) })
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
        // SAFETY: the index is in bounds, and no other item has it.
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
        // SAFETY: the caller's index is below `count`, and by the conditions of `new` that many
        // elements exist.
        unsafe { Slots::<N>::slot(&mut self.0, local) }
    }
}

/// A kernel parameter: a buffer of atomics, for a group kernel.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn histogram(group: &mut Group<4>, x: &[u32], bins: Atomics<u32>) {
///     group.phase((), |item, ()| {
///         bins.view(item)[x[item.global()] as usize].fetch_add(1, Ordering::Relaxed);
///     });
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut bins = queue.zeroed(2)?;
/// queue.launch(histogram(&queue.upload(&[1, 0, 1, 1])?, &mut bins).groups(1))?;
/// assert_eq!(queue.download(&bins)?, [1, 3]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct Atomics<'a, T: Number, S: scope::Wide = scope::Device>(&'a [Atomic<T, S>]);

impl<'a, T: Number, S: scope::Wide> Atomics<'a, T, S> {
    #[doc(hidden)]
    #[inline(always)]
    pub fn new(atomics: &'a [Atomic<T, S>]) -> Self {
        Self(atomics)
    }

    /// The atomics. They change under the reader, so only an item in a phase may use them.
    #[inline(always)]
    pub fn view(&self, _item: Member<'_>) -> &'a [Atomic<T, S>] {
        self.0
    }
}
