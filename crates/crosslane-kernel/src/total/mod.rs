//! Sums, minima and maxima that all the items of a launch contribute to.
//!
//! An accumulator is the only element of a buffer, and starts empty when that is zeroed. A kernel adds
//! to it through a [`Total`]. The host, or a later kernel, reads the result with the accumulator's `get`.
//!
//! The result does not depend on the order of the contributions, so it has the same bits in every
//! run and on every device. A sum of floats is kept exactly, and rounded once, when it is read.
//!
//! ```
//! use crosslane::prelude::*;
//! use crosslane::total::Sum;
//!
//! #[kernel]
//! fn add_up(item: Item, x: &f32, sum: Total<Sum<f32>>) {
//!     sum.add(item, *x);
//! }
//!
//! let queue = Device::open("cpu")?.queue()?;
//! let (x, mut sum) = (queue.upload(&[1e30, 1.5, -1e30])?, queue.zeroed(1)?);
//! queue.launch(add_up(&x, &mut sum))?;
//! assert_eq!(queue.download(&sum)?[0].get(), 1.5);
//! # Ok::<(), crosslane::Error>(())
//! ```

mod exact;
mod extreme;
mod sum;

use crate::atomic::{Atomic, scope};
use crate::item::AnyItem;
use crate::sealed::Sealed;
use bytemuck::Pod;
use core::marker::PhantomData;
use crosslane_abi::Span;
pub use extreme::{Max, Min};
pub use sum::Sum;

/// A word of an accumulator. All updates are Relaxed: they commute, and the end of the launch orders
/// them before any read.
type Word = Atomic<u64, scope::Device>;

/// A number that can be totalled: `u32`, `i32`, `u64`, `i64`, `f32` or `f64`.
pub trait Term: sum::Summand + extreme::Ranked {}

impl<T: sum::Summand + extreme::Ranked> Term for T {}

/// A [`Sum`], a [`Min`] or a [`Max`].
pub trait Accumulator: Sealed + Pod {
    /// The type of the contributions.
    type Term;

    /// Adds a term to the accumulator that consists of `words`.
    #[doc(hidden)]
    fn add(words: &[Word], term: Self::Term);
}

/// A kernel parameter: the accumulator in a one-element buffer, which items add to.
///
/// Each contribution is an atomic operation on one place. With many terms, combine those of a group
/// with `Group::reduce`, and add its result in `Group::once`.
#[derive(Clone, Copy)]
pub struct Total<'a, A>(&'a [Word], PhantomData<A>);

impl<'a, A: Accumulator> Total<'a, A> {
    /// # Safety
    /// The span holds an `A`, which is used only through `Total`s during `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(span: &'a Span) -> Self {
        // SAFETY: every accumulator is an array of `u64`, and all access to it is atomic.
        Self(unsafe { core::slice::from_raw_parts(span.start(), size_of::<A>() / 8) }, PhantomData)
    }

    /// Contributes `term` on behalf of `item`.
    #[inline(always)]
    pub fn add<'phase>(&self, _item: impl AnyItem<'phase>, term: A::Term) {
        A::add(self.0, term);
    }
}
