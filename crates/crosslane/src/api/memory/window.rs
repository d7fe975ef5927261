//! Windows: buffers seen as grids, and rectangles within them.

use super::{Buffer, IntoSlice, IntoSliceMut, Slice, SliceMut};
use crate::base::{Element, Result, Sealed, bail};
use crosslane_kernel::view::Layout;
use std::array::from_fn;
use std::ops::Range;

/// A grid of `D` dimensions within a buffer, for a kernel to read as a [`View`](crate::view::View).
///
/// Extents are `[x]`, `[x, y]` or `[x, y, z]`, and `x` varies fastest. The runtime orders commands as
/// if they used every element from a window's first to its last.
#[derive(Clone, Copy, Debug)]
pub struct Window<'a, T: Element, const D: usize> {
    slice: Slice<'a, T>,
    layout: Layout,
}

/// A grid within a buffer, for a kernel to write as a [`PerPoint`](crate::view::PerPoint), a
/// [`PerRow`](crate::group::PerRow) or a [`PerTile`](crate::group::PerTile).
#[derive(Debug)]
pub struct WindowMut<'a, T: Element, const D: usize>(Window<'a, T, D>);

/// A [`WindowMut`] that is divided among the items of a launch, each of which writes a
/// [`Patch`](crate::view::Patch).
#[derive(Debug)]
pub struct Patches<'a, T: Element, const D: usize>(Window<'a, T, D>);

/// Pads an extent to three axes.
fn padded<const D: usize>(extent: [usize; D]) -> [usize; 3] {
    const { assert!(1 <= D && D <= 3, "a grid has 1, 2 or 3 dimensions") };
    from_fn(|axis| extent.get(axis).copied().unwrap_or(1))
}

impl<'a, T: Element> Slice<'a, T> {
    /// The elements as a grid.
    ///
    /// # Errors
    /// [`Length`](crate::ErrorKind::Length) unless the grid has exactly as many, and
    /// [`Limit`](crate::ErrorKind::Limit) if one of several axes has 2³² elements or more.
    pub fn shaped<const D: usize>(self, extent: [usize; D]) -> Result<Window<'a, T, D>> {
        let ([width, height, depth], len) = (padded(extent), self.len());
        let area = width.checked_mul(height).filter(|area| area.checked_mul(depth) == Some(len));
        let Some(area) = area else {
            bail!(Length, "cannot see {len} elements as a grid of {extent:?}")
        };
        if D > 1 && extent.iter().any(|it| u32::try_from(*it).is_err()) {
            bail!(Limit, "cannot make a grid of {extent:?}: with several axes, each is below 2^32");
        }
        let layout = Layout { extent: padded(extent), strides: [1, width, area], patch: [1; 3] };
        Ok(Window { slice: self, layout })
    }
}

impl<'a, T: Element> SliceMut<'a, T> {
    /// Like [`Slice::shaped`], for a kernel to write.
    pub fn shaped_mut<const D: usize>(self, extent: [usize; D]) -> Result<WindowMut<'a, T, D>> {
        self.0.shaped(extent).map(WindowMut)
    }
}

impl<T: Element> Buffer<T> {
    /// See [`Slice::shaped`].
    pub fn shaped<const D: usize>(&self, extent: [usize; D]) -> Result<Window<'_, T, D>> {
        self.into_slice().shaped(extent)
    }

    /// See [`SliceMut::shaped_mut`].
    pub fn shaped_mut<const D: usize>(
        &mut self,
        extent: [usize; D],
    ) -> Result<WindowMut<'_, T, D>> {
        self.into_slice_mut().shaped_mut(extent)
    }
}

impl<'a, T: Element, const D: usize> Window<'a, T, D> {
    /// The number of elements along each axis.
    pub fn extent(&self) -> [usize; D] {
        from_fn(|axis| self.layout.extent[axis])
    }

