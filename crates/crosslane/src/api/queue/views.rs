//! How a host task sees buffers.

use crate::base::{Element, Result, Sealed, bail};
use crate::hal::{Backend, Copy, Direction};
use crate::memory::{IntoSlice, IntoSliceMut, Slice, SliceMut};
use crate::storage::{Access, Region, Use};
use crate::{Buffer, native};
use crosslane_abi::Span;
use smallvec::SmallVec;
use std::slice::Iter;

/// The buffers of a host task: `&Buffer` and [`Slice`], which it sees as `&[T]`; `&mut Buffer` and
/// [`SliceMut`], which it sees as `&mut [T]`; a tuple of up to six of those; or `()`.
///
/// The buffers can be on any device. Data in a GPU's own memory is copied to the host for the task,
/// and back if the task may write it.
pub trait Views<'a>: Sealed {
    #[doc(hidden)]
    type Lent: Lend;

    #[doc(hidden)]
    fn lend(self, accesses: &mut Accesses<'a>) -> Self::Lent;
}

/// What a native command's closure gets for the buffers `V`.
pub(crate) type Regions<'a, V> = <<V as Views<'a>>::Lent as Lend>::Regions;

#[derive(Default)]
pub struct Accesses<'a>(pub(crate) SmallVec<[Access<'a>; 6]>);

/// Buffers that a command has the use of.
pub trait Lend: Send + 'static {
    type View<'v>;
    type Regions;

    fn regions(&self, locate: &dyn Fn(*mut u8, usize) -> native::Region) -> Self::Regions;

    /// Takes a new address for each buffer.
    fn move_to(&mut self, spans: &mut Iter<'_, Span>);

    /// Returns the task's views, after copying to the host what is in a GPU's own memory.
    ///
    /// # Safety
    /// The command is running.
    unsafe fn open(&mut self) -> Result<Self::View<'_>>;

    /// Copies back to a GPU's own memory what the task may have written.
    ///
    /// # Safety
    /// The command is running, and `open` succeeded.
    unsafe fn close(&mut self) -> Result<()>;
}

pub struct Lent<T, const WRITES: bool> {
    address: *mut T,
    len: usize,
    /// If the host cannot use the memory: its back end, and the host's copy of the contents.
    remote: Option<(&'static dyn Backend, Vec<T>)>,
}

// SAFETY: the command has the use of the memory, on any thread.
unsafe impl<T: Element, const WRITES: bool> Send for Lent<T, WRITES> {}

impl<T: Element, const WRITES: bool> Lent<T, WRITES> {
    fn new<'a>(region: Region<'a>, accesses: &mut Accesses<'a>) -> Self {
        accesses.0.push((region, if WRITES { Use::Update } else { Use::Read }));
        let is_remote = !region.storage.is_host_accessible() && region.bytes > 0;
        let remote = is_remote.then(|| (region.storage.device.backend(), Vec::new()));
        Self { address: region.address().cast(), len: region.bytes / size_of::<T>(), remote }
    }

    /// # Safety
    /// The command is running.
    unsafe fn fetch(&mut self) -> Result<*mut [T]> {
        let Some((backend, values)) = &mut self.remote else {
            // This may be a GPU's address if the range is empty, but then it is never read.
            return Ok(std::ptr::slice_from_raw_parts_mut(self.address, self.len));
        };
        let bytes = self.len * size_of::<T>();
        let Ok(zeros) = bytemuck::try_zeroed_vec(self.len) else {
            bail!(OutOfMemory, "the host is out of memory: cannot lend {bytes} bytes to a task");
        };
        *values = zeros;
        let copy = Copy::contiguous(self.address.cast(), values.as_mut_ptr().cast(), bytes);
        // SAFETY: both sides hold that many bytes, and the command has the use of them.
        unsafe { backend.transfer(&copy, Direction::ToHost) }?;
        Ok(&raw mut **values)
    }
}

impl<T: Element> Lend for Lent<T, false> {
    type View<'v> = &'v [T];
    type Regions = native::Region;

