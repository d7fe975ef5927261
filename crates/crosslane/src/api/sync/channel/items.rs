//! A host thread's pushes and pops.

use super::{Channel, ChannelError};
use crate::atomic::scope::System;
use crate::base::{Element, Error, ErrorKind, will_read, will_write};
use crate::sync::Refusal;
use crosslane_kernel::sync::anchor::Anchor;
use crosslane_kernel::sync::protocol::{Grant, POP, PUSH};
use std::panic::Location;
use std::time::Duration;

type Result<T> = std::result::Result<T, ChannelError>;

const AT_ONCE: Option<Duration> = Some(Duration::ZERO);

/// A thread that keeps catching up with the other end takes that end's cache lines away item by
/// item, which slows both tenfold. So a thread pauses for `DISTANCE` after more than `STREAK` reads
/// of the other end's position that each came within `CLOSE` items of the last and found something
/// without a wait.
const STREAK: u8 = 2;
const CLOSE: u32 = 64;
const DISTANCE: Duration = Duration::from_nanos(1500);

/// How far ahead, in bytes, a thread prefetches the slots that the other end used last.
const AHEAD: usize = 128;

#[inline(always)]
fn starts_line<T>(slot: *mut T) -> bool {
    slot.addr() % 64 < size_of::<T>()
}

/// How closely a thread follows the other end of the channel; see `STREAK`.
#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    /// How many items the thread has moved since it last read the other end's position.
    items: u32,
    streak: u8,
}

impl<T: Element> Channel<T, System> {
    /// Waits for room, and adds `item`.
    #[inline]
    #[track_caller]
    pub fn push(&mut self, item: T) -> Result<()> {
        self.push_some(&[item], None).map(drop)
    }

    /// Adds `item` if there is room.
    #[inline]
    pub fn try_push(&mut self, item: T) -> Result<()> {
        self.push_some(&[item], AT_ONCE).map(drop)
    }

    /// Like [`push`](Self::push), but gives up with [`ChannelError::Full`].
    #[track_caller]
    pub fn push_timeout(&mut self, item: T, timeout: Duration) -> Result<()> {
        self.push_some(&[item], Some(timeout)).map(drop)
    }

    /// Adds `items` in order, waiting for room as need be. Returns how many went in, which is
    /// fewer only if the channel closed meanwhile. If it breaks, the result is the cause.
    #[track_caller]
    pub fn push_batch(&mut self, items: &[T]) -> Result<usize> {
        self.push_all(items, None)
    }

    /// Like [`push_batch`](Self::push_batch), for as many as there is room for now.
    pub fn try_push_batch(&mut self, items: &[T]) -> Result<usize> {
        self.push_all(items, AT_ONCE)
    }

    /// Like [`push_batch`](Self::push_batch), but it also ends after `timeout` without room.
    #[track_caller]
    pub fn push_batch_timeout(&mut self, items: &[T], timeout: Duration) -> Result<usize> {
        self.push_all(items, Some(timeout))
    }

    /// Waits for an item, and takes it.
    #[inline]
    #[track_caller]
    pub fn pop(&mut self) -> Result<T> {
        self.pop_one(None)
    }

    /// Takes an item if there is one.
    #[inline]
    pub fn try_pop(&mut self) -> Result<T> {
        self.pop_one(AT_ONCE)
    }

    /// Like [`pop`](Self::pop), but gives up with [`ChannelError::Empty`].
    #[track_caller]
    pub fn pop_timeout(&mut self, timeout: Duration) -> Result<T> {
        self.pop_one(Some(timeout))
    }

    /// Waits for an item, and fills the start of `items` with as many as there are. Returns how
    /// many it took.
    #[track_caller]
    pub fn pop_batch(&mut self, items: &mut [T]) -> Result<usize> {
        self.pop_some(items, None)
    }

    /// Like [`pop_batch`](Self::pop_batch), for the items that are there now.
    pub fn try_pop_batch(&mut self, items: &mut [T]) -> Result<usize> {
        self.pop_some(items, AT_ONCE)
    }

    /// Like [`pop_batch`](Self::pop_batch), but gives up with [`ChannelError::Empty`].
    #[track_caller]
    pub fn pop_batch_timeout(&mut self, items: &mut [T], timeout: Duration) -> Result<usize> {
        self.pop_some(items, Some(timeout))
    }

    #[track_caller]
    fn push_all(&mut self, items: &[T], timeout: Option<Duration>) -> Result<usize> {
        let mut done = 0;
        while done < items.len() {
            match self.push_some(&items[done..], timeout) {
                Ok(count) => done += count,
                Err(error) if done == 0 || matches!(error, ChannelError::Failed(_)) => {
                    return Err(error);
                }
                Err(_) => break,
            }
        }
        Ok(done)
    }

    #[inline(always)]
    #[track_caller]
    fn push_some(&mut self, items: &[T], timeout: Option<Duration>) -> Result<usize> {
        self.handle.check().map_err(ChannelError::Failed)?;
        let grant = self.claim(PUSH, items.len(), timeout)?;
        // SAFETY: the granted slots are this thread's until the commit, and are no more than
        // `items` holds. A channel at system scope has a pipe.
        unsafe {
            self.runs(grant, |slots, at, len| {
                if starts_line(slots) {
                    will_write(slots, AHEAD);
                }
                slots.copy_from_nonoverlapping(items.as_ptr().add(at), len)
            });
            let pipe = self.handle.anchor.pipe();
            if self.handle.anchor.has(Anchor::PREVIEWS) {
                pipe.show(grant.first, &items[0]);
            }
            pipe.commit(PUSH, grant);
        }
        self.handle.wake();
        Ok(grant.count)
    }

