//! One value on the device that all items read.

use core::ops::Deref;

/// A kernel parameter: the only element of a buffer, which every item reads as a `&T`.
///
/// A value that an earlier kernel has computed thus reaches this one without a wait on the host.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn scale(factor: Uniform<f32>, x: &mut f32) {
///     *x *= *factor;
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let (factor, mut x) = (queue.upload(&[3.0])?, queue.upload(&[1.0, 2.0])?);
/// queue.launch(scale(&factor, &mut x))?;
/// assert_eq!(queue.download(&x)?, [3.0, 6.0]);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Uniform<'a, T>(&'a T);

impl<'a, T> Uniform<'a, T> {
    #[doc(hidden)]
    #[inline(always)]
    pub fn new(value: &'a T) -> Self {
        Self(value)
    }
}

impl<T> Deref for Uniform<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.0
    }
}
