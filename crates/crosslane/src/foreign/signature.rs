//! Signatures as types, and the packing of arguments by them: a span for each buffer, as for a
//! Rust kernel, and then the values.

use super::Code;
use crate::launch::Arguments;
use crate::launch::arguments::{Binding, Parts};
use crate::memory::{IntoSlice, IntoSliceMut};
use crate::sealed::Sealed;
use crate::{Element, Scalar};
use crosslane_abi::Span;
use smallvec::SmallVec;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// In a [`Signature`], a parameter that takes a `T` by value.
#[derive(Debug)]
pub struct Value<T>(PhantomData<T>);

/// In a [`Signature`], a pointer to elements that the kernel only reads.
#[derive(Debug)]
pub struct Reads<T>(PhantomData<T>);

/// In a [`Signature`], a pointer to elements that the kernel may read and write.
#[derive(Debug)]
pub struct Writes<T>(PhantomData<T>);

/// A foreign kernel's parameters: a tuple of up to 16 of [`Value`], [`Reads`] and [`Writes`].
pub trait Signature: Slots {}

impl<S: Slots> Signature for S {}

pub trait Slots {
    fn slots() -> Vec<Slot>;
}

/// Says that a [`Signature`] takes the tuple of arguments `A`.
#[diagnostic::on_unimplemented(message = "a kernel of the signature `{Self}` cannot take `{A}`")]
pub trait Accepts<'a, A>: Signature + Pack<'a, A> {}

impl<'a, A, S: Signature + Pack<'a, A>> Accepts<'a, A> for S {}

pub trait Pack<'a, A> {
    fn pack(arguments: A, values: &mut Values<'a>);
}

/// A parameter, and where its argument is among the packed ones.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slot {
    /// Of the value, or of the buffer's element.
    bytes: usize,
    /// For a buffer.
    writes: Option<bool>,
    offset: usize,
}

#[cfg_attr(not(all(feature = "cuda", feature = "opencl")), allow(dead_code))]
impl Slot {
    pub(crate) fn is_buffer(&self) -> bool {
        self.writes.is_some()
    }

    pub(crate) fn writes(&self) -> bool {
        self.writes == Some(true)
    }

    /// As the kernel takes it.
    pub(crate) fn size(&self) -> usize {
        if self.is_buffer() { size_of::<*mut u8>() } else { self.bytes }
    }

    /// Where it ends among the packed arguments.
    pub(crate) fn end(&self) -> usize {
        self.offset + if self.is_buffer() { size_of::<Span>() } else { self.bytes }
    }

    /// Where the value is, or the buffer's address.
    #[inline]
    pub(crate) fn value(&self, args: &[MaybeUninit<u8>]) -> *const c_void {
        args[self.offset..].as_ptr().cast()
    }

    /// A buffer's address and size, and whether the kernel writes it.
    ///
    /// # Safety
    /// `args` are a submitted launch's.
    #[inline]
    pub(crate) unsafe fn buffer(&self, args: &[MaybeUninit<u8>]) -> Option<(*mut u8, usize, bool)> {
        let writes = self.writes?;
        // SAFETY: the queue has written a span there.
        let span = unsafe { self.value(args).cast::<Span>().read() };
        Some((span.address, span.len * self.bytes, writes))
    }
}

fn lay_out(mut slots: Vec<Slot>) -> Vec<Slot> {
    let mut end = 0;
    for is_buffer in [true, false] {
        for slot in slots.iter_mut().filter(|it| it.is_buffer() == is_buffer) {
            slot.offset = end;
            end = slot.end().next_multiple_of(16);
        }
    }
    slots
}

pub trait Parameter {
    const SLOT: Slot;
}

#[diagnostic::on_unimplemented(message = "the parameter `{Self}` cannot take `{A}`")]
pub trait Takes<'a, A>: Parameter {
    fn pack(argument: A, values: &mut Values<'a>);
}

