//! The barrier of a whole launch, in one word, which also checks that its groups agree.
//!
//! From the top: 8 bits count rounds, 24 count arrivals, and two fields of 16 hold the first
//! group's note for odd and even rounds. That group adds what makes a round's arrivals carry.

use super::Word;
use crate::atomic::Ordering::{AcqRel, Acquire, Relaxed};

pub const MAX_GROUPS: usize = 1 << 24;

#[inline(always)]
fn round(word: u64) -> u64 {
    word >> 56
}

/// Where the round that `word` is in keeps its note.
#[inline(always)]
fn field(word: u64) -> u64 {
    round(word) % 2 * 16
}

/// One group's part in the barrier.
#[derive(Clone, Copy)]
pub struct Passage {
    is_first: bool,
    groups: u64,
    /// The word as the last round left it.
    seen: Option<u64>,
}

impl Passage {
    #[inline(always)]
    pub fn new(index: usize, groups: usize) -> Self {
        Self { is_first: index == 0, groups: groups as u64, seen: None }
    }

    /// Passes the barrier, and returns the first group's note.
    #[inline(always)]
    pub fn pass(
        &mut self,
        word: &impl Word,
        note: u16,
        mut pause: impl FnMut() -> bool,
    ) -> Option<u16> {
        let mut step = 1 << 32;
        if self.is_first {
            // Relaxed: neither the round nor the notes change without this group.
            let seen = self.seen.unwrap_or_else(|| word.get(Relaxed));
            let change = u64::from(note).wrapping_sub(seen >> field(seen) & 0xffff) << field(seen);
            step = ((MAX_GROUPS as u64 - (self.groups - 1)) << 32).wrapping_add(change);
        }
        // The add releases this group's writes to every other's add or Acquire load.
        let before = word.add(step, AcqRel);
        let mut now = before.wrapping_add(step);
        if round(now) == round(before) {
            now = word.get(Acquire);
        }
        while round(now) == round(before) {
            if !pause() {
                return None;
            }
            now = word.get(Acquire);
        }
        self.seen = Some(now);
        Some((now >> field(before)) as u16)
    }
}
