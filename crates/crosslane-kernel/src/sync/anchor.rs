//! The layout of a primitive in memory, on which its owner on the host and its kernels agree.
//!
//! A primitive has a *body*, which holds the protocol's state: in pinned host memory at system
//! scope, and otherwise in the device's memory. Each side also has a [`Near`] block in its own
//! memory, for the words that it updates or polls often. A kernel finds both through an [`Anchor`].

#![allow(missing_docs, clippy::missing_safety_doc)]

use super::protocol::lock::{Bridge, Lock};
use super::protocol::pipe::{Ends, Pipe, Shared};
use super::protocol::ring::Ring;
use super::protocol::tally::Relay;
use super::protocol::{GPU, HOST, Line, Seat, counts};
use crate::atomic::scope::{self, Reach, Scope};
use crate::atomic::{Atomic, Ordering};
pub use crate::report::STOPPED;
use core::mem::offset_of;

/// A word of a primitive's body, with the primitive's scope.
pub type Word<S> = Atomic<u64, S>;
/// A word of a [`Near`] block.
pub type NearWord = Word<scope::Device>;

/// The side that this compile is for.
const SIDE: usize = if cfg!(crosslane_device) { GPU } else { HOST };

/// The part of a primitive that each side has in its own memory. Each kind of primitive uses only
/// some of the fields.
#[repr(C)]
pub struct Near {
    pub signals: Line<Signals>,
    /// The first stage of the lock of a mutex or a counting semaphore.
    pub lock: Line<NearWord>,
    /// On a GPU: the relays of the body's tallies.
    pub relays: [Relay<NearWord>; 2],
    /// On a GPU: its state of a system-scope channel.
    pub ends: Ends<NearWord>,
}

/// Flags for a primitive's waiters. The host sets those of a GPU with a copy. Except for
/// `sleepers`, they are Relaxed: they end or describe waits, and publish no data.
#[repr(C)]
pub struct Signals {
    /// Nonzero once the primitive is broken: kernels that use it are to stop.
    pub broken: NearWord,
    /// Nonzero once the owner has closed a device-scope channel. The next claim closes the ring.
    pub closing: NearWord,
    /// On the host: odd while a thread may be asleep; see `backoff_cpu`.
    pub sleepers: NearWord,
    /// A bit for each group, which the group keeps setting during a long wait without a timeout. To
    /// find stuck groups, the runtime clears the bits, and reads them a moment later.
    pub waiting: Line<[NearWord; WAITING_WORDS]>,
}

pub const WAITING_WORDS: usize = 32;

impl Signals {
    /// Sets the group's bit in `waiting`. Relaxed: the bits publish no data.
    #[inline(always)]
    pub fn mark_waiting(&self, group: usize) {
        self.waiting[group / 64 % WAITING_WORDS].fetch_or(1 << (group % 64), Ordering::Relaxed);
    }
}

/// The body of a counting semaphore.
#[repr(C)]
pub struct PermitsBody<S: Scope> {
    pub permits: counts::Permits<Word<S>>,
    pub bridge: Bridge<Word<S>>,
}

/// The body of a mutex.
#[repr(C)]
pub struct MutexBody<T, S: Scope> {
    pub bridge: Bridge<Word<S>>,
    pub value: T,
}

/// The addresses and parameters of a primitive, as they appear in a launch's arguments.
///
/// # Safety
/// Every `unsafe` method requires that the anchor is that of a primitive of the kind and scope that
/// the method names, and that the primitive outlives the result.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Anchor {
    pub near: *mut Near,
    pub body: *mut u8,
    /// Depending on the kind: its participants, capacity, initial permits, initial jobs, semaphores
    /// or tiles.
    pub size: usize,
    /// A set of the constants below.
    pub flags: usize,
}

const _: () = {
    let [near, body] = crosslane_abi::ANCHOR_ADDRESSES;
    assert!(offset_of!(Anchor, near) == near && offset_of!(Anchor, body) == body);
};

// SAFETY: only `unsafe` code dereferences the addresses, and they lead to atomics and to data that
// those atomics guard.
unsafe impl Send for Anchor {}
// SAFETY: as for `Send`; a shared anchor gives nothing that a copy of it does not.
unsafe impl Sync for Anchor {}

/// # Safety
/// `pointer` is an anchor's `near` or `body`, and so leads to GPU memory or to pinned memory.
#[inline(always)]
unsafe fn in_global_memory<T>(pointer: *mut T) -> *mut T {
    #[cfg(crosslane_device)]
    // SAFETY: the caller guarantees that the anchor is that of a live primitive of this kind.
    return unsafe { crate::arch::anchored(pointer.cast()).cast() };
    #[cfg(not(crosslane_device))]
    pointer
}

impl Anchor {
    pub const NULL: Self =
        Self { near: core::ptr::null_mut(), body: core::ptr::null_mut(), size: 0, flags: 0 };

