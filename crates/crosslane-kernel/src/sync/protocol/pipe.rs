//! A bounded channel between a host and a GPU, or among host threads: the protocol at system scope.
//!
//! Each end has a [`Lock`], which reduces the channel to a ring buffer with one producer and one
//! consumer. [`Pipe::claim`] takes the lock and grants slots, the caller fills or empties them, and
//! [`Pipe::commit`] publishes the end's new count of items and unlocks. The slots from the pop
//! count up to the push count are the consumers', and the rest are the producers'. Item `t` has the
//! slot `t % slots`, so a count's upper bits are its lap.
//!
//! | Words | Written by |
//! |---|---|
//! | an end's `position` and `limit` in [`Ends`] | the holder of that end's lock, on that side |
//! | an end's [`Count`] | the holder of that end's lock, on either side |
//! | `closing`, `closed` | whoever closes the channel |
//! | `stopped` | a producer that holds the lock |
//!
//! A GPU keeps its [`Ends`] in its own memory, because a read across the bus takes ten times as
//! long. For the same reason each side caches in `limit` how far it may go, and a small item also
//! travels beside the count, as a [`Preview`].
//!
//! # Closing
//!
//! 1. *Open*: pushes and pops are granted.
//! 2. *Closing*: the closer has set `closing`, and waits until the producers' lock is free or
//!    `stopped` is set. The closer stores the flag and then reads the lock; a producer takes the
//!    lock and then reads the flag. Each has a fence in between, so a push is either refused or
//!    waited for.
//! 3. *Closed*: the push count is final. A pop that reads `closed`, and then finds no item, is
//!    refused as closed. So no item is left behind.
//!
//! A refused claim holds nothing. A claim reads the other end's count afresh before it finds the
//! channel full or empty, and counts only rise, so a caller that retries cannot miss an item or a
//! free slot.

use super::lock::{Bridge, Lock};
use super::{GPU, Grant, HOST, Line, POP, PUSH, Refusal, Word, ahead};
use crate::atomic::Ordering::{Acquire, Relaxed, Release};
use bytemuck::Pod;

/// The state that one side keeps in its own memory.
#[repr(C)]
#[derive(Default)]
pub struct Ends<W> {
    pub ends: [Line<End<W>>; 2],
    /// Set when the channel starts to close: this side's producers are to stop.
    pub closing: Line<W>,
    /// Set by a producer that has seen `closing` while it held the lock, so no push is under way or
    /// can follow. Without this flag, many refused producers could keep the closer from ever
    /// finding the lock free. Release pairs with the Acquire in `has_stopped`.
    pub stopped: Line<W>,
}

impl<W: Word> Ends<W> {
    /// Whether this side's last push is over. The caller has set `closing` and then made a fence.
    /// The Acquire of the lock pairs with its Release in `commit`.
    #[inline(always)]
    pub fn has_stopped(&self) -> bool {
        self.ends[PUSH].lock.get(Acquire) == 0 || self.stopped.get(Acquire) != 0
    }
}

/// One end's state on one side. `position` and `limit` are Relaxed, since the lock orders them.
#[repr(C)]
#[derive(Default)]
pub struct End<W> {
    pub lock: W,
    /// The end's count after this side's last commit.
    pub position: W,
    /// The count up to which this end may go, as of its last read of the other end's count.
    pub limit: W,
}

/// The state in pinned host memory, which both sides can reach.
#[repr(C)]
#[derive(Default)]
pub struct Shared<W> {
    /// The host's own state. A GPU only reads it, when it closes the channel.
    pub host: Ends<W>,
    pub counts: [Line<Count<W>>; 2],
    /// The second stage of each end's lock, for an end that both sides use.
    pub bridges: [Bridge<W>; 2],
    /// Set by a GPU that closes the channel. The host treats it like its own `closing`.
    pub closing: Line<W>,
    /// Indexed by the closer's side: set once the producers of both sides have stopped.
    pub closed: [Line<W>; 2],
}

/// What one end publishes to the other.
#[repr(C)]
#[derive(Default)]
pub struct Count<W> {
    /// How many items have passed this end. The Release in `commit` pairs, at system scope, with
    /// the other end's Acquire in `claim`.
    pub items: W,
    /// The first item of the latest push. Each word has four of the item's bytes, and above them
    /// the low 32 bits of its ticket plus one. Relaxed: a word with the right ticket has the right
    /// bytes. Each word has a cache line to itself, since a GPU's reads of one line of host memory
    /// are served one at a time.
    preview: [Line<W>; PREVIEW],
}

/// The words in a preview. An item of more than four times as many bytes has none.
const PREVIEW: usize = 7;

/// A copy of the preview words. A GPU reads them together with the push count, which saves it a
/// second read across the bus for the item.
#[derive(Clone, Copy, Default)]
pub struct Preview([u64; PREVIEW]);

impl Preview {
    /// The item with this `ticket`, if every word that it needs is that item's.
    #[inline(always)]
    pub fn item<T: Pod>(&self, ticket: u64) -> Option<T> {
        let (mut bytes, mut is_whole) = ([0_u32; PREVIEW], size_of::<T>() <= 4 * PREVIEW);
        for (i, &word) in self.0.iter().enumerate() {
            is_whole &=
                4 * i >= size_of::<T>() || (word >> 32) as u32 == ticket.wrapping_add(1) as u32;
            bytes[i] = (word as u32).to_le();
        }
        // SAFETY: `is_whole` implies that a `T` fits in `bytes`, and any bytes are a valid `Pod`.
        is_whole.then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
    }
}

