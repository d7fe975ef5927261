//! Arrays in group memory whose length is not the group's size, and the phase that writes them.

use super::engine::Reserve;
use super::{Group, Local, Member, Part, Slots};
use bytemuck::Pod;
use core::marker::PhantomData;

/// A kernel parameter: room in group memory for as many `T`s as the launch says.
///
/// The launch takes a `usize`. [`Group::array_in`] fills the room.
///
/// ```
/// use crosslane::prelude::*;
///
/// #[kernel]
/// fn reverse_rows(group: &mut Group<64>, room: GroupMemory<u32>, mut row: PerRow<u32>) {
///     let mut copy = group.array_in(room, |_, _| 0);
///     group.sweep((&mut copy, &mut row), |_, _, (copy, value)| *copy = *value);
///     group.sweep(row, |item, x, value| *value = copy.view(item)[copy.len() - 1 - x]);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut rows = queue.upload(&[1, 2, 3, 4, 5, 6])?;
/// queue.launch(reverse_rows(3, rows.shaped_mut([3, 2])?))?;
/// assert_eq!(queue.download(&rows)?, [3, 2, 1, 6, 5, 4]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct GroupMemory<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T: Pod> GroupMemory<'a, T> {
    /// # Safety
    /// The launch has reserved room for `len` elements, and the group makes only this `GroupMemory`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(reserve: &'a mut Reserve<T>, len: usize) -> Self {
        const { assert!(align_of::<T>() <= 16, "group memory is aligned to 16 bytes") };
        Self { start: reserve.start(len), len, borrow: PhantomData }
    }
}

impl<'g, const N: usize> Group<'g, N> {
    /// Runs a phase that writes any number of slots. Item `i` gets the slots `i`, `i + N` and so on,
    /// one in each call of `body`, with the slot's index.
    #[inline(always)]
    pub fn sweep<S: Slots<N>>(
        &mut self,
        mut slots: S,
        body: impl for<'p> Fn(Member<'p>, usize, S::Mine<'p>) + Sync,
    ) {
        self.deal(
            if self.has_lost_access() { 0 } else { slots.count() },
            #[inline(always)]
            |member, index| {
                // SAFETY: `deal` passes each index below `count` once, to the item `index % N`.
                // `body` is generic over the phase's lifetime, so it cannot keep the slot.
                body(member, index, unsafe { slots.slot(index) });
            },
        );
    }

    /// Runs a phase that fills a new array of `LEN` slots in group memory, as [`sweep`](Self::sweep)
    /// deals them out.
    ///
    /// # Panics
    /// If the group then holds more group memory than its kernel may.
    #[inline(always)]
    #[track_caller]
    pub fn array<T: Pod + Sync, const LEN: usize>(
        &mut self,
        value: impl Fn(Member<'_>, usize) -> T + Sync,
    ) -> Local<'g, T, LEN> {
        // SAFETY: any bits are a valid `T`, and `write_all` initialises every slot.
        unsafe {
            let mut array = self.blank::<T, LEN>();
            self.write_all(array.as_mut_ptr().cast(), LEN, &value);
            array
        }
    }

    /// Like [`array`](Self::array), for the room that the launch has reserved.
    #[inline(always)]
    pub fn array_in<'a, T: Pod + Sync>(
        &mut self,
        room: GroupMemory<'a, T>,
        value: impl Fn(Member<'_>, usize) -> T + Sync,
    ) -> Part<'a, T> {
        // SAFETY: only this group has the room, which the part takes over once it is initialised.
        unsafe {
            self.write_all(room.start, room.len, &value);
            Part::new(room.start, room.len)
        }
    }

    /// # Safety
    /// `start` points to `len` slots that only this group uses, and to which nothing refers.
    #[inline(always)]
    unsafe fn write_all<T>(
        &mut self,
        start: *mut T,
        len: usize,
        value: &impl Fn(Member<'_>, usize) -> T,
    ) {
        self.deal(
            len,
            #[inline(always)]
            // SAFETY: `deal` passes each index below `len` to one item.
            |member, index| unsafe { start.add(index).write((*value)(member, index)) },
        );
    }

    /// A new array in group memory. A barrier follows the memory's last use at the next phase.
    ///
    /// # Safety
    /// Zeros are a valid `T`, and the next phase initialises the array.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn blank<T, const LEN: usize>(&mut self) -> Local<'g, T, LEN> {
        let lease = self.arena.lease::<T, LEN>();
        // SAFETY: passed on from the caller.
        Local::new(unsafe { super::engine::Storage::blank(&lease) }, lease)
    }
}
