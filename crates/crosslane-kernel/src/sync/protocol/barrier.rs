//! A reusable barrier, built on a [`Tally`] of arrivals that is never reset.
//!
//! With `n` participants, each round is a run of `n` consecutive arrivals. A participant adds one
//! to the tally, works out the count at which its round ends, and polls until the total gets there.
//! Each participant waits for a round before it arrives again, so no arrival is counted in the
//! wrong round. Each side writes only its own count and its own origin.
//!
//! The total only rises, so a round that has ended stays ended: a slow participant cannot miss the
//! end, even when others are already in the next round. The tally's orderings make every
//! participant's writes from before its arrival visible to those who see the round end.

use super::tally::{Relay, Tally};
use super::{Line, Seat, Word, ahead};
use crate::atomic::Ordering::Relaxed;

#[repr(C)]
#[derive(Default)]
pub struct Barrier<W> {
    pub arrivals: Tally<W>,
    /// For each side, the total at the start of some round. The number of participants need not
    /// divide 2⁶⁴, so positions within a round are measured from here, not from zero. Relaxed: the
    /// start of any round will do, if it is within 2⁶³ of the total.
    pub origins: [Line<W>; 2],
}

impl<W: Word> Barrier<W> {
    /// Counts one arrival. Returns the total at which its round ends, and true if this arrival is
    /// known to be the round's last.
    #[inline(always)]
    pub fn arrive(&self, seat: Seat, participants: u32, relay: &Relay<impl Word>) -> (u64, bool) {
        // Read the other side's count before arriving: afterwards it may include arrivals of the
        // next round. It may lack some of this round, which does not change the round's end.
        let (mine, theirs) = (&self.origins[seat.side], self.arrivals.theirs(seat, relay));
        let origin = if seat.relays() { relay.origin.get(Relaxed) } else { mine.get(Relaxed) };
        let before = self.arrivals.add(seat, 1, relay).wrapping_add(theirs);
        let place = match u32::try_from(before.wrapping_sub(origin)) {
            Ok(distance) => distance % participants.max(1),
            Err(_) => {
                // The origin is too far back for a 32-bit remainder, so move it to this round.
                let place = ahead(before, origin).rem_euclid(participants.max(1).into());
                let origin = before.wrapping_sub(place as u64);
                if seat.relays() {
                    relay.origin.set(origin, Relaxed)
                } else {
                    mine.set(origin, Relaxed)
                }
                place as u32
            }
        };
        (before.wrapping_add((participants - place).into()), place + 1 == participants)
    }

    /// Whether the round that ends at the total `end` is over.
    #[inline(always)]
    pub fn has_passed(&self, seat: Seat, end: u64, relay: &Relay<impl Word>) -> bool {
        ahead(self.arrivals.total(seat, relay), end) >= 0
    }
}
