//! Turns at tiles. A group's tile and turn come from a ticket that it draws as it starts, so
//! whoever it waits for is already running, in whatever order a device starts its groups.

use super::Word;
use crate::atomic::Ordering::{Acquire, Relaxed, Release};

/// The value of a semaphore. Acquire pairs with the Release in [`release`].
#[inline(always)]
pub fn state(word: &impl Word) -> u64 {
    word.get(Acquire)
}

/// Sets a semaphore. It is a plain store, so either side may.
#[inline(always)]
pub fn release(word: &impl Word, value: u64) {
    word.set(value, Release);
}

#[derive(Clone, Copy)]
pub struct Ticket {
    pub tile: usize,
    pub turn: usize,
    pub is_last: bool,
}

impl Ticket {
    /// Each of `groups` draws once. That leaves `counter` at zero, for the next launch.
    #[inline(always)]
    pub fn draw(counter: &impl Word, groups: u32, tiles: u32) -> Self {
        // Relaxed: the counter only deals out numbers, and launches are ordered by their buffer.
        let number = counter.add(1, Relaxed) as u32;
        if number == groups - 1 {
            counter.set(0, Relaxed);
        }
        let tiles = tiles.max(1);
        Self {
            tile: (number % tiles) as usize,
            turn: (number / tiles) as usize,
            is_last: groups.saturating_sub(number) <= tiles,
        }
    }

    /// `word` is the tile's semaphore.
    #[inline(always)]
    pub fn is_due(&self, word: &impl Word) -> bool {
        state(word) == self.turn as u64
    }

    /// The last turn leaves `word` at zero, for the next launch.
    #[inline(always)]
    pub fn pass_on(&self, word: &impl Word) {
        release(word, if self.is_last { 0 } else { self.turn as u64 + 1 });
    }
}
