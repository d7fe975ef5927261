//! Gives each tile of a one-pass scan the combination of all tiles before it, by decoupled look-back.
//!
//! Tiles come in *spans* of [`ITEMS`], and each tile has a *link*. The last tile of a span publishes its
//! *prefix* there, the combination of all totals up to its own, and any other tile its own total. So a tile
//! needs the prefix of the span before and the earlier totals of its own span, which its items read in one
//! step. The order of the operations is fixed, and floats have the same bits in every run.
//!
//! No group depends on another's progress. One that has waited for [`PATIENCE`] looks computes the missing
//! link itself, and so also meets the panic that may have kept it back. A device that is no GPU would do that
//! for most tiles, so there a first launch publishes all the totals.
//!
//! The atomics are Relaxed: each word has three bytes of a value and a flag, so a reader needs no order between
//! words. A value counts once all its words have their flags. Whoever writes a word writes the same bits.

use crate::{cleared, is_gpu};
use crosslane::atomic::Ordering::Relaxed;
use crosslane::group::Member;
use crosslane::{Result, prelude::*};

/// The items in a group.
pub(crate) const ITEMS: usize = 256;
/// A look takes a GPU about half a microsecond.
const PATIENCE: u32 = 2000;

const fn words<U>() -> usize {
    size_of::<U>().div_ceil(3)
}

/// The words from one link to the next. Links that share a sector of 32 bytes slow each other's stores down.
const fn stride<U>() -> usize {
    words::<U>().next_multiple_of(8)
}

/// Empty links for a scan of `tiles` tiles. No tile reads the last one's.
#[track_caller]
pub(crate) fn links<U>(call: (&Queue, &str), tiles: usize) -> Result<Buffer<u32>> {
    cleared(call, (tiles - 1) * stride::<U>())
}

/// Whether a scan first needs a launch that only publishes its tiles' totals.
pub(crate) fn needs_totals(queue: &Queue, tiles: usize) -> bool {
    tiles > 1 && !is_gpu(queue)
}

/// How many tiles ahead of its own a group prefetches.
///
/// The groups that run at once wait for each other's loads, and so load together and then compute together. Without the
/// prefetch, the memory would idle meanwhile.
pub(crate) fn ahead(queue: &Queue) -> usize {
    queue.device().info().units
}

/// Submits the launches of a scan. `$launch` is one of them, given whether it `$only_publishes`. A closure
/// would hide the caller's line from errors.
macro_rules! submit {
    ($call:expr, $tiles:expr, |$only_publishes:ident| $launch:expr) => {{
        let ((queue, name), tiles) = ($call, $tiles);
        let mut $only_publishes = $crate::chain::needs_totals(queue, tiles);
        loop {
            let launch = $launch.groups(tiles);
            let event = queue.submit(|cmd| cmd.name(name).launch(launch));
            if !core::mem::take(&mut $only_publishes) || event.is_err() {
                break event;
            }
        }
    }};
}
pub(crate) use submit;

/// The links of one scan.
pub(crate) struct Chain<'a, U, C> {
    pub links: Atomics<'a, u32>,
    pub identity: U,
    pub combine: C,
}

impl<U: Element, C: Fn(U, U) -> U + Sync> Chain<'_, U, C> {
    /// Calls `scan` for the group's tile, and returns its results with the combination of the tiles before.
    /// `scan` gives a tile's total last, and may also be called for other tiles. `None` with `only_publishes`.
    #[inline(always)]
    pub fn run<'g, T>(
        &self,
        group: &mut Group<'g, ITEMS>,
        only_publishes: bool,
        scan: impl Fn(&mut Group<'g, ITEMS>, usize) -> (T, U),
    ) -> Option<(T, [U; 2])> {
        // After another's tile the group scans its own again, so that no registers have to hold both.
        let (own, mut tile) = (group.index(), group.index());
        loop {
            let (scanned, total) = scan(group, tile);
            let ends_span = tile % ITEMS == ITEMS - 1;
            if !ends_span {
                self.publish(group, tile, total);
            }
            if only_publishes {
                return None;
            }
            tile = match self.look_back(group, tile) {
                Ok(before) => {
                    let after = (self.combine)(before, total);
                    if ends_span {
                        self.publish(group, tile, after);
                    }
                    if tile == own {
                        return Some((scanned, [before, after]));
                    }
                    own.min((tile + 1) | (ITEMS - 1))
                }
                Err(overdue) => overdue,
            };
        }
    }

    /// The combination of the tiles before `tile`, or else a tile whose link is overdue.
    #[inline(always)]
    fn look_back(&self, group: &mut Group<'_, ITEMS>, tile: usize) -> Result<U, usize> {
        // Item `i` reads the link of the tile `start + i - 1`.
        let start = tile / ITEMS * ITEMS;
        let seen = group.private(|item| match (start + item.local()).checked_sub(1) {
            Some(earlier) if earlier < tile => self.wait(item, earlier),
            _ => (self.identity, true),
        });
        // With a link missing, the combination would mean nothing, and `combine` might panic on it.
        let mark = |item: Member<'_>| if seen[item].1 { u32::MAX } else { item.local() as u32 };
        match group.reduce(mark, u32::min) {
            u32::MAX => {
                let mut values = group.private(|item| seen[item].0);
                Ok(group.inclusive_scan(&mut values, &self.combine))
            }
            overdue => Err(start + overdue as usize - 1),
        }
    }

    #[inline(always)]
    fn publish(&self, group: &mut Group<'_, ITEMS>, tile: usize, value: U) {
        group.once((), |item, ()| {
            let Some(link) = self.link(item, tile) else { return };
            for (index, word) in link.iter().enumerate() {
                let byte =
                    |at| bytemuck::bytes_of(&value).get(3 * index + at).copied().unwrap_or(0);
                word.store(u32::from_le_bytes([byte(0), byte(1), byte(2), 1]), Relaxed);
            }
        });
    }

    /// Reads a link until it has a value, and says whether it had. The identity stands in for a missing one.
    #[inline(always)]
    fn wait(&self, item: Member<'_>, tile: usize) -> (U, bool) {
        let mut patience = PATIENCE;
        while let Some(link) = self.link(item, tile).filter(|_| patience > 0) {
            let (mut value, mut is_whole) = (U::zeroed(), true);
            for (index, word) in link.iter().enumerate() {
                let word = word.load(Relaxed).to_le_bytes();
                is_whole &= word[3] != 0;
                for at in (0..3).filter(|at| 3 * index + at < size_of::<U>()) {
                    bytemuck::bytes_of_mut(&mut value)[3 * index + at] = word[at];
                }
            }
            if is_whole {
                return (value, true);
            }
            patience -= 1;
        }
        (self.identity, false)
    }

    /// The words of a tile's link, unless it is the last tile.
    #[inline(always)]
    fn link<'p>(&'p self, item: Member<'p>, tile: usize) -> Option<&'p [Atomic<u32>]> {
        self.links.view(item).get(tile * stride::<U>()..)?.get(..words::<U>())
    }
}
