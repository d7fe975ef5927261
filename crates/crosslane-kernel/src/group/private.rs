//! Values that each item keeps from one phase to the next.

use super::{Member, Slots, engine::Values};
use crate::sealed::Sealed;
use core::ops::Index;

/// One value for each item, kept from phase to phase: in registers, on a GPU.
///
/// An item reads its value as `values[item]`, and writes it in a phase that has it as [`Slots`].
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn prefix_sums(group: &mut Group<4>, x: &[u32], mut out: PerItem<u32>) {
///     let mut values = group.private(|item| x[item.global()]);
///     group.inclusive_scan(&mut values, |a, b| a + b);
///     group.phase(&mut out, |item, out| *out = values[item]);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut out = queue.zeroed(4)?;
/// queue.launch(prefix_sums(&queue.upload(&[1, 2, 3, 4])?, &mut out))?;
/// assert_eq!(queue.download(&out)?, [1, 3, 6, 10]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct Private<T, const N: usize>(pub(super) Values<T, N>);

impl<T, const N: usize> Index<Member<'_>> for Private<T, N> {
    type Output = T;

    #[inline(always)]
    fn index(&self, item: Member<'_>) -> &T {
        self.0.get(item.local)
    }
}

impl<T, const N: usize> Sealed for Private<T, N> {}

impl<T: 'static, const N: usize> Slots<N> for Private<T, N> {
    type Mine<'phase> = &'phase mut T;

    #[inline(always)]
    fn count(&self) -> usize {
        N
    }

    #[inline(always)]
    unsafe fn slot<'phase>(&mut self, local: usize) -> &'phase mut T {
        // SAFETY: this only extends the lifetime, and the caller drops the reference before the
        // phase ends, while it still borrows `self`.
        unsafe { &mut *core::ptr::from_mut(self.0.get_mut(local)) }
    }
}
