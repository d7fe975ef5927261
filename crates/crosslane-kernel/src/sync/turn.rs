//! A kernel's side of a turnstile.

use super::anchor::{Anchor, Word};
use super::backoff::Halt;
use super::monitor::Monitor;
use super::protocol::turns::Ticket;
use crate::atomic::scope::Device;
use crate::group::{Group, Part};
use crosslane_abi::Span;

/// A kernel parameter, as `&mut Turn<T>`: this group's turn at a tile of a `Turnstile`.
///
/// The groups of a launch are dealt out over the tiles as they start, and those of one tile get it
/// in the order of their turns. So choose a group's work by [`tile`](Self::tile) and
/// [`number`](Self::number), not by its index. The turn passes on when the group ends.
///
/// ```
/// use crosslane::prelude::*;
/// use crosslane::sync::{Turn, Turnstile};
///
/// #[kernel]
/// fn append_digit(group: &mut Group<2>, turn: &mut Turn<u32>) {
///     let digit = turn.number() as u32 + 1;
///     let tile = turn.wait(group);
///     group.phase(tile, |_, x| *x = *x * 10 + digit);
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut turnstile = Turnstile::new(queue.zeroed(4)?, 2)?;
/// queue.launch(append_digit(&mut turnstile).groups(6))?;
/// assert_eq!(queue.download(&turnstile)?, [123; 4]);
/// # Ok::<(), crosslane::Error>(())
/// ```
pub struct Turn<'a, T> {
    ticket: Ticket,
    word: &'a Word<Device>,
    /// The tile's start and length.
    tile: (*mut T, usize),
    has_waited: bool,
    monitor: Monitor<'a>,
}

// SAFETY: `&Turn` gives only the ticket's numbers; reaching the tile takes `&mut`.
unsafe impl<T> Sync for Turn<'_, T> {}

impl<'a, T> Turn<'a, T> {
    /// # Safety
    /// The anchor is that of the turnstile whose buffer is the span, and only this launch uses
    /// them for `'a`. Every group makes this call once, and [`finish`](Self::finish) at its end.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new<const N: usize>(
        group: &mut Group<'_, N>,
        (anchor, span): (&'a Anchor, &'a Span),
        halt: Halt<'a>,
    ) -> Self {
        let (groups, tiles, len) =
            (group.count() as u32, anchor.size as u32, anchor.flags >> Anchor::EXTRA);
        // SAFETY: the caller guarantees a turnstile that lives for `'a`. Its body is the ticket
        // counter, then a semaphore for each tile.
        let (monitor, counter) =
            unsafe { (Monitor::new(anchor, halt), anchor.semaphore::<Device>(0)) };
        // Draw before checking for a reason to stop. Otherwise the counter would not return to
        // zero, and a launch queued behind this one could give two groups the same ticket.
        let ticket = group.on_leader(|| {
            let ticket = Ticket::draw(counter, groups, tiles);
            monitor.run(true, |_| ticket)
        });
        let start = span.start::<T>().wrapping_add(ticket.tile * len);
        let tile = (start, len.min(span.len.saturating_sub(ticket.tile * len)));
        // SAFETY: the body has a semaphore for each tile after the counter, and the ticket's tile
        // is below their number.
        let word = unsafe { anchor.semaphore(1 + ticket.tile) };
        Self { ticket, word, tile, has_waited: false, monitor }
    }

    /// The number of the tile.
    #[inline(always)]
    pub fn tile(&self) -> usize {
        self.ticket.tile
    }

    /// How many groups get the tile before this one.
    #[inline(always)]
    pub fn number(&self) -> usize {
        self.ticket.turn
    }

    /// Whether no group gets the tile after this one.
    #[inline(always)]
    pub fn is_last(&self) -> bool {
        self.ticket.is_last
    }

    /// Waits for the turn, and gives the tile as the groups before left it.
    #[inline(always)]
    pub fn wait<const N: usize>(&mut self, group: &mut Group<'_, N>) -> Part<'_, T> {
        if !self.has_waited {
            group.wait_for_access(
                #[inline(always)]
                |group| {
                    self.monitor
                        .on_leader(group, |waiter| waiter.until(|| self.ticket.is_due(self.word)))
                },
            );
            self.has_waited = !group.has_lost_access();
        }
        // SAFETY: after the wait the tile is this group's until `finish`, which cannot run while
        // the part borrows `self`. A destructor that calls this after a failed wait gets an empty
        // part.
        unsafe { Part::new(self.tile.0, if self.has_waited { self.tile.1 } else { 0 }) }
    }

    /// Passes the turn on, after waiting for it if the body never did. A kernel that unwinds never
    /// gets here, so its tile goes to no other group.
    #[doc(hidden)]
    #[inline(always)]
    pub fn finish<const N: usize>(mut self, group: &mut Group<'_, N>) {
        group.stop_if_access_lost();
        self.wait(group);
        self.monitor.on_leader_no_wait(group, || self.ticket.pass_on(self.word));
    }
}
