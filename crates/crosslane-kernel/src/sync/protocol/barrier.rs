//! A barrier: a round is over when the count of arrivals reaches its end.

use super::tally::{Relay, Tally};
use super::{Line, Seat, Word, ahead};
use crate::atomic::Ordering::Relaxed;

#[repr(C)]
#[derive(Default)]
pub struct Barrier<W> {
    pub arrivals: Tally<W>,
    /// For each side, the count at the start of some round. Rounds do not divide 2⁶⁴, so they are
    /// measured from here. Relaxed: any such count will do, if it is within 2⁶³.
    pub origins: [Line<W>; 2],
}

impl<W: Word> Barrier<W> {
    /// Returns the count at which this round ends, and whether that is now.
    #[inline(always)]
    pub fn arrive(&self, seat: Seat, participants: u32, relay: &Relay<impl Word>) -> (u64, bool) {
        // Read before arriving: after that the other side may be counting the next round.
        let (mine, theirs) = (&self.origins[seat.side], self.arrivals.theirs(seat, relay));
        let origin = if seat.relays() { relay.origin.get(Relaxed) } else { mine.get(Relaxed) };
        let before = self.arrivals.add(seat, 1, relay).wrapping_add(theirs);
        let place = match u32::try_from(before.wrapping_sub(origin)) {
            Ok(distance) => distance % participants.max(1),
            Err(_) => {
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

    #[inline(always)]
    pub fn has_passed(&self, seat: Seat, end: u64, relay: &Relay<impl Word>) -> bool {
        ahead(self.arrivals.total(seat, relay), end) >= 0
    }
}
