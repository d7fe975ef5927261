//! Where a primitive lies in memory, as its owner and its kernels agree.
//!
//! Each side has a [`Near`] block in its own memory. The *body* is the protocol's state: in pinned
//! memory at system scope, and otherwise in the device's.

#![allow(missing_docs, clippy::missing_safety_doc)]

use super::protocol::lock::{Bridge, Lock};
use super::protocol::pipe::{Ends, Pipe, Shared};
use super::protocol::ring::Ring;
use super::protocol::tally::Relay;
use super::protocol::{GPU, HOST, Line, Seat, counts};
use crate::atomic::scope::{self, Reach, Scope};
use crate::atomic::{Atomic, Ordering};
pub use crate::report::STOPPED;

pub type Word<S> = Atomic<u64, S>;
/// A word of a [`Near`] block.
pub type NearWord = Word<scope::Device>;

const SIDE: usize = if cfg!(crosslane_device) { GPU } else { HOST };

#[repr(C)]
pub struct Near {
    pub signals: Line<Signals>,
    pub lock: Line<NearWord>,
    pub relays: [Relay<NearWord>; 2],
    pub ends: Ends<NearWord>,
}

/// The host sets a GPU's with a copy. Relaxed: they only end waits.
#[repr(C)]
pub struct Signals {
    pub broken: NearWord,
    /// The owner asks kernels to close a ring.
    pub closing: NearWord,
    /// On the host: odd while a thread may be asleep.
    pub sleepers: NearWord,
    /// A bit that each group in a long wait keeps setting, for a snapshot to read.
    pub waiting: Line<[NearWord; WAITING_WORDS]>,
}

pub const WAITING_WORDS: usize = 32;

impl Signals {
    /// Relaxed: it is only shown.
    #[inline(always)]
    pub fn mark_waiting(&self, group: usize) {
        self.waiting[group / 64 % WAITING_WORDS].fetch_or(1 << (group % 64), Ordering::Relaxed);
    }
}

#[repr(C)]
pub struct PermitsBody<S: Scope> {
    pub permits: counts::Permits<Word<S>>,
    pub bridge: Bridge<Word<S>>,
}

#[repr(C)]
pub struct MutexBody<T, S: Scope> {
    pub bridge: Bridge<Word<S>>,
    pub value: T,
}

/// A primitive, as an argument of a kernel.
///
/// Every `unsafe` method needs it to come from a live primitive of the kind that the method names.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Anchor {
    pub near: *mut Near,
    pub body: *mut u8,
    /// The primitive's one number: participants, capacity, permits, jobs, semaphores or tiles.
    pub size: usize,
    pub flags: usize,
}

// SAFETY: the addresses are followed only by `unsafe` code, and lead to atomics and guarded data.
unsafe impl Send for Anchor {}
// SAFETY: as above.
unsafe impl Sync for Anchor {}

/// # Safety
/// The pointer is one of an anchor's, which lead to GPU memory or to pinned memory.
#[inline(always)]
unsafe fn in_global_memory<T>(pointer: *mut T) -> *mut T {
    #[cfg(crosslane_device)]
    // SAFETY: passed on from the caller.
    return unsafe { crate::arch::global(pointer) };
    #[cfg(not(crosslane_device))]
    pointer
}

impl Anchor {
    pub const NULL: Self =
        Self { near: core::ptr::null_mut(), body: core::ptr::null_mut(), size: 0, flags: 0 };

    /// A host and a GPU share it.
    pub const CROSSES: usize = 1;
    /// The host shows the items that it pushes.
    pub const PREVIEWS: usize = 2;
    /// Shifted by the end of a channel: the holder may use it, and both sides do.
    pub const MAY_USE: usize = 4;
    pub const CONTESTED: usize = 16;
    /// Above this many bits of flags is the length of a turnstile's tiles.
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
        // SAFETY: passed on from the caller.
        unsafe { &*in_global_memory(self.near) }
    }

    /// The address of the body.
    #[inline(always)]
    pub unsafe fn start(&self) -> *mut u8 {
        // SAFETY: passed on from the caller.
        unsafe { in_global_memory(self.body) }
    }

    /// The body, which starts with a `B` that is all atomics.
    #[inline(always)]
    pub unsafe fn body<'a, B>(&self) -> &'a B {
        // SAFETY: passed on from the caller.
        unsafe { &*self.start().cast() }
    }

    #[inline(always)]
    pub unsafe fn lock<'a, S: Scope>(
        &self,
        bridge: &'a Bridge<Word<S>>,
    ) -> Lock<'a, Word<S>, NearWord> {
        let bridge = self.seat::<S>().crosses.then_some((bridge, SIDE));
        // SAFETY: passed on from the caller.
        Lock { local: &unsafe { self.near() }.lock, bridge }
    }

    /// A semaphore's word, each on a line of its own.
    #[inline(always)]
    pub unsafe fn semaphore<'a, S: Scope>(&self, index: usize) -> &'a Word<S> {
        // SAFETY: passed on from the caller, who also keeps `index` within the body.
        unsafe { &*self.start().cast::<Line<Word<S>>>().add(index) }
    }

    /// A channel's slots: a power of two, so that laps survive the wrap of a counter.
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
    /// It is the anchor of a channel of scope `S`.
    #[inline(always)]
    pub unsafe fn items<T, S: Scope>(&self) -> *mut T {
        // SAFETY: passed on from the caller.
        unsafe { self.start() }.wrapping_add(Self::channel_state::<S>(self.size)).cast()
    }

    #[inline(always)]
    pub unsafe fn ring<'a, S: Scope>(&self) -> Ring<'a, Word<S>> {
        // SAFETY: passed on from the caller; the stamps follow the ends.
        unsafe {
            let ends = self.body::<[Line<Word<S>>; 2]>();
            let first = self.start().add(size_of_val(ends)).cast();
            let stamps = core::slice::from_raw_parts(first, Self::slots(self.size));
            Ring { ends: [&ends[0], &ends[1]], stamps, capacity: self.size as u32 }
        }
    }

    #[inline(always)]
    pub unsafe fn pipe<'a>(&self) -> Pipe<'a, Word<scope::System>, NearWord> {
        // SAFETY: passed on from the caller. On the host, scopes do not differ.
        let (shared, mine) = unsafe {
            let shared = self.body::<Shared<Word<scope::System>>>();
            let host = core::ptr::from_ref(&shared.host).cast();
            (shared, if SIDE == GPU { &self.near().ends } else { &*host })
        };
        let is_contested = [self.has(Self::CONTESTED), self.has(Self::CONTESTED << 1)];
        Pipe { shared, mine, side: SIDE, capacity: self.size as u64, is_contested }
    }
}
