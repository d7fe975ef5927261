//! The barrier of all groups of a launch, in one word of device scope. It also lets the groups
//! check that they agree: each arrives with a 16-bit *tag*, and learns the tag of group 0.
//!
//! | Bits | Content | Changed by |
//! |---|---|---|
//! | 56 to 63 | the number of finished rounds | the carry out of the arrivals |
//! | 32 to 55 | the arrivals of this round | every group, once in each round |
//! | 16 to 31 | group 0's tag in odd rounds | group 0 |
//! | 0 to 15 | group 0's tag in even rounds | group 0 |
//!
//! An arrival is one atomic add. Group 0 adds `2²⁴ - (groups - 1)` arrivals and each other group
//! adds one, so the last add of a round, whichever it is, clears the arrivals and carries into the
//! rounds. Group 0's add also replaces its tag.
//!
//! A waiter polls the lowest bit of the rounds. The next round cannot end without that waiter, so
//! the bit cannot flip back before it is seen. Group 0 can be at most one round ahead, which is why
//! two tag fields are enough. A launch leaves the word ready for the next.

use super::Word;
use crate::atomic::Ordering::{AcqRel, Acquire, Relaxed};

pub const MAX_GROUPS: usize = 1 << 24;

/// One round, in the upper half of the word.
const ROUND: u32 = 1 << 24;

/// For diagnostics: the number of groups that have arrived in the current round of `word`, or
/// `None` if group 0, whose large add hides the number, is among them.
pub fn arrived(word: u64) -> Option<u32> {
    Some((word >> 32) as u32 % ROUND).filter(|count| *count < ROUND / 2)
}

/// One group's state at the barrier. Every instruction between two rounds delays the whole launch,
/// so as much as possible is computed in advance.
#[derive(Clone, Copy)]
pub struct Participant {
    /// What this group adds to the upper half of the word when it arrives.
    step: u32,
    /// The lowest bit of the number of rounds, at its position in the upper half.
    parity: u32,
    /// The tag fields of this round and of the next.
    fields: [Field; 2],
}

/// One of the two tag fields in the lower half of the word.
#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    /// For group 0, the value of the field's lowest bit. Zero for the others, which add no tag.
    unit: u32,
    /// For group 0, the field's current content, at its position. Zero for the others.
    held: u32,
}

impl Participant {
    #[inline(always)]
    pub fn new(word: &impl Word, index: usize, groups: usize) -> Self {
        let first = ((MAX_GROUPS - (groups - 1)) as u32, u32::MAX);
        let (step, mask) = if index == 0 { first } else { (1, 0) };
        // Relaxed: the round cannot end without this group, and only group 0 changes the tags.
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

    /// Arrives with `tag` and waits for the other groups. Returns group 0's tag for this round, or
    /// `None` if `pause` gave up.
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
        // Device scope. This add's Release pairs with the Acquire of every other group's later add
        // or poll, and its Acquire with the earlier adds.
        let mut now = word.add(arrival, AcqRel).wrapping_add(arrival);
        // The number of rounds rises by at most one during this wait, so its lowest bit is enough.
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
