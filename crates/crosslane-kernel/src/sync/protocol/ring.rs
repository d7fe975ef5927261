//! A bounded channel whose users are all on one side, and may be very many: the protocol at device
//! and group scope.
//!
//! An operation has two steps. It *claims* tickets at its end, and then *visits* each ticket's slot
//! to fill or empty it. Ticket `t` has the slot `t % slots`.
//!
//! Each end is one word, which any user of that end may update:
//!
//! | Bits | Content |
//! |---|---|
//! | 32 to 63 | `limit`: tickets below this may be granted |
//! | 31 | the channel is closed; only at the producers' end |
//! | 0 to 30 | `left`, signed: how many tickets below `limit` are not yet granted |
//!
//! A claim subtracts from `left` with one atomic add, so contention causes no retries. Claims that
//! find too few tickets take `left` below zero, and that deficit is discarded when the limit is
//! next raised. A claimer raises the limit, by compare-and-exchange, to the other end's position,
//! plus the capacity for producers.
//!
//! A slot's *stamp* says who may touch the slot. With `lap` as the first ticket of the current pass
//! over the slots:
//!
//! | Stamp | State | Belongs to |
//! |---|---|---|
//! | `lap` | empty | the producer with this lap's ticket |
//! | `lap + 1` | full | the consumer with this lap's ticket |
//! | `lap + slots` | empty | the producer of the next lap |
//!
//! A ticket is granted only after the ticket of the slot's previous visit was. So a visitor waits
//! only for another ticket's holder, never for a new push or pop, and the stamp that it polls for
//! stays until it changes the stamp itself. A refused claim holds nothing, and reads both ends
//! afresh when it is retried.

use super::{Grant, POP, PUSH, Refusal, Word};
use crate::atomic::Ordering::{Acquire, Relaxed, Release};

/// The largest capacity. It leaves room in `left`, a signed field of 31 bits, for the deficit.
pub const MAX_CAPACITY: usize = 1 << 28;

const CLOSED: u64 = 1 << 31;

/// The fields of an end's word; see the module's header.
#[derive(Clone, Copy)]
pub struct End {
    pub limit: u32,
    pub left: i32,
    pub is_closed: bool,
}

impl End {
    /// Packs the fields. A negative `left` borrows from the fields above it, exactly as an atomic
    /// subtraction would; `read` undoes that.
    #[inline(always)]
    pub fn word(self) -> u64 {
        let closed = if self.is_closed { CLOSED } else { 0 };
        (u64::from(self.limit) << 32 | closed).wrapping_add(i64::from(self.left) as u64)
    }

    #[inline(always)]
    fn read(word: u64) -> Self {
        let left = (word as i32) << 1 >> 1;
        let rest = word.wrapping_sub(i64::from(left) as u64);
        Self { limit: (rest >> 32) as u32, left, is_closed: rest & CLOSED != 0 }
    }

    /// The next ticket that this end will grant.
    #[inline(always)]
    fn position(self) -> u32 {
        self.limit.wrapping_sub(self.left.max(0) as u32)
    }
}

/// A view of a ring's words.
///
/// Every access to `ends` is Relaxed, because those words only deal out tickets and the stamps
/// order the items. A stale read of the other end only makes a limit lower.
pub struct Ring<'a, W> {
    pub ends: [&'a W; 2],
    /// One stamp for each slot. The length is a power of two, at least two, and at least
    /// `capacity`.
    pub stamps: &'a [W],
    pub capacity: u32,
}

impl<W> Clone for Ring<'_, W> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<W> Copy for Ring<'_, W> {}

