//! Mutual exclusion among host threads and GPU threads, in two stages.
//!
//! 1. The threads of one side compete for that side's `local` word with an atomic swap: 0 is free
//!    and 1 is taken. The other side never writes this word.
//! 2. If both sides use the lock, the two winners compete at the [`Bridge`] by Kessels' algorithm,
//!    a form of Peterson's in which every word has one writer. Only the holder of a side's `local`
//!    word writes that side's flags.
//!
//! At the bridge a side is idle (`wants` is 0), or else waiting or holding (`wants` is 1). A side
//! that finds the other idle holds the lock at once. Otherwise it sets its `turn` so as to let the
//! other go first, and waits until the other becomes idle or changes its own `turn` to yield. The
//! host yields by making the two `turn` bits equal and the GPU by making them differ, so the two
//! cannot both keep waiting.
//!
//! A waiter polls words whose values persist, so it cannot miss a release. A waiter that gives up
//! undoes both stages. One whose `pause` unwinds does not, which happens only when the primitive is
//! broken or is about to be.

use super::{Line, Word};
use crate::atomic::Ordering::{Acquire, Relaxed, Release};

/// The state of Kessels' algorithm: the flags of each side, on a cache line of their own.
#[repr(C)]
#[derive(Default)]
pub struct Bridge<W>([Line<Flags<W>>; 2]);

#[repr(C)]
#[derive(Default)]
struct Flags<W> {
    /// 1 from when this side asks for the lock until it releases it or gives up.
    wants: W,
    /// This side's bit of the tie-breaker.
    turn: W,
}

impl<W: Word> Bridge<W> {
    /// Waits until `side` holds the bridge. Returns false if `pause` gave up.
    ///
    /// All orderings have system scope. Each Acquire pairs with the other side's Release of the
    /// same word. The fences pair with the other side's fences: of two sides that have both stored,
    /// at least one sees the other's store. They also order the Relaxed accesses.
    #[inline(always)]
    fn enter(&self, side: usize, mut pause: impl FnMut() -> bool) -> bool {
        let (mine, theirs) = (&self.0[side], &self.0[1 - side]);
        mine.wants.set(1, Relaxed);
        W::fence();
        if theirs.wants.get(Acquire) == 0 {
            return true;
        }
        // Yield, and wait until the other side leaves or yields in turn.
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
        // Release pairs, at system scope, with the other side's Acquire of `wants` in `enter`.
        self.0[side].wants.set(0, Release);
    }
}

/// One side's view of a lock.
pub struct Lock<'a, W, L> {
    /// The first stage: a word that only this side writes.
    pub local: &'a L,
    /// The second stage and the caller's side, if the other side takes the lock too.
    pub bridge: Option<(&'a Bridge<W>, usize)>,
}

impl<W: Word, L: Word> Lock<'_, W, L> {
    /// Waits for the lock. Returns false, without it, if `pause` gave up.
    #[inline(always)]
    pub fn take(&self, mut pause: impl FnMut() -> bool) -> bool {
        // Acquire pairs, at device scope, with the Release of `local` in `release` or below.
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

    /// Unlocks. Release pairs with the Acquire of the next `take`.
    #[inline(always)]
    pub fn release(&self) {
        if let Some((bridge, side)) = self.bridge {
            bridge.leave(side);
        }
        self.local.set(0, Release);
    }

    /// Unlocks for a holder that wrote nothing that the next holder has to see. Without a bridge
    /// this saves the cost of a Release.
    #[inline(always)]
    pub fn release_unchanged(&self) {
        if self.bridge.is_some() {
            self.release();
        } else {
            // Relaxed: a read-modify-write continues the previous holder's release sequence, so the
            // next holder's Acquire still pairs with that Release.
            self.local.replace(0, Relaxed);
        }
    }
}
