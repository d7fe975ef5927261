//! A channel whose users are all on one side, and may be very many.
//!
//! Each end is one word: from the top, the 32-bit ticket up to which it may grant, a bit for
//! *closed*, and how many tickets are left. A claim is one subtraction, so contention causes no
//! retries; what it takes below zero is forgotten when the limit is next raised. A slot's stamp
//! says which lap it is on and whether it is full. Holders of tickets wait only for each other.

use super::{Grant, POP, PUSH, Refusal, Word};
use crate::atomic::Ordering::{Acquire, Relaxed, Release};

/// The field of tickets left is a signed number of 31 bits.
pub const MAX_CAPACITY: usize = 1 << 28;

const CLOSED: u64 = 1 << 31;

#[derive(Clone, Copy)]
pub struct End {
    pub limit: u32,
    pub left: i32,
    pub is_closed: bool,
}

impl End {
    /// A negative count borrows from the fields above it, which `read` undoes.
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

    /// The next ticket.
    #[inline(always)]
    fn position(self) -> u32 {
        self.limit.wrapping_sub(self.left.max(0) as u32)
    }
}

/// The words of the ends are Relaxed, since they only deal out tickets: the stamps order the items.
/// A stale look at the other end only makes a limit lower.
pub struct Ring<'a, W> {
    pub ends: [&'a W; 2],
    /// A power of two of them: at least two, and at least the capacity.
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
    /// Claims from one to `wanted` tickets. It first closes the ring if `should_close` says so,
    /// which it asks while its own loads are under way.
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
                let left = limit.wrapping_sub(first) as i32;
                let raised = End { limit, left: left - left.min(wanted), is_closed: false };
                match word.exchange(seen, raised.word(), Relaxed) {
                    Ok(_) => return Ok(grant(first, left.min(wanted))),
                    Err(now) => seen = now,
                }
            } else if mine.left <= 0 {
                // Nothing was there if the end stood still while the other was read.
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

    /// The slot of `ticket`, its stamp, and that stamp when it is free on this lap.
    #[inline(always)]
    fn slot(&self, ticket: u64) -> (usize, &W, u32) {
        let mask = self.stamps.len() - 1;
        let index = ticket as usize & mask;
        // SAFETY: the length is a power of two.
        (index, unsafe { self.stamps.get_unchecked(index) }, ticket as u32 & !(mask as u32))
    }

    /// Waits for the slot of a granted ticket, and has `access` fill or empty it.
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
        // Acquire pairs with the Release of the slot's last visitor.
        while stamp.get(Acquire) != before.into() {
            if !pause() {
                return None;
            }
        }
        let result = access(index);
        stamp.set(after.into(), Release);
        Some(result)
    }

    /// Takes back the tickets that producers have not claimed, for good.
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

/// The number of items, by the words of the ends.
#[inline(always)]
pub fn len(ends: [u64; 2], capacity: u32) -> usize {
    let items = End::read(ends[PUSH]).position().wrapping_sub(End::read(ends[POP]).position());
    ((items as i32).max(0) as u32).min(capacity) as usize
}
