//! The counting semaphore and the wait group. The state of each is the difference of two counts
//! that only rise, so that the host and a GPU never update the same word.
//!
//! | Primitive | State | Who writes |
//! |---|---|---|
//! | [`Permits`] | `initial + given - taken` permits are available | anyone adds to `given`; only the lock's holder stores `taken` |
//! | [`Jobs`] | `initial + added - done` jobs are open | anyone adds to either tally |
//!
//! Waiters poll the difference. A given permit stays available until a thread takes it, so no
//! release is lost. A wait group's waiter returns only if it polls while no job is open; it can
//! miss a zero that a new job ends at once.

use super::lock::Lock;
use super::tally::{Relay, Tally};
use super::{Line, Seat, Word, ahead};
use crate::atomic::Ordering::Relaxed;

/// What a caller of [`Permits`] supplies: its seat, the initial number of permits, and the relay of
/// `given`.
pub type Party<'a, L> = (Seat, u64, &'a Relay<L>);

/// A counting semaphore. Giving permits takes no lock, and taking them does.
#[repr(C)]
#[derive(Default)]
pub struct Permits<W> {
    pub given: Tally<W>,
    /// Relaxed: the lock orders its changes, and a read without the lock is only a hint.
    pub taken: Line<W>,
}

impl<W: Word> Permits<W> {
    /// The permits that can be taken now. Exact or too low under the lock, and otherwise a hint.
    #[inline(always)]
    pub fn available<L: Word>(&self, (seat, initial, relay): Party<'_, L>) -> u64 {
        let taken = self.taken.get(Relaxed);
        ahead(self.given.total(seat, relay).wrapping_add(initial), taken).max(0) as u64
    }

    /// Takes `count` permits if there are that many. `pause` is for the wait for the lock.
    #[inline(always)]
    pub fn try_take<L: Word>(
        &self,
        party: Party<'_, L>,
        count: u64,
        lock: &Lock<'_, W, L>,
        pause: impl FnMut() -> bool,
    ) -> bool {
        if self.available(party) < count || !lock.take(pause) {
            return false;
        }
        let has_enough = self.available(party) >= count;
        if has_enough {
            self.taken.set(self.taken.get(Relaxed).wrapping_add(count), Relaxed);
        }
        lock.release();
        has_enough
    }
}

/// A wait group. Callers pass two relays: that of `added`, then that of `done`.
#[repr(C)]
#[derive(Default)]
pub struct Jobs<W> {
    pub added: Tally<W>,
    pub done: Tally<W>,
}

impl<W: Word> Jobs<W> {
    /// The number of open jobs, which is negative if more were reported done than were added.
    ///
    /// `done` is read before `added`, so a job that is seen to be done is also seen to be added.
    /// The result is therefore at least the number that were open at some moment during the call.
    #[inline(always)]
    pub fn open<L: Word>(&self, seat: Seat, initial: u64, relays: &[Relay<L>; 2]) -> i64 {
        let done = self.done.total(seat, &relays[1]);
        ahead(self.added.total(seat, &relays[0]).wrapping_add(initial), done)
    }
}