    /// The elements as one slice, in which `x` varies fastest. `None` if the buffer has others between them.
    pub fn contiguous(self) -> Option<Slice<'a, T>> {
        (self.slice.len() == self.extent().iter().product::<usize>()).then_some(self.slice)
    }

    /// The part of the grid that has these ranges of `x`, `y` and `z`. Its positions start at zero.
    ///
    /// # Errors
    /// [`Length`](crate::ErrorKind::Length) if a range is reversed, or ends past the grid.
    pub fn window(self, ranges: [Range<usize>; D]) -> Result<Self> {
        let (extent, strides) = (self.extent(), self.layout.strides);
        if ranges.iter().zip(extent).any(|(range, len)| range.start > range.end || range.end > len)
        {
            bail!(Length, "the window {ranges:?} is not within a grid of {extent:?}");
        }
        let offset = |at: fn(&Range<usize>) -> usize| -> usize {
            ranges.iter().zip(strides).map(|(range, stride)| at(range) * stride).sum()
        };
        let elements = match ranges.iter().any(Range::is_empty) {
            true => 0..0,
            false => offset(|it| it.start)..offset(|it| it.end - 1) + 1,
        };
        let layout = Layout { extent: padded(ranges.map(|it| it.len())), ..self.layout };
        Ok(Self { slice: self.slice.slice(elements)?, layout })
    }
}

impl<'a, T: Element, const D: usize> WindowMut<'a, T, D> {
    /// The number of elements along each axis.
    pub fn extent(&self) -> [usize; D] {
        self.0.extent()
    }

    /// See [`Window::contiguous`].
    pub fn contiguous_mut(&mut self) -> Option<SliceMut<'_, T>> {
        self.0.contiguous().map(SliceMut)
    }

    /// See [`Window::window`].
    pub fn window(self, ranges: [Range<usize>; D]) -> Result<Self> {
        self.0.window(ranges).map(Self)
    }

    /// Divides the grid into patches of this extent. Those at its far edges may be smaller.
    ///
    /// # Errors
    /// [`Length`](crate::ErrorKind::Length) if the extent has a zero.
    pub fn patches(self, extent: [usize; D]) -> Result<Patches<'a, T, D>> {
        if extent.contains(&0) {
            bail!(Length, "cannot divide a grid into patches of {extent:?}");
        }
        Ok(Patches(Window { layout: Layout { patch: padded(extent), ..self.0.layout }, ..self.0 }))
    }
}

impl<'a, T: Element> Window<'a, T, 3> {
    /// The grid's planes, in the order of `z`.
    pub fn planes(self) -> impl ExactSizeIterator<Item = Window<'a, T, 2>> {
        let [width, height, depth] = self.extent();
        (0..depth).map(move |z| {
            let plane =
                self.window([0..width, 0..height, z..z + 1]).expect("it is within the grid");
            Window { slice: plane.slice, layout: plane.layout }
        })
    }
}

impl<'a, T: Element> WindowMut<'a, T, 3> {
    /// The grid's planes, in the order of `z`. No two of them share an element.
    pub fn planes(self) -> impl ExactSizeIterator<Item = WindowMut<'a, T, 2>> {
        self.0.planes().map(WindowMut)
    }
}

/// Any kind of window, as generated code unpacks it.
#[doc(hidden)]
pub trait Windowed<'a, T: Element>: Sealed {
    fn layout(&self) -> Layout;

    /// The elements from the window's first to its last.
    fn slice(self) -> Slice<'a, T>;
}

macro_rules! windowed {
    ($($name:ident $(.$field:tt)?),*) => {$(
        impl<T: Element, const D: usize> Sealed for $name<'_, T, D> {}

        impl<'a, T: Element, const D: usize> Windowed<'a, T> for $name<'a, T, D> {
            #[inline]
            fn layout(&self) -> Layout {
                self$(.$field)?.layout
            }

            #[inline]
            fn slice(self) -> Slice<'a, T> {
                self$(.$field)?.slice
            }
        }
    )*};
}

windowed!(Window, WindowMut.0, Patches.0);
