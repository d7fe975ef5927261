//! The algorithms of the primitives: one source for host threads, CPU kernels and GPU kernels.
//!
//! A host and a GPU lose each other's read-modify-writes, so each side applies those only to
//! words in its own memory, and the two agree through loads and stores. Nothing here knows how to wait:
//! a step that has to takes a `pause`, which returns false to give up. All-zero memory is every
//! protocol's initial state, and every counter may wrap.
//!
//! Memory is reached through [`Word`] alone, which is how `tests/loom` runs this code. An ordering
//! has the scope of its word's type.

#![allow(missing_docs, clippy::len_without_is_empty)]

pub mod barrier;
pub mod counts;
pub mod grid;
pub mod lock;
pub mod pipe;
pub mod ring;
pub mod tally;
pub mod turns;

use crate::atomic::{Atomic, Ordering, fence, scope::Scope};
use core::ops::Deref;

/// A 64-bit atomic.
pub trait Word {
    /// How many polls to make for each pause, where even the test for a pause would show.
    const BURST: u32 = if cfg!(crosslane_device) { 4 } else { 1 };

    fn get(&self, order: Ordering) -> u64;

    fn set(&self, value: u64, order: Ordering);

    fn add(&self, value: u64, order: Ordering) -> u64;

    fn replace(&self, value: u64, order: Ordering) -> u64;

    /// Compare and exchange, relaxed on failure.
    fn exchange(&self, current: u64, new: u64, order: Ordering) -> Result<u64, u64>;

    /// A `pause` that never gives up, for a lock that is held over a few instructions.
    #[inline(always)]
    fn relax() -> bool {
        true
    }

    /// A sequentially consistent fence.
    fn fence();

    /// Keeps later loads after an acquiring read-modify-write's store.
    fn fence_after_update() {
        Self::fence();
    }
}

impl<S: Scope> Word for Atomic<u64, S> {
    #[inline(always)]
    fn get(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline(always)]
    fn set(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    #[inline(always)]
    fn add(&self, value: u64, order: Ordering) -> u64 {
        self.fetch_add(value, order)
    }

    #[inline(always)]
    fn replace(&self, value: u64, order: Ordering) -> u64 {
        self.swap(value, order)
    }

    #[inline(always)]
    fn exchange(&self, current: u64, new: u64, order: Ordering) -> Result<u64, u64> {
        self.compare_exchange(current, new, order, Ordering::Relaxed)
    }

    #[inline(always)]
    fn fence() {
        fence::<S>(Ordering::SeqCst);
    }

    /// On x86 the locked instruction is that fence. On a GPU both words are in its own memory,
    /// where the update is complete in the L2 cache before the load is issued.
    #[inline(always)]
    fn fence_after_update() {
        if !cfg!(any(target_arch = "x86_64", crosslane_device)) {
            Self::fence();
        }
    }
}

/// A cache line of its own, so that one side's write-back never carries the other's words.
#[repr(C, align(128))]
#[derive(Default)]
pub struct Line<T>(pub T);

impl<T> Deref for Line<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Host threads and CPU kernels.
pub const HOST: usize = 0;
/// GPU kernels.
pub const GPU: usize = 1;

/// The ends of a channel.
pub const PUSH: usize = 0;
pub const POP: usize = 1;

/// Where a participant stands.
#[derive(Clone, Copy)]
pub struct Seat {
    /// [`HOST`] or [`GPU`].
    pub side: usize,
    /// The other side may take part too.
    pub crosses: bool,
}

/// The right to fill or empty `count` consecutive places of a channel.
#[derive(Clone, Copy)]
pub struct Grant {
    pub first: u64,
    pub count: usize,
}

/// Why a channel took or gave nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// It has no room, and the time to wait for some is over.
    Full,
    /// It has no item, and the time to wait for one is over.
    Empty,
    /// It is closed and, for a pop, empty.
    Closed,
}

impl Refusal {
    /// What `end` says when it has nothing to grant.
    #[inline(always)]
    fn at(end: usize) -> Self {
        if end == PUSH { Self::Full } else { Self::Empty }
    }
}

/// How far the wrapping counter `a` is ahead of `b`.
#[inline(always)]
fn ahead(a: u64, b: u64) -> i64 {
    a.wrapping_sub(b) as i64
}
