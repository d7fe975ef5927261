//! A rising count that both sides add to.

use super::{GPU, HOST, Line, Seat, Word, ahead};
use crate::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// One word for each side.
#[repr(C)]
#[derive(Default)]
pub struct Tally<W>(pub [Line<W>; 2]);

/// A GPU's copy, in its own memory, of a tally that it shares with the host.
///
/// A GPU on PCIe has no read-modify-write on host memory that CUDA vouches for, and its loads of
/// one line there go one at a time. So its groups count and poll here, and one at a time makes a
/// *trip* for all of them: it stores their count in the tally, and brings back the host's.
#[repr(C)]
#[derive(Default)]
pub struct Relay<L> {
    /// Odd during a trip. Only updated, so that each Release on it reaches every later Acquire.
    pub sequence: Line<L>,
    /// Each side's count.
    pub counts: [L; 2],
    /// What the last trip stored. Relaxed: used only during a trip.
    pub stored: L,
    /// The GPU's word of a barrier's `origins`.
    pub origin: L,
}

impl Seat {
    /// Whether it reaches a tally through its [`Relay`].
    #[inline(always)]
    pub fn relays(self) -> bool {
        self.crosses && self.side == GPU
    }
}

impl<W: Word> Tally<W> {
    /// Returns after a whole trip that began during the call.
    #[inline(always)]
    fn synchronize<L: Word>(&self, relay: &Relay<L>) {
        // The Release pairs with the exchange that starts a later trip, which so sees this
        // thread's adds. Each Acquire on `trips` pairs with the add that ends a trip.
        let mut now = relay.sequence.add(0, AcqRel);
        let goal = now.wrapping_add(3) & !1;
        while ahead(now, goal) < 0 {
            if now.is_multiple_of(2) && relay.sequence.exchange(now, now + 1, AcqRel).is_ok() {
                // Each Acquire pairs with an `add`, which the Release after it passes on to the
                // other side's `total`.
                let count = relay.counts[GPU].get(Acquire);
                if count != relay.stored.get(Relaxed) {
                    self.0[GPU].set(count, Release);
                    relay.stored.set(count, Relaxed);
                }
                relay.counts[HOST].set(self.0[HOST].get(Acquire), Release);
                relay.sequence.add(1, Release);
                return;
            }
            // A trip waits for nothing, so this wait needs no way out.
            L::relax();
            now = relay.sequence.get(Acquire);
        }
    }

    /// Returns this side's part before the add. Releases to, and acquires as, [`Self::total`].
    #[inline(always)]
    pub fn add<L: Word>(&self, seat: Seat, count: u64, relay: &Relay<L>) -> u64 {
        if !seat.relays() {
            return self.0[seat.side].add(count, AcqRel);
        }
        let before = relay.counts[GPU].add(count, AcqRel);
        self.synchronize(relay);
        before
    }

    /// The other side's part. Acquire pairs with [`Self::add`], or with a trip.
    #[inline(always)]
    pub fn theirs<L: Word>(&self, seat: Seat, relay: &Relay<L>) -> u64 {
        if seat.relays() {
            self.synchronize(relay);
            return relay.counts[HOST].get(Acquire);
        }
        if seat.crosses { self.0[GPU].get(Acquire) } else { 0 }
    }

    /// No more than the sum when it returns, and than the other side can then see. Acquire pairs
    /// with [`Self::add`].
    #[inline(always)]
    pub fn total<L: Word>(&self, seat: Seat, relay: &Relay<L>) -> u64 {
        let mine = match seat.relays() {
            true => relay.counts[GPU].get(Acquire),
            false => self.0[seat.side].get(Acquire),
        };
        mine.wrapping_add(self.theirs(seat, relay))
    }
}
