//! The dispatcher: a kernel that stays on the GPU and runs other kernels as functions.
//!
//! Its first block fetches commands and runs those of one block. The other blocks share out the
//! rest. The compiler puts it in a module of its own, with a copy of each kernel that suits
//! it. A panic ends it, and so does a short idle time or a bounded life; the host starts it again.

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

const LEAVE: u64 = 1 << 63;

/// # Safety
/// The word is in global memory, lives as long as the dispatcher, and is only used atomically.
#[inline(always)]
unsafe fn word<'a, T: Number, S: Scope>(address: *mut T) -> &'a Atomic<T, S> {
    // SAFETY: passed on from the caller.
    unsafe { Atomic::from_ptr(arch::global(address)) }
}

/// A command for this block: where its record is in shared memory, and its ticket.
#[derive(Clone, Copy)]
struct Job {
    record: u32,
    meta: Meta,
    ticket: u64,
}

/// What the blocks do with the dispatcher's parameter.
trait SetupExt {
    fn signals(&self) -> [&Atomic<u64, Device>; 2];
    fn mailbox_word(&self, index: u32) -> &Atomic<u32, Device>;
    fn poll<R>(&self, ready: impl Fn() -> Option<R>) -> R;
    fn receive(&self, helper: u32, last: u64) -> Option<Job>;
}

impl SetupExt for Setup {
    /// The mailbox's `order` and `finished`. Each Acquire of one pairs with its Release.
    #[inline(always)]
    fn signals(&self) -> [&Atomic<u64, Device>; 2] {
        // SAFETY: the mailbox is the stream's.
        unsafe {
            [
                word((&raw mut (*self.mailbox).order).cast()),
                word((&raw mut (*self.mailbox).finished).cast()),
            ]
        }
    }

    #[inline(always)]
    fn mailbox_word(&self, index: u32) -> &Atomic<u32, Device> {
        // SAFETY: the mailbox is the stream's, and callers stay within its record.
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
            // SAFETY: the control block is the stream's. Relaxed: it only ends waits.
            if unsafe { fault::claimed(self.control) }.load(Relaxed) > self.ticket {
                arch::exit();
            }
        }
    }

    /// For the blocks that do not fetch: waits for a command after `last` that this one is in.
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
            // Relaxed: the order's Acquire and the barrier have made it visible.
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
            // SAFETY: the host has validated the launch, and each of its blocks falls to one here.
            unsafe { block::run(job, block) };
            block += helpers;
        }
        last = job.ticket;
        if helper.is_some() && thread == 0 {
            setup.signals()[1].fetch_add(1, Release);
        }
    }
}
