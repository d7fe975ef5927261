//! The host's side of a channel: its type, its length, and closing it.

mod builder;
mod error;
mod items;

pub use builder::{ChannelBuilder, Side};
pub use error::ChannelError;

use super::handle::{Handle, owner};
use crate::atomic::Ordering::{Acquire, Relaxed};
use crate::atomic::scope::{Reach, System, Wide};
use crate::base::{Element, Result};
use crate::storage::Device;
use crosslane_kernel::sync::anchor::{Near, NearWord, Signals};
use crosslane_kernel::sync::protocol::pipe::{End, Ends};
use crosslane_kernel::sync::protocol::{Line, PUSH, ring};
use std::marker::PhantomData;
use std::mem::offset_of;

/// A bounded queue with any number of producers and consumers. A kernel takes it as a
/// [`ChannelRef`](crate::sync::ChannelRef).
///
/// No item is lost or doubled, and each producer's items leave in order. What a producer wrote
/// before a push is visible after the pop of that item. At system scope the items are in pinned
/// memory, and at device scope in the device's own.
///
/// ```
/// use crosslane::sync::{Channel, ChannelError};
///
/// let mut channel = Channel::new(&crosslane::Device::open("auto")?, 4)?;
/// channel.push_batch(&[1_u32, 2])?;
/// channel.close()?;
/// assert_eq!((channel.pop()?, channel.pop()?), (1, 2));
/// assert!(matches!(channel.pop(), Err(ChannelError::Closed)));
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone)]
pub struct Channel<T: Element, S: Wide = System> {
    handle: Handle,
    /// For each end, how closely this thread follows the other.
    pace: [items::Pace; 2],
    types: PhantomData<(T, S)>,
}

owner!(Channel[T: Element, S: Wide][T, S]);

impl<T: Element, S: Wide> Channel<T, S> {
    /// An empty channel that holds `capacity` items, which anyone in its scope may push and pop.
    ///
    /// # Errors
    /// As for [`ChannelBuilder::build`].
    #[track_caller]
    pub fn new(device: &Device, capacity: usize) -> Result<Self> {
        Self::make(device, capacity, [Side::Both; 2])
    }

    /// The most items that the channel can hold.
    pub fn capacity(&self) -> usize {
        self.handle.anchor.size
    }

    /// How many items the channel holds now. If it is in a GPU's own memory, finding out takes a
    /// copy, which may fail.
    pub fn len(&self) -> Result<usize> {
        let anchor = &self.handle.anchor;
        // SAFETY: the body is that of the scope's protocol, and is dereferenced only if the host
        // can access it.
        unsafe {
            if S::REACH == Reach::System {
                return Ok(anchor.pipe().len());
            } else if self.handle.is_in_reach() {
                return Ok(anchor.ring::<S>().len());
            }
            let mut ends = [[0_u64; size_of::<Line<u64>>() / 8]; 2];
            self.handle.read_body(0, bytemuck::bytes_of_mut(&mut ends))?;
            Ok(ring::len(ends.map(|line| line[0]), anchor.size as u32))
        }
    }

    /// Whether the channel holds no items.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// Whether the channel has no room for another item.
    pub fn is_full(&self) -> Result<bool> {
        Ok(self.len()? == self.capacity())
    }

    /// Refuses all later pushes. The items already in the channel can still be popped.
    #[track_caller]
    pub fn close(&self) -> Result<()> {
        let handle = &self.handle;
        handle.check()?;
        if S::REACH != Reach::System {
            // Relaxed, with no partner: the flag publishes no data, since a kernel that sees it
            // closes the ring itself.
            handle.signals().closing.store(1, Relaxed);
            handle.wake();
            return handle.signal_gpu(offset_of!(Near, signals) + offset_of!(Signals, closing));
        }
        let (mut waiter, mut copied) = (handle.waiter(None), Ok(()));
        let stop_gpu = || {
            copied = self.stop_gpu_producers();
            copied.is_ok()
        };
        // SAFETY: a channel at system scope has a pipe.
        let is_closed = unsafe { handle.anchor.pipe() }.close(|| waiter.contend(), stop_gpu);
        handle.wake();
        copied.and_then(|()| if is_closed { Ok(()) } else { waiter.give_up() })
    }

    /// Tells a GPU's producers that the channel is closing, and waits until their last push is
    /// visible. Each copy to or from the GPU starts after the one before has ended, which acts as a
    /// fence between setting `closing` and reading the producers' lock.
    #[track_caller]
    fn stop_gpu_producers(&self) -> Result<()> {
        let (handle, ends) = (&self.handle, offset_of!(Near, ends));
        let producers =
            ends + offset_of!(Ends<NearWord>, ends) + PUSH * size_of::<Line<End<NearWord>>>();
        handle.signal_gpu(ends + offset_of!(Ends<NearWord>, closing))?;
        while handle.gpu_word(producers + offset_of!(End<NearWord>, lock))? != 0
            && handle.gpu_word(ends + offset_of!(Ends<NearWord>, stopped))? == 0
        {
            handle.check()?;
        }
        // The producers' lock has device scope, so their last count may not have reached the host.
        let last = handle.gpu_word(producers + offset_of!(End<NearWord>, position))?;
        // SAFETY: a channel at system scope has a pipe.
        let count = &unsafe { handle.anchor.pipe() }.shared.counts[PUSH].items;
        // Acquire pairs with the Release in the kernel's commit, at system scope.
        handle.until(None, |_| count.load(Acquire).wrapping_sub(last) as i64 >= 0)
    }
}
