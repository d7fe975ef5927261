//! Sums that both sides add to, and the two primitives that are little more.

use super::lock::Lock;
use super::{GPU, Line, Seat, Word, ahead};
use crate::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// A rising count, kept as one word for each side.
#[repr(C)]
#[derive(Default)]
pub struct Tally<W>(pub [Line<W>; 2]);

impl<W: Word> Tally<W> {
    /// Returns this side's part before the add. Releases to, and acquires as, [`Self::total`].
    ///
    /// A GPU on PCIe has no read-modify-write on host memory that CUDA vouches for. It loads and
    /// stores instead, under `guard`, a lock in its own memory.
    #[inline(always)]
    pub fn add<L: Word>(&self, seat: Seat, count: u64, guard: &L) -> u64 {
        let word = &self.0[seat.side];
        if !seat.crosses || seat.side != GPU {
            return word.add(count, AcqRel);
        }
        // Its holder waits for nothing, so this wait needs no way out.
        let lock = Lock::<W, L> { local: guard, bridge: None };
        lock.take(L::relax);
        let before = word.get(Acquire);
        word.set(before.wrapping_add(count), Release);
        lock.release();
        before
    }

    /// The other side's part. Acquire pairs with [`Self::add`].
    #[inline(always)]
    pub fn theirs(&self, seat: Seat) -> u64 {
        if seat.crosses { self.0[1 - seat.side].get(Acquire) } else { 0 }
    }

    /// No more than the sum when it returns. Acquire pairs with [`Self::add`].
    #[inline(always)]
    pub fn total(&self, seat: Seat) -> u64 {
        self.0[seat.side].get(Acquire).wrapping_add(self.theirs(seat))
    }
}

/// A counting semaphore. Giving is free of the lock, and taking is under it.
#[repr(C)]
#[derive(Default)]
pub struct Permits<W> {
    pub given: Tally<W>,
    /// Relaxed: it changes only under the lock, and any other look is a hint.
    pub taken: Line<W>,
}

impl<W: Word> Permits<W> {
    #[inline(always)]
    pub fn available(&self, seat: Seat, initial: u64) -> u64 {
        let taken = self.taken.get(Relaxed);
        ahead(self.given.total(seat).wrapping_add(initial), taken).max(0) as u64
    }

    #[inline(always)]
    pub fn try_take<L: Word>(
        &self,
        (seat, initial): (Seat, u64),
        count: u64,
        lock: &Lock<'_, W, L>,
        pause: impl FnMut() -> bool,
    ) -> bool {
        if self.available(seat, initial) < count || !lock.take(pause) {
            return false;
        }
        let has_enough = self.available(seat, initial) >= count;
        if has_enough {
            self.taken.set(self.taken.get(Relaxed).wrapping_add(count), Relaxed);
        }
        lock.release();
        has_enough
    }
}

/// A wait group.
#[repr(C)]
#[derive(Default)]
pub struct Jobs<W> {
    pub added: Tally<W>,
    pub done: Tally<W>,
}

impl<W: Word> Jobs<W> {
    /// Never less than were open at some moment in the call, since the ends are read first: a job
    /// that is seen to be done is also seen to be added. Negative after too many ends.
    #[inline(always)]
    pub fn open(&self, seat: Seat, initial: u64) -> i64 {
        let done = self.done.total(seat);
        ahead(self.added.total(seat).wrapping_add(initial), done)
    }
}
