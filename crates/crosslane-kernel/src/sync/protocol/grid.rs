//! The barrier of a whole launch, in one word, which also checks that its groups agree.
//!
//! From the top: 8 bits count rounds, 24 count arrivals, and two fields of 16 hold the first
//! group's note for odd and even rounds. That group adds what makes a round's arrivals carry.

use super::Word;
use crate::atomic::Ordering::{AcqRel, Acquire, Relaxed};

pub const MAX_GROUPS: usize = 1 << 24;

#[inline(always)]
fn round(word: u64) -> u8 {
    (word >> 56) as u8
}

/// One group's part in the barrier.
#[derive(Clone, Copy)]
pub struct Passage {
    /// What it adds to the upper half of the word, and the mask of what it changes in the lower.
    step: u32,
    mask: u32,
    /// The word as the last round left it.
    seen: u64,
}

impl Passage {
    #[inline(always)]
    pub fn new(word: &impl Word, index: usize, groups: usize) -> Self {
        let first = ((MAX_GROUPS - (groups - 1)) as u32, u32::MAX);
        let (step, mask) = if index == 0 { first } else { (1, 0) };
        // Relaxed: the round does not change without this group, nor the notes without the first.
        Self { step, mask, seen: word.get(Relaxed) }
    }

    /// Passes the barrier, and returns the first group's note.
    #[inline(always)]
    pub fn pass(
        &mut self,
        word: &impl Word,
        note: u16,
        mut pause: impl FnMut() -> bool,
    ) -> Option<u16> {
        let (current, notes) = (round(self.seen), self.seen as u32 & self.mask);
        let field = u32::from(current % 2) * 16;
        let new = (notes & !(0xffff << field) | u32::from(note) << field) & self.mask;
        let step = (u64::from(self.step) << 32 | u64::from(new)).wrapping_sub(notes.into());
        // The add releases this group's writes to every other's add or Acquire load.
        let mut now = word.add(step, AcqRel).wrapping_add(step);
        while round(now) == current {
            now = word.get(Acquire);
            if round(now) == current && !pause() {
                return None;
            }
        }
        self.seen = now;
        Some((now as u32 >> field) as u16)
    }
}
