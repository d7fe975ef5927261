//! Slices: the ranges of buffers that commands read and write.

use crate::base::{Element, Error, ErrorKind, Result, Sealed, bail};
use crate::storage::Region;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;

/// A range of a [`Buffer`](crate::Buffer), for a command to read.
#[derive(Clone, Copy)]
pub struct Slice<'a, T: Element> {
    pub(crate) region: Region<'a>,
    element: PhantomData<T>,
}

/// A range of a [`Buffer`](crate::Buffer), for a command to write.
#[derive(Debug)]
pub struct SliceMut<'a, T: Element>(pub(crate) Slice<'a, T>);

/// What a command can read: `&Buffer`, a [`Slice`], or `&SliceMut`.
#[diagnostic::on_unimplemented(
    message = "a command cannot read `{Self}`",
    label = "expected `&buffer` or `buffer.slice(..)`",
    note = "host data gets to a device through `queue.upload`"
)]
pub trait IntoSlice<'a>: Sealed {
    /// What the buffer holds.
    type Element: Element;

    /// The range, as a slice.
    fn into_slice(self) -> Slice<'a, Self::Element>;
}

/// What a command can write: `&mut Buffer`, a [`SliceMut`], or `&mut SliceMut`.
#[diagnostic::on_unimplemented(
    message = "a command cannot write `{Self}`",
    label = "expected `&mut buffer` or `buffer.slice_mut(..)`"
)]
pub trait IntoSliceMut<'a>: Sealed {
    /// What the buffer holds.
    type Element: Element;

    /// The range, as a slice.
    fn into_slice_mut(self) -> SliceMut<'a, Self::Element>;
}

impl<'a, T: Element> Slice<'a, T> {
    #[inline]
    pub(crate) fn new(region: Region<'a>) -> Self {
        Self { region, element: PhantomData }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.region.bytes / size_of::<T>()
    }

    /// Whether the slice has no elements.
    pub fn is_empty(&self) -> bool {
        self.region.bytes == 0
    }

    /// The slice's address on its device (on OpenCL, a stand-in for one), for
    /// [`copy_raw`](crate::queue::Command::copy_raw). The runtime does not track such uses.
    pub fn as_ptr(&self) -> *const T {
        self.region.address().cast()
    }

    /// A range within this one.
    #[track_caller]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let len = self.len();
        let start = match range.start_bound() {
            Bound::Included(&start) => start as u128,
            Bound::Excluded(&start) => start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => len as u128,
        };
        if start > end || end > len as u128 {
            let site = Location::caller();
            let message =
                format!("the range {start}..{end} at {site} is not within {len} elements");
            return Err(Error::new(ErrorKind::Length, message));
        }
        let (start, end) = (start as usize * size_of::<T>(), end as usize * size_of::<T>());
        Ok(Self::new(Region {
            start: self.region.start + start,
            bytes: end - start,
            ..self.region
        }))
    }

    /// The same bytes, as elements of another type.
    ///
    /// # Errors
    /// [`Length`](ErrorKind::Length) unless they make whole elements, and start at a multiple of
    /// `U`'s alignment.
    pub fn cast<U: Element>(self) -> Result<Slice<'a, U>> {
        const { assert!(size_of::<U>() > 0, "an element has at least one byte") };
        let (Region { bytes, start, storage }, name) = (self.region, std::any::type_name::<U>());
        let (size, alignment) = (size_of::<U>(), align_of::<U>());
        if !bytes.is_multiple_of(size) {
            bail!(Length, "cannot cast {bytes} bytes to `{name}`, which has {size}");
        } else if !(self.region.address().addr() | start).is_multiple_of(alignment) {
            bail!(
                Length,
                "cannot cast a slice to `{name}`: it does not start at a multiple of {alignment} bytes"
            );
        }
        // Relaxed: whatever passes a graph to the thread that binds it also orders this.
        storage.cast_alignment.fetch_max(alignment, Relaxed);
        Ok(Slice::new(self.region))
    }
}

impl<'a, T: Element> SliceMut<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether the slice has no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As [`Slice::as_ptr`].
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.0.region.address().cast()
    }

    /// A range within this one.
    #[track_caller]
    pub fn slice_mut(self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(Self(self.0.slice(range)?))
    }

    /// See [`Slice::cast`].
    pub fn cast_mut<U: Element>(self) -> Result<SliceMut<'a, U>> {
        self.0.cast().map(SliceMut)
    }

    /// Splits the slice at `middle` into two ranges that one command can use together.
    #[track_caller]
    pub fn split_at_mut(self, middle: usize) -> Result<(Self, Self)> {
        Ok((Self(self.0.slice(..middle)?), Self(self.0.slice(middle..)?)))
    }
}

impl<T: Element> fmt::Debug for Slice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, device) =
            (self.region.start / size_of::<T>(), self.region.storage.device.name());
        write!(f, "Slice({start}..{}, {device})", start + self.len())
    }
}

impl<T: Element> Sealed for Slice<'_, T> {}
impl<T: Element> Sealed for SliceMut<'_, T> {}
impl<T: Element> Sealed for &SliceMut<'_, T> {}
impl<T: Element> Sealed for &mut SliceMut<'_, T> {}

impl<'a, T: Element> IntoSlice<'a> for Slice<'a, T> {
    type Element = T;

    fn into_slice(self) -> Self {
        self
    }
}

impl<'a, T: Element> IntoSlice<'a> for &'a SliceMut<'_, T> {
    type Element = T;

    fn into_slice(self) -> Slice<'a, T> {
        self.0
    }
}

impl<'a, T: Element> IntoSliceMut<'a> for SliceMut<'a, T> {
    type Element = T;

    fn into_slice_mut(self) -> Self {
        self
    }
}

impl<'a, T: Element> IntoSliceMut<'a> for &'a mut SliceMut<'_, T> {
    type Element = T;

    fn into_slice_mut(self) -> SliceMut<'a, T> {
        SliceMut(self.0)
    }
}
