//! A launch's arguments, as `#[kernel]` packs them.

use super::Arguments;
use crate::Global;
use crate::base::{Element, Result, Scalar};
use crate::memory::window::Windowed;
use crate::memory::{IntoSlice, Slice, SliceMut};
use crate::primitive::State;
use crate::program::Parameter;
use crate::storage::{Device, Region};
use crate::sync::{Primitive, Turnstile};
use crosslane_abi::{MAX_ARGUMENT_BYTES, Span};
use crosslane_kernel::entry::{Anchor, Args};
use std::mem::MaybeUninit;
use std::sync::Arc;

/// A buffer parameter with its argument.
#[derive(Clone, Copy)]
pub struct Binding<'a> {
    pub(crate) parameter: &'static Parameter,
    pub(crate) len: usize,
    source: Source<'a>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Buffer(Region<'a>),
    Global(&'static dyn Instantiate),
}

trait Instantiate: Sync {
    fn on(&'static self, device: &Device) -> Result<Region<'static>>;
}

impl<T: Element> Instantiate for Global<T> {
    fn on(&'static self, device: &Device) -> Result<Region<'static>> {
        Ok(device.global(self)?.region)
    }
}

impl<'a> Binding<'a> {
    #[inline]
    pub fn read<T: Element>(parameter: &'static Parameter, slice: Slice<'a, T>) -> Self {
        Self { parameter, len: slice.len(), source: Source::Buffer(slice.region) }
    }

    #[inline]
    pub fn write<T: Element>(parameter: &'static Parameter, slice: SliceMut<'a, T>) -> Self {
        Self::read(parameter, slice.0)
    }

    #[inline]
    pub fn window<T: Element>(parameter: &'static Parameter, window: impl Windowed<'a, T>) -> Self {
        Self::read(parameter, window.slice())
    }

    /// Binds a turnstile's buffer. The kernel may write it, because the generated launcher borrows
    /// the turnstile by `&mut`.
    #[inline]
    pub fn turnstile<T: Element>(
        parameter: &'static Parameter,
        turnstile: &'a Turnstile<T>,
    ) -> Self {
        Self::read(parameter, turnstile.into_slice())
    }

    #[inline]
    pub fn global<T: Element>(parameter: &'static Parameter, global: &'static Global<T>) -> Self {
        Self { parameter, len: global.len, source: Source::Global(global) }
    }

    pub(crate) fn is_global(&self) -> bool {
        matches!(self.source, Source::Global(_))
    }

    #[inline]
    pub(crate) fn region(&self, device: &Device) -> Result<Region<'a>> {
        match self.source {
            Source::Buffer(region) => Ok(region),
            Source::Global(global) => global.on(device),
        }
    }
}

/// Checks that a kernel can take `T` by value.
#[inline]
pub fn scalar<T: Scalar>(value: T) -> T {
    value
}

/// The arguments of a kernel with `N` buffers, `M` primitives and the scalars `S`.
pub struct Packed<'a, const N: usize, const M: usize, S> {
    bindings: [Binding<'a>; N],
    links: [Link<'a>; M],
    args: Args<N, M, S>,
}

// SAFETY: the raw pointers in the spans are filled in and read only during a submit.
unsafe impl<const N: usize, const M: usize, S: Send> Send for Packed<'_, N, M, S> {}

impl<'a, const N: usize, const M: usize, S> Packed<'a, N, M, S> {
    #[inline]
    pub fn new(bindings: [Binding<'a>; N], links: [Link<'a>; M], scalars: S) -> Self {
        const {
            let fits = size_of::<Args<N, M, S>>() <= MAX_ARGUMENT_BYTES;
            assert!(fits, "a kernel's arguments are limited to 4032 bytes; pass a buffer");
        }
        let spans = [Span { address: std::ptr::null_mut(), len: 0 }; N];
        Self { bindings, links, args: Args { spans, anchors: [Anchor::NULL; M], scalars } }
    }
}

impl<const N: usize, const M: usize, S> crate::base::Sealed for Packed<'_, N, M, S> {}

impl<const N: usize, const M: usize, S> Arguments for Packed<'_, N, M, S> {
    #[inline]
    fn parts(&mut self) -> ErasedArguments<'_> {
        let start = std::ptr::from_mut(&mut self.args).cast();
        // SAFETY: the slice covers exactly the bytes of `args`. The runtime writes only the spans
        // and anchors, at their start.
        let args = unsafe { std::slice::from_raw_parts_mut(start, size_of::<Args<N, M, S>>()) };
        ErasedArguments { bindings: &self.bindings, links: &self.links, args }
    }
}

/// A launch's arguments, whatever their types.
pub struct ErasedArguments<'a> {
    pub(crate) bindings: &'a [Binding<'a>],
    pub(crate) links: &'a [Link<'a>],
    /// A span for each binding, an anchor for each link, and the scalars.
    pub(crate) args: &'a mut [MaybeUninit<u8>],
}

/// A primitive that a kernel takes. `None` stands for the launch's own grid barrier.
#[derive(Clone, Copy)]
pub struct Link<'a>(pub(crate) Option<&'a Arc<State>>);

impl<'a> Link<'a> {
    #[inline]
    pub fn to(owner: &'a impl Primitive) -> Self {
        Self(Some(&owner.handle().state))
    }

    #[inline]
    pub fn grid() -> Self {
        Self(None)
    }
}
