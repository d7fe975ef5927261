//! The algorithms of the primitives: one source for host threads, CPU kernels and GPU kernels.
//!
//! A primitive has two *sides*: [`HOST`], which is host threads and CPU kernels, and [`GPU`]. Every
//! protocol here follows these rules:
//!
//! 1. No word gets read-modify-writes from one side and writes from the other, because over PCIe
//!    such updates are lost. The sides communicate through loads and stores of words with one
//!    writer.
//! 2. A protocol never sleeps and never wakes a thread. A step that has to wait polls memory, and
//!    calls the caller's `pause` between polls; `pause` returns false to give up. The polled
//!    condition stays in memory, so there is no wake-up to lose. `backoff_cpu` explains why a host
//!    thread that sleeps inside `pause` polls again.
//! 3. All-zero memory is the initial state, and every counter may wrap.
//! 4. Memory is reached through [`Word`] alone, which is how `tests/loom` runs this code.
//!
//! An ordering has the scope of its word's type. A word of type `W` has the primitive's scope,
//! which is system scope if both sides use it. A word of type `L` is local to one side, and has
//! device scope.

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

/// A 64-bit atomic: an [`Atomic`] in a program, and loom's atomic in the tests.
pub trait Word {
    /// The polls that the grid barrier makes between two calls of `pause`. On a GPU even the call's
    /// own test would lengthen a short wait.
    const BURST: u32 = if cfg!(crosslane_device) { 4 } else { 1 };

    fn get(&self, order: Ordering) -> u64;

    fn set(&self, value: u64, order: Ordering);

    fn add(&self, value: u64, order: Ordering) -> u64;

    fn replace(&self, value: u64, order: Ordering) -> u64;

    /// Compare and exchange, relaxed on failure.
    fn exchange(&self, current: u64, new: u64, order: Ordering) -> Result<u64, u64>;

    /// A `pause` that never gives up, for waiting on a thread that itself waits for nothing.
    #[inline(always)]
    fn relax() -> bool {
        true
    }

    /// A sequentially consistent fence.
    fn fence();

    /// A store-load fence for use straight after an acquiring read-modify-write: later loads take
    /// effect after that update's store.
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

    /// No instruction is needed on x86, where a locked update is a full fence. On a GPU the updated
    /// word and the word loaded next are both in GPU memory, and the update completes in the L2
    /// cache before the load is issued.
    #[inline(always)]
    fn fence_after_update() {
        if !cfg!(any(target_arch = "x86_64", crosslane_device)) {
            Self::fence();
        }
    }
}

/// Pads a value to a cache line, so that one side's write-back never carries the other's words.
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

/// The producers' end of a channel, as an index into arrays with an entry for each end.
pub const PUSH: usize = 0;
/// The consumers' end of a channel.
pub const POP: usize = 1;

/// A participant's side, and whether it shares the primitive with the other side.
#[derive(Clone, Copy)]
pub struct Seat {
    /// [`HOST`] or [`GPU`].
    pub side: usize,
    /// True if a host and a GPU both use the primitive.
    pub crosses: bool,
}

/// The exclusive right to fill or empty `count` consecutive slots of a channel.
#[derive(Clone, Copy)]
pub struct Grant {
    /// The first slot's ticket: the number of its item in the sequence of all the channel's items.
    pub first: u64,
    pub count: usize,
}

/// Why a channel took or gave nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// The channel has no room, and the time to wait for some is over.
    Full,
    /// The channel has no item, and the time to wait for one is over.
    Empty,
    /// The channel is closed and, for a pop, empty.
    Closed,
}

impl Refusal {
    /// The refusal when `end` has no slot to grant: `Full` for a push, and `Empty` for a pop.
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
