//! The barrier of a whole launch, in one word, which also checks that its groups agree.
//!
//! From the top: 8 bits count rounds, 24 count arrivals, and two fields of 16 hold the first
//! group's note for odd and even rounds. That group adds what makes a round's arrivals carry.

use super::Word;
use crate::atomic::Ordering::{AcqRel, Acquire, Relaxed};

pub const MAX_GROUPS: usize = 1 << 24;

const ROUND: u32 = 1 << 24;

/// How many groups have arrived in the round of that word, unless the first is among them.
pub fn arrived(word: u64) -> Option<u32> {
    Some((word >> 32) as u32 % ROUND).filter(|count| *count < ROUND / 2)
}

/// One group's part in the barrier. Between two rounds every instruction holds up the whole
/// launch, so little is left to work out then.
#[derive(Clone, Copy)]
pub struct Participant {
    /// What it adds to the upper half of the word.
    step: u32,
    /// The lowest bit of the count of rounds, in its place in that half.
    parity: u32,
    /// For this round and the next.
    fields: [Field; 2],
}

#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    /// The field's lowest bit, and its content, both in place. Only the first group has them.
    unit: u32,
    held: u32,
}

impl Participant {
    #[inline(always)]
    pub fn new(word: &impl Word, index: usize, groups: usize) -> Self {
        let first = ((MAX_GROUPS - (groups - 1)) as u32, u32::MAX);
        let (step, mask) = if index == 0 { first } else { (1, 0) };
        // Relaxed: the round does not change without this group, nor the notes without the first.
        let seen = word.get(Relaxed);
        let parity = (seen >> 32) as u32 & ROUND;
        let field = |shift: u32| Field {
            shift,
            unit: 1 << shift & mask,
            held: seen as u32 & 0xffff << shift & mask,
        };
        let shift = parity / ROUND * 16;
        Self { step, parity, fields: [field(shift), field(16 - shift)] }
    }

    /// Passes the barrier, and returns the first group's note.
    #[inline(always)]
    pub fn pass<W: Word>(
        &mut self,
        word: &W,
        tag: u16,
        mut pause: impl FnMut() -> bool,
    ) -> Option<u16> {
        let Self { step, parity, fields: [field, next] } = *self;
        let held = u32::from(tag) * field.unit;
        let arrival = (u64::from(step) << 32 | u64::from(held)).wrapping_sub(field.held.into());
        *self = Self { step, parity: parity ^ ROUND, fields: [next, Field { held, ..field }] };
        // The add releases this group's writes to every other's add or Acquire load.
        let mut now = word.add(arrival, AcqRel).wrapping_add(arrival);
        // The count of rounds moves by one at most, so its lowest bit tells.
        let is_over = |now: u64| ((now >> 32) as u32 ^ parity) & ROUND != 0;
        'waiting: while !is_over(now) {
            for _ in 0..W::BURST {
                now = word.get(Acquire);
                if is_over(now) {
                    break 'waiting;
                }
            }
            if !pause() {
                return None;
            }
        }
        Some((now as u32 >> field.shift) as u16)
    }
}
