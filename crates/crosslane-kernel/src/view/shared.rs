//! Grids that a kernel reads.

use super::{Layout, Strided};
use core::array::from_fn;
use core::marker::PhantomData;
use core::ops::Index;
use crosslane_abi::Span;

/// A kernel parameter: a grid of `D` dimensions that every item can read. The launch takes a `Window`.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn transpose(item: Item<2>, from: View<u8, 2>, mut to: PerPoint<u8, 2>) {
///     let [x, y] = item.position();
///     *to = from[[y, x]];
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let (from, mut to) = (queue.upload(&[1, 2, 3, 4, 5, 6])?, queue.zeroed(6)?);
/// queue.launch(transpose(from.shaped([3, 2])?, to.shaped_mut([2, 3])?))?;
/// assert_eq!(queue.download(&to)?, [1, 4, 2, 5, 3, 6]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct View<'a, T, const D: usize> {
    pub(crate) grid: Strided<T, D>,
    borrow: PhantomData<&'a [T]>,
}

// SAFETY: a view gives only shared references.
unsafe impl<T: Sync, const D: usize> Sync for View<'_, T, D> {}

impl<T, const D: usize> Clone for View<'_, T, D> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, const D: usize> Copy for View<'_, T, D> {}

impl<'a, T, const D: usize> View<'a, T, D> {
    /// # Safety
    /// The span holds `T`s at every position of the layout, and nothing writes them during `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(span: &'a Span, layout: &Layout) -> Self {
        // SAFETY: passed on from the caller.
        Self { grid: unsafe { Strided::new(span, layout) }, borrow: PhantomData }
    }

    /// The number of elements along each axis.
    #[inline(always)]
    pub fn extent(&self) -> [usize; D] {
        self.grid.extent
    }

    /// The element at `position`, unless that is outside the grid.
    #[inline(always)]
    pub fn get(&self, position: [usize; D]) -> Option<&'a T> {
        // SAFETY: the position is in the grid, which nothing writes during `'a`.
        self.grid.contains(position).then(|| unsafe {
            let element = self.grid.at(position);
            // The optimiser cannot tell, and would test the address to see if the result is `None`.
            core::hint::assert_unchecked(!element.is_null());
            &*element
        })
    }

    /// The window of `extent` whose first element is at `origin`, unless it reaches outside the grid.
    ///
    /// This is the only bounds check that is left if `extent` is a constant and the compiler can see
    /// that the positions in the window are below it.
    #[inline(always)]
    pub fn window(&self, origin: [usize; D], extent: [usize; D]) -> Option<Self> {
        // SAFETY: the window lies within the grid.
        let window = || Self { grid: unsafe { self.grid.window(origin, extent) }, ..*self };
        self.grid.holds(origin, extent).then(window)
    }

    /// The elements up to `R` steps from `position` along each axis, unless some are outside the grid.
    #[inline(always)]
    pub fn around<const R: usize>(&self, position: [usize; D]) -> Option<Around<'a, T, D, R>> {
        // A position below `R` wraps to far past the extent.
        let is_inner = |axis: usize| {
            let (at, len) = (position[axis], self.grid.extent[axis]);
            at.wrapping_sub(R) < len.saturating_sub(2 * R)
        };
        const { assert!(R <= i32::MAX as usize, "a radius is below 2^31") };
        // SAFETY: the position is in the grid.
        let centre = || unsafe { self.grid.window(position, [1; D]) };
        let around = || Around(Self { grid: centre(), ..*self });
        (0..D).fold(true, |all, axis| all & is_inner(axis)).then(around)
    }
}

impl<'a, T> View<'a, T, 2> {
    /// The row `y`.
    ///
    /// # Panics
    /// If the grid has no such row.
    #[inline(always)]
    #[track_caller]
    pub fn row(&self, y: usize) -> &'a [T] {
        // SAFETY: the row is in the grid, which nothing writes during `'a`.
        unsafe { &*self.grid.row(y) }
    }
}

impl<T, const D: usize> Index<[usize; D]> for View<'_, T, D> {
    type Output = T;

    #[inline(always)]
    fn index(&self, position: [usize; D]) -> &T {
        // SAFETY: the position is in the grid, which nothing writes while the view lives.
        unsafe { &*self.grid.checked(position) }
    }
}

/// A position's neighbours, up to `R` steps away along each axis, indexed by their offsets.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn slope(item: Item<1>, x: View<i32, 1>, slope: &mut i32) {
///     *slope = x.around::<1>(item.position()).map_or(0, |x| x[[1]] - x[[-1]]);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let (x, mut slopes) = (queue.upload(&[1, 4, 9, 16])?, queue.zeroed(4)?);
/// queue.launch(slope(x.shaped([4])?, &mut slopes))?;
/// assert_eq!(queue.download(&slopes)?, [0, 8, 12, 0]);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Around<'a, T, const D: usize, const R: usize>(View<'a, T, D>);

impl<T, const D: usize, const R: usize> Index<[isize; D]> for Around<'_, T, D, R> {
    type Output = T;

    #[inline(always)]
    fn index(&self, offset: [isize; D]) -> &T {
        assert!(
            (0..D).all(|axis| offset[axis].unsigned_abs() <= R),
            "an offset is past the radius"
        );
        // SAFETY: `View::around` has checked that every offset within the radius is in the grid.
        unsafe { &*self.0.grid.at(from_fn(|axis| offset[axis] as usize)) }
    }
}