    fn regions(&self, locate: &dyn Fn(*mut u8, usize) -> native::Region) -> native::Region {
        locate(self.address.cast(), self.len)
    }

    fn move_to(&mut self, spans: &mut Iter<'_, Span>) {
        self.address = spans.next().map_or(self.address, |span| span.start());
    }

    unsafe fn open(&mut self) -> Result<&[T]> {
        // SAFETY: `fetch` gives initialised host memory, which nothing writes while the command
        // runs.
        unsafe { Ok(&*self.fetch()?) }
    }

    unsafe fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

impl<T: Element> Lend for Lent<T, true> {
    type View<'v> = &'v mut [T];
    type Regions = native::Region;

    fn regions(&self, locate: &dyn Fn(*mut u8, usize) -> native::Region) -> native::Region {
        locate(self.address.cast(), self.len)
    }

    fn move_to(&mut self, spans: &mut Iter<'_, Span>) {
        self.address = spans.next().map_or(self.address, |span| span.start());
    }

    unsafe fn open(&mut self) -> Result<&mut [T]> {
        // SAFETY: `fetch` gives initialised host memory, which nothing else uses while the command
        // runs.
        unsafe { Ok(&mut *self.fetch()?) }
    }

    unsafe fn close(&mut self) -> Result<()> {
        let Some((backend, values)) = &self.remote else { return Ok(()) };
        let copy =
            Copy::contiguous(values.as_ptr().cast(), self.address.cast(), size_of_val(&**values));
        // SAFETY: both sides hold that many bytes, and the command has the use of them.
        unsafe { backend.transfer(&copy, Direction::ToDevice) }
    }
}

macro_rules! single {
    ($($type:ty, $writes:literal, $it:ident => $slice:expr;)*) => {$(
        impl<'a, T: Element> Views<'a> for $type {
            type Lent = Lent<T, $writes>;

            fn lend(self, accesses: &mut Accesses<'a>) -> Self::Lent {
                let $it = self;
                Lent::new($slice.region, accesses)
            }
        }
    )*};
}

single! {
    &'a Buffer<T>, false, it => it.into_slice();
    Slice<'a, T>, false, it => it;
    &'a mut Buffer<T>, true, it => it.into_slice_mut().0;
    SliceMut<'a, T>, true, it => it.0;
}

macro_rules! tuples {
    ($(($($name:ident $field:tt)*))*) => {$(
        impl<$($name: Sealed),*> Sealed for ($($name,)*) {}

        #[allow(unused_variables, clippy::unused_unit)]
        impl<'a, $($name: Views<'a>),*> Views<'a> for ($($name,)*) {
            type Lent = ($($name::Lent,)*);

            fn lend(self, accesses: &mut Accesses<'a>) -> Self::Lent {
                ($(self.$field.lend(accesses),)*)
            }
        }

        #[allow(unused_variables, clippy::unused_unit)]
        impl<$($name: Lend),*> Lend for ($($name,)*) {
            type View<'v> = ($($name::View<'v>,)*);
            type Regions = ($($name::Regions,)*);

            fn regions(&self, locate: &dyn Fn(*mut u8, usize) -> native::Region) -> Self::Regions {
                ($(self.$field.regions(locate),)*)
            }

            fn move_to(&mut self, spans: &mut Iter<'_, Span>) {
                $(self.$field.move_to(spans);)*
            }

            unsafe fn open(&mut self) -> Result<Self::View<'_>> {
                // SAFETY: passed on from the caller.
                Ok(($(unsafe { self.$field.open() }?,)*))
            }

            unsafe fn close(&mut self) -> Result<()> {
                // SAFETY: passed on from the caller.
                $(unsafe { self.$field.close() }?;)*
                Ok(())
            }
        }
    )*};
}

tuples! {
    ()
    (A 0 B 1)
    (A 0 B 1 C 2)
    (A 0 B 1 C 2 D 3)
    (A 0 B 1 C 2 D 3 E 4)
    (A 0 B 1 C 2 D 3 E 4 F 5)
}
