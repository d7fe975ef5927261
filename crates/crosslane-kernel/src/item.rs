/// Where an element kernel's item stands in a range of `D` dimensions.
///
/// `x` varies fastest, so a `[width, height]` range covers a row-major image.
#[derive(Clone, Copy, Debug)]
pub struct Item<const D: usize = 1> {
    index: usize,
    position: [usize; D],
    extent: [usize; D],
}

impl<const D: usize> Item<D> {
    /// # Safety
    /// The caller is that item of an element kernel.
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

    /// The item's place in the whole range, which is also the index of its elements.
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
