//! Sixteen bytes of elements that move with one instruction.

use bytemuck::{Pod, Zeroable};
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

/// As many `T`s as fill 16 bytes, aligned so that a GPU loads or stores them with one instruction.
///
/// `Vector<f32>` is CUDA's `float4`. A vector is used as a slice of its elements, and `cast` turns a
/// buffer of `T`s into one of vectors.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn sum_of_four(x: &Vector<f32>, sum: &mut f32) {
///     *sum = x.iter().sum();
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let (x, mut sums) = (queue.upload(&[1.0_f32, 2.0, 3.0, 4.0])?, queue.zeroed(1)?);
/// queue.launch(sum_of_four(x.cast()?, &mut sums))?;
/// assert_eq!(queue.download(&sums)?, [10.0]);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[repr(C, align(16))]
#[derive(Clone, Copy)]
pub struct Vector<T>([u32; 4], PhantomData<T>);

// SAFETY: a vector is four integers, without padding.
unsafe impl<T: Pod> Zeroable for Vector<T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Pod for Vector<T> {}

/// How many `T`s fill a vector exactly, if any number does.
pub(crate) const fn lanes<T>() -> Option<usize> {
    if 16_usize.is_multiple_of(size_of::<T>()) { Some(16 / size_of::<T>()) } else { None }
}

impl<T: Pod> Vector<T> {
    /// The number of elements.
    pub const LEN: usize = lanes::<T>().expect("a vector's elements have 1, 2, 4, 8 or 16 bytes");

    /// Makes each element from its index.
    #[inline(always)]
    pub fn from_fn(mut element: impl FnMut(usize) -> T) -> Self {
        let mut vector = Self::zeroed();
        for lane in 0..Self::LEN {
            vector[lane] = element(lane);
        }
        vector
    }
}

impl<T: Pod> Deref for Vector<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `LEN` elements fill the vector, so none is aligned to more than it is, and any
        // bits are a valid `T`.
        unsafe { core::slice::from_raw_parts(core::ptr::from_ref(self).cast(), Self::LEN) }
    }
}

impl<T: Pod> DerefMut for Vector<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`; a `T` has no padding, so the integers stay initialised.
        unsafe { core::slice::from_raw_parts_mut(core::ptr::from_mut(self).cast(), Self::LEN) }
    }
}

impl<T: Pod, const LEN: usize> From<[T; LEN]> for Vector<T> {
    #[inline(always)]
    fn from(elements: [T; LEN]) -> Self {
        const { assert!(LEN == Self::LEN, "a vector is made from an array of 16 bytes") };
        Self::from_fn(|lane| elements[lane])
    }
}

impl<T: Pod + core::fmt::Debug> core::fmt::Debug for Vector<T> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self[..].fmt(f)
    }
}
