//! The dispatcher's first block, which goes through the commands in order.

use super::block::{self, barrier_or_exit};
use super::fetch::{POLL_WORDS, fetch};
use super::{Job, LEAVE, SetupExt, word};
use crate::arch::{self, dispatcher};
use crate::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::atomic::fence;
use crate::atomic::scope::{Device, System};
use crosslane_abi::resident::{Meta, SCRATCH, Setup, WINDOW};

const IDLE_NS: u64 = 500_000;
/// Whatever waits for the whole GPU gets it this often, however busy the queue is.
const LIFETIME_NS: u64 = 20_000_000;

pub struct Leader<'a> {
    setup: &'a Setup,
    /// The window's place in the ring, in words; the next record in it, and its end.
    cursor: u64,
    at: u32,
    end: u32,
    /// The latest command taken. All before it have finished.
    ticket: u64,
    // The rest is kept up by the first thread alone.
    reported: u64,
    /// An unreported command has written host memory.
    to_host: bool,
    finished: u64,
    started_at: u64,
}

impl<'a> Leader<'a> {
    #[inline(always)]
    pub fn new(setup: &'a Setup) -> Self {
        let (Setup { cursor, ticket, .. }, started_at) = (*setup, arch::clock());
        // Relaxed: no block adds to it before this one has given an order.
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

    /// Tells the host that all commands so far have finished. For the first thread.
    #[inline(always)]
    fn report(&mut self) {
        if self.reported != self.ticket {
            // With the store, a Release that pairs with the Acquire in the stream's `poll`. The host
            // gets at GPU memory only through the GPU, so for that the GPU's scope is enough.
            match core::mem::take(&mut self.to_host) {
                true => fence::<System>(Release),
                false => fence::<Device>(Release),
            }
            // SAFETY: the word is the stream's, and only the GPU writes it.
            unsafe { word::<u64, System>(self.setup.progress) }.store(self.ticket, Relaxed);
            self.reported = self.ticket;
        }
    }

    /// The next record's start, if all of it is in the window.
    #[inline(always)]
    fn peek(&self, at: u32) -> Option<Meta> {
        // The window has room for this look past its end.
        let meta = Meta(dispatcher::read64(at));
        (at + meta.bytes().max(16) <= self.end).then_some(meta)
    }

    #[inline(always)]
    fn take(&mut self, meta: Meta) -> Job {
        let record = self.at;
        (self.at, self.ticket) = (record + meta.bytes(), self.ticket + 1);
        self.to_host |= meta.has(Meta::TO_HOST);
        Job { record, meta, ticket: self.ticket }
    }

    /// Waits for a whole record. False if it is time to leave.
    #[inline(always)]
    fn refill(&mut self) -> bool {
        let (since, mut is_wide) = (arch::clock(), self.end - WINDOW >= 4 * POLL_WORDS);
        if arch::thread()[0] == 0 {
            self.report();
        }
        self.cursor += u64::from(self.at - WINDOW) / 4;
        self.at = WINDOW;
        loop {
            // It runs at least one command, however slow its start.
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

    /// Runs solo commands, one after another with no barrier. For the first thread.
    #[inline(always)]
    fn run_solo(&mut self, mut meta: Meta) {
        block::set_geometry(0, meta);
        let (mut record, mut left) = (dispatcher::address(self.at), self.end - self.at);
        // Past the window's end the size may be anything, zero included.
        let fits = |meta: Meta, left: u32| meta.bytes().wrapping_sub(1) < left;
        while meta.has(Meta::SOLO) && fits(meta, left) {
            if !meta.has(Meta::BRIEF) {
                self.report();
            }
            self.to_host |= meta.has(Meta::TO_HOST);
            dispatcher::set_context(self.setup.control, self.ticket + 1);
            // Those that follow and need none of that. Each instruction here takes a few nanoseconds.
            let mut count = 0_u32;
            loop {
                // Read early, so that it arrives while the kernel runs. The window has room for it.
                let next = block::read_low_meta(record + meta.bytes());
                // SAFETY: the host has validated the launch.
                unsafe { block::run_solo(record, meta) };
                (record, left) = (record + meta.bytes(), left - meta.bytes());
                (meta, count) = (next, count + 1);
                if (meta.flags() != Meta::SOLO | Meta::BRIEF) | !fits(meta, left) {
                    break;
                }
            }
            self.ticket += u64::from(count);
        }
        self.at = self.end - left;
        dispatcher::write32(SCRATCH, self.at);
        dispatcher::write64(SCRATCH + 8, self.ticket);
    }

    /// Has the other blocks run a command, and waits for them.
    #[inline(always)]
    fn distribute(&mut self, meta: Meta) {
        let ([order, finished], thread) = (self.setup.signals(), arch::thread()[0]);
        if thread < meta.bytes() / 4 {
            // Relaxed: the barrier and the order's Release publish it.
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

    /// Gets to the next command of one block, which the caller runs. `None` is the end.
    #[inline(always)]
    pub fn next(&mut self) -> Option<Job> {
        let is_first = arch::thread()[0] == 0;
        loop {
            match self.peek(self.at) {
                None if self.refill() => {}
                None => break,
                Some(meta) if meta.has(Meta::LEAVE) => break,
                Some(meta) if meta.has(Meta::SOLO) => {
                    if is_first {
                        self.run_solo(meta);
                    }
                    barrier_or_exit();
                    (self.at, self.ticket) =
                        (dispatcher::read32(SCRATCH), dispatcher::read64(SCRATCH + 8));
                }
                Some(meta) if meta.blocks() > 1 => self.distribute(meta),
                Some(meta) => {
                    if is_first && !meta.has(Meta::BRIEF) {
                        self.report();
                    }
                    return Some(self.take(meta));
                }
            }
        }
        if is_first {
            self.report();
            // Relaxed: it only ends the other blocks.
            self.setup.signals()[0].store(LEAVE | self.setup.run, Relaxed);
            // SAFETY: the word is the stream's, and the host writes it only once the dispatcher is
            // gone. Release pairs with the host's Acquire, after which the progress is final.
            unsafe { word::<u64, System>(self.setup.left) }.store(self.setup.run, Release);
        }
        None
    }
}
