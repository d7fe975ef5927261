//! Sums.

use super::exact::Format;
use super::{Accumulator, Term, Word};
use crate::atomic::Ordering::Relaxed;
use crate::sealed::Sealed;
use bytemuck::{Pod, Zeroable};

/// An accumulator for a sum. That of integers wraps, and that of floats is exact.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Sum<T: Term>(T::Words);

// SAFETY: a sum is an array of integers.
unsafe impl<T: Term> Zeroable for Sum<T> {}
// SAFETY: as above.
unsafe impl<T: Term> Pod for Sum<T> {}

impl<T: Term> Sum<T> {
    /// The sum. That of floats is the nearest to the true sum, and a zero is positive.
    #[inline]
    pub fn get(&self) -> T {
        T::read(&self.0)
    }
}

impl<T: Term> Sealed for Sum<T> {}

impl<T: Term> Accumulator for Sum<T> {
    type Term = T;

    #[inline(always)]
    fn add(words: &[Word], term: T) {
        term.add_to(words);
    }
}

/// How a sum of this type is kept.
pub trait Summand: Pod {
    /// An array of `u64`.
    type Words: Pod + Send + Sync;

    fn add_to(self, words: &[Word]);

    fn read(words: &Self::Words) -> Self;
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Summand for $type {
            type Words = [u64; 1];

            #[inline(always)]
            fn add_to(self, words: &[Word]) {
                words[0].fetch_add(self as u64, Relaxed);
            }

            #[inline(always)]
            fn read(words: &Self::Words) -> Self {
                words[0] as Self
            }
        }
    )*};
}

integers!(u32 i32 u64 i64);

macro_rules! floats {
    ($($type:ty: $format:expr;)*) => {$(
        impl Summand for $type {
            type Words = [u64; $format.words()];

            #[inline(always)]
            fn add_to(self, words: &[Word]) {
                $format.add(words, self.to_bits().into());
            }

            #[inline]
            fn read(words: &Self::Words) -> Self {
                $format.read(words, |bits| f64::from(bits as Self)) as Self
            }
        }
    )*};
}

floats! {
    f32: Format::SINGLE;
    f64: Format::DOUBLE;
}
