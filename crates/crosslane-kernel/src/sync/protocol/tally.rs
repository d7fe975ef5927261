//! A rising count that both the host and a GPU add to. Barriers, counting semaphores and wait
//! groups are built from it.
//!
//! The count is the sum of two words, one for each side. Only that side writes its word.
//!
//! | Word | Memory | Written by |
//! |---|---|---|
//! | `Tally[HOST]` | the primitive's body | host threads, with atomic adds |
//! | `Tally[GPU]` | the primitive's body | GPU threads: with atomic adds if the host takes no part, and otherwise with a store by the synchronising thread |
//! | `Relay::counts[GPU]` | the GPU's | GPU threads, with atomic adds |
//! | `Relay::counts[HOST]`, `Relay::stored` | the GPU's | the synchronising thread |
//!
//! When both sides take part, the body is in host memory. A GPU on PCIe has no read-modify-write on
//! that memory that CUDA guarantees, and its loads of one line there are served one at a time. So
//! GPU threads count in a [`Relay`], and one of them at a time *synchronises* for all: it stores
//! the GPU's count in the tally, and copies the host's count into the relay. `Relay::sequence` is
//! even while the relay is idle, and odd while a thread synchronises. The exchange that makes it
//! odd chooses that thread.
//!
//! No add is left unpublished: an adder returns only after a whole synchronisation that began after
//! its add, and does one itself unless another thread does. A GPU reader waits in the same way, so
//! each poll sees a fresh value of the host's count. A synchronisation waits for nothing, so these
//! waits always end.

use super::{GPU, HOST, Line, Seat, Word, ahead};
use crate::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// The count of each side, indexed by [`HOST`] and [`GPU`].
#[repr(C)]
#[derive(Default)]
pub struct Tally<W>(pub [Line<W>; 2]);

/// A GPU's copy, in its own memory, of a tally that it shares with the host.
///
/// The module's header says who writes each word.
#[repr(C)]
#[derive(Default)]
pub struct Relay<L> {
    /// Odd while a thread synchronises. Every write is a read-modify-write, so each Release on this
    /// word reaches every later Acquire.
    pub sequence: Line<L>,
    /// The GPU's count, and the host's count as of the last synchronisation.
    pub counts: [L; 2],
    /// The GPU's count as last stored in the tally. Relaxed: only the synchronising thread uses it,
    /// and `sequence` orders those threads.
    pub stored: L,
    /// For a barrier: the GPU's entry of `Barrier::origins`, kept here to save reads of host
    /// memory.
    pub origin: L,
}

impl Seat {
    /// Whether this participant goes through a [`Relay`]: it is on a GPU that shares the tally with
    /// the host.
    #[inline(always)]
    pub fn relays(self) -> bool {
        self.crosses && self.side == GPU
    }
}

impl<W: Word> Tally<W> {
    /// Returns after a whole synchronisation that began during the call, by this thread or another.
    #[inline(always)]
    fn synchronize<L: Word>(&self, relay: &Relay<L>) {
        // Device scope. This Release pairs with the Acquire of the exchange that starts a later
        // synchronisation, which therefore sees this thread's adds. Each Acquire of `sequence`
        // pairs with the Release of the add that ends a synchronisation.
        let mut now = relay.sequence.add(0, AcqRel);
        let goal = now.wrapping_add(3) & !1;
        while ahead(now, goal) < 0 {
            if now.is_multiple_of(2) && relay.sequence.exchange(now, now + 1, AcqRel).is_ok() {
                // Both copies pass an ordering on. The device-scope Acquire of the GPU's count
                // pairs with `add`, and the system-scope Release pairs with the host's `theirs`.
                // The system-scope Acquire of the host's count pairs with the host's `add`, and the
                // device-scope Release pairs with `theirs` on the GPU.
                let count = relay.counts[GPU].get(Acquire);
                if count != relay.stored.get(Relaxed) {
                    self.0[GPU].set(count, Release);
                    relay.stored.set(count, Relaxed);
                }
                relay.counts[HOST].set(self.0[HOST].get(Acquire), Release);
                relay.sequence.add(1, Release);
                return;
            }
            // The synchronising thread waits for nothing, so this wait needs no way to give up.
            L::relax();
            now = relay.sequence.get(Acquire);
        }
    }

    /// Adds `count`, and returns this side's count from before the add.
    ///
    /// AcqRel: the Release pairs with the Acquire in [`Self::total`] and in later adds on this
    /// side, and the Acquire pairs with earlier adds on this side.
    #[inline(always)]
    pub fn add<L: Word>(&self, seat: Seat, count: u64, relay: &Relay<L>) -> u64 {
        if !seat.relays() {
            return self.0[seat.side].add(count, AcqRel);
        }
        let before = relay.counts[GPU].add(count, AcqRel);
        self.synchronize(relay);
        before
    }

    /// The other side's count, or zero if only one side takes part. Acquire pairs with the Release
    /// in the other side's [`Self::add`], directly or through a synchronisation.
    #[inline(always)]
    pub fn theirs<L: Word>(&self, seat: Seat, relay: &Relay<L>) -> u64 {
        if seat.relays() {
            self.synchronize(relay);
            return relay.counts[HOST].get(Acquire);
        }
        if seat.crosses { self.0[GPU].get(Acquire) } else { 0 }
    }

    /// The sum of both sides' counts. The result never exceeds the true sum on return, nor the sum
    /// that the other side can then read. Acquire pairs with the Release in [`Self::add`].
    #[inline(always)]
    pub fn total<L: Word>(&self, seat: Seat, relay: &Relay<L>) -> u64 {
        let mine = match seat.relays() {
            true => relay.counts[GPU].get(Acquire),
            false => self.0[seat.side].get(Acquire),
        };
        mine.wrapping_add(self.theirs(seat, relay))
    }
}
