//! A parallel loop: the calling thread leads, and pool threads join while the loop is open.
//!
//! The range is dealt into one share for each thread. A thread starts on the share that its number
//! gives it, so from launch to launch it finds the same data in its cache, and then takes from
//! the others. Helpers linger after a loop, so that the next one costs no call to the pool.

use crate::base::{Job, Priority, Workers};
use crate::facade::{Spin, thread_number};
use crossbeam_utils::CachePadded;
use parking_lot::{Condvar, Mutex};
use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

const LINGER: Duration = Duration::from_micros(50);
const OVERRUN: Duration = Duration::from_micros(200);
/// A share has this many chunks, and up to the square while they stay `LONG`: the loop ends with
/// some threads idle for a chunk's time.
const CHUNKS_PER_SHARE: usize = 8;
const LONG: usize = 8192;

/// The parts of `door`: how many helpers are inside, whether more may enter, the loop's number.
const INSIDE: u64 = (1 << 16) - 1;
const OPEN: u64 = 1 << 16;
const ROUND: u64 = 1 << 17;

type Body<'a> = dyn Fn(Range<usize>) + Sync + 'a;

pub(crate) struct Team(Arc<Shared>);

struct Shared {
    workers: &'static Workers,
    priority: Priority,
    door: CachePadded<AtomicU64>,
    /// Written by the leader while the door is shut and nobody is inside.
    work: UnsafeCell<Option<Work>>,
    /// How many chunks of each share have been taken.
    taken: Box<[CachePadded<AtomicUsize>]>,
    /// Helpers that are queued, working or lingering.
    helpers: AtomicUsize,
    emptied: (Mutex<()>, Condvar),
}

// SAFETY: `door` guards `work`, whose body is `Sync`.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

struct Work {
    body: *const Body<'static>,
    range: Range<usize>,
    chunk: usize,
    shares: usize,
}

impl Team {
    pub fn new(workers: &'static Workers, priority: Priority) -> Self {
        let taken = (0..workers.seats()).map(|_| CachePadded::default()).collect();
        let (door, work, helpers, emptied) = Default::default();
        Self(Arc::new(Shared { workers, priority, door, work, taken, helpers, emptied }))
    }

    /// Calls `body`, which must not unwind, on chunks that together cover `range`. It asks for more
    /// than `threads` only if the loop turns out to be long.
    pub fn run(&mut self, range: Range<usize>, threads: usize, body: &Body<'_>) {
        let (shared, shares) = (&*self.0, threads.clamp(1, self.0.taken.len()));
        let chunk = range.len().div_ceil(shares * CHUNKS_PER_SHARE).max(1);
        let chunk = chunk.min(LONG.max(chunk / CHUNKS_PER_SHARE));
        // Whole cache lines and vectors, unless the items are few.
        let chunk = if chunk > 64 { chunk.next_multiple_of(64) } else { chunk };
        let most = shared.taken.len().min(range.len().div_ceil(chunk));
        // SAFETY: `&mut self` makes this the only leader, and the last loop ended with the door
        // shut and nobody inside. This one does too, before the borrow of `body` ends.
        unsafe {
            let body = std::mem::transmute::<*const Body<'_>, *const Body<'static>>(body);
            *shared.work.get() = Some(Work { body, range, chunk, shares });
        }
        // Relaxed: published by opening the door.
        shared.taken[..shares].iter().for_each(|taken| taken.store(0, Relaxed));
        // SeqCst, with the decrement and load in `Job::run`: either this sees that a helper has
        // left, or the helper sees the open door. It also releases `work` to `enter`.
        shared.door.fetch_add(ROUND | OPEN, SeqCst);
        let gather = |threads: usize| {
            for _ in shared.helpers.load(SeqCst) + 1..threads {
                shared.helpers.fetch_add(1, Relaxed);
                shared.workers.push(self.0.clone(), shared.priority);
            }
        };
        gather(shares.min(most));
        let mut start = (shares < most).then(Instant::now);
        let between = || {
            if start.take_if(|start| start.elapsed() > OVERRUN).is_some() {
                gather(most);
            }
        };
        // SAFETY: the leader wrote `work` itself.
        unsafe { shared.take_chunks(between) };

        shared.door.fetch_and(!OPEN, Relaxed);
        // Acquire pairs with the Release in `leave`: the helpers' writes are visible on return.
        let is_empty = || shared.door.load(Acquire) & INSIDE == 0;
        if !Spin::new().until(Duration::from_millis(1), is_empty) {
            let (lock, emptied) = &shared.emptied;
            emptied.wait_while(&mut lock.lock(), |()| !is_empty());
        }
    }
}

impl Shared {
    /// # Safety
    /// The caller is the leader, or inside the door.
    unsafe fn take_chunks(&self, mut between: impl FnMut()) {
        // SAFETY: the leader changes `work`, and ends the borrow in it, only with nobody inside.
        let Some(Work { body, range, chunk, shares }) = (unsafe { &*self.work.get() }) else {
            return;
        };
        let (shares, chunks) = (*shares, range.len().div_ceil(*chunk));
        let home = thread_number();
        for share in (0..shares).map(|step| (home + step) % shares) {
            let (first, end) = (chunks * share / shares, chunks * (share + 1) / shares);
            // Relaxed: the counter only deals out chunks.
            while first + self.taken[share].load(Relaxed) < end {
                let mine = first + self.taken[share].fetch_add(1, Relaxed);
                if mine < end {
                    let start = range.start + mine * chunk;
                    // SAFETY: as above.
                    unsafe { (**body)(start..range.end.min(start + chunk)) };
                    between();
                }
            }
        }
    }

    /// Enters a loop other than `last`, if one is open, and returns its number.
    fn enter(&self, last: u64) -> Option<u64> {
        let admits = |door: u64| (door & OPEN != 0 && door / ROUND != last).then_some(door + 1);
        // SeqCst: see `Team::run`.
        self.door.fetch_update(SeqCst, SeqCst, admits).ok().map(|door| door / ROUND)
    }

    fn leave(&self) {
        // Release pairs with the Acquire in `Team::run`.
        if self.door.fetch_sub(1, Release) & (OPEN | INSIDE) == 1 {
            let (lock, emptied) = &self.emptied;
            drop(lock.lock());
            emptied.notify_one();
        }
    }
}

impl Job for Shared {
    fn run(self: Arc<Self>) {
        let mut last = 0;
        loop {
            let mut round = None;
            Spin::new().until(LINGER, || {
                round = self.enter(last);
                round.is_some() || self.workers.has_work(Priority::Low)
            });
            if round.is_none() {
                // SeqCst: see `Team::run`.
                self.helpers.fetch_sub(1, SeqCst);
                round = self.enter(last);
                if round.is_none() {
                    return;
                }
                self.helpers.fetch_add(1, Relaxed);
            }
            last = round.unwrap_or(last);
            // SAFETY: inside the door.
            unsafe { self.take_chunks(|| ()) };
            self.leave();
        }
    }
}
