//! The host's side of a channel: its type and its length.

mod abandoned;
mod builder;
mod closing;
mod error;
mod items;

pub use builder::{ChannelBuilder, Side};
pub use error::ChannelError;

use super::handle::{Handle, owner};
use crate::atomic::scope::{Reach, System, Wide};
use crate::base::{Element, Result};
use crate::storage::Device;
use crosslane_kernel::sync::protocol::ring;
use std::marker::PhantomData;
use std::sync::Arc;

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
    /// Declared after `handle`, so that it is dropped after it.
    _owners: Arc<abandoned::Owners>,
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
        Ok(match S::REACH {
            // SAFETY: a channel at system scope has a pipe, which the host can access.
            Reach::System => unsafe { anchor.pipe() }.len(),
            _ => ring::len(self.handle.positions()?, anchor.size as u32),
        })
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
        closing::close(&self.handle)
    }
}
