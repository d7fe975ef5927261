//! What a phase can write.

use crate::sealed::Sealed;

/// What a phase of a group of `N` items can write, one slot for each item.
///
/// The implementations are [`Local`](super::Local), [`Part`](super::Part),
/// [`Private`](super::Private), [`PerItem`](super::PerItem), [`PerGroup`](super::PerGroup) and
/// [`PerRow`](super::PerRow), a `&mut` to one, a tuple of them, and `()`. A tuple has as many slots as its shortest member.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn swap(group: &mut Group<2>, mut a: PerItem<u32>, mut b: PerItem<u32>) {
///     group.phase((&mut a, &mut b), |_, (a, b)| core::mem::swap(a, b));
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let (mut a, mut b) = (queue.upload(&[1, 2])?, queue.upload(&[3, 4])?);
/// queue.launch(swap(&mut a, &mut b))?;
/// assert_eq!(queue.download(&a)?, [3, 4]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub trait Slots<const N: usize>: Sealed {
    /// What an item gets: `&mut T`, or a tuple of those.
    type Mine<'phase>;

    #[doc(hidden)]
    fn count(&self) -> usize;

    /// # Safety
    /// `local` is below `count`, and is the calling item's own number plus a multiple of `N`. The
    /// result is dropped before the item asks for that slot again, or its phase ends.
    #[doc(hidden)]
    unsafe fn slot<'phase>(&mut self, local: usize) -> Self::Mine<'phase>;
}

impl<S: Sealed> Sealed for &mut S {}

impl<const N: usize, S: Slots<N>> Slots<N> for &mut S {
    type Mine<'phase> = S::Mine<'phase>;

    #[inline(always)]
    fn count(&self) -> usize {
        S::count(self)
    }

    #[inline(always)]
    unsafe fn slot<'phase>(&mut self, local: usize) -> Self::Mine<'phase> {
        // SAFETY: `S` has the same count, so the caller's guarantee holds for it.
        unsafe { S::slot(self, local) }
    }
}

macro_rules! tuple {
    ($($name:ident $field:tt)*) => {
        impl<$($name: Sealed),*> Sealed for ($($name,)*) {}

        impl<const N: usize, $($name: Slots<N>),*> Slots<N> for ($($name,)*) {
            type Mine<'phase> = ($($name::Mine<'phase>,)*);

            #[inline(always)]
            fn count(&self) -> usize {
                [$(self.$field.count()),*].into_iter().min().unwrap_or(N)
            }

            #[inline(always)]
            #[allow(unused_variables, clippy::unused_unit)]
            unsafe fn slot<'phase>(&mut self, local: usize) -> Self::Mine<'phase> {
                // SAFETY: the caller's index is below the tuple's count, and no member has fewer
                // slots.
                ($(unsafe { self.$field.slot(local) },)*)
            }
        }
    };
}

tuple!();
tuple!(A 0 B 1);
tuple!(A 0 B 1 C 2);
tuple!(A 0 B 1 C 2 D 3);
