//! The dispatcher: a kernel that stays on the GPU and runs other kernels as functions. The compiler
//! puts it in a module of its own, with a copy of each kernel that suits it.
//!
//! Block 0 is the *leader*. It copies commands from the host's ring into a *window* in its shared
//! memory, and takes them in order, each after the one before has finished:
//!
//! | Command | Run by |
//! |---|---|
//! | one thread (*solo*) | the leader's thread 0, with no barrier between such commands |
//! | one block | the leader |
//! | several blocks | the other blocks, the *helpers*, while the leader waits |
//!
//! | Words | Written by | Read by |
//! |---|---|---|
//! | the ring | the host | the leader |
//! | `progress`: the last finished ticket | the leader's thread 0 | the host |
//! | `left`: the last run that ended | the leader's thread 0; the host after a panic | the host |
//! | the mailbox's `record` and `order` | the leader | the helpers |
//! | the mailbox's `finished` | each helper's thread 0 | the leader |
//!
//! To distribute a command, the leader writes `record`, publishes the ticket and the number of
//! helpers in `order`, and waits until each of those has added one to `finished`. Only then does it
//! write the mailbox again, so no helper misses an order that includes it.
//!
//! The dispatcher exits after a short idle time, at the end of a bounded lifetime, on the host's
//! `LEAVE` record, or on a panic. Unless it panicked, it reports its progress and then stores
//! `left`. It does not ask the host first, so a command may arrive just as it exits. That command
//! is not lost: it stays in the ring, and the host's next poll sees `left` and starts a new
//! dispatcher at the first unfinished ticket.

mod block;
mod fetch;
mod leader;

use crate::arch::{self, dispatcher};
use crate::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::atomic::scope::{Device, Scope};
use crate::atomic::{Atomic, Number};
use crate::report::fault;
use block::barrier_or_exit;
use crosslane_abi::resident::{MAX_RECORD_BYTES, Meta, SCRATCH, Setup, WINDOW};

/// In the mailbox's `order`: the helpers of the run in the other bits are to exit.
const LEAVE: u64 = 1 << 63;

/// # Safety
/// The word is in global memory, lives as long as the dispatcher, and is only used atomically.
#[inline(always)]
unsafe fn word<'a, T: Number, S: Scope>(address: *mut T) -> &'a Atomic<T, S> {
    // SAFETY: the caller guarantees a live word in global memory that is only used atomically.
    unsafe { Atomic::from_ptr(arch::global(address)) }
}

/// A command for this block to run. `record` is its offset in the block's shared memory.
#[derive(Clone, Copy)]
struct Job {
    record: u32,
    meta: Meta,
    ticket: u64,
}

/// Methods on the dispatcher's parameter, whose type belongs to `crosslane_abi`.
trait SetupExt {
    fn signals(&self) -> [&Atomic<u64, Device>; 2];
    fn mailbox_word(&self, index: u32) -> &Atomic<u32, Device>;
    fn poll<R>(&self, ready: impl Fn() -> Option<R>) -> R;
    fn receive(&self, helper: u32, last: u64) -> Option<Job>;
}

impl SetupExt for Setup {
    /// The mailbox's `order` and `finished`. At device scope, the leader's Release of `order` pairs
    /// with the helpers' Acquire, and their Release of `finished` with the leader's Acquire.
    #[inline(always)]
    fn signals(&self) -> [&Atomic<u64, Device>; 2] {
        // SAFETY: the stream keeps the mailbox alive in GPU memory, and kernels only use it
        // atomically.
        unsafe {
            [
                word((&raw mut (*self.mailbox).order).cast()),
                word((&raw mut (*self.mailbox).finished).cast()),
            ]
        }
    }

    #[inline(always)]
    fn mailbox_word(&self, index: u32) -> &Atomic<u32, Device> {
        // SAFETY: the stream keeps the mailbox alive in GPU memory, and callers pass an index below
        // `MAX_RECORD_BYTES / 4`.
        unsafe { word((&raw mut (*self.mailbox).record).cast::<u32>().add(index as usize)) }
    }

    /// Polls until `ready` gives a value. Ends the thread if a command has panicked, since the
    /// block that it waits for may then be gone.
    #[inline(always)]
    fn poll<R>(&self, ready: impl Fn() -> Option<R>) -> R {
        loop {
            if let Some(value) = (0..32).find_map(|_| ready()) {
                return value;
            }
            // SAFETY: the stream keeps its control block alive in GPU memory. Relaxed: the word
            // only ends waits, and publishes no data.
            if unsafe { fault::claimed(self.control) }.load(Relaxed) > self.ticket {
                arch::exit();
            }
        }
    }

    /// For a helper: waits for an order after the ticket `last` that includes this helper, and
    /// copies its record into the window. `None` means exit. All the block's threads make the call.
    #[inline(always)]
    fn receive(&self, helper: u32, last: u64) -> Option<Job> {
        let thread = arch::thread()[0];
        if thread == 0 {
            let is_mine = |&order: &u64| match order & LEAVE {
                0 => order >> 8 > last && helper < u32::from(order as u8),
                _ => order == LEAVE | self.run,
            };
            dispatcher::write64(
                SCRATCH,
                self.poll(|| Some(self.signals()[0].load(Acquire)).filter(is_mine)),
            );
        }
        barrier_or_exit();
        let order = dispatcher::read64(SCRATCH);
        if order & LEAVE != 0 {
            return None;
        }
        if thread < MAX_RECORD_BYTES as u32 / 4 {
            // Relaxed: thread 0's Acquire of `order`, and then the barrier, have made the record
            // visible.
            dispatcher::write32(WINDOW + 4 * thread, self.mailbox_word(thread).load(Relaxed));
        }
        barrier_or_exit();
        Some(Job { record: WINDOW, meta: Meta(dispatcher::read64(WINDOW)), ticket: order >> 8 })
    }
}

/// # Safety
/// The grid is cooperative, with at least two blocks of `THREADS`, and the ring holds valid launches
/// of this module's kernels.
#[unsafe(export_name = "crosslane.dispatch")]
unsafe extern "C" fn dispatch(setup: &Setup) {
    let (thread, helpers) = (arch::thread()[0], arch::grid_size()[0] - 1);
    let helper = arch::block()[0].checked_sub(1);
    let (mut leader, mut last) = (leader::Leader::new(setup), setup.ticket);
    loop {
        let job = match helper {
            None => leader.next(),
            Some(helper) => setup.receive(helper, last),
        };
        let Some(job) = job else { return };
        dispatcher::set_context(setup.control, job.ticket);
        let mut block = helper.unwrap_or(0);
        while block < job.meta.blocks() {
            // SAFETY: the host has validated the launch. Each of its blocks falls to exactly one of
            // the dispatcher's, all of whose threads make this call.
            unsafe { block::run(job, block) };
            block += helpers;
        }
        last = job.ticket;
        if helper.is_some() && thread == 0 {
            setup.signals()[1].fetch_add(1, Release);
        }
    }
}
