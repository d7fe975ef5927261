//! Arrays in group memory.

use super::{Arena, Member, Slots, engine::Storage};
use crate::sealed::Sealed;
use core::marker::PhantomData;
use core::ops::Index;
use crosslane_abi::LARGE_GROUP_MEMORY;

/// An allocation of group memory. Dropping it frees the memory only if it is the top of the stack.
/// Forgetting it, or dropping it out of order, only leaves the memory in use until the group ends.
pub(crate) struct Lease<'g> {
    arena: &'g Arena,
    pub start: usize,
    pub end: usize,
}

// SAFETY: only `drop` touches the arena, and a lease is not `Send`, so that happens on the group's
// own thread.
unsafe impl Sync for Lease<'_> {}

impl Arena {
    /// An arena of the `LIMIT` bytes that the kernel's descriptor states.
    #[inline(always)]
    pub fn new<const LIMIT: usize>() -> Self {
        const {
            assert!(
                LIMIT <= LARGE_GROUP_MEMORY,
                "no GPU has more than 232,432 bytes of group memory"
            )
        };
        Self { used: Default::default(), limit: LIMIT }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn lease<T, const LEN: usize>(&self) -> Lease<'_> {
        let bytes = const {
            assert!(align_of::<T>() <= 16, "group memory is aligned to 16 bytes");
            assert!(
                size_of::<[T; LEN]>() <= LARGE_GROUP_MEMORY,
                "no GPU has more than 232,432 bytes of group memory"
            );
            size_of::<[T; LEN]>().next_multiple_of(16)
        };
        self.lease_bytes(bytes)
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn lease_bytes(&self, bytes: usize) -> Lease<'_> {
        let (start, end) = (self.used.get(), self.used.get() + bytes);
        let limit = self.limit;
        assert!(
            end <= limit,
            "out of group memory: the group needs at least {end} bytes and has {limit}; ask for more with `#[kernel(group_memory = BYTES)]`"
        );
        self.used.set(end);
        Lease { arena: self, start, end }
    }
}

impl Drop for Lease<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.arena.used.get() == self.end {
            self.arena.used.set(self.start);
        }
    }
}

/// What a [`Local`] or a [`Part`] can be indexed by: only a [`Member`], for that item's own slot.
///
/// Any other element is read through `view`, and the compiler's error says so:
///
/// ```compile_fail,E0277
/// # use crosslane::prelude::*;
/// fn first(group: &mut Group<4>) -> u32 {
///     let tile = group.local(|_| 1);
///     group.broadcast(0, |_| tile[0])
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "cannot index group memory by `{Self}`; inside a phase, write `array.view(item)[index]`",
    label = "only the phase's `Member` indexes group memory directly",
    note = "`array[item]` is the item's own slot, and `array.view(item)` is the whole array"
)]
pub trait SlotIndex<'phase>: Sealed {
    #[doc(hidden)]
    fn member(self) -> Member<'phase>;
}

impl<'phase> SlotIndex<'phase> for Member<'phase> {
    #[inline(always)]
    fn member(self) -> Member<'phase> {
        self
    }
}

/// An array in group memory.
///
/// In any one phase the array is either written slot by slot, as that phase's [`Slots`], or read
/// freely: `array[item]` is the item's own slot, and `array.view(item)` is the whole array.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn reverse(group: &mut Group<4>, x: &[u32], mut out: PerItem<u32>) {
///     let tile = group.local(|item| x[item.global()]);
///     group.phase(&mut out, |item, out| *out = tile.view(item)[3 - item.local()]);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut out = queue.zeroed(4)?;
/// queue.launch(reverse(&queue.upload(&[1, 2, 3, 4])?, &mut out))?;
/// assert_eq!(queue.download(&out)?, [4, 3, 2, 1]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct Local<'g, T, const LEN: usize> {
    storage: Storage<T, LEN>,
    _lease: Lease<'g>,
}

impl<'g, T, const LEN: usize> Local<'g, T, LEN> {
    #[inline(always)]
    pub(super) fn new(storage: Storage<T, LEN>, lease: Lease<'g>) -> Self {
        Self { storage, _lease: lease }
    }

    #[inline(always)]
    pub(crate) fn as_ptr(&self) -> *const [T; LEN] {
        self.storage.get()
    }

    #[inline(always)]
    pub(super) fn as_mut_ptr(&mut self) -> *mut [T; LEN] {
        self.storage.get_mut()
    }