impl<W: Word> Ring<'_, W> {
    /// Claims from one to `wanted` tickets at `end`, without waiting. First closes the ring if
    /// `should_close` returns true; calling that here overlaps its load with the loads of the ends.
    #[inline(always)]
    pub fn claim(
        &self,
        (end, wanted): (usize, usize),
        should_close: impl FnOnce() -> bool,
    ) -> Result<Grant, Refusal> {
        let (word, wanted) = (self.ends[end], wanted.min(1 << 10) as i32);
        let grant = |first: u32, count: i32| Grant { first: first.into(), count: count as usize };
        let theirs = || self.ends[1 - end].get(Relaxed);
        let (mut seen, mut other_seen) = (word.get(Relaxed), theirs());
        if should_close() {
            self.close();
            (seen, other_seen) = (word.get(Relaxed), theirs());
        }
        loop {
            let (mine, other) = (End::read(seen), End::read(other_seen));
            if mine.is_closed {
                return Err(Refusal::Closed);
            }
            let limit = other.position().wrapping_add(if end == PUSH { self.capacity } else { 0 });
            let (first, gain) = (mine.position(), limit.wrapping_sub(mine.limit) as i32);
            if mine.left < wanted && gain > 0 {
                // Too few tickets are left, but the other end has moved: raise the limit and claim
                // in one exchange.
                let left = limit.wrapping_sub(first) as i32;
                let raised = End { limit, left: left - left.min(wanted), is_closed: false };
                match word.exchange(seen, raised.word(), Relaxed) {
                    Ok(_) => return Ok(grant(first, left.min(wanted))),
                    Err(now) => seen = now,
                }
            } else if mine.left <= 0 {
                // The ring was really full or empty only if this end did not move while the other
                // end was read.
                let now = word.get(Relaxed);
                if End::read(now).position() == first {
                    let is_over = other.is_closed && gain == 0;
                    return Err(if is_over { Refusal::Closed } else { Refusal::at(end) });
                }
                seen = now;
            }
            if End::read(seen).left > 0 {
                let less = i64::from(-wanted) as u64;
                seen = word.add(less, Relaxed);
                let before = End::read(seen);
                if before.left > 0 {
                    return Ok(grant(before.position(), before.left.min(wanted)));
                }
                seen = seen.wrapping_add(less);
            }
            other_seen = theirs();
        }
    }

    /// The index of `ticket`'s slot, the slot's stamp, and the stamp's value when the slot is empty
    /// on this ticket's lap.
    #[inline(always)]
    fn slot(&self, ticket: u64) -> (usize, &W, u32) {
        let mask = self.stamps.len() - 1;
        let index = ticket as usize & mask;
        // SAFETY: `index` is at most `mask`, which is one less than the length.
        (index, unsafe { self.stamps.get_unchecked(index) }, ticket as u32 & !(mask as u32))
    }

    /// Waits until the slot of a granted ticket is ready, calls `access` with the slot's index to
    /// fill or empty it, and hands the slot on. Returns `None` if `pause` gave up.
    #[inline(always)]
    pub fn visit<R>(
        &self,
        (end, ticket): (usize, u64),
        mut pause: impl FnMut() -> bool,
        access: impl FnOnce(usize) -> R,
    ) -> Option<R> {
        let (index, stamp, free) = self.slot(ticket);
        let next_lap = free.wrapping_add(self.stamps.len() as u32);
        let (before, after) = if end == PUSH { (free, free + 1) } else { (free + 1, next_lap) };
        // Acquire pairs, at the ring's scope, with the Release below by the slot's previous
        // visitor.
        while stamp.get(Acquire) != before.into() {
            if !pause() {
                return None;
            }
        }
        let result = access(index);
        stamp.set(after.into(), Release);
        Some(result)
    }

    /// Closes the producers' end for good, and withdraws its unclaimed tickets. Pushes that have
    /// tickets still finish.
    #[inline(always)]
    pub fn close(&self) {
        let mut seen = self.ends[PUSH].get(Relaxed);
        while !End::read(seen).is_closed {
            let closed = End { limit: End::read(seen).position(), left: 0, is_closed: true };
            seen = self.ends[PUSH]
                .exchange(seen, closed.word(), Relaxed)
                .map_or_else(|it| it, |_| closed.word());
        }
    }

    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        End::read(self.ends[PUSH].get(Relaxed)).is_closed
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        len([self.ends[PUSH].get(Relaxed), self.ends[POP].get(Relaxed)], self.capacity)
    }
}

/// The number of items in a ring whose ends have these words. Claimed tickets count as done.
#[inline(always)]
pub fn len(ends: [u64; 2], capacity: u32) -> usize {
    let items = End::read(ends[PUSH]).position().wrapping_sub(End::read(ends[POP]).position());
    ((items as i32).max(0) as u32).min(capacity) as usize
}
