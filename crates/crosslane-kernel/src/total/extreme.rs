//! Minima and maxima. Each keeps the largest key so far, so that zero stands for no term.

use super::{Accumulator, Term, Word};
use crate::atomic::Ordering::Relaxed;
use crate::sealed::Sealed;
use bytemuck::{Pod, Zeroable};
use core::marker::PhantomData;

/// Maps numbers to keys of the same order.
pub trait Ranked: Copy {
    /// `None` for a NaN.
    fn key(self) -> Option<u64>;

    /// A key below or above all numbers' gives the least or the greatest.
    fn from_key(key: u64) -> Self;
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Ranked for $type {
            #[inline(always)]
            fn key(self) -> Option<u64> {
                Some(((self ^ Self::MIN) as u64) << (64 - Self::BITS))
            }

            #[inline(always)]
            fn from_key(key: u64) -> Self {
                (key >> (64 - Self::BITS)) as Self ^ Self::MIN
            }
        }
    )*};
}

integers!(u32 i32 u64 i64);

macro_rules! floats {
    ($($type:ty, $signed:ty;)*) => {$(
        // The bits of a negative float, but for its sign, rise as its value falls.
        impl Ranked for $type {
            #[inline(always)]
            fn key(self) -> Option<u64> {
                let bits = self.to_bits() as $signed;
                (if bits < 0 { bits ^ <$signed>::MAX } else { bits }).key().filter(|_| !self.is_nan())
            }

            #[inline(always)]
            fn from_key(key: u64) -> Self {
                let bits = <$signed>::from_key(key);
                let value = Self::from_bits((if bits < 0 { bits ^ <$signed>::MAX } else { bits }) as _);
                if value.is_nan() { Self::INFINITY.copysign(value) } else { value }
            }
        }
    )*};
}

floats! {
    f32, i32;
    f64, i64;
}

macro_rules! extremes {
    ($($(#[$doc:meta])* $name:ident, $flip:expr, $result:literal;)*) => {$(
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy)]
        pub struct $name<T: Term>(u64, PhantomData<T>);

        // SAFETY: the accumulator is one integer.
        unsafe impl<T: Term> Zeroable for $name<T> {}
        // SAFETY: as above.
        unsafe impl<T: Term> Pod for $name<T> {}

        impl<T: Term> $name<T> {
            #[doc = $result]
            #[inline(always)]
            pub fn get(&self) -> T {
                T::from_key(self.0 ^ $flip)
            }
        }

        impl<T: Term> Sealed for $name<T> {}

        impl<T: Term> Accumulator for $name<T> {
            type Term = T;

            #[inline(always)]
            fn add(words: &[Word], term: T) {
                // Most terms change nothing, and a load costs less than an update.
                if let Some(key) = term.key().map(|key| key ^ $flip).filter(|key| *key > words[0].load(Relaxed)) {
                    words[0].fetch_max(key, Relaxed);
                }
            }
        }
    )*};
}

extremes! {
    /// An accumulator for a minimum. It ignores NaN, and takes -0 as less than +0.
    Min, u64::MAX, "The least term. With no terms, it is the type's greatest value, or infinity.";
    /// An accumulator for a maximum. It ignores NaN, and takes +0 as greater than -0.
    Max, u64::MIN, "The greatest term. With no terms, it is the type's least value, or minus infinity.";
}
