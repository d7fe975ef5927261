//! The part of a grid that one item of an element kernel writes.

use super::{Layout, Strided};
use core::array::from_fn;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut, Index, IndexMut};
use crosslane_abi::Span;

/// A parameter of an element kernel: this item's element of a grid, used as a `&mut T`.
///
/// The launch takes a `WindowMut`, and has an item for each of its points.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn mark(mut point: PerPoint<u8, 2>) {
///     *point = 1;
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut grid = queue.zeroed(9)?;
/// queue.launch(mark(grid.shaped_mut([3, 3])?.window([1..3, 1..2])?))?;
/// assert_eq!(queue.download(&grid)?, [0, 0, 0, 0, 1, 1, 0, 0, 0]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct PerPoint<'a, T, const D: usize>(&'a mut T);

impl<'a, T, const D: usize> PerPoint<'a, T, D> {
    /// # Safety
    /// The span holds `T`s at every position of the layout. `position` is one of them, and only this
    /// item uses it during `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(span: &'a Span, layout: &Layout, position: [usize; 3]) -> Self {
        // SAFETY: passed on from the caller.
        Self(unsafe { &mut *Strided::<T, D>::new(span, layout).at(from_fn(|axis| position[axis])) })
    }
}

impl<T, const D: usize> Deref for PerPoint<'_, T, D> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.0
    }
}

impl<T, const D: usize> DerefMut for PerPoint<'_, T, D> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        self.0
    }
}

/// A parameter of an element kernel: this item's rectangle of a grid, such as a row or a tile.
///
/// The launch takes `window.patches(extent)`, and has an item for each patch. The patches at the
/// grid's far edges may be smaller than the others.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn sort_rows(mut row: Patch<u8, 2>) {
///     row.row_mut(0).sort_unstable();
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut grid = queue.upload(&[3, 1, 2, 9, 8, 7])?;
/// queue.launch(sort_rows(grid.shaped_mut([3, 2])?.patches([3, 1])?))?;
/// assert_eq!(queue.download(&grid)?, [1, 2, 3, 7, 8, 9]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct Patch<'a, T, const D: usize> {
    grid: Strided<T, D>,
    origin: [usize; D],
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T, const D: usize> Patch<'a, T, D> {
    /// # Safety
    /// The span holds `T`s at every position of the layout. `position` is that of one of its patches,
    /// which only this item uses during `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(span: &'a Span, layout: &Layout, position: [usize; 3]) -> Self {
        let origin = from_fn(|axis| position[axis] * layout.patch[axis]);
        // SAFETY: passed on from the caller.
        let whole = unsafe { Strided::<T, D>::new(span, layout) };
        Self {
            grid: whole.clipped(origin, from_fn(|axis| layout.patch[axis])),
            origin,
            borrow: PhantomData,
        }
    }

    /// The position of the patch's first element in the grid.
    #[inline(always)]
    pub fn origin(&self) -> [usize; D] {
        self.origin
    }

    /// The number of elements along each axis.
    #[inline(always)]
    pub fn extent(&self) -> [usize; D] {
        self.grid.extent
    }
}

impl<T> Patch<'_, T, 1> {
    /// The patch's elements.
    #[inline(always)]
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: the elements are consecutive, and only this item uses them.
        unsafe { core::slice::from_raw_parts_mut(self.grid.at([0]), self.grid.extent[0]) }
    }
}

impl<T> Patch<'_, T, 2> {
    /// The patch's row `y`.
    ///
    /// # Panics
    /// If the patch has no such row.
    #[inline(always)]
    #[track_caller]
    pub fn row_mut(&mut self, y: usize) -> &mut [T] {
        // SAFETY: the row is in the patch, which only this item uses.
        unsafe { &mut *self.grid.row(y) }
    }
}

impl<T, const D: usize> Index<[usize; D]> for Patch<'_, T, D> {
    type Output = T;

    #[inline(always)]
    fn index(&self, position: [usize; D]) -> &T {
        // SAFETY: the position is in the patch, which only this item uses.
        unsafe { &*self.grid.checked(position) }
    }
}

impl<T, const D: usize> IndexMut<[usize; D]> for Patch<'_, T, D> {
    #[inline(always)]
    fn index_mut(&mut self, position: [usize; D]) -> &mut T {
        // SAFETY: the position is in the patch, which only this item uses.
        unsafe { &mut *self.grid.checked(position) }
    }
}
