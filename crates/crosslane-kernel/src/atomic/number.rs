//! The types that can be atomic, and the instruction that each uses for an operation.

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
    // `None` for floats, whose minimum and maximum use a compare-and-exchange loop.
    #[doc(hidden)]
    const MIN_MAX: Option<(Access, Access)>;
    #[doc(hidden)]
    fn negated(self) -> Self;
    #[doc(hidden)]
    fn plus(self, other: Self) -> Self;
    /// Whether this is an `f32` that a GPU's atomic add could add wrongly; see
    /// `SMALLEST_NATIVE_ADDEND`.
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

/// 2⁻¹⁰⁰: from this magnitude up, a GPU's own atomic add of an `f32` gives the IEEE 754 result.
///
/// On global memory, PTX's `atom.add.f32` rounds to nearest even, but flushes subnormal inputs and
/// results to zero. (On shared memory it does not; but an atomic's scope does not tell which memory
/// it is in.) Subnormals are below 2⁻¹²⁶. With an addend `|a| ≥ 2⁻¹⁰⁰`, flushing changes nothing:
///
/// 1. `a` is normal, so it is not flushed.
/// 2. If the old value is subnormal, flushing it makes the sum `a`. The correctly rounded sum is
///    `a` too: floats from 2⁻¹⁰¹ up are at least 2⁻¹²⁴ apart, and the old value is less than half
///    that.
/// 3. The sum is not subnormal. If `|old| < 2⁻¹⁰¹`, its magnitude is at least 2⁻¹⁰¹. Otherwise both
///    terms are multiples of 2⁻¹²⁴, so the sum is zero or at least 2⁻¹²⁴ in magnitude.
///
/// Zero is below the bound, as it has to be: adding it would flush a subnormal old value.
const SMALLEST_NATIVE_ADDEND: f32 = f32::MIN_POSITIVE * (1 << 26) as f32;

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
        self.abs() < SMALLEST_NATIVE_ADDEND
    }
);

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds as `atom.add.f32` does on global memory.
    fn flushing_add(a: f32, b: f32) -> f32 {
        let flush = |x: f32| if x.is_subnormal() { 0_f32.copysign(x) } else { x };
        flush(flush(a) + flush(b))
    }

    /// Each power of two from the least subnormal up to 2⁻⁶⁴ and zero, their neighbours, and all
    /// their negations.
    fn edges() -> impl Iterator<Item = f32> {
        let powers = (0..23).map(|bit| 1 << bit).chain((0..64).map(|exponent| exponent << 23));
        let near = powers.flat_map(|bits: u32| bits.saturating_sub(2)..=bits + 2);
        near.map(f32::from_bits).flat_map(|x| [x, -x])
    }

    #[test]
    fn flushing_changes_no_sum_with_an_addend_that_is_not_tiny() {
        for addend in edges().filter(|it| !it.is_tiny()) {
            for old in edges() {
                let (native, exact) = (flushing_add(old, addend), old + addend);
                assert_eq!(native.to_bits(), exact.to_bits(), "{old:e} + {addend:e}");
            }
        }
    }

    #[test]
    fn zero_is_tiny_and_ordinary_numbers_are_not() {
        assert!([0.0, -0.0, 1e-40, -f32::MIN_POSITIVE].into_iter().all(f32::is_tiny));
        assert!(![1e-30, -1.0, f32::INFINITY, f32::NAN].into_iter().any(f32::is_tiny));
    }
}
