//! The dispatcher's block 0, which takes the commands in order.

use super::block::{self, barrier_or_exit};
use super::fetch::{POLL_WORDS, fetch};
use super::{Job, LEAVE, SetupExt, word};
use crate::arch::{self, dispatcher};
use crate::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::atomic::fence;
use crate::atomic::scope::{Device, System};
use crosslane_abi::resident::RecordFlags;
use crosslane_abi::resident::{Meta, SCRATCH, Setup, WINDOW};

/// The dispatcher exits after this long without a command.
const IDLE_NS: u64 = 500_000;
/// The dispatcher exits after this long however busy it is, so that anything that waits for the
/// whole GPU gets its turn.
const LIFETIME_NS: u64 = 20_000_000;

/// The leader's state, of which each thread has a copy.
pub struct Leader<'a> {
    setup: &'a Setup,
    /// The index in the ring, in words, of the window's start.
    cursor: u64,
    /// The offset in shared memory of the next record.
    at: u32,
    /// The offset in shared memory at which the window's valid words end.
    end: u32,
    /// The ticket of the last command taken. All commands before it have finished.
    ticket: u64,
    /// The last ticket stored in `progress`. Only thread 0 keeps this and the next fields current.
    reported: u64,
    /// True if a command that is not yet reported has written host memory.
    to_host: bool,
    /// The value of the mailbox's `finished` once all helpers have done their parts.
    finished: u64,
    started_at: u64,
}

impl<'a> Leader<'a> {
    #[inline(always)]
    pub fn new(setup: &'a Setup) -> Self {
        let (Setup { cursor, ticket, .. }, started_at) = (*setup, arch::clock());
        // Relaxed: no helper adds to `finished` before the leader has given an order.
        let finished = setup.signals()[1].load(Relaxed);
        Self {
            setup,
            cursor,
            at: WINDOW,
            end: WINDOW,
            ticket,
            reported: ticket,
            to_host: false,
            finished,
            started_at,
        }
    }

    /// Tells the host that all commands taken so far have finished. For thread 0 only.
    #[inline(always)]
    fn report(&mut self) {
        if self.reported != self.ticket {
            // The fence and the store form a Release, which pairs with the Acquire in the stream's
            // `poll`. The host reaches GPU memory only through the GPU, so device scope is enough
            // unless a command wrote host memory.
            match core::mem::take(&mut self.to_host) {
                true => fence::<System>(Release),
                false => fence::<Device>(Release),
            }
            // SAFETY: the stream keeps the word alive in pinned memory, and only the GPU writes it.
            unsafe { word::<u64, System>(self.setup.progress) }.store(self.ticket, Relaxed);
            self.reported = self.ticket;
        }
    }

    /// The `Meta` of the record at the offset `at`, if the whole record is in the window.
    #[inline(always)]
    fn peek(&self, at: u32) -> Option<Meta> {
        // Shared memory has room for this read past the window's end.
        let meta = Meta(dispatcher::read64(at));
        (at + meta.bytes().max(16) <= self.end).then_some(meta)
    }

    #[inline(always)]
    fn take(&mut self, meta: Meta) -> Job {
        let record = self.at;
        (self.at, self.ticket) = (record + meta.bytes(), self.ticket + 1);
        self.to_host |= meta.has(RecordFlags::TO_HOST);
        Job { record, meta, ticket: self.ticket }
    }

    /// Moves the window on, and polls until it has a whole record. Returns false if the dispatcher
    /// is to exit.
    #[inline(always)]
    fn refill(&mut self) -> bool {
        let (since, mut is_wide) = (arch::clock(), self.end - WINDOW >= 4 * POLL_WORDS);
        if arch::thread()[0] == 0 {
            self.report();
        }
        self.cursor += u64::from(self.at - WINDOW) / 4;
        self.at = WINDOW;
        loop {
            // The lifetime cannot expire before one command has run, however slow the start was.
            let has_expired =
                |now| self.ticket != self.setup.ticket && now - self.started_at > LIFETIME_NS;
            let should_exit =
                || Some(arch::clock()).is_some_and(|now| now - since > IDLE_NS || has_expired(now));
            let Some(words) = fetch(self.setup, self.cursor, is_wide, should_exit) else {
                return false;
            };
            self.end = WINDOW + 4 * words;
            if self.peek(WINDOW).is_some() {
                return true;
            }
            is_wide = false;
        }
    }

