//! Buffers: typed arrays that a device owns.

use super::loan::Loan;
use super::{HostMut, HostRef, IntoSlice, IntoSliceMut, Slice, SliceMut};
use crate::base::{Element, Memory, Result, bail};
use crate::storage::{Device, Storage, Use};
use crate::timeline::Event;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

/// An array on a device. A [`Queue`](crate::Queue) makes one.
///
/// A command that takes `&buffer` reads it and one that takes `&mut buffer` writes it; the runtime
/// orders them accordingly, across queues too. Dropping it never waits: its memory is used again
/// only after those commands.
///
/// ```
/// # let queue = crosslane::Device::open("cpu")?.queue()?;
/// let mut x = queue.upload(&[1, 2, 3, 4])?;
/// let (low, high) = x.split_at_mut(2)?;
/// queue.copy(&low, high)?;
/// assert_eq!(queue.download(x.slice(1..)?)?, [2, 1, 2]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct Buffer<T: Element> {
    storage: Arc<Storage>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    /// Wraps `storage`. The caller has to initialise or overwrite every element before the program
    /// gets the buffer.
    pub(crate) fn uninitialised(storage: Arc<Storage>, len: usize) -> Self {
        Self { storage, len, element: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the buffer has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device that the buffer belongs to.
    pub fn device(&self) -> &Device {
        &self.storage.device
    }

    /// The kind of memory that holds the buffer.
    pub fn memory(&self) -> Memory {
        self.storage.kind()
    }

    /// A range of the buffer, for a command to read.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        self.into_slice().slice(range)
    }

    /// A range of the buffer, for a command to write. Commands on disjoint ranges are independent.
    #[track_caller]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        self.into_slice_mut().slice_mut(range)
    }

    /// Splits the buffer at `middle` into two ranges that one command can use together.
    #[track_caller]
    pub fn split_at_mut(&mut self, middle: usize) -> Result<(SliceMut<'_, T>, SliceMut<'_, T>)> {
        self.into_slice_mut().split_at_mut(middle)
    }

    /// See [`Slice::cast`].
    pub fn cast<U: Element>(&self) -> Result<Slice<'_, U>> {
        self.into_slice().cast()
    }

    /// See [`SliceMut::cast_mut`].
    pub fn cast_mut<U: Element>(&mut self) -> Result<SliceMut<'_, U>> {
        self.into_slice_mut().cast_mut()
    }

    /// Waits for the commands that write a pinned or unified buffer, and lends its contents.
    /// Meanwhile a replay that writes it is refused.
    #[track_caller]
    pub fn on_host(&self) -> Result<HostRef<'_, T>> {
        self.lend(Use::Read).map(|(contents, _loan)| HostRef { contents, _loan })
    }

    /// Waits for the commands that use a pinned or unified buffer, and lends its contents.
    /// Meanwhile a replay that uses it is refused.
    #[track_caller]
    pub fn on_host_mut(&mut self) -> Result<HostMut<'_, T>> {
        self.lend(Use::Update).map(|(contents, _loan)| HostMut { contents, _loan })
    }

    #[track_caller]
    fn lend(&self, how: Use) -> Result<(*mut [T], Loan<'_>)> {
        if self.memory() == Memory::Device {
            bail!(Usage, "the host cannot borrow a `Memory::Device` buffer; download it instead");
        }
        let region = self.into_slice().region;
        let contents = std::ptr::slice_from_raw_parts_mut(region.address().cast(), self.len);
        Ok((contents, Loan::new(region, how)?))
    }

    /// Gives the program a new buffer of a device's own memory, with whatever that holds.
    pub(crate) fn left_as_it_is(self) -> Self {
        self.storage.tracker.lock().allow_reads();
        self
    }

    /// Takes the event of the buffer's first write. If that write was only recorded in a graph, its
    /// event has failed with the reason why the buffer cannot be read yet, and poisons the buffer.
    pub(crate) fn initialised_by(self, event: Event) -> Self {
        if event.is_finished() && event.failure().is_some() {
            self.storage.tracker.lock().poison(event);
        }
        self
    }
}

impl<T: Element> crate::base::Sealed for &Buffer<T> {}
impl<T: Element> crate::base::Sealed for &mut Buffer<T> {}

impl<'a, T: Element> IntoSlice<'a> for &'a Buffer<T> {
    type Element = T;

    #[inline]
    fn into_slice(self) -> Slice<'a, T> {
        Slice::new(self.storage.region::<T>(self.len))
    }
}

impl<'a, T: Element> IntoSliceMut<'a> for &'a mut Buffer<T> {
    type Element = T;

    #[inline]
    fn into_slice_mut(self) -> SliceMut<'a, T> {
        SliceMut((&*self).into_slice())
    }
}

impl<T: Element> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (element, device) = (std::any::type_name::<T>(), self.device().name());
        write!(f, "Buffer([{element}; {}], {:?}, {device})", self.len, self.memory())
    }
}
