//! A barrier: a round is over when the count of arrivals reaches its end.

use super::counts::Tally;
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
    /// Returns the count at which this round ends, and whether that is now. `guard` is as for
    /// [`Tally::add`].
    #[inline(always)]
    pub fn arrive(&self, seat: Seat, participants: u32, guard: &impl Word) -> (u64, bool) {
        // Read before arriving: after that the other side may be counting the next round.
        let (origin, theirs) = (self.origins[seat.side].get(Relaxed), self.arrivals.theirs(seat));
        let before = self.arrivals.add(seat, 1, guard).wrapping_add(theirs);
        let place = match u32::try_from(before.wrapping_sub(origin)) {
            Ok(near) => near % participants.max(1),
            Err(_) => {
                let place = ahead(before, origin).rem_euclid(participants.max(1).into());
                self.origins[seat.side].set(before.wrapping_sub(place as u64), Relaxed);
                place as u32
            }
        };
        (before.wrapping_add((participants - place).into()), place + 1 == participants)
    }

    #[inline(always)]
    pub fn has_passed(&self, seat: Seat, end: u64) -> bool {
        ahead(self.arrivals.total(seat), end) >= 0
    }
}
