//! A channel between a host and a GPU, or among host threads.
//!
//! Each end has a lock, which makes it a ring with one producer and one consumer: they publish
//! counts of the items that have gone in and out, and a count's upper bits are its lap. A GPU
//! keeps its locks in its own memory, and a look across the bus takes ten times as long; so a
//! side remembers how far it may go, and a small item also travels beside the count.

use super::lock::{Bridge, Lock};
use super::{GPU, Grant, HOST, Line, POP, PUSH, Refusal, Word, ahead};
use crate::atomic::Ordering::{Acquire, Relaxed, Release};
use bytemuck::Pod;

/// What one side keeps. Positions and limits are Relaxed, since the lock orders them.
#[repr(C)]
#[derive(Default)]
pub struct Ends<W> {
    pub ends: [Line<End<W>>; 2],
    /// Producers are to stop.
    pub closing: Line<W>,
    /// A producer has seen that under the lock. Many could otherwise keep the lock from ever being
    /// found free. Release pairs with the Acquire in `has_stopped`.
    pub stopped: Line<W>,
}

impl<W: Word> Ends<W> {
    /// After `closing` and a fence: whether the last push is over. Acquire on the lock pairs with
    /// the Release in `commit`.
    #[inline(always)]
    pub fn has_stopped(&self) -> bool {
        self.ends[PUSH].lock.get(Acquire) == 0 || self.stopped.get(Acquire) != 0
    }
}

#[repr(C)]
#[derive(Default)]
pub struct End<W> {
    pub lock: W,
    pub position: W,
    pub limit: W,
}

/// What both sides see.
#[repr(C)]
#[derive(Default)]
pub struct Shared<W> {
    pub host: Ends<W>,
    pub counts: [Line<Count<W>>; 2],
    pub bridges: [Bridge<W>; 2],
    /// The GPU's way to set the host's `closing`.
    pub closing: Line<W>,
    /// By the side that says so: the producers have stopped.
    pub closed: [Line<W>; 2],
}

#[repr(C)]
#[derive(Default)]
pub struct Count<W> {
    /// The lock's holder stores it with Release, which pairs with the other end's Acquire.
    pub items: W,
    /// The first item of the latest push, four bytes to a word, each word with the item's number.
    /// Relaxed: a word that has the right number has the right bytes. Each has a line to itself,
    /// since a GPU makes its reads of one line of host memory one after another.
    preview: [Line<W>; PREVIEW],
}

const PREVIEW: usize = 7;

/// A preview, as it was read.
#[derive(Clone, Copy, Default)]
pub struct Preview([u64; PREVIEW]);

impl Preview {
    /// The item `ticket`, if that is the one shown.
    #[inline(always)]
    pub fn item<T: Pod>(&self, ticket: u64) -> Option<T> {
        let (mut bytes, mut is_whole) = ([0_u32; PREVIEW], size_of::<T>() <= 4 * PREVIEW);
        for (i, &word) in self.0.iter().enumerate() {
            is_whole &=
                4 * i >= size_of::<T>() || (word >> 32) as u32 == ticket.wrapping_add(1) as u32;
            bytes[i] = (word as u32).to_le();
        }
        // SAFETY: the item fits in the bytes, and any bytes make one.
        is_whole.then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
    }
}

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

    /// Claims from one to `wanted` places, and holds the end until [`Self::commit`]. Calls `look`
    /// just before it reads the other end's count.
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
        // Pairs with the fence in `close`: either this sees the flag, or that sees the lock.
        L::fence_after_update();
        let (is_closing, limit) = (self.is_closing(), mine.limit.get(Relaxed));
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

    /// Says that the granted places have been filled or emptied.
    #[inline(always)]
    pub fn commit(&self, end: usize, grant: Grant) {
        let position = grant.first.wrapping_add(grant.count as u64);
        self.mine.ends[end].position.set(position, Relaxed);
        self.shared.counts[end].items.set(position, Release);
        self.lock(end).release();
    }

    /// Shows the first item of a push, before its commit. Only if one side makes all the pushes.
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

    #[inline(always)]
    pub fn preview<T>(&self) -> Preview {
        let (words, used) = (&self.shared.counts[PUSH].preview, size_of::<T>().div_ceil(4));
        let read = |i: usize| if i < used && used <= PREVIEW { words[i].get(Relaxed) } else { 0 };
        Preview([read(0), read(1), read(2), read(3), read(4), read(5), read(6)])
    }

    /// Relaxed: see the fences in `claim` and `close`.
    #[inline(always)]
    pub fn is_closing(&self) -> bool {
        self.mine.closing.get(Relaxed) != 0
            || self.side == HOST && self.shared.closing.get(Relaxed) != 0
    }

    /// Acquire pairs with the Release in `close`: the count of pushes is final.
    #[inline(always)]
    fn is_closed(&self) -> bool {
        self.shared.closed.iter().any(|closed| closed.get(Acquire) != 0)
    }

    /// Stops the producers, waits for the pushes that are under way, and tells the consumers.
    /// A host does the first two for the GPU's producers in `stop_gpu`.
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

    /// Relaxed: it is out of date as soon as it is read.
    #[inline(always)]
    pub fn len(&self) -> usize {
        let popped = self.shared.counts[POP].items.get(Relaxed);
        let pushed = self.shared.counts[PUSH].items.get(Relaxed);
        (ahead(pushed, popped).max(0) as u64).min(self.capacity) as usize
    }
}
