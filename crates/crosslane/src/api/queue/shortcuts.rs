//! The methods of `Queue` that make buffers, or submit a command without options.

use super::Views;
use super::host_task::View;
use crate::base::{Advice, Element, Memory, Place, Result, bail};
use crate::graph::Replay;
use crate::memory::{IntoSlice, IntoSliceMut, Rect};
use crate::storage::Storage;
use crate::timeline::Event;
use crate::{Buffer, Global, Queue};
use std::panic::Location;

impl Queue {
    /// A new buffer on the queue's device, with a copy of `data`.
    #[track_caller]
    pub fn upload<T: Element>(&self, data: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.allocate(Memory::Device, data.len())?;
        self.write(data, &mut buffer).map(|event| buffer.initialised_by(event))
    }

    /// A new buffer of `len` zeros in the device's own memory.
    #[track_caller]
    pub fn zeroed<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        self.zeroed_in(Memory::Device, len)
    }

    /// A new buffer of `len` zeros, in the given kind of memory.
    #[track_caller]
    pub fn zeroed_in<T: Element>(&self, memory: Memory, len: usize) -> Result<Buffer<T>> {
        let buffer = self.allocate(memory, len)?;
        self.command()
            .initialise(buffer.into_slice().region)
            .map(|event| buffer.initialised_by(event))
    }

    /// A new buffer of `len` elements in the device's own memory, for a later command to overwrite.
    ///
    /// This saves the fill of [`zeroed`](Self::zeroed). The elements may be those of a buffer that the
    /// program has dropped.
    #[track_caller]
    pub fn scratch<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        // A recorded fill is what keeps a buffer from being read before its graph has run.
        match self.is_recording() {
            true => self.zeroed(len),
            false => self.allocate(Memory::Device, len).map(Buffer::left_as_it_is),
        }
    }

    #[track_caller]
    fn allocate<T: Element>(&self, memory: Memory, len: usize) -> Result<Buffer<T>> {
        let (lane, site) = (self.0.only_timeline(), Location::caller());
        let storage = Storage::new::<T>(self.device(), memory, len, lane);
        Ok(Buffer::uninitialised(storage.map_err(|error| error.at(site))?, len))
    }

    /// Waits for a buffer's contents, and returns them.
    ///
    /// # Errors
    /// As for [`read`](Self::read), including the failure of a command that should have written the
    /// buffer.
    #[track_caller]
    pub fn download<'a, T: Element>(
        &self,
        from: impl IntoSlice<'a, Element = T>,
    ) -> Result<Vec<T>> {
        let from = from.into_slice();
        let Ok(mut data) = bytemuck::try_zeroed_vec(from.len()) else {
            bail!(
                OutOfMemory,
                "the host is out of memory: cannot download {} elements",
                from.len()
            );
        };
        self.read(from, &mut data)?;
        Ok(data)
    }

    /// See [`Command::copy_raw`](super::Command::copy_raw).
    ///
    /// # Safety
    /// The same as for [`Command::copy_raw`](super::Command::copy_raw).
    #[track_caller]
    pub unsafe fn copy_raw<T: Element>(
        &self,
        from: *const T,
        to: *mut T,
        len: usize,
    ) -> Result<Event> {
        // SAFETY: passed on from the caller.
        unsafe { self.command().copy_raw(from, to, len) }
    }
}

macro_rules! shortcuts {
    ($($name:ident[$($generics:tt)*]($($argument:ident: $type:ty),*);)*) => {
        impl Queue {$(
            #[doc = concat!("See [`Command::", stringify!($name), "`](super::Command::", stringify!($name), ").")]
            #[track_caller]
            #[inline]
            pub fn $name<$($generics)*>(&self, $($argument: $type),*) -> Result<Event> {
                self.command().$name($($argument),*)
            }
        )*}
    };
}

shortcuts! {
    host_task['a, V: Views<'a>](
        buffers: V, task: impl for<'v> FnOnce(View<'v, 'a, V>) + Send + 'static
    );
    host_fn['a, V: Views<'a>](
        buffers: V, function: impl for<'v> FnMut(View<'v, 'a, V>) + Send + 'static
    );
    replay['a](replay: impl Into<Replay<'a>>);
    barrier[]();
    copy['a, T: Element](
        from: impl IntoSlice<'a, Element = T>, to: impl IntoSliceMut<'a, Element = T>
    );
    copy_2d['a, T: Element](
        from: impl IntoSlice<'a, Element = T>, to: impl IntoSliceMut<'a, Element = T>, rect: Rect
    );
    write['a, T: Element](data: &[T], to: impl IntoSliceMut<'a, Element = T>);
    read['a, T: Element](from: impl IntoSlice<'a, Element = T>, data: &mut [T]);
    write_global[T: Element](data: &[T], to: &'static Global<T>, offset: usize);
    read_global[T: Element](from: &'static Global<T>, offset: usize, data: &mut [T]);
    fill['a, T: Element](value: T, to: impl IntoSliceMut<'a, Element = T>);
    memset['a](byte: u8, to: impl IntoSliceMut<'a>);
    prefetch['a](buffer: impl IntoSlice<'a>, to: Place);
    advise['a](buffer: impl IntoSlice<'a>, advice: Advice);
}
