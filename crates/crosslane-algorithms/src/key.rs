//! The types that order elements, and those that index them.

use crate::sealed::Sealed;
use crosslane::{Element, bf16, f16};

/// A number that is sorted by its digits: an integer of up to 64 bits, or a float.
///
/// Floats have the order of `total_cmp`, in which -0 is below +0, and a NaN is beyond the infinity of
/// its sign.
pub trait Key: Sealed + Element {
    /// An unsigned number of the key's size, with the same order.
    #[doc(hidden)]
    fn rank(self) -> u64;
}

macro_rules! keys {
    ($($($type:ty)*: |$x:ident, $sign:ident| $rank:expr;)*) => {$($(
        impl Sealed for $type {}

        impl Key for $type {
            #[inline(always)]
            fn rank(self) -> u64 {
                let ($x, $sign) = (self, 1_u64 << (8 * size_of::<Self>() - 1));
                $rank
            }
        }
    )*)*};
}

keys! {
    u8 u16 u32 u64 usize: |x, _sign| x as u64;
    i8 i16 i32 i64 isize: |x, sign| (x as u64).wrapping_add(sign);
    f16 bf16 f32 f64: |x, sign| float_rank(x.to_bits(), sign);
}

#[inline(always)]
fn float_rank(bits: impl Into<u64>, sign: u64) -> u64 {
    let bits = bits.into();
    bits ^ if bits & sign == 0 { sign } else { sign | (sign - 1) }
}

/// An integer that a buffer of indices or offsets holds: `u32`, `u64` or `usize`.
pub trait Index: Key {
    #[doc(hidden)]
    #[inline(always)]
    fn get(self) -> usize {
        self.rank() as usize
    }
}

impl Index for u32 {}
impl Index for u64 {}
impl Index for usize {}