    /// The whole array, as the earlier phases left it.
    #[inline(always)]
    pub fn view(&self, _item: Member<'_>) -> &[T; LEN] {
        // SAFETY: the array was initialised when it was made. A phase that writes it holds
        // `&mut self`, and a barrier separates that phase from this one.
        unsafe { &*self.storage.get() }
    }

    /// Divides the array, so that a phase can write one part while it reads the other.
    ///
    /// # Panics
    /// If `middle` is past the end.
    #[inline(always)]
    #[track_caller]
    pub fn split_at(&mut self, middle: usize) -> (Part<'_, T>, Part<'_, T>) {
        // SAFETY: only this group has the array, and the parts borrow it mutably.
        unsafe { Part::new(self.storage.get_mut().cast(), LEN) }.split_at(middle)
    }
}

impl<'phase, T, const LEN: usize, I: SlotIndex<'phase>> Index<I> for Local<'_, T, LEN> {
    type Output = T;

    #[inline(always)]
    fn index(&self, item: I) -> &T {
        let item = item.member();
        &self.view(item)[item.local]
    }
}

impl<T, const LEN: usize> Sealed for Local<'_, T, LEN> {}

impl<T: 'static, const LEN: usize, const N: usize> Slots<N> for Local<'_, T, LEN> {
    type Mine<'phase> = &'phase mut T;

    #[inline(always)]
    fn count(&self) -> usize {
        LEN
    }

    #[inline(always)]
    unsafe fn slot<'phase>(&mut self, local: usize) -> &'phase mut T {
        // SAFETY: the index is in bounds, and no other item has it.
        unsafe { &mut *self.storage.get_mut().cast::<T>().add(local) }
    }
}

/// Consecutive slots of a [`Local`], or of a buffer that the group has to itself. A part is read
/// and written as a `Local` is.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn add_halves(group: &mut Group<4>, x: &[u32], mut out: PerGroup<u32, 2>) {
///     let mut tile = group.local(|item| x[item.global()]);
///     let (low, high) = tile.split_at(2);
///     group.phase(low, |item, low| *low += high[item]);
///     group.phase(&mut out, |item, out| *out = tile[item]);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut out = queue.zeroed(2)?;
/// queue.launch(add_halves(&queue.upload(&[1, 2, 30, 40])?, &mut out))?;
/// assert_eq!(queue.download(&out)?, [31, 42]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct Part<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: a shared part gives only shared references.
unsafe impl<T: Sync> Sync for Part<'_, T> {}

impl<T> Part<'_, T> {
    /// # Safety
    /// For the part's lifetime, only this group uses the elements, and only through the part.
    #[inline(always)]
    pub(crate) unsafe fn new(start: *mut T, len: usize) -> Self {
        Self { start, len, borrow: PhantomData }
    }

    /// The number of slots.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the part has no slots.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The whole part, as the earlier phases left it.
    #[inline(always)]
    pub fn view(&self, _item: Member<'_>) -> &[T] {
        // SAFETY: only this group uses the elements, and only through this part. A phase that
        // writes them holds it mutably, and a barrier separates that phase from this one.
        unsafe { core::slice::from_raw_parts(self.start, self.len) }
    }

    /// Divides the part again.
    ///
    /// # Panics
    /// If `middle` is past the end.
    #[inline(always)]
    #[track_caller]
    pub fn split_at(self, middle: usize) -> (Self, Self) {
        assert!(middle <= self.len, "cannot split group memory past its end");
        // SAFETY: `middle` is in bounds, the two parts are disjoint, and they replace `self`.
        unsafe {
            (Self::new(self.start, middle), Self::new(self.start.add(middle), self.len - middle))
        }
    }
}

impl<'phase, T, I: SlotIndex<'phase>> Index<I> for Part<'_, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, item: I) -> &T {
        let item = item.member();
        &self.view(item)[item.local]
    }
}

impl<T> Sealed for Part<'_, T> {}

impl<T: 'static, const N: usize> Slots<N> for Part<'_, T> {
    type Mine<'phase> = &'phase mut T;

    #[inline(always)]
    fn count(&self) -> usize {
        self.len
    }

    #[inline(always)]
    unsafe fn slot<'phase>(&mut self, local: usize) -> &'phase mut T {
        // SAFETY: the index is in bounds, and no other item has it.
        unsafe { &mut *self.start.add(local) }
    }
}
