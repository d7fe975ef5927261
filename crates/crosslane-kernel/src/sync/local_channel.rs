//! Channels in group memory.

use super::ChannelRef;
use super::anchor::Word;
use super::protocol::ring::Ring;
use super::raw_channel::RawChannel;
use crate::atomic::scope;
use crate::group::{Group, Local};
use bytemuck::Pod;
use core::cell::UnsafeCell;

/// A channel in group memory, for the items of one group; see [`Group::channel`].
///
/// ```
/// use crosslane::prelude::*;
/// #[kernel]
/// fn count_odd(group: &mut Group<4>, x: &[u32], mut count: PerGroup<usize>) {
///     let channel = group.channel::<u32, 4>();
///     let odd = channel.get();
///     group.phase((), |item, ()| {
///         if x[item.global()] % 2 == 1 {
///             odd.view(item).try_push(x[item.global()]).expect("there is room for all");
///         }
///     });
///     let len = odd.len(group);
///     group.once(&mut count, |_, count| *count = len);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut count = queue.zeroed(1)?;
/// queue.launch(count_odd(&queue.upload(&[1, 2, 3, 5])?, &mut count))?;
/// assert_eq!(queue.download(&count)?, [3]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct LocalChannel<'g, T, const CAPACITY: usize> {
    // Fields drop in this order, the reverse of their allocation, so that all the memory is freed.
    items: Local<'g, UnsafeCell<T>, CAPACITY>,
    stamps: Local<'g, Word<scope::Group>, CAPACITY>,
    ends: Local<'g, Word<scope::Group>, 2>,
}

impl<'g, const N: usize> Group<'g, N> {
    /// Sets up an empty channel in group memory. `CAPACITY` is a power of two, from 2 up, and each
    /// slot takes 8 bytes besides its item.
    ///
    /// # Panics
    /// If the group then holds more than [`MAX_MEMORY`](crate::group::MAX_MEMORY).
    #[inline(always)]
    #[track_caller]
    pub fn channel<T: Pod, const CAPACITY: usize>(&mut self) -> LocalChannel<'g, T, CAPACITY> {
        const {
            let fits = CAPACITY >= 2 && CAPACITY.is_power_of_two();
            assert!(fits, "the capacity of a group's channel is a power of two, from 2 up");
        }
        let (ends, stamps) = (self.repeated(|| Word::new(0)), self.repeated(|| Word::new(0)));
        LocalChannel { items: self.repeated(|| UnsafeCell::new(T::zeroed())), stamps, ends }
    }
}

impl<T: Pod, const CAPACITY: usize> LocalChannel<'_, T, CAPACITY> {
    /// A handle for pushing and popping. It has no call that waits, since nothing outside the group
    /// could end the wait.
    #[inline(always)]
    pub fn get(&self) -> ChannelRef<'_, T, scope::Group> {
        // SAFETY: `channel` initialised the arrays, which stay borrowed and are used only through
        // `RawChannel`s. Each of their operations runs in a phase or after a barrier, and so after
        // that initialisation.
        unsafe {
            let (ends, stamps) = (&*self.ends.as_ptr(), &*self.stamps.as_ptr());
            let ring = Ring { ends: [&ends[0], &ends[1]], stamps, capacity: CAPACITY as u32 };
            ChannelRef(RawChannel::local(ring, UnsafeCell::raw_get(self.items.as_ptr().cast())))
        }
    }
}
