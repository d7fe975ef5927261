//! Results that stay on the device, and inputs whose length is such a result.

use crosslane::memory::Slice;
use crosslane::{Buffer, Element, IntoSlice, Queue, Result};
use std::ops::Deref;

/// One value on a device, such as a sum or a count.
///
/// It dereferences to its one-element buffer, which a kernel can take as a `Uniform<T>`.
#[derive(Debug)]
#[must_use = "the value is the algorithm's result"]
pub struct Value<T: Element>(pub(crate) Buffer<T>);

impl<T: Element> Value<T> {
    /// Waits for the value, and returns it.
    ///
    /// # Errors
    /// If the algorithm has failed, or a command whose result it needed.
    #[track_caller]
    pub fn read(&self, queue: &Queue) -> Result<T> {
        let mut value = [T::zeroed()];
        queue.read(&self.0, &mut value).map(|_| value[0])
    }
}

impl<T: Element> Deref for Value<T> {
    type Target = Buffer<T>;

    fn deref(&self) -> &Buffer<T> {
        &self.0
    }
}

impl Value<usize> {
    /// That many elements from the start of `x`, or all of `x` if it has fewer. The host does not wait
    /// for the count.
    pub fn first_of<'a, T: Element>(
        &'a self,
        x: impl IntoSlice<'a, Element = T>,
    ) -> Counted<'a, T> {
        Counted { slice: x.into_slice(), count: Some(self.0.into_slice()) }
    }
}

/// The start of a buffer, whose length is on the device; see [`Value::first_of`].
#[derive(Clone, Copy, Debug)]
pub struct Counted<'a, T: Element> {
    pub(crate) slice: Slice<'a, T>,
    count: Option<Slice<'a, usize>>,
}

impl<'a, T: Element> Counted<'a, T> {
    /// The bytes of the count, or none, for a kernel to pass to [`live`]. As bytes, an empty part of
    /// the input can stand for no count.
    pub(crate) fn limit(self) -> Result<Slice<'a, u8>> {
        self.count.map_or_else(|| self.slice.slice(..0)?.cast(), Slice::cast)
    }
}

/// The elements of `x` that are within its [`limit`](Counted::limit).
#[inline(always)]
pub(crate) fn live<'a, T>(x: &'a [T], limit: &[u8]) -> &'a [T] {
    live_from(0, x, limit)
}

/// Like [`live`], for the part of an input that begins at the index `start`.
#[inline(always)]
pub(crate) fn live_from<'a, T>(start: usize, x: &'a [T], limit: &[u8]) -> &'a [T] {
    let count = limit.first_chunk().map_or(usize::MAX, |it| usize::from_ne_bytes(*it));
    &x[..count.saturating_sub(start).min(x.len())]
}

/// What an algorithm reads: `&buffer`, a slice of one, or a [`Counted`].
pub trait Input<'a> {
    /// The type of the elements.
    type Element: Element;

    #[doc(hidden)]
    fn into_input(self) -> Counted<'a, Self::Element>;
}

impl<'a, S: IntoSlice<'a>> Input<'a> for S {
    type Element = S::Element;

    fn into_input(self) -> Counted<'a, S::Element> {
        Counted { slice: self.into_slice(), count: None }
    }
}

impl<'a, T: Element> Input<'a> for Counted<'a, T> {
    type Element = T;

    fn into_input(self) -> Self {
        self
    }
}