    /// A host and a GPU share the primitive.
    pub const CROSSES: usize = 1;
    /// The host writes a preview of each push, for consumers on the GPU.
    pub const PREVIEWS: usize = 2;
    /// Shifted left by a channel's end: this anchor's holder may use that end.
    pub const MAY_USE: usize = 4;
    /// Shifted left by a channel's end: both sides use that end.
    pub const CONTESTED: usize = 16;
    /// For a turnstile, `flags >> EXTRA` is the length of a tile.
    pub const EXTRA: u32 = 8;

    #[inline(always)]
    pub fn has(&self, flag: usize) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub fn seat<S: Scope>(&self) -> Seat {
        Seat { side: SIDE, crosses: S::REACH == Reach::System && self.has(Self::CROSSES) }
    }

    #[inline(always)]
    pub unsafe fn near<'a>(&self) -> &'a Near {
        // SAFETY: the caller guarantees that the anchor is that of a live primitive of this kind.
        unsafe { &*in_global_memory(self.near) }
    }

    /// The address of the body.
    #[inline(always)]
    pub unsafe fn start(&self) -> *mut u8 {
        // SAFETY: the caller guarantees that the anchor is that of a live primitive of this kind.
        unsafe { in_global_memory(self.body) }
    }

    /// The start of the body as a `B`, which has to consist of atomics.
    #[inline(always)]
    pub unsafe fn body<'a, B>(&self) -> &'a B {
        // SAFETY: the caller guarantees that the anchor is that of a live primitive of this kind.
        unsafe { &*self.start().cast() }
    }

    /// This side's view of the lock whose second stage is `bridge`.
    #[inline(always)]
    pub unsafe fn lock<'a, S: Scope>(
        &self,
        bridge: &'a Bridge<Word<S>>,
    ) -> Lock<'a, Word<S>, NearWord> {
        let bridge = self.seat::<S>().crosses.then_some((bridge, SIDE));
        // SAFETY: the caller guarantees that the anchor is that of a live primitive of this kind.
        Lock { local: &unsafe { self.near() }.lock, bridge }
    }

    /// The word of the semaphore `index`, which has to be within the body. Each has a cache line.
    #[inline(always)]
    pub unsafe fn semaphore<'a, S: Scope>(&self, index: usize) -> &'a Word<S> {
        // SAFETY: the caller guarantees a live body of semaphores that has this index.
        unsafe { &*self.start().cast::<Line<Word<S>>>().add(index) }
    }

    /// The number of slots for a capacity: a power of two, at least 2, so that a ticket keeps its
    /// slot when its counter wraps.
    #[inline(always)]
    pub fn slots(capacity: usize) -> usize {
        2 << (capacity.max(2) - 1).ilog2()
    }

    /// The bytes of a channel's body before its items.
    #[inline(always)]
    pub fn channel_state<S: Scope>(capacity: usize) -> usize {
        let bytes = match S::REACH {
            Reach::System => size_of::<Shared<Word<S>>>(),
            _ => size_of::<[Line<Word<S>>; 2]>() + Self::slots(capacity) * size_of::<u64>(),
        };
        bytes.next_multiple_of(256)
    }

    /// # Safety
    /// This is the anchor of a live channel of scope `S`.
    #[inline(always)]
    pub unsafe fn items<T, S: Scope>(&self) -> *mut T {
        // SAFETY: the caller guarantees that the anchor is that of a live primitive of this kind.
        unsafe { self.start() }.wrapping_add(Self::channel_state::<S>(self.size)).cast()
    }

    #[inline(always)]
    pub unsafe fn ring<'a, S: Scope>(&self) -> Ring<'a, Word<S>> {
        // SAFETY: the caller guarantees a live device-scope channel. Its body is the two ends and
        // then a stamp for each slot, as `channel_state` counts them.
        unsafe {
            let ends = self.body::<[Line<Word<S>>; 2]>();
            let first = self.start().add(size_of_val(ends)).cast();
            let stamps = core::slice::from_raw_parts(first, Self::slots(self.size));
            Ring { ends: [&ends[0], &ends[1]], stamps, capacity: self.size as u32 }
        }
    }

    #[inline(always)]
    pub unsafe fn pipe<'a>(&self) -> Pipe<'a, Word<scope::System>, NearWord> {
        // SAFETY: the caller guarantees a live system-scope channel, whose body starts with
        // `Shared`. The cast changes only the atomics' scope, which makes no difference on the
        // host.
        let (shared, mine) = unsafe {
            let shared = self.body::<Shared<Word<scope::System>>>();
            let host = core::ptr::from_ref(&shared.host).cast();
            (shared, if SIDE == GPU { &self.near().ends } else { &*host })
        };
        let is_contested = [self.has(Self::CONTESTED), self.has(Self::CONTESTED << 1)];
        Pipe { shared, mine, side: SIDE, capacity: self.size as u64, is_contested }
    }
}
