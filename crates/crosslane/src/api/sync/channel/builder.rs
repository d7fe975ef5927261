//! Builds a channel, and lays out its memory according to who uses each end.

use super::Channel;
use super::abandoned::Owners;
use crate::atomic::scope::{System, Wide};
use crate::base::{Element, Result, bail};
use crate::hal::ALIGNMENT;
use crate::primitive::{Protocol, Spec};
use crate::storage::{Device, byte_size};
use crate::sync::handle::Handle;
use crosslane_kernel::sync::anchor::Anchor;
use crosslane_kernel::sync::protocol::ring::MAX_CAPACITY;
use crosslane_kernel::sync::protocol::{POP, PUSH};
use std::marker::PhantomData;
use std::sync::Arc;

/// Who uses one end of a [`Channel`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Side {
    /// Host threads, and the kernels of CPU devices other than the channel's.
    Host,
    /// The kernels of the channel's device.
    Device,
    /// Host threads, and the kernels of both `Host` and `Device`.
    #[default]
    Both,
}

/// Says who uses each end of a channel; see [`Channel::builder`].
#[must_use = "call `build` to get the channel"]
pub struct ChannelBuilder<T> {
    device: Device,
    capacity: usize,
    sides: [Side; 2],
    item: PhantomData<T>,
}

impl<T: Element> Channel<T, System> {
    /// Starts building a channel whose ends can each be restricted to one [`Side`].
    ///
    /// A host and a GPU that share an end have to agree on every call, across the bus. An end that
    /// only one side uses avoids that cost.
    pub fn builder(device: &Device, capacity: usize) -> ChannelBuilder<T> {
        ChannelBuilder {
            device: device.clone(),
            capacity,
            sides: Default::default(),
            item: PhantomData,
        }
    }
}

impl<T: Element> ChannelBuilder<T> {
    /// Lets only `side` push.
    pub fn producers(mut self, side: Side) -> Self {
        self.sides[PUSH] = side;
        self
    }

    /// Lets only `side` pop.
    pub fn consumers(mut self, side: Side) -> Self {
        self.sides[POP] = side;
        self
    }

    /// Makes the channel.
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) for a capacity of zero, and
    /// [`Limit`](crate::ErrorKind::Limit) for one above 2²⁸.
    #[track_caller]
    pub fn build(self) -> Result<Channel<T>> {
        Channel::make(&self.device, self.capacity, self.sides)
    }
}

impl<T: Element, S: Wide> Channel<T, S> {
    #[track_caller]
    pub(super) fn make(device: &Device, capacity: usize, sides: [Side; 2]) -> Result<Self> {
        const {
            assert!(size_of::<T>() > 0, "a channel cannot hold zero-sized items");
            assert!(align_of::<T>() <= ALIGNMENT, "a channel's items are aligned to 256 bytes");
        }
        if capacity == 0 {
            bail!(Usage, "a channel needs room for at least one item");
        } else if capacity > MAX_CAPACITY {
            bail!(Limit, "a channel holds at most {MAX_CAPACITY} items, not {capacity}");
        }
        let is_gpu = device.caps().has_own_memory;
        let flags = [Side::Device, Side::Host].map(|holder| {
            let at = |end: usize| {
                let may_use = sides[end] == holder || sides[end] == Side::Both;
                let is_contested = is_gpu && sides[end] == Side::Both;
                (Anchor::MAY_USE * usize::from(may_use)) << end
                    | (Anchor::CONTESTED * usize::from(is_contested)) << end
            };
            let previews = is_gpu && sides[PUSH] == Side::Host && sides[POP] != Side::Host;
            at(PUSH) | at(POP) | (Anchor::PREVIEWS * usize::from(previews))
        });
        let zeroed = Anchor::channel_state::<S>(capacity);
        let bytes = zeroed + byte_size::<T>(Anchor::slots(capacity))?;
        let spec =
            Spec { bytes, zeroed, flags, ..Spec::of::<()>("channel", Protocol::Channel, capacity) };
        let handle = Handle::new::<S>(device, spec)?;
        let _owners = Arc::new(Owners(Arc::downgrade(&handle.state)));
        Ok(Self { handle, pace: Default::default(), _owners, types: PhantomData })
    }
}
