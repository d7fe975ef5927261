//! The memory behind a buffer: allocated from a pool or adopted, and given up when dropped.

use super::pool::Block;
use super::{Device, Keeper, Tracker};
use crate::base::{Memory, Result, bail, refuse_if_forked};
use crate::facade::QuickLock;
use crate::hal::ALIGNMENT;
use crate::timeline::Timeline;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

/// The size of `len` elements in bytes, or an error if that overflows.
pub(crate) fn byte_size<T>(len: usize) -> Result<usize> {
    let Ok(layout) = std::alloc::Layout::array::<T>(len) else {
        bail!(Limit, "the size of {len} elements of {} bytes overflows", size_of::<T>());
    };
    Ok(layout.size())
}

/// The memory of a buffer, and the record of the commands that use it.
pub(crate) struct Storage {
    /// The largest alignment of a type that the elements have been cast to. A buffer that takes this
    /// one's place in a graph needs it too.
    pub cast_alignment: AtomicUsize,
    pub device: Device,
    pub tracker: QuickLock<Tracker>,
    block: Block,
    /// The owner of the memory, if the memory is adopted.
    keeper: Option<Keeper>,
    me: Weak<Self>,
}

impl Storage {
    /// Allocates uninitialised memory for `len` elements. If `lane` is given, the first use must be
    /// a write on that lane, or follow `Tracker::allow_reads`.
    pub fn new<T>(
        device: &Device,
        kind: Memory,
        len: usize,
        lane: Option<&Timeline>,
    ) -> Result<Arc<Self>> {
        refuse_if_forked()?;
        let bytes = byte_size::<T>(len)?;
        if kind == Memory::Unified && !device.info().capabilities.unified_memory {
            bail!(Unsupported, "{} has no unified memory; use `Memory::Pinned`", device.name());
        }
        let is_held = device.caps().has_own_memory && device.is_held();
        let Some((block, earlier)) = device.pool().take(kind, bytes, lane, is_held)? else {
            let (name, total) = (device.name(), device.info().memory);
            let note = if is_held {
                ", and cannot free all that is unused while a kernel waits for the program"
            } else {
                ""
            };
            bail!(
                OutOfMemory,
                "{name} is out of memory: cannot allocate {bytes} bytes (it has {total} in all{note})"
            );
        };
        Ok(Self::with::<T>(device, block, Tracker::new(bytes, earlier), None))
    }

    /// Wraps `len` elements of memory that another library owns.
    pub fn adopt<T>(
        device: &Device,
        (address, kind): (NonNull<u8>, Memory),
        len: usize,
        keeper: Keeper,
    ) -> Arc<Self> {
        let tracker = Tracker::new(len * size_of::<T>(), Default::default());
        Self::with::<T>(device, Block::adopted(address, kind), tracker, Some(keeper))
    }

    fn with<T>(
        device: &Device,
        block: Block,
        tracker: Tracker,
        keeper: Option<Keeper>,
    ) -> Arc<Self> {
        const {
            assert!(size_of::<T>() > 0, "a buffer cannot hold zero-sized elements");
            assert!(align_of::<T>() <= ALIGNMENT, "buffers are aligned to 256 bytes");
        }
        let (device, tracker) = (device.clone(), QuickLock::new(tracker));
        Arc::new_cyclic(|me| Self {
            cast_alignment: AtomicUsize::new(1),
            device,
            tracker,
            block,
            keeper,
            me: me.clone(),
        })
    }

    /// Returns an owning reference, with which a graph keeps its buffers alive.
    pub fn share(&self) -> Arc<Self> {
        self.me.upgrade().expect("a borrowed storage is alive")
    }

    pub fn kind(&self) -> Memory {
        self.block.kind
    }

    pub fn is_host_accessible(&self) -> bool {
        self.kind() != Memory::Device || !self.device.caps().has_own_memory
    }

    /// The first `len` elements.
    #[inline]
    pub fn region<T>(&self, len: usize) -> Region<'_> {
        Region { storage: self, start: 0, bytes: len * size_of::<T>() }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let uses = self.tracker.get_mut().unfinished();
        if let Some(keeper) = self.keeper.take() {
            return keeper.outlast(&uses);
        }
        if let ([last], true) = (&uses[..], self.device.caps().has_windows)
            && let Some(producer) = last.producer()
        {
            producer.note_last_use(last.value, self.block.addresses());
        }
        self.device.pool().give(self.block, uses);
    }
}

/// A range of bytes within a storage.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    pub storage: &'a Storage,
    pub start: usize,
    pub bytes: usize,
}

impl Region<'_> {
    #[inline]
    pub fn address(&self) -> *mut u8 {
        self.storage.block.address.as_ptr().wrapping_add(self.start)
    }

    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.bytes
    }
}