    #[inline(always)]
    #[track_caller]
    fn pop_one(&mut self, timeout: Option<Duration>) -> Result<T> {
        let mut item = [T::zeroed()];
        self.pop_some(&mut item, timeout).map(|_| item[0])
    }

    #[inline(always)]
    #[track_caller]
    fn pop_some(&mut self, items: &mut [T], timeout: Option<Duration>) -> Result<usize> {
        if items.is_empty() {
            return Ok(0);
        }
        let (grant, to) = (self.claim(POP, items.len(), timeout)?, items.as_mut_ptr());
        // SAFETY: the granted slots are this thread's until the commit, and are no more than
        // `items` holds. A channel at system scope has a pipe.
        unsafe {
            self.runs(grant, |slots, at, len| {
                if starts_line(slots) {
                    will_read(slots, AHEAD);
                }
                slots.copy_to_nonoverlapping(to.add(at), len)
            });
            self.handle.anchor.pipe().commit(POP, grant);
        }
        self.handle.wake();
        Ok(grant.count)
    }

    /// Visits the one or two runs of granted slots, with the offset of each in the grant.
    #[inline(always)]
    #[track_caller]
    fn runs(&self, grant: Grant, mut visit: impl FnMut(*mut T, usize, usize)) {
        // SAFETY: the anchor is this channel's, and its scope is the system's.
        let items = unsafe { self.handle.anchor.items::<T, System>() };
        let slots = Anchor::slots(self.capacity());
        let start = grant.first as usize & (slots - 1);
        if grant.count == 1 {
            return visit(items.wrapping_add(start), 0, 1);
        }
        let first = grant.count.min(slots - start);
        visit(items.wrapping_add(start), 0, first);
        if first < grant.count {
            visit(items, first, grant.count - first);
        }
    }

    #[inline(always)]
    #[track_caller]
    fn claim(&mut self, end: usize, wanted: usize, timeout: Option<Duration>) -> Result<Grant> {
        if !self.handle.anchor.has(Anchor::MAY_USE << end) {
            return Err(self.wrong_end(end));
        }
        // SAFETY: a channel at system scope has a pipe.
        let (pipe, pace) = (unsafe { self.handle.anchor.pipe() }, &mut self.pace[end]);
        // Most claims meet no contention, and making a waiter would be a tenth of their time.
        let (mut waiter, site) = (None, Location::caller());
        let contend =
            || waiter.get_or_insert_with(|| self.handle.waiter_at(site, timeout)).contend();
        let has_slack =
            pipe.capacity >= 4 * u64::from(CLOSE) && !self.handle.anchor.has(Anchor::CROSSES);
        let look = || {
            pace.streak = if pace.items < CLOSE { pace.streak.saturating_add(1) } else { 0 };
            if pace.streak > STREAK && has_slack && timeout.is_none() {
                crate::facade::pause(DISTANCE);
            }
            pace.items = 0;
        };
        let claimed = pipe.claim((end, wanted), contend, look);
        drop(waiter);
        let grant = match claimed {
            Ok(grant) => grant,
            Err(refusal) => self.wait(end, wanted, timeout, refusal)?,
        };
        let pace = &mut self.pace[end];
        pace.items = pace.items.saturating_add(grant.count as u32);
        Ok(grant)
    }

    #[inline(never)]
    #[track_caller]
    fn wait(
        &mut self,
        end: usize,
        wanted: usize,
        timeout: Option<Duration>,
        mut refusal: Refusal,
    ) -> Result<Grant> {
        // SAFETY: a channel at system scope has a pipe.
        let (pipe, mut waiter) =
            (unsafe { self.handle.anchor.pipe() }, self.handle.waiter(timeout));
        let (mut pauses, mut is_last) = (0_u32, false);
        while refusal != Refusal::Closed && !is_last {
            // A pop tries once more after the channel breaks, for what was pushed before it.
            is_last = !waiter.pause();
            if is_last && (end == PUSH || !self.handle.is_broken()) {
                break;
            }
            pauses += u32::from(pauses < u32::MAX);
            // If this is the only handle, nobody else can push or pop any more. The claim below
            // sees everything that the others did before they went.
            let is_alone = timeout.is_none() && waiter.is_alone();
            match pipe.claim((end, wanted), || waiter.contend(), || {}) {
                Ok(grant) if pauses > 4 => {
                    self.pace[end].streak = 0;
                    return Ok(grant);
                }
                Ok(grant) => return Ok(grant),
                Err(_) if is_alone => refusal = Refusal::Closed,
                Err(again) => refusal = again,
            }
        }
        Err(self
            .handle
            .check()
            .map_or_else(ChannelError::Failed, |()| ChannelError::refused(refusal)))
    }

    #[cold]
    fn wrong_end(&self, end: usize) -> ChannelError {
        let who = if end == PUSH { "producers" } else { "consumers" };
        let message = format!("{} was built for {who} on the device only", *self.handle);
        ChannelError::Failed(Error::new(ErrorKind::Usage, message))
    }
}
