//! Where the elements of a grid are.

use core::array::from_fn;
use crosslane_abi::Span;

/// A window's shape, as a launch passes it. Unused axes have an extent of 1.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Layout {
    /// If there are several axes, each is below 2³², which makes a GPU's bounds checks cheaper.
    pub extent: [usize; 3],
    /// The distance in elements between neighbours along each axis. The first is 1, and each of the
    /// others is at least the length of what it steps over, so no two positions share an element.
    pub strides: [usize; 3],
    /// The extent of each item's patch.
    pub patch: [usize; 3],
}

/// A grid in memory. Every position within `extent` is an element of one allocation.
pub(crate) struct Strided<T, const D: usize> {
    start: *mut T,
    pub extent: [usize; D],
    strides: [usize; D],
}

impl<T, const D: usize> Clone for Strided<T, D> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, const D: usize> Copy for Strided<T, D> {}

impl<T, const D: usize> Strided<T, D> {
    /// # Safety
    /// The span holds `T`s at every position of the layout, which has `D` axes.
    #[inline(always)]
    pub unsafe fn new(span: &Span, layout: &Layout) -> Self {
        const { assert!(1 <= D && D <= 3, "a grid has 1, 2 or 3 dimensions") };
        Self {
            start: span.start(),
            extent: from_fn(|axis| {
                if D == 1 { layout.extent[0] } else { layout.extent[axis] as u32 as usize }
            }),
            strides: from_fn(|axis| if axis == 0 { 1 } else { layout.strides[axis] }),
        }
    }

    #[inline(always)]
    pub fn contains(&self, position: [usize; D]) -> bool {
        (0..D).fold(true, |all, axis| all & (position[axis] < self.extent[axis]))
    }

    /// The address of a position. The arithmetic wraps, so a negative offset can be given as a
    /// position; the address is only valid for an element of the allocation.
    #[inline(always)]
    pub fn at(&self, position: [usize; D]) -> *mut T {
        let step = |at: *mut T, axis: usize| {
            at.wrapping_add(position[axis].wrapping_mul(self.strides[axis]))
        };
        (0..D).rfold(self.start, step)
    }

    /// Like [`at`](Self::at), but panics unless the position is in the grid.
    #[inline(always)]
    #[track_caller]
    pub fn checked(&self, position: [usize; D]) -> *mut T {
        if !self.contains(position) {
            let (mut index, mut len) = (position[0], self.extent[0]);
            for (&other, &other_len) in position.iter().zip(&self.extent) {
                if other >= other_len {
                    (index, len) = (other, other_len);
                }
            }
            panic!("a position is outside its grid: it has {index} on an axis of length {len}");
        }
        self.at(position)
    }

    /// Whether the window of `extent` at `origin` lies within the grid.
    #[inline(always)]
    pub fn holds(&self, origin: [usize; D], extent: [usize; D]) -> bool {
        let fits = |axis: usize| {
            (extent[axis] <= self.extent[axis])
                & (origin[axis] <= self.extent[axis].wrapping_sub(extent[axis]))
        };
        (0..D).fold(true, |all, axis| all & fits(axis))
    }

    /// # Safety
    /// The window lies within the grid, or has no elements.
    #[inline(always)]
    pub unsafe fn window(&self, origin: [usize; D], extent: [usize; D]) -> Self {
        Self { start: self.at(origin), extent, strides: self.strides }
    }

    /// The part of the window of `extent` at `origin` that is within the grid.
    #[inline(always)]
    pub fn clipped(&self, origin: [usize; D], extent: [usize; D]) -> Self {
        let clip = |axis: usize| self.extent[axis].saturating_sub(origin[axis]).min(extent[axis]);
        // SAFETY: along each axis the window ends within the grid, or is empty.
        unsafe { self.window(origin, from_fn(clip)) }
    }
}

impl<T> Strided<T, 2> {
    /// The first element's address, and the distance in elements between two rows.
    #[cfg(crosslane_device)]
    #[inline(always)]
    pub fn start_and_stride(&self) -> (*mut T, usize) {
        (self.start, self.strides[1])
    }

    /// A row. Even an empty one starts within the buffer or at its end, so the pointer is not null.
    #[inline(always)]
    #[track_caller]
    pub fn row(&self, y: usize) -> *mut [T] {
        let [width, height] = self.extent;
        assert!(y < height, "a grid of {height} rows has no row {y}");
        core::ptr::slice_from_raw_parts_mut(self.at([0, y]), width)
    }
}
