//! Mutual exclusion: a swap among the participants of one side, then, between the winners of the
//! two sides, Kessels' algorithm, which needs only words with one writer.

use super::{Line, Word};
use crate::atomic::Ordering::{Acquire, Relaxed, Release};

#[repr(C)]
#[derive(Default)]
pub struct Bridge<W>([Line<Flags<W>>; 2]);

#[repr(C)]
#[derive(Default)]
struct Flags<W> {
    wants: W,
    turn: W,
}

impl<W: Word> Bridge<W> {
    /// Each Acquire here pairs with the other side's Release of the same word. The fences pair
    /// with each other: of two sides that have both stored, one sees the other's store.
    #[inline(always)]
    fn enter(&self, side: usize, mut pause: impl FnMut() -> bool) -> bool {
        let (mine, theirs) = (&self.0[side], &self.0[1 - side]);
        mine.wants.set(1, Relaxed);
        W::fence();
        if theirs.wants.get(Acquire) == 0 {
            return true;
        }
        // Give way, until they leave or give way in turn.
        let their_turn = theirs.turn.get(Relaxed);
        mine.turn.set(their_turn ^ side as u64, Release);
        W::fence();
        while theirs.wants.get(Acquire) != 0 && theirs.turn.get(Acquire) == their_turn {
            if !pause() {
                self.leave(side);
                return false;
            }
        }
        true
    }

    #[inline(always)]
    fn leave(&self, side: usize) {
        self.0[side].wants.set(0, Release);
    }
}

pub struct Lock<'a, W, L> {
    /// A word that only this side uses.
    pub local: &'a L,
    /// With the caller's side, if the other side takes the lock too.
    pub bridge: Option<(&'a Bridge<W>, usize)>,
}

impl<W: Word, L: Word> Lock<'_, W, L> {
    #[inline(always)]
    pub fn take(&self, mut pause: impl FnMut() -> bool) -> bool {
        // Acquire pairs with the Release in `release`.
        while self.local.replace(1, Acquire) != 0 {
            loop {
                if !pause() {
                    return false;
                }
                // Relaxed: only the swap takes the lock.
                if self.local.get(Relaxed) == 0 {
                    break;
                }
            }
        }
        let has_it = self.bridge.is_none_or(|(bridge, side)| bridge.enter(side, pause));
        if !has_it {
            self.local.set(0, Release);
        }
        has_it
    }

    #[inline(always)]
    pub fn release(&self) {
        if let Some((bridge, side)) = self.bridge {
            bridge.leave(side);
        }
        self.local.set(0, Release);
    }

    /// Lets go after changing nothing that matters, without the cost of a release.
    #[inline(always)]
    pub fn release_unchanged(&self) {
        if self.bridge.is_some() {
            self.release();
        } else {
            // Relaxed: a read-modify-write carries the last holder's Release on to the next.
            self.local.replace(0, Relaxed);
        }
    }
}
