//! The element types that can be multiplied.

use crate::sealed::Sealed;
use bytemuck::{Pod, Zeroable};
use crosslane_abi::operation::Format;
use half::{bf16, f16};

/// The element type of a [`Tile`](super::Tile): `bf16`, `f16`, [`Tf32`] or `f32`.
///
/// Products of `f32`s use fused multiply-adds in the order of the inner index, and have the same bits
/// on every device. The other types use the tensor cores, whose sums can differ in their last bits.
pub trait Factor: Sealed + Pod + Send + Sync {
    #[doc(hidden)]
    const FORMAT: Format;

    /// The value that takes part in a product.
    #[doc(hidden)]
    fn widen(self) -> f32;

    #[doc(hidden)]
    fn narrow(value: f32) -> Self;
}

/// An `f32` of which a product uses only the first 10 bits of the fraction, and so can use the tensor
/// cores. `cast` turns a buffer of `f32`s into one of these.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Tf32(pub f32);

macro_rules! factors {
    ($($type:ty: $format:ident, $widen:expr, $narrow:expr;)*) => {$(
        impl Factor for $type {
            const FORMAT: Format = Format::$format;

            #[inline(always)]
            fn widen(self) -> f32 {
                $widen(self)
            }

            #[inline(always)]
            fn narrow(value: f32) -> Self {
                $narrow(value)
            }
        }
    )*};
}

factors! {
    bf16: Bf16, |x: bf16| f32::from_bits(u32::from(x.to_bits()) << 16), bf16::from_f32;
    f16: F16, f16::to_f32, f16::from_f32;
    Tf32: Tf32, |x: Tf32| f32::from_bits(x.0.to_bits() & !0x1fff), Tf32;
    f32: F32, core::convert::identity, core::convert::identity;
}

impl Sealed for bf16 {}
impl Sealed for f16 {}
impl Sealed for Tf32 {}
