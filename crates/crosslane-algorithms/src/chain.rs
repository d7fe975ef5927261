//! Gives each tile of a one-pass scan the combination of all tiles before it, by decoupled look-back.
//!
//! Tiles come in *spans* of [`ITEMS`], and each tile has a *link*. The last tile of a span publishes its
//! *prefix* there, the combination of all totals up to its own, and any other tile its own total. So a tile
//! needs the prefix of the span before and the earlier totals of its own span, which its items read in one
//! step. The order of the operations is fixed, and floats have the same bits in every run.
//!
//! No group depends on another's progress. One that has waited for [`PATIENCE`] looks computes the missing
//! link itself, and so also meets the panic that may have kept it back.
//!
//! A first launch prepares the links, and can be fused with the kernels that write the input. On a GPU it only clears
//! them. Any other device would compute most links itself, so there it publishes all the totals.
//!
//! The atomics are Relaxed: each word has three bytes of a value and a flag, so a reader needs no order between
//! words. A value counts once all its words have their flags. Whoever writes a word writes the same bits.

use crate::counts::clear_after;
use crate::{is_gpu, tile_range};
use core::ops::Range;
use crosslane::atomic::Ordering::Relaxed;
use crosslane::group::Member;
use crosslane::memory::Slice;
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

/// How a scan divides its input. The tiles are the portions of a launch with a group for each.
#[derive(Clone, Copy)]
pub(crate) struct Tiles {
    pub count: usize,
    len: usize,
    /// How many tiles ahead of its own a group prefetches.
    ///
    /// The groups that run at once wait for each other's loads, and so load together and then compute together. Without
    /// the prefetch, the memory would idle meanwhile.
    ahead: usize,
}

impl Tiles {
    /// Tiles of at most `most` elements, which is a multiple of [`ITEMS`].
    pub fn new(queue: &Queue, len: usize, most: usize) -> Self {
        let (count, ahead) = (len.div_ceil(most).max(1), queue.device().info().units);
        Self { count, len: len.div_ceil(count).next_multiple_of(ITEMS), ahead }
    }

    /// The part of `len` elements that a tile covers.
    #[inline(always)]
    pub fn range(self, tile: usize, len: usize) -> Range<usize> {
        tile_range(tile, self.len, len)
    }

    /// Prefetches a later tile of `x` than the group's.
    #[inline(always)]
    pub fn prefetch<T>(self, group: &Group<'_, ITEMS>, x: &[T]) {
        group.prefetch(&x[self.range(group.index() + self.ahead, x.len())]);
    }

    /// The links for a scan of `x`, and whether the caller has to [`prepare`] them. No tile reads the last one's.
    #[track_caller]
    pub fn links<U, T: Element>(
        self,
        call @ (queue, _): (&Queue, &str),
        x: Slice<'_, T>,
    ) -> Result<(Buffer<u32>, bool)> {
        let mut links = queue.scratch((self.count - 1) * stride::<U>())?;
        if self.count > 1 && is_gpu(queue) {
            clear_after(call, x, links.slice_mut(..)?)?;
        }
        Ok((links, self.count > 1 && !is_gpu(queue)))
    }
}

/// The words of a tile's link, unless it is the last tile.
#[inline(always)]
fn link<'p, U>(
    links: &Atomics<'p, u32>,
    item: Member<'_>,
    tile: usize,
) -> Option<&'p [Atomic<u32>]> {
    links.view(item).get(tile * stride::<U>()..)?.get(..words::<U>())
}

/// Gives a tile's link a value, or empties it.
#[inline(always)]
fn set<U: Element>(
    group: &mut Group<'_, ITEMS>,
    links: &Atomics<'_, u32>,
    tile: usize,
    value: Option<U>,
) {
    let (flag, value) = (value.is_some().into(), value.unwrap_or(U::zeroed()));
    group.once((), |item, ()| {
        let Some(link) = link::<U>(links, item, tile) else { return };
        for (index, word) in link.iter().enumerate() {
            let byte = |at| bytemuck::bytes_of(&value).get(3 * index + at).copied().unwrap_or(0);
            word.store(u32::from_le_bytes([byte(0), byte(1), byte(2), flag]), Relaxed);
        }
    });
}

#[inline(always)]
fn ends_span(tile: usize) -> bool {
    tile % ITEMS == ITEMS - 1
}

/// In a first launch, prepares the link of the group's tile, which has that `total`.
#[inline(always)]
pub(crate) fn prepare<U: Element>(
    group: &mut Group<'_, ITEMS>,
    links: &Atomics<'_, u32>,
    total: U,
) {
    let tile = group.index();
    set(group, links, tile, (!ends_span(tile)).then_some(total));
}

/// The links of one scan.
pub(crate) struct Chain<'a, U, C> {
    pub links: Atomics<'a, u32>,
    pub identity: U,
    pub combine: C,
}

impl<U: Element, C: Fn(U, U) -> U + Sync> Chain<'_, U, C> {
    /// Calls `scan` for the group's tile, and returns its results with the combination of the tiles before.
    /// `scan` gives a tile's total last, and may also be called for other tiles.
    #[inline(always)]
    pub fn run<'g, T>(
        &self,
        group: &mut Group<'g, ITEMS>,
        scan: impl Fn(&mut Group<'g, ITEMS>, usize) -> (T, U),
    ) -> (T, [U; 2]) {
        // After another's tile the group scans its own again, so that no registers have to hold both.
        let (own, mut tile) = (group.index(), group.index());
        loop {
            let (scanned, total) = scan(group, tile);
            if !ends_span(tile) {
                set(group, &self.links, tile, Some(total));
            }
            tile = match self.look_back(group, tile) {
                Ok(before) => {
                    let after = (self.combine)(before, total);
                    if ends_span(tile) {
                        set(group, &self.links, tile, Some(after));
                    }
                    if tile == own {
                        return (scanned, [before, after]);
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

    /// Reads a link until it has a value, and says whether it had. The identity stands in for a missing one.
    #[inline(always)]
    fn wait(&self, item: Member<'_>, tile: usize) -> (U, bool) {
        let mut patience = PATIENCE;
        while let Some(link) = link::<U>(&self.links, item, tile).filter(|_| patience > 0) {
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
}