impl<T: Scalar> Parameter for Value<T> {
    const SLOT: Slot = Slot { bytes: size_of::<T>(), writes: None, offset: 0 };
}

impl<T: Element> Parameter for Reads<T> {
    const SLOT: Slot = Slot { bytes: size_of::<T>(), writes: Some(false), offset: 0 };
}

impl<T: Element> Parameter for Writes<T> {
    const SLOT: Slot = Slot { bytes: size_of::<T>(), writes: Some(true), offset: 0 };
}

impl<T: Scalar> Takes<'_, T> for Value<T> {
    #[inline]
    fn pack(value: T, values: &mut Values<'_>) {
        let offset = values.code.slots[values.count].offset;
        values.bytes()[offset..][..size_of::<T>()]
            .copy_from_slice(crate::element::bytes_of(&value));
    }
}

impl<'a, T: Element, A: IntoSlice<'a, Element = T>> Takes<'a, A> for Reads<T> {
    #[inline]
    fn pack(buffer: A, values: &mut Values<'a>) {
        let parameter = &values.code.parameters[values.count];
        values.bindings.push(Binding::read(parameter, buffer.into_slice()));
    }
}

impl<'a, T: Element, A: IntoSliceMut<'a, Element = T>> Takes<'a, A> for Writes<T> {
    #[inline]
    fn pack(buffer: A, values: &mut Values<'a>) {
        let parameter = &values.code.parameters[values.count];
        values.bindings.push(Binding::write(parameter, buffer.into_slice_mut()));
    }
}

macro_rules! tuples {
    ([$($done:tt)*]) => { tuples!(@ $($done)*); };
    ([$($done:tt)*] $next:tt $($rest:tt)*) => {
        tuples!(@ $($done)*);
        tuples!([$($done)* $next] $($rest)*);
    };
    (@ $(($parameter:ident $argument:ident $field:tt))*) => {
        impl<$($parameter: Parameter),*> Slots for ($($parameter,)*) {
            fn slots() -> Vec<Slot> {
                lay_out(vec![$($parameter::SLOT),*])
            }
        }

        impl<'a, $($argument, $parameter: Takes<'a, $argument>),*> Pack<'a, ($($argument,)*)>
            for ($($parameter,)*)
        {
            #[inline]
            fn pack(_arguments: ($($argument,)*), _values: &mut Values<'a>) {
                $(
                    $parameter::pack(_arguments.$field, _values);
                    _values.count += 1;
                )*
            }
        }
    };
}

tuples! {
    [] (P0 A0 0) (P1 A1 1) (P2 A2 2) (P3 A3 3) (P4 A4 4) (P5 A5 5) (P6 A6 6) (P7 A7 7) (P8 A8 8)
    (P9 A9 9) (P10 A10 10) (P11 A11 11) (P12 A12 12) (P13 A13 13) (P14 A14 14) (P15 A15 15)
}

/// A foreign launch's arguments.
pub struct Values<'a> {
    code: &'static Code,
    /// How many have been packed.
    count: usize,
    bindings: SmallVec<[Binding<'a>; 6]>,
    words: SmallVec<[u128; 12]>,
}

impl Values<'_> {
    #[inline]
    pub(super) fn new(code: &'static Code) -> Self {
        let words = SmallVec::from_elem(0, code.bytes.div_ceil(16));
        Self { code, count: 0, bindings: SmallVec::new(), words }
    }

    #[inline]
    fn bytes(&mut self) -> &mut [MaybeUninit<u8>] {
        as_bytes(&mut self.words)
    }
}

#[inline]
fn as_bytes(words: &mut [u128]) -> &mut [MaybeUninit<u8>] {
    // SAFETY: the same memory, to which only spans and values without padding are written.
    unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
}

impl Sealed for Values<'_> {}

impl Arguments for Values<'_> {
    #[inline]
    fn parts(&mut self) -> Parts<'_> {
        Parts { bindings: &self.bindings, links: &[], args: as_bytes(&mut self.words) }
    }
}
