use super::{Access, Word};
use crate::sealed::Sealed;
use bytemuck::Pod;
use core::ops::{Add, Neg};

/// A type that can be atomic: `u32`, `i32`, `u64`, `i64`, `f32` or `f64`.
pub trait Number: Sealed + Pod + Send + Sync {
    #[doc(hidden)]
    type Bits: Word + Pod + Eq;
    #[doc(hidden)]
    const ADD: Access;
    #[doc(hidden)]
    const MIN_MAX: Option<(Access, Access)>;
    #[doc(hidden)]
    fn negated(self) -> Self;
    #[doc(hidden)]
    fn plus(self, other: Self) -> Self;
    /// Whether it is an `f32` so small that a subnormal number could be part of a sum with it. With
    /// any larger one, a subnormal addend is lost in rounding, and the sum is zero or normal.
    #[doc(hidden)]
    #[inline(always)]
    fn is_tiny(self) -> bool {
        false
    }
    #[doc(hidden)]
    fn lesser(self, other: Self) -> Self;
    #[doc(hidden)]
    fn greater(self, other: Self) -> Self;
}

/// A [`Number`] with bitwise operations.
pub trait Integer: Number {}

macro_rules! number {
    ($type:ty, $bits:ty, $add:ident, $min_max:expr, $negate:path, $plus:path $(, $is_tiny:item)?) => {
        impl Sealed for $type {}

        impl Number for $type {
            type Bits = $bits;
            const ADD: Access = Access::$add;
            const MIN_MAX: Option<(Access, Access)> = $min_max;

            #[inline(always)]
            fn negated(self) -> Self {
                $negate(self)
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            $($is_tiny)?

            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                self.min(other)
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                self.max(other)
            }
        }
    };
    ($type:ident, $bits:ty, $min:ident, $max:ident) => {
        number!(
            $type,
            $bits,
            Add,
            Some((Access::$min, Access::$max)),
            $type::wrapping_neg,
            $type::wrapping_add
        );

        impl Integer for $type {}
    };
}

number!(u32, u32, Min, Max);
number!(u64, u64, Min, Max);
number!(i32, u32, MinSigned, MaxSigned);
number!(i64, u64, MinSigned, MaxSigned);
number!(f64, u64, AddFloat, None, Neg::neg, Add::add);
number!(
    f32,
    u32,
    AddFloat,
    None,
    Neg::neg,
    Add::add,
    #[inline(always)]
    fn is_tiny(self) -> bool {
        self.abs() < f32::MIN_POSITIVE * (1 << 26) as f32
    }
);
