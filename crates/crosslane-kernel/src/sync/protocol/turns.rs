//! Semaphores that hold a value, and the turnstile that is built from them.
//!
//! A semaphore is one word. Releasing stores a value, and a waiter polls for equality. So a waiter
//! misses a value that is overwritten before its next poll.
//!
//! A turnstile has a ticket counter, and a semaphore for each tile that holds the number of the
//! turn that is due. A group draws a ticket as it starts, which gives it a tile and a turn. It may
//! use the tile from when the semaphore equals its turn until it stores the next turn. Only that
//! group changes the semaphore meanwhile, so no turn is missed. Every earlier turn belongs to a
//! group that drew earlier and so is already running; the wait therefore ends in whatever order a
//! device starts its groups.

use super::Word;
use crate::atomic::Ordering::{Acquire, Relaxed, Release};

/// The value of a semaphore. Acquire pairs with the Release in [`release`], at the word's scope.
#[inline(always)]
pub fn state(word: &impl Word) -> u64 {
    word.get(Acquire)
}

/// Sets a semaphore. This is a store, not a read-modify-write, so both sides may call it.
#[inline(always)]
pub fn release(word: &impl Word, value: u64) {
    word.set(value, Release);
}

/// A group's tile and its turn at that tile.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub tile: usize,
    pub turn: usize,
    /// No group gets the tile after this one.
    pub is_last: bool,
}

impl Ticket {
    /// Draws the next ticket. Each of the launch's `groups` calls this once, and the last resets
    /// `counter` to zero for the next launch.
    #[inline(always)]
    pub fn draw(counter: &impl Word, groups: u32, tiles: u32) -> Self {
        // Relaxed: the counter only deals out numbers, and the runtime orders the launches of one
        // turnstile through their use of its buffer.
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

    /// Whether this ticket's turn has come. `word` is the tile's semaphore.
    #[inline(always)]
    pub fn is_due(&self, word: &impl Word) -> bool {
        state(word) == self.turn as u64
    }

    /// Gives the tile to the next turn. The last turn resets `word` to zero, for the next launch.
    #[inline(always)]
    pub fn pass_on(&self, word: &impl Word) {
        release(word, if self.is_last { 0 } else { self.turn as u64 + 1 });
    }
}
