//! Signatures as types, and the packing of arguments by them: a span for each buffer, as for a
//! Rust kernel, and then the values.

use crate::base::{Element, Scalar, Sealed};
use crate::launch::Arguments;
use crate::launch::arguments::{Binding, ErasedArguments};
use crate::memory::{IntoSlice, IntoSliceMut};
use crate::program::{Code, ParameterLayout, lay_out};
use smallvec::SmallVec;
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
pub trait Signature: Layouts {}

impl<S: Layouts> Signature for S {}

pub trait Layouts {
    fn layouts() -> Vec<ParameterLayout>;
}

/// Says that a [`Signature`] takes the tuple of arguments `A`.
#[diagnostic::on_unimplemented(message = "a kernel of the signature `{Self}` cannot take `{A}`")]
pub trait Accepts<'a, A>: Signature + Pack<'a, A> {}

impl<'a, A, S: Signature + Pack<'a, A>> Accepts<'a, A> for S {}

pub trait Pack<'a, A> {
    fn pack(arguments: A, values: &mut Values<'a>);
}

pub trait Parameter {
    const LAYOUT: ParameterLayout;
}

#[diagnostic::on_unimplemented(message = "the parameter `{Self}` cannot take `{A}`")]
pub trait Takes<'a, A>: Parameter {
    fn pack(argument: A, values: &mut Values<'a>);
}

impl<T: Scalar> Parameter for Value<T> {
    const LAYOUT: ParameterLayout = ParameterLayout::new(size_of::<T>(), None);
}

impl<T: Element> Parameter for Reads<T> {
    const LAYOUT: ParameterLayout = ParameterLayout::new(size_of::<T>(), Some(false));
}

impl<T: Element> Parameter for Writes<T> {
    const LAYOUT: ParameterLayout = ParameterLayout::new(size_of::<T>(), Some(true));
}

impl<T: Scalar> Takes<'_, T> for Value<T> {
    #[inline]
    fn pack(value: T, values: &mut Values<'_>) {
        let offset = values.code.layouts[values.count].offset;
        values.bytes()[offset..][..size_of::<T>()].copy_from_slice(crate::base::bytes_of(&value));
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
        impl<$($parameter: Parameter),*> Layouts for ($($parameter,)*) {
            fn layouts() -> Vec<ParameterLayout> {
                lay_out(vec![$($parameter::LAYOUT),*])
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
    /// How many arguments have been packed.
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
    // SAFETY: the slice covers exactly the memory of `words`, to which only spans and values
    // without padding are written.
    unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
}

impl Sealed for Values<'_> {}

impl Arguments for Values<'_> {
    #[inline]
    fn parts(&mut self) -> ErasedArguments<'_> {
        ErasedArguments { bindings: &self.bindings, links: &[], args: as_bytes(&mut self.words) }
    }
}
