//! The steps of a kernel's push or pop, over the protocol that the channel's scope selects: a
//! [`Pipe`] at system scope, and otherwise a [`Ring`].
//!
//! Every operation claims tickets, visits each ticket's slot once, and commits.

use super::Refusal;
use super::anchor::{Anchor, NearWord, Word};
use super::backoff::Halt;
use super::monitor::{Monitor, Waiter};
use super::protocol::pipe::{Pipe, Preview};
use super::protocol::ring::Ring;
use super::protocol::{GPU, Grant, POP, PUSH};
use crate::atomic::Ordering::Relaxed;
use crate::atomic::scope::{Reach, Scope, System};
use crate::group::Group;
use bytemuck::Pod;
use core::time::Duration;

/// A channel of any scope, as one thread uses it.
pub(super) struct RawChannel<'a, T, S: Scope> {
    /// At group scope only `size` is set, and the addresses are null.
    anchor: Anchor,
    /// `None` at system scope, which uses a pipe.
    ring: Option<Ring<'a, Word<S>>>,
    items: *mut T,
    pub monitor: Monitor<'a>,
}

impl<T, S: Scope> Clone for RawChannel<'_, T, S> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, S: Scope> Copy for RawChannel<'_, T, S> {}

// SAFETY: the protocols give each slot to one thread at a time, and the items are `Send`.
unsafe impl<T: Send, S: Scope> Sync for RawChannel<'_, T, S> {}

impl<'a, T: Pod, S: Scope> RawChannel<'a, T, S> {
    /// # Safety
    /// The anchor is that of a channel of this type and scope, which lives for `'a`.
    #[inline(always)]
    pub unsafe fn new(anchor: &Anchor, halt: Halt<'a>) -> Self {
        // SAFETY: the caller guarantees a live channel of this type and scope, and every scope but
        // the system's has a ring.
        unsafe {
            let ring = (S::REACH != Reach::System).then(|| anchor.ring());
            let (items, monitor) = (anchor.items::<T, S>(), Monitor::new(anchor, halt));
            Self { anchor: *anchor, ring, items, monitor }
        }
    }

    /// # Safety
    /// For `'a`, `items` has a slot for each stamp, and the ring and the slots are used only
    /// through `RawChannel`s.
    #[inline(always)]
    pub unsafe fn local(ring: Ring<'a, Word<S>>, items: *mut T) -> Self {
        let anchor = Anchor { size: ring.capacity as usize, ..Anchor::NULL };
        Self { anchor, ring: Some(ring), items, monitor: Monitor::NONE }
    }

