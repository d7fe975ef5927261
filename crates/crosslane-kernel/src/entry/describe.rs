//! Shows the device compiler each instance of a kernel that a crate uses.

use core::marker::PhantomData;
use crosslane_abi::descriptor::{Descriptor, Parameter, SECTION, Text};

/// An instance of a kernel.
pub trait Described {
    const DESCRIPTOR: &'static Descriptor;
}

/// Returns an instance's descriptor; the device compiler finds the copies of this function by their
/// link section.
///
/// An instance's launcher calls it, so rustc compiles it for exactly the instances in use. It is
/// never inlined, so an instance that a dependency has already compiled is not compiled again.
#[inline(never)]
#[unsafe(link_section = "crosslane_descriptors")]
pub fn describe<K: Described>() -> &'static Descriptor {
    K::DESCRIPTOR
}

// An attribute takes only a literal, so `describe` has to repeat the ABI's constant.
const _: () = assert!(matches!(SECTION.as_bytes(), b"crosslane_descriptors"));

pub const fn type_name<T: ?Sized>() -> Text {
    Text::new(core::any::type_name::<T>())
}

/// Describes a scalar of type `T`, or a buffer of `T`s.
pub const fn parameter<T>(
    name: &'static str,
    kind: usize,
    offset: usize,
    writes: bool,
) -> Parameter {
    Parameter {
        name: Text::new(name),
        type_name: type_name::<T>(),
        kind,
        offset,
        size: size_of::<T>(),
        align: align_of::<T>(),
        writes: writes as usize,
        is_plain: <T as Classified>::IS_PLAIN as usize,
    }
}

/// A type that holds no reference, raw pointer or function pointer. As an auto trait, it also
/// covers what a closure captures.
auto trait Plain {}

impl<T: ?Sized> !Plain for &T {}
impl<T: ?Sized> !Plain for &mut T {}
impl<T: ?Sized> !Plain for *const T {}
impl<T: ?Sized> !Plain for *mut T {}
impl<T: ?Sized> Plain for PhantomData<T> {}

// One explicit impl for an arity turns the automatic one off for every function pointer of that
// arity, whatever its ABI and lifetimes.
macro_rules! function_pointers {
    () => { impl<R> !Plain for fn() -> R {} };
    ($first:ident $($rest:ident)*) => {
        impl<R, $first, $($rest),*> !Plain for fn($first, $($rest),*) -> R {}
        function_pointers!($($rest)*);
    };
}
function_pointers!(A B C D E F G H I J K L M N O P);

/// Turns [`Plain`] into a constant, by specialisation.
trait Classified {
    const IS_PLAIN: bool;
}

impl<T> Classified for T {
    default const IS_PLAIN: bool = false;
}

impl<T: Plain> Classified for T {
    const IS_PLAIN: bool = true;
}
