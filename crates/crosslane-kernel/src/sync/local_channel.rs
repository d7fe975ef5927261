use super::ChannelRef;
use super::anchor::Word;
use super::protocol::ring::Ring;
use super::raw_channel::RawChannel;
use crate::atomic::scope;
use crate::group::{Group, Local};
use bytemuck::Pod;
use core::cell::UnsafeCell;

/// A channel in group memory, for the items of one group; see [`Group::channel`].
pub struct LocalChannel<'g, T, const CAPACITY: usize> {
    // In the order in which group memory is given back.
    items: Local<'g, UnsafeCell<T>, CAPACITY>,
    stamps: Local<'g, Word<scope::Group>, CAPACITY>,
    ends: Local<'g, Word<scope::Group>, 2>,
}

impl<'g, const N: usize> Group<'g, N> {
    /// Sets up an empty channel in group memory. `CAPACITY` is a power of two, from 2 up, and
    /// each place takes 8 bytes beside its item.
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
        let (ends, stamps) = (self.array(|| Word::new(0)), self.array(|| Word::new(0)));
        LocalChannel { items: self.array(|| UnsafeCell::new(T::zeroed())), stamps, ends }
    }
}

impl<T: Pod, const CAPACITY: usize> LocalChannel<'_, T, CAPACITY> {
    /// The channel, to use. Nobody else could end a wait, so it has no call that waits.
    #[inline(always)]
    pub fn get(&self) -> ChannelRef<'_, T, scope::Group> {
        // SAFETY: the arrays are filled, and are only used through routes, whose every operation
        // is in a phase or follows a barrier.
        unsafe {
            let (ends, stamps) = (&*self.ends.as_ptr(), &*self.stamps.as_ptr());
            let ring = Ring { ends: [&ends[0], &ends[1]], stamps, capacity: CAPACITY as u32 };
            ChannelRef(RawChannel::local(ring, UnsafeCell::raw_get(self.items.as_ptr().cast())))
        }
    }
}