    /// The ring as `Ok`, or at system scope the pipe as `Err`.
    #[inline(always)]
    fn protocol(&self) -> Result<&Ring<'a, Word<S>>, Pipe<'a, Word<System>, NearWord>> {
        // SAFETY: at system scope the channel came from `new`, so its anchor has a pipe. At any
        // other, both constructors set `ring`.
        unsafe {
            match S::REACH {
                Reach::System => Err(self.anchor.pipe()),
                _ => Ok(self.ring.as_ref().unwrap_unchecked()),
            }
        }
    }

    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.anchor.size
    }

    /// Panics if the channel was not built for this side to use `end`.
    #[inline(always)]
    #[track_caller]
    pub fn check(&self, end: usize) {
        let may_use = S::REACH != Reach::System || self.anchor.has(Anchor::MAY_USE << end);
        match end {
            PUSH => assert!(may_use, "the channel was built for producers on the other side only"),
            _ => assert!(may_use, "the channel was built for consumers on the other side only"),
        }
    }

    /// Claims from one to `wanted` tickets at `end`, waiting up to `timeout` for the first. A pop
    /// also gets its first item, if a preview had it.
    #[inline(always)]
    pub fn claim(
        &self,
        waiter: &mut Waiter<'_>,
        (end, wanted): (usize, usize),
        timeout: Option<Duration>,
    ) -> Result<(Grant, Option<T>), Refusal> {
        loop {
            let mut preview = None::<Preview>;
            let claimed = match self.protocol() {
                Ok(ring) => {
                    // SAFETY: the closure is called only at device scope, where the anchor is the
                    // channel's. Relaxed: the flag is only a request, and the ring's own word
                    // decides which pushes succeed.
                    let is_close_requested =
                        || unsafe { self.anchor.near() }.signals.closing.load(Relaxed) != 0;
                    ring.claim((end, wanted), || S::REACH == Reach::Device && is_close_requested())
                }
                Err(pipe) => {
                    let previews =
                        end == POP && pipe.side == GPU && self.anchor.has(Anchor::PREVIEWS);
                    let before_refresh = || preview = previews.then(|| pipe.preview::<T>());
                    pipe.claim((end, wanted), || waiter.contend(), before_refresh)
                }
            };
            match claimed {
                Ok(grant) => return Ok((grant, preview.and_then(|it| it.item(grant.first)))),
                Err(refusal) if refusal == Refusal::Closed || !waiter.pause_within(timeout) => {
                    return Err(refusal);
                }
                Err(_) => {}
            }
        }
    }

    /// # Safety
    /// `ticket` was granted at `end`, and this is its one visit.
    #[inline(always)]
    unsafe fn visit<R>(&self, end: usize, ticket: u64, access: impl FnOnce(*mut T) -> R) -> R {
        // SAFETY: both indices are below the number of slots. `Ring::visit` returns `None` only if
        // its pause gives up, which a `Waiter`'s never does.
        unsafe {
            match self.protocol() {
                Ok(ring) => {
                    let mut waiter = self.monitor.waiter();
                    let access = |index| access(self.items.add(index));
                    ring.visit((end, ticket), || waiter.pause(), access).unwrap_unchecked()
                }
                Err(_) => {
                    access(self.items.add(ticket as usize & (Anchor::slots(self.capacity()) - 1)))
                }
            }
        }
    }

    /// # Safety
    /// `ticket` was granted for a push, and this is its one visit.
    #[inline(always)]
    pub unsafe fn write(&self, ticket: u64, item: T) {
        // SAFETY: the caller holds the ticket, so `visit` gives this thread the slot alone.
        unsafe { self.visit(PUSH, ticket, |slot| slot.write(item)) }
    }

    /// # Safety
    /// `ticket` was granted for a pop, and this is its one visit.
    #[inline(always)]
    pub unsafe fn read(&self, ticket: u64) -> T {
        // SAFETY: the caller holds the ticket, so `visit` gives this thread the slot alone.
        unsafe { self.visit(POP, ticket, |slot| slot.read()) }
    }

    /// Ends an operation on a pipe. On a ring each visit has already handed its slot on.
    #[inline(always)]
    fn commit(&self, end: usize, grant: Grant) {
        if let Err(pipe) = self.protocol() {
            if end == PUSH && pipe.side != GPU && self.anchor.has(Anchor::PREVIEWS) {
                // SAFETY: the slot is the caller's until the commit, and a visit to a pipe's slot
                // changes no state, so it may be repeated.
                pipe.show(grant.first, &unsafe { self.read(grant.first) });
            }
            pipe.commit(end, grant);
        }
    }

    /// Ends an operation whose slots the group's items have visited, once they all have.
    #[inline(always)]
    pub fn commit_batch<const N: usize>(&self, group: &mut Group<'_, N>, end: usize, grant: Grant) {
        match S::REACH {
            Reach::System => self.monitor.on_leader_no_wait(group, || self.commit(end, grant)),
            _ => self.monitor.wake(),
        }
    }

    #[inline(always)]
    pub fn push(
        &self,
        waiter: &mut Waiter<'_>,
        item: T,
        timeout: Option<Duration>,
    ) -> Result<(), Refusal> {
        let (grant, _) = self.claim(waiter, (PUSH, 1), timeout)?;
        // SAFETY: `claim` has just granted this ticket, and this is its only visit.
        unsafe { self.write(grant.first, item) };
        self.commit(PUSH, grant);
        Ok(())
    }

    #[inline(always)]
    pub fn pop(&self, waiter: &mut Waiter<'_>, timeout: Option<Duration>) -> Result<T, Refusal> {
        let (grant, previewed) = self.claim(waiter, (POP, 1), timeout)?;
        // SAFETY: `claim` has just granted this ticket, and this is its only visit.
        let item = previewed.unwrap_or_else(|| unsafe { self.read(grant.first) });
        self.commit(POP, grant);
        Ok(item)
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.protocol().map_or_else(|pipe| pipe.len(), Ring::len)
    }

    #[inline(always)]
    pub fn close(&self, waiter: &mut Waiter<'_>) {
        match self.protocol() {
            Ok(ring) => ring.close(),
            Err(pipe) => {
                let crosses_from_host = pipe.side != GPU && self.anchor.has(Anchor::CROSSES);
                assert!(!crosses_from_host, "a CPU kernel cannot close the channel of a GPU");
                pipe.close(|| waiter.contend(), || true);
            }
        }
    }
}
