//! The position of an element kernel's item.

use crate::sealed::Sealed;

/// The position of an element kernel's item in a range of `D` dimensions.
///
/// Axis 0, `x`, varies fastest: `index == x + width * (y + height * z)`. So a `[width, height]`
/// range covers a row-major image, and items that are neighbours in `x` have neighbouring elements.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn label(item: Item<2>, pixel: &mut usize) {
///     let [x, y] = item.position();
///     *pixel = 10 * y + x;
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut image = queue.zeroed(6)?;
/// queue.launch(label(&mut image).over([3, 2]))?;
/// assert_eq!(queue.download(&image)?, [0, 1, 2, 10, 11, 12]);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Item<const D: usize = 1> {
    index: usize,
    position: [usize; D],
    extent: [usize; D],
}

/// An [`Item`], or a phase's [`Member`](crate::group::Member): the proof that one item is acting.
///
/// Code between a group's phases has neither, since a GPU runs that code once for each item.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an item",
    note = "pass the kernel's `Item`; in a group kernel, do this in a phase and pass its `item`"
)]
pub trait AnyItem<'phase>: Sealed {}

impl<const D: usize> Sealed for Item<D> {}

impl<const D: usize> AnyItem<'_> for Item<D> {}

impl<const D: usize> Item<D> {
    /// # Safety
    /// The caller is the item of an element kernel that has this index and position.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(index: usize, position: [usize; 3], extent: [usize; 3]) -> Self {
        const { assert!(1 <= D && D <= 3, "a range has 1, 2 or 3 dimensions") };
        Self {
            index,
            position: core::array::from_fn(|axis| position[axis]),
            extent: core::array::from_fn(|axis| extent[axis]),
        }
    }

    /// The item's linear index in the whole range, which is also the index of its elements.
    #[inline(always)]
    pub fn index(&self) -> usize {
        self.index
    }

    /// The item's coordinates: `[x]`, `[x, y]` or `[x, y, z]`.
    #[inline(always)]
    pub fn position(&self) -> [usize; D] {
        self.position
    }

    /// The size of the range along each axis.
    #[inline(always)]
    pub fn extent(&self) -> [usize; D] {
        self.extent
    }
}
