//! Gives each tile of a one-pass scan the combination of all tiles before it, by decoupled look-back.
//!
//! Each tile has a *link*, in which it first publishes its own total and later its *prefix*, the combination
//! of all totals up to its own. A tile looks back for the nearest prefix, and combines the totals after that
//! from left to right. So every prefix is the same left fold, whichever it was made from, and floats have the
//! same bits in every run.
//!
//! No group depends on another's progress. One that has waited for [`PATIENCE`] looks computes the missing
//! total itself, and so also meets the panic that may have kept it back. A device that is no GPU would do that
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

// The two values of a link, and what a reader finds if it has neither.
const TOTAL: usize = 0;
const PREFIX: usize = 1;
const EMPTY: usize = 2;

const fn words<U>() -> usize {
    size_of::<U>().div_ceil(3)
}

/// Empty links for a scan of `tiles` tiles. No tile reads the last one's.
#[track_caller]
pub(crate) fn links<U>(call: (&Queue, &str), tiles: usize) -> Result<Buffer<u32>> {
    cleared(call, (tiles - 1) * 2 * words::<U>())
}

/// Whether a scan first needs a launch that only publishes its tiles' totals.
pub(crate) fn needs_totals(queue: &Queue, tiles: usize) -> bool {
    tiles > 1 && !is_gpu(queue)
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

/// The links of one scan. A group looks at `WINDOW` of them at a time, and has group memory for their values.
pub(crate) struct Chain<'a, const WINDOW: usize, U, C> {
    pub links: Atomics<'a, u32>,
    pub identity: U,
    pub combine: C,
}

impl<const WINDOW: usize, U: Element, C: Fn(U, U) -> U + Sync> Chain<'_, WINDOW, U, C> {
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
            self.publish(group, tile, TOTAL, total);
            if only_publishes {
                return None;
            }
            match if tile == own { self.look_back(group) } else { Err(own) } {
                Ok(before) => {
                    let after = (self.combine)(before, total);
                    self.publish(group, own, PREFIX, after);
                    return Some((scanned, [before, after]));
                }
                Err(next) => tile = next,
            }
        }
    }

    /// The combination of the tiles before the group's, or else a tile whose total is overdue.
    #[inline(always)]
    fn look_back(&self, group: &mut Group<'_, ITEMS>) -> Result<U, usize> {
        // Slot `i` of a window has the tile `end - 1 - i`, and neighbouring windows share one tile.
        let mut end = group.index();
        loop {
            let seen = group.private(|item| match end.checked_sub(1 + item.local()) {
                _ if item.local() >= WINDOW => (TOTAL, self.identity),
                Some(tile) => self.wait(item, tile),
                None => (PREFIX, self.identity),
            });
            let values = group.array::<U, WINDOW>(|item, _| seen[item].1);
            let mark = |item: Member<'_>| match seen[item].0 {
                TOTAL => u32::MAX,
                state => 2 * item.local() as u32 + u32::from(state == EMPTY),
            };
            let nearest = group.reduce(mark, u32::min) as usize;
            if nearest / 2 >= WINDOW {
                end -= WINDOW - 1;
            } else if nearest % 2 == 1 {
                return Err(end - 1 - nearest / 2);
            } else {
                let before = group.broadcast(0, |item| {
                    let (values, last) = (values.view(item), nearest / 2);
                    values[..last].iter().rfold(values[last], |sum, it| (self.combine)(sum, *it))
                });
                if end == group.index() {
                    return Ok(before);
                }
                self.publish(group, end - 1, PREFIX, before);
                end += WINDOW - 1;
            }
        }
    }

    #[inline(always)]
    fn publish(&self, group: &mut Group<'_, ITEMS>, tile: usize, which: usize, value: U) {
        group.once((), |item, ()| {
            let Some(link) = self.link(item, tile) else { return };
            for index in 0..words::<U>() {
                let byte =
                    |at| bytemuck::bytes_of(&value).get(3 * index + at).copied().unwrap_or(0);
                link(which * words::<U>() + index)
                    .store(u32::from_le_bytes([byte(0), byte(1), byte(2), 1]), Relaxed);
            }
        });
    }

    /// Reads a link until it has a value, or patience runs out.
    #[inline(always)]
    fn wait(&self, item: Member<'_>, tile: usize) -> (usize, U) {
        let mut patience = PATIENCE;
        loop {
            let found = self.read(item, tile);
            patience -= 1;
            if found.0 != EMPTY || patience == 0 {
                return found;
            }
        }
    }

    /// A tile's prefix, or else its total.
    #[inline(always)]
    fn read(&self, item: Member<'_>, tile: usize) -> (usize, U) {
        let (mut value, mut has_total, mut has_prefix) = (U::zeroed(), true, true);
        let Some(link) = self.link(item, tile) else { return (EMPTY, value) };
        let mut prefix = value;
        for index in 0..words::<U>() {
            let both = [link(index).load(Relaxed), link(words::<U>() + index).load(Relaxed)];
            (has_total, has_prefix) =
                (has_total & (both[0] >> 24 != 0), has_prefix & (both[1] >> 24 != 0));
            for at in (0..3).filter(|at| 3 * index + at < size_of::<U>()) {
                bytemuck::bytes_of_mut(&mut value)[3 * index + at] = both[0].to_le_bytes()[at];
                bytemuck::bytes_of_mut(&mut prefix)[3 * index + at] = both[1].to_le_bytes()[at];
            }
        }
        if has_prefix {
            value = prefix;
        }
        (
            if has_prefix {
                PREFIX
            } else if has_total {
                TOTAL
            } else {
                EMPTY
            },
            value,
        )
    }

    /// A link's words by their numbers. Each lies beside the same word of the next tile, so that a look reads
    /// few cache lines.
    #[inline(always)]
    fn link<'p>(
        &'p self,
        item: Member<'p>,
        tile: usize,
    ) -> Option<impl Fn(usize) -> &'p Atomic<u32>> {
        let all = self.links.view(item);
        let (tiles, last) = (all.len() / (2 * words::<U>()), all.len().checked_sub(1)?);
        // The minimum changes nothing, but keeps bounds checks from coming between the loads.
        (tile < tiles).then_some(move |word: usize| &all[last.min(word * tiles + tile)])
    }
}
