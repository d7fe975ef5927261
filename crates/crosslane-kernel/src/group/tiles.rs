//! Tiles of a grid: a group's output tile, and copies of input tiles in group memory.

use super::{Group, Local, Member};
use crate::view::{Layout, Strided, View};
use bytemuck::Pod;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::Deref;
use crosslane_abi::Span;

/// A kernel parameter: this group's tile of a grid, `W` wide and `H` high.
///
/// The launch takes a `WindowMut` of two dimensions, and has a group for each tile. The tiles at the
/// grid's far edges may be smaller, and [`origin`](Self::origin) says which tile a group has. The kernel writes the tile with [`Group::store`].
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn transpose(group: &mut Group<256>, from: View<f32, 2>, mut to: PerTile<f32, 64, 64>) {
///     let [left, top] = to.origin();
///     let tile = group.load::<_, 64, 64>(from, [top, left]);
///     group.store(&mut to, |item, [x, y], to| *to = tile.view(item)[x][y]);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let (from, mut to) = (queue.upload(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?, queue.zeroed(6)?);
/// queue.launch(transpose(from.shaped([3, 2])?, to.shaped_mut([2, 3])?))?;
/// assert_eq!(queue.download(&to)?, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct PerTile<'a, T, const W: usize, const H: usize> {
    pub(crate) grid: Strided<T, 2>,
    origin: [usize; 2],
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T, const W: usize, const H: usize> PerTile<'a, T, W, H> {
    /// # Safety
    /// The span holds `T`s at every position of the layout. The launch has a group for each tile,
    /// and only this group has the number `index` among them during `'a`. All of its groups give the
    /// same `is_alone`, which says that the kernel has no other `PerTile`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(span: &'a Span, layout: &Layout, index: usize, is_alone: bool) -> Self {
        let origin = Self::place([layout.extent[0], layout.extent[1]], index, is_alone);
        // SAFETY: passed on from the caller.
        let grid = unsafe { Strided::new(span, layout) }.clipped(origin, [W, H]);
        Self { grid, origin, borrow: PhantomData }
    }

    /// The origin of a group's tile. Small tiles go row by row. Large ones, as a matrix product has, go row by
    /// row through bands of 2,048 columns, so that the groups that run at once share more of their inputs in cache.
    /// A kernel's several outputs all go row by row, so that a group's tiles correspond.
    #[inline(always)]
    fn place([width, height]: [usize; 2], index: usize, is_alone: bool) -> [usize; 2] {
        // A launch has fewer than 2³¹ groups, and a GPU divides 32-bit numbers much faster.
        let (mut index, mut across, mut left) = (index as u32, width.div_ceil(W) as u32, 0);
        if is_alone && W * H >= 128 * 128 {
            let band = across.min(2048_usize.div_ceil(W) as u32);
            let tiles = (band * height.div_ceil(H) as u32).max(1);
            (left, index) = (index / tiles * band, index % tiles);
            across = band.min(across - left);
        }
        let across = across.max(1);
        [(left + index % across) as usize * W, (index / across) as usize * H]
    }

    /// The position of the tile's first element in the grid.
    #[inline(always)]
    pub fn origin(&self) -> [usize; 2] {
        self.origin
    }

    /// The tile's width and height, which are less than `W` and `H` at the grid's far edges.
    #[inline(always)]
    pub fn extent(&self) -> [usize; 2] {
        self.grid.extent
    }
}

/// A row of a tile in group memory, used as a `[T; W]`.
///
/// It is one element longer than that, so that a column's elements are in different banks.
#[repr(C)]
pub struct TileRow<T, const W: usize>([T; W], MaybeUninit<T>);

impl<T, const W: usize> Deref for TileRow<T, W> {
    type Target = [T; W];

    #[inline(always)]
    fn deref(&self) -> &[T; W] {
        &self.0
    }
}

impl<'g, const N: usize> Group<'g, N> {
    /// Runs a phase that copies the `W` by `H` tile at `origin` into group memory, where
    /// `tile.view(item)[y][x]` reads it. Elements outside the grid are zero.
    ///
    /// # Panics
    /// If the group then holds more group memory than its kernel may.
    #[inline(always)]
    #[track_caller]
    pub fn load<T: Pod + Sync, const W: usize, const H: usize>(
        &mut self,
        from: View<'_, T, 2>,
        origin: [usize; 2],
    ) -> Local<'g, TileRow<T, W>, H> {
        let from = from.grid.clipped(origin, [W, H]);
        // SAFETY: zeros are a valid `T`, and the phase writes each of the tile's elements.
        let mut tile = unsafe { self.blank::<TileRow<T, W>, H>() };
        let to = tile.as_mut_ptr().cast::<T>();
        self.cover::<W, H>(
            from.extent,
            #[inline(always)]
            // SAFETY: the position is in the tile, and only this item has it. It is read only if it
            // is in the grid.
            |_, [x, y], is_inside| unsafe {
                to.add(y * (W + 1) + x).write(if is_inside {
                    *from.at([x, y])
                } else {
                    T::zeroed()
                });
            },
        );
        tile
    }

    /// Runs a phase that calls `body` for each element of the tile, with its position in the tile.
    /// Neighbouring items get neighbouring elements.
    #[inline(always)]
    pub fn store<T: 'static, const W: usize, const H: usize>(
        &mut self,
        tile: &mut PerTile<'_, T, W, H>,
        body: impl Fn(Member<'_>, [usize; 2], &mut T) + Sync,
    ) {
        let to = tile.grid;
        self.cover::<W, H>(
            if self.has_lost_access() { [0; 2] } else { to.extent },
            #[inline(always)]
            |member, position, is_inside| {
                if is_inside {
                    // SAFETY: the position is in the group's tile, and only this item has it.
                    body(member, position, unsafe { &mut *to.at(position) });
                }
            },
        );
    }

    /// Runs a phase over the positions of a tile, and says of each whether it is within `extent`. A
    /// whole tile has a copy of `body` without that test.
    #[inline(always)]
    fn cover<const W: usize, const H: usize>(
        &mut self,
        extent: [usize; 2],
        mut body: impl FnMut(Member<'_>, [usize; 2], bool),
    ) {
        if extent == [W, H] {
            self.deal_tile::<W, H>(
                #[inline(always)]
                |member, position| body(member, position, true),
            );
        } else {
            self.deal_tile::<W, H>(
                #[inline(always)]
                |member, [x, y]| body(member, [x, y], (x < extent[0]) & (y < extent[1])),
            );
        }
    }
}
