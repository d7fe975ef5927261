//! A kernel with its arguments: what calling a `#[kernel]` function gives.

#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod arguments;
pub(crate) mod range;

use crate::base::Sealed;
use crate::program::Kernel;
use arguments::ErasedArguments;
use range::{Division, Range};
use std::marker::PhantomData;

/// The arguments of a [`Launch`].
pub trait Arguments: Sealed {
    #[doc(hidden)]
    fn parts(&mut self) -> ErasedArguments<'_>;
}

/// Marks the type of a kernel that takes a primitive, or of an instance of a generic kernel.
///
/// # Safety
/// Only `#[kernel]` implements it.
pub unsafe trait Listed {
    #[doc(hidden)]
    fn kernel() -> &'static Kernel;
}

/// A kernel with its arguments and range, for [`Queue::launch`](crate::Queue::launch).
#[must_use = "nothing runs until this is given to `Queue::launch`"]
pub struct Launch<'a, A> {
    pub(crate) kernel: &'static Kernel,
    pub(crate) arguments: A,
    pub(crate) range: Range,
    pub(crate) is_cooperative: bool,
    /// The bytes of group memory for the kernel's `GroupMemory`.
    pub(crate) group_memory: u32,
    buffers: PhantomData<&'a ()>,
}

/// Implemented only by [`Launch`], which has its range. A kernel call that still needs a range
/// cannot be launched.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be launched yet",
    label = "the kernel's arguments do not give its range",
    note = "add `.over([n])`, or `.over([width, height])`, for an element kernel, `.groups(n)` for a group kernel, or \
            `.grid(blocks, threads, shared_bytes)` for a CUDA grid"
)]
pub trait HasRange<'a>: Sealed {
    #[doc(hidden)]
    type Arguments: Arguments;

    #[doc(hidden)]
    fn as_launch(&mut self) -> &mut Launch<'a, Self::Arguments>;
}

impl<A> Sealed for Launch<'_, A> {}

#[diagnostic::do_not_recommend]
impl<'a, A: Arguments> HasRange<'a> for Launch<'a, A> {
    type Arguments = A;

    #[inline(always)]
    fn as_launch(&mut self) -> &mut Self {
        self
    }
}

impl<A> Launch<'_, A> {
    /// # Safety
    /// The arguments are those that the kernel's functions unpack.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn new(kernel: &'static Kernel, arguments: A) -> Self {
        Self {
            kernel,
            arguments,
            range: Range::Implied,
            is_cooperative: false,
            group_memory: 0,
            buffers: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn with_range(self, range: Range) -> Self {
        Self { range, ..self }
    }

    /// Gives the launch the range that one of its windows needs.
    ///
    /// # Safety
    /// The kernel's arguments have that window, and it divides it so.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn covering(self, parameter: &str, window: [usize; 3], division: Division) -> Self {
        Self { range: self.range.covering(self.kernel, parameter, window, division), ..self }
    }

    /// Reserves group memory for the kernel's `GroupMemory`.
    ///
    /// # Safety
    /// `bytes` is the size of the one in its arguments.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn reserving(self, bytes: usize) -> Self {
        Self { group_memory: bytes.try_into().unwrap_or(u32::MAX), ..self }
    }

    /// Runs all the groups at once, so that they may wait for each other. More than
    /// [`resident_groups`](crate::Device::resident_groups) are then refused.
    ///
    /// A kernel that takes a grid or a barrier is cooperative without this.
    pub fn cooperative(self) -> Self {
        Self { is_cooperative: true, ..self }
    }
}

macro_rules! incomplete {
    ($($(#[$doc:meta])* $name:ident $(<$d:ident>)? $hint:literal)*) => {$(
        $(#[$doc])*
        #[must_use = $hint]
        pub struct $name<'a, A $(, const $d: usize)?>(Launch<'a, A>);

        impl<A $(, const $d: usize)?> $name<'_, A $(, $d)?> {
            /// # Safety
            /// As for `Launch::new`.
            #[doc(hidden)]
            #[inline]
            pub unsafe fn new(kernel: &'static Kernel, arguments: A) -> Self {
                // SAFETY: passed on from the caller.
                Self(unsafe { Launch::new(kernel, arguments) })
            }
        }
    )*};
}

incomplete! {
    /// A launch of an element kernel whose arguments do not give its range.
    NeedsRange<D> "give it a range with `over`, then launch it"
    /// A launch of a group kernel whose arguments do not give the number of groups.
    NeedsGroups "give it a number of groups with `groups`, then launch it"
    /// A launch of a `#[kernel(gpu)]`.
    NeedsGrid "give it a grid with `grid`, then launch it"
}

impl<'a, A, const D: usize> NeedsRange<'a, A, D> {
    /// Runs one item for each point of `[x]`, `[x, y]` or `[x, y, z]`.
    pub fn over(self, extent: [usize; D]) -> Launch<'a, A> {
        self.0.with_range(Range::over(extent))
    }
}

impl<'a, A> NeedsGroups<'a, A> {
    /// # Safety
    /// As for `Launch::reserving`.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn reserving(self, bytes: usize) -> Self {
        // SAFETY: passed on from the caller.
        Self(unsafe { self.0.reserving(bytes) })
    }

    /// Runs this many groups.
    pub fn groups(self, count: usize) -> Launch<'a, A> {
        self.0.with_range(Range::over([count]))
    }
}

impl<'a, A> NeedsGrid<'a, A> {
    /// Sets the launch's grid, like CUDA's `<<<blocks, threads, shared_bytes>>>`.
    pub fn grid(self, blocks: [u32; 3], threads: [u32; 3], shared_bytes: u32) -> Launch<'a, A> {
        self.0.with_range(Range::Grid { blocks, threads, shared_bytes })
    }
}