/// One side's view of a pipe.
pub struct Pipe<'a, W, L> {
    pub shared: &'a Shared<W>,
    pub mine: &'a Ends<L>,
    pub side: usize,
    pub capacity: u64,
    /// For each end, whether the other side uses it too.
    pub is_contested: [bool; 2],
}

impl<W: Word, L: Word> Pipe<'_, W, L> {
    #[inline(always)]
    fn lock(&self, end: usize) -> Lock<'_, W, L> {
        let bridge = self.is_contested[end].then_some((&self.shared.bridges[end], self.side));
        Lock { local: &self.mine.ends[end].lock, bridge }
    }

    /// Claims from one to `wanted` slots at `end`. On success the caller holds the end's lock until
    /// [`Self::commit`]. `pause` is for the wait for that lock. `before_refresh` is called just
    /// before the other end's count is read, if it is.
    #[inline(always)]
    pub fn claim(
        &self,
        (end, wanted): (usize, usize),
        pause: impl FnMut() -> bool,
        mut before_refresh: impl FnMut(),
    ) -> Result<Grant, Refusal> {
        let (lock, mine) = (self.lock(end), &self.mine.ends[end]);
        if !lock.take(pause) {
            return Err(Refusal::at(end));
        }
        // Pairs with the fence in `close`: either this thread sees `closing`, or the closer sees
        // that the lock is taken.
        L::fence_after_update();
        let (is_closing, limit) = (self.is_closing(), mine.limit.get(Relaxed));
        // If the other side uses this end too, `position` may be out of date. Relaxed: the lock
        // orders the count.
        let first = match self.is_contested[end] {
            true => self.shared.counts[end].items.get(Relaxed),
            false => mine.position.get(Relaxed),
        };
        let mut left = ahead(limit, first);
        let is_over = is_closing && (end == PUSH || self.is_closed());
        if end == PUSH && is_over {
            self.mine.stopped.set(1, Release);
            left = 0;
        } else if left < wanted as i64 {
            before_refresh();
            let theirs = self.shared.counts[1 - end].items.get(Acquire);
            let limit = theirs.wrapping_add(if end == PUSH { self.capacity } else { 0 });
            mine.limit.set(limit, Relaxed);
            left = ahead(limit, first);
        }
        if left > 0 {
            return Ok(Grant { first, count: wanted.min(left as usize) });
        }
        lock.release_unchanged();
        Err(if is_over { Refusal::Closed } else { Refusal::at(end) })
    }

    /// Publishes that the granted slots have been filled or emptied, and unlocks the end.
    #[inline(always)]
    pub fn commit(&self, end: usize, grant: Grant) {
        let position = grant.first.wrapping_add(grant.count as u64);
        self.mine.ends[end].position.set(position, Relaxed);
        self.shared.counts[end].items.set(position, Release);
        self.lock(end).release();
    }

    /// Writes the preview of a push's first item, before the push's commit. Only for a channel in
    /// which one side makes all the pushes.
    #[inline(always)]
    pub fn show<T: Pod>(&self, ticket: u64, item: &T) {
        if size_of::<T>() <= 4 * PREVIEW {
            let words = &self.shared.counts[PUSH].preview;
            for (bytes, word) in bytemuck::bytes_of(item).chunks(4).zip(words) {
                let mut value = (ticket.wrapping_add(1) << 32).to_le_bytes();
                value[..bytes.len()].copy_from_slice(bytes);
                word.set(u64::from_le_bytes(value), Relaxed);
            }
        }
    }

    /// Reads the preview words that an item of type `T` occupies.
    #[inline(always)]
    pub fn preview<T>(&self) -> Preview {
        let (words, used) = (&self.shared.counts[PUSH].preview, size_of::<T>().div_ceil(4));
        let read = |i: usize| if i < used && used <= PREVIEW { words[i].get(Relaxed) } else { 0 };
        Preview([read(0), read(1), read(2), read(3), read(4), read(5), read(6)])
    }

    /// Whether the channel has started to close. Relaxed: the fences in `claim` and `close` order
    /// these loads.
    #[inline(always)]
    pub fn is_closing(&self) -> bool {
        self.mine.closing.get(Relaxed) != 0
            || self.side == HOST && self.shared.closing.get(Relaxed) != 0
    }

    /// Whether the push count is final. Acquire pairs, at system scope, with the Release in
    /// `close`.
    #[inline(always)]
    fn is_closed(&self) -> bool {
        self.shared.closed.iter().any(|closed| closed.get(Acquire) != 0)
    }

    /// Stops the producers, waits for the pushes that are under way, and tells the consumers.
    /// Returns false if `pause` or `stop_gpu` gave up.
    ///
    /// A host reaches the GPU's [`Ends`] only by copies, so it passes a `stop_gpu` that does the
    /// first two steps for the GPU's producers.
    #[inline(always)]
    pub fn close(&self, mut pause: impl FnMut() -> bool, stop_gpu: impl FnOnce() -> bool) -> bool {
        self.mine.closing.set(1, Relaxed);
        if self.side == GPU {
            self.shared.closing.set(1, Relaxed);
        }
        W::fence();
        while !self.mine.has_stopped() || self.side == GPU && !self.shared.host.has_stopped() {
            if !pause() {
                return false;
            }
        }
        let has_stopped_all = self.side == GPU || stop_gpu();
        if has_stopped_all {
            self.shared.closed[self.side].set(1, Release);
        }
        has_stopped_all
    }

    /// The number of items. Relaxed: the result is out of date as soon as it is read.
    #[inline(always)]
    pub fn len(&self) -> usize {
        let popped = self.shared.counts[POP].items.get(Relaxed);
        let pushed = self.shared.counts[PUSH].items.get(Relaxed);
        (ahead(pushed, popped).max(0) as u64).min(self.capacity) as usize
    }
}
