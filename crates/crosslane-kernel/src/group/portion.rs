//! The parameter through which a group reads only its own part of a buffer.

use core::ops::Deref;
use crosslane_abi::{Span, portion_len};

/// A kernel parameter: this group's part of an input buffer, as a slice.
///
/// The buffer is divided evenly among the launch's groups, in their order, and that length is rounded up to a
/// multiple of the group's size. So the last portions may be shorter, or empty.
///
/// Unlike `&[T]`, a portion tells the runtime which elements a group reads. The launch can then be fused with
/// the element kernels that have just written the buffer.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn sums(group: &mut Group<2>, x: Portion<u32>, sum: PerGroup<u32>) {
///     let total = group.map_reduce([&x], 0, |[x]| x, |a, b| a + b);
///     group.once(sum, |_, sum| *sum = total);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut out = queue.zeroed(2)?;
/// queue.launch(sums(&queue.upload(&[1, 2, 3, 4, 5])?, &mut out))?;
/// assert_eq!(queue.download(&out)?, [10, 5]);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Portion<'a, T> {
    elements: &'a [T],
    start: usize,
}

impl<'a, T> Portion<'a, T> {
    /// # Safety
    /// The span holds `T`s, and nothing writes those of the portion during `'a`. The group `index` is one of
    /// that many `groups`, of `size` items each.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(span: &'a Span, index: usize, groups: usize, size: usize) -> Self {
        let whole = portion_len(span.len, groups, size);
        let start = index.wrapping_mul(whole).min(span.len);
        let len = span.len.wrapping_sub(start).min(whole);
        // SAFETY: the range is within the span, and the caller guarantees the rest.
        let elements = unsafe { core::slice::from_raw_parts(span.start::<T>().add(start), len) };
        Self { elements, start }
    }

    /// The index in the buffer of the portion's first element.
    #[inline(always)]
    pub fn start(&self) -> usize {
        self.start
    }
}

impl<T> Deref for Portion<'_, T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        self.elements
    }
}