    /// Runs consecutive solo commands with no barrier between them, and leaves the new `at` and
    /// `ticket` in `SCRATCH` for the other threads. For thread 0 only.
    #[inline(always)]
    fn run_solo(&mut self, mut meta: Meta) {
        block::set_geometry(0, meta);
        let (mut record, mut left) = (dispatcher::address(self.at), self.end - self.at);
        // Past the window's end the size may be anything, zero included.
        let fits = |meta: Meta, left: u32| meta.bytes().wrapping_sub(1) < left;
        while meta.has(RecordFlags::SOLO) && fits(meta, left) {
            if !meta.has(RecordFlags::BRIEF) {
                self.report();
            }
            self.to_host |= meta.has(RecordFlags::TO_HOST);
            dispatcher::set_context(self.setup.control, self.ticket + 1);
            // Run this command, and those after it that are only `SOLO` and `BRIEF`, which need no
            // report or context. The loop is minimal, since each instruction takes a few
            // nanoseconds.
            let mut count = 0_u32;
            loop {
                // Read the next record early, so that the load overlaps the kernel. Shared memory
                // has room for a read past the window's end.
                let next = block::read_low_meta(record + meta.bytes());
                // SAFETY: the host has validated the launch, and only this thread runs it.
                unsafe { block::run_solo(record, meta) };
                (record, left) = (record + meta.bytes(), left - meta.bytes());
                (meta, count) = (next, count + 1);
                if (meta.flags() != RecordFlags::SOLO | RecordFlags::BRIEF) | !fits(meta, left) {
                    break;
                }
            }
            self.ticket += u64::from(count);
        }
        self.at = self.end - left;
        dispatcher::write32(SCRATCH, self.at);
        dispatcher::write64(SCRATCH + 8, self.ticket);
    }

    /// Has the helpers run a command, and waits for them.
    #[inline(always)]
    fn distribute(&mut self, meta: Meta) {
        let ([order, finished], thread) = (self.setup.signals(), arch::thread()[0]);
        if thread < meta.bytes() / 4 {
            // Relaxed: the barrier, and then thread 0's Release of `order`, publish the record.
            self.setup
                .mailbox_word(thread)
                .store(dispatcher::read32(self.at + 4 * thread), Relaxed);
        }
        barrier_or_exit();
        if thread == 0 {
            let helpers = u64::from(meta.blocks().min(arch::grid_size()[0] - 1));
            order.store((self.ticket + 1) << 8 | helpers, Release);
            self.report();
            self.finished = self.finished.wrapping_add(helpers);
            self.setup.poll(|| (finished.load(Acquire) == self.finished).then_some(()));
        }
        self.take(meta);
        barrier_or_exit();
    }

    /// Runs or distributes commands up to the next one that needs exactly one block, and returns
    /// that for the caller to run. `None` means that the dispatcher is to exit.
    #[inline(always)]
    pub fn next(&mut self) -> Option<Job> {
        let is_first = arch::thread()[0] == 0;
        loop {
            match self.peek(self.at) {
                None if self.refill() => {}
                None => break,
                Some(meta) if meta.has(RecordFlags::LEAVE) => break,
                Some(meta) if meta.has(RecordFlags::SOLO) => {
                    if is_first {
                        self.run_solo(meta);
                    }
                    barrier_or_exit();
                    (self.at, self.ticket) =
                        (dispatcher::read32(SCRATCH), dispatcher::read64(SCRATCH + 8));
                }
                Some(meta) if meta.blocks() > 1 => self.distribute(meta),
                Some(meta) => {
                    if is_first && !meta.has(RecordFlags::BRIEF) {
                        self.report();
                    }
                    return Some(self.take(meta));
                }
            }
        }
        if is_first {
            self.report();
            // Relaxed: this order only makes the helpers exit, and publishes no data.
            self.setup.signals()[0].store(LEAVE | self.setup.run, Relaxed);
            // SAFETY: the stream keeps the word alive in pinned memory, and the host writes it only
            // once the dispatcher is gone. Release pairs, at system scope, with the host's Acquire
            // of `left`, after which `progress` is final.
            unsafe { word::<u64, System>(self.setup.left) }.store(self.setup.run, Release);
        }
        None
    }
}
