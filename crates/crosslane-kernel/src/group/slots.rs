use crate::sealed::Sealed;

/// What a phase of a group of `N` items can write, one slot for each item.
///
/// That is a [`Local`](super::Local), [`Part`](super::Part), [`Private`](super::Private),
/// [`PerItem`](super::PerItem) or [`PerGroup`](super::PerGroup), a `&mut` to one, a tuple of
/// them, or `()`.
pub trait Slots<const N: usize>: Sealed {
    /// What an item gets: `&mut T`, or a tuple of those.
    type Mine<'phase>;

    #[doc(hidden)]
    fn count(&self) -> usize;

    /// # Safety
    /// `local` is the calling item's own number and below `count`, and the result is dropped
    /// before the item's phase ends.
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
        // SAFETY: passed on from the caller.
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
                // SAFETY: passed on from the caller; no member is shorter than the tuple.
                ($(unsafe { self.$field.slot(local) },)*)
            }
        }
    };
}

tuple!();
tuple!(A 0 B 1);
tuple!(A 0 B 1 C 2);
tuple!(A 0 B 1 C 2 D 3);
