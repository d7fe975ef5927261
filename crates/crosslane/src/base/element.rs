//! The traits for what a buffer can hold and what a kernel can take by value.

use bytemuck::Pod;
use std::mem::MaybeUninit;

/// A type that buffers can hold: any [`Pod`] type.
///
/// Every bit pattern has to be valid because a failed command may leave any bytes behind.
#[diagnostic::on_unimplemented(
    message = "a buffer cannot hold `{Self}`",
    note = "give it `#[repr(C)]` and derive `bytemuck::Pod` and `bytemuck::Zeroable`"
)]
pub trait Element: Pod + Send + Sync {}

#[diagnostic::do_not_recommend]
impl<T: Pod + Send + Sync> Element for T {}

/// A type that a kernel can take by value: numbers, structs, enums, and closures that capture such.
///
/// A kernel whose scalar holds a reference or a pointer cannot run on a GPU, and its build says so.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take `{Self}` by value",
    note = "a scalar is `Copy`, `Send` and `Sync`, and borrows nothing: derive `Copy`, make a \
            closure `move`, or pass a buffer"
)]
pub trait Scalar: Copy + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Copy + Send + Sync + 'static> Scalar for T {}

/// The bytes of a scalar. Padding bytes are uninitialised.
pub(crate) fn bytes_of<T: Scalar>(value: &T) -> &[MaybeUninit<u8>] {
    // SAFETY: the bytes of one live value, seen as a type that any bytes are valid for. A `Copy`
    // type has no interior mutability.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(value).cast(), size_of::<T>()) }
}
