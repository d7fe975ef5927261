//! Copies records from the host's ring into the window in shared memory.

use super::block;
use super::word;
use crate::arch::{self, dispatcher};
use crate::atomic::Ordering::{Acquire, Relaxed};
use crate::atomic::{fence, scope::System};
use crate::gpu::ballot;
use crosslane_abi::WARP;
use crosslane_abi::resident::{
    MAX_RECORD_BYTES, PREFIX, RING_WORDS, Setup, THREADS, WINDOW, WINDOW_WORDS, lap,
};

/// The words that one poll of the ring reads. If they were all new, the next fetch reads a whole
/// window.
pub const POLL_WORDS: u32 = MAX_RECORD_BYTES as u32 / 4;

/// Copies `ROWS` words for each thread from `cursor` on into the window. Lowers the shared word at
/// the offset `prefix` to the index of the first word that the host has not yet written.
///
/// The Acquire, of the load or of the fence, pairs at system scope with the host's Release of each
/// word's lap tag.
#[inline(always)]
fn read<const ROWS: usize>(setup: &Setup, cursor: u64, prefix: u32) {
    let index = |row: usize| (row * THREADS) as u32 + arch::thread()[0];
    let mut words = [0; ROWS];
    for (row, value) in words.iter_mut().enumerate() {
        let place = (cursor + u64::from(index(row))) as usize % RING_WORDS;
        // SAFETY: `place` is within the ring, which is pinned, outlives the dispatcher, and is
        // written only by the host.
        *value = unsafe { word::<u64, System>(setup.ring.add(place)) }.load(if ROWS == 1 {
            Acquire
        } else {
            Relaxed
        });
    }
    if ROWS > 1 {
        fence::<System>(Acquire);
    }
    let mut first = u32::MAX;
    for (row, value) in words.into_iter().enumerate() {
        dispatcher::write32(WINDOW + 4 * index(row), value as u32);
        // SAFETY: `fetch` calls this function with whole warps.
        let stale = unsafe {
            ballot(u32::MAX, (value >> 32) as u32 != lap(cursor + u64::from(index(row))))
        };
        if stale != 0 {
            first = first.min(index(row) + stale.trailing_zeros());
        }
    }
    if index(0).is_multiple_of(WARP as u32) {
        dispatcher::atomic_min(prefix, first);
    }
}

/// Reads a whole window if `is_wide`, and otherwise [`POLL_WORDS`]. Returns how many words at the
/// window's start the host has written, or `None` if `should_exit` is true in thread 0. All threads
/// make the call.
#[inline(always)]
pub fn fetch(
    setup: &Setup,
    cursor: u64,
    is_wide: bool,
    should_exit: impl FnOnce() -> bool,
) -> Option<u32> {
    let thread = arch::thread()[0];
    block::barrier_or_exit();
    if thread == 0 {
        dispatcher::write32(PREFIX, if is_wide { WINDOW_WORDS } else { POLL_WORDS });
    }
    if dispatcher::barrier(thread == 0 && should_exit()) != 0 {
        return None;
    }
    if is_wide {
        read::<{ WINDOW_WORDS as usize / THREADS }>(setup, cursor, PREFIX);
    } else if thread < POLL_WORDS {
        read::<1>(setup, cursor, PREFIX);
    }
    block::barrier_or_exit();
    Some(dispatcher::read32(PREFIX))
}
