//! The jobs of a device, and how its threads sleep and wake. `tests/loom` includes this file.
//!
//! The pool keeps up to `seats` threads on its jobs. A thread that enters [`Workers::blocking`]
//! gives up its seat, so blocked host tasks never starve other work. Idle threads spin briefly,
//! then sleep, and end after a few seconds. After [`Workers::keep_one`] the last thread stays, so
//! that jobs run even if the system later refuses to start any.

use crate::base::Priority;
use crate::facade::{AtomicU8, Condvar, Mutex, MutexGuard, Spin, spawn};
use crossbeam_utils::CachePadded;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const SPIN: Duration = Duration::from_micros(100);
const LIFETIME: Duration = Duration::from_secs(5);

/// From this many threads on, the pool doubles only after a pause in which none has come free. It
/// cannot stop growing, since the blocked tasks may be waiting for one that has not started.
const MANY_THREADS: usize = 1024;
const PAUSE: Duration = Duration::from_secs(8);

pub(crate) trait Job: Send + Sync {
    fn run(self: Arc<Self>);
}

pub(crate) struct Workers {
    pub(super) seats: usize,
    state: Mutex<State>,
    wake: Condvar,
    /// A bit for each priority that has jobs. Relaxed: a hint, which readers confirm under the lock.
    waiting: CachePadded<AtomicU8>,
}

#[derive(Default)]
struct State {
    /// By priority, lowest first.
    jobs: [VecDeque<Arc<dyn Job>>; 3],
    threads: usize,
    /// Threads that are awake and not blocking.
    seated: usize,
    /// Seated threads without a job.
    searching: usize,
    sleeping: usize,
    /// Sleepers that have been given a seat and have not woken yet.
    called: usize,
    keeps_one: bool,
}

impl Workers {
    pub fn new(seats: usize) -> &'static Self {
        let (state, wake, waiting) = Default::default();
        Box::leak(Box::new(Self { seats, state, wake, waiting }))
    }

    pub fn seats(&self) -> usize {
        self.seats
    }

    /// Makes sure that the pool has a thread from now on.
    pub fn keep_one(&'static self) -> std::io::Result<()> {
        let mut state = self.state.lock();
        if state.threads == 0 {
            spawn(1, move || self.work(1))?;
            (state.threads, state.seated, state.searching) =
                (1, state.seated + 1, state.searching + 1);
        }
        state.keeps_one = true;
        Ok(())
    }

    pub fn push(&'static self, job: Arc<dyn Job>, priority: Priority) {
        let mut state = self.state.lock();
        state.jobs[priority as usize].push_back(job);
        self.publish(&state);
        self.call_one(&mut state);
    }

    /// Whether so many threads are taken that a job may have to wait for a blocked one to come free.
    pub fn is_crowded(&self) -> bool {
        let state = self.state.lock();
        state.threads - state.sleeping >= MANY_THREADS
    }

    /// Whether a job of at least this priority is waiting.
    pub fn has_work(&self, priority: Priority) -> bool {
        self.waiting.load(Relaxed) >> priority as u8 != 0
    }

    pub fn has_work_above(&self, priority: Priority) -> bool {
        self.waiting.load(Relaxed) >> priority as u8 > 1
    }

    /// Runs `work`, which may block for long, on one of this pool's threads.
    pub fn blocking<R>(&'static self, work: impl FnOnce() -> R) -> R {
        let mut state = self.state.lock();
        state.seated -= 1;
        self.call_one(&mut state);
        let result = MutexGuard::unlocked(&mut state, work);
        state.seated += 1;
        result
    }

    fn publish(&self, state: &State) {
        let levels = state.jobs.iter().enumerate();
        let bits = levels.map(|(level, jobs)| u8::from(!jobs.is_empty()) << level).sum();
        if self.waiting.load(Relaxed) != bits {
            self.waiting.store(bits, Relaxed);
        }
    }

    /// Makes sure that a thread is on its way to the waiting jobs, if there is a seat for it.
    /// That thread does the same on taking a job, so threads wake one after another.
    fn call_one(&'static self, state: &mut State) {
        if state.searching > 0 || state.seated >= self.seats || !self.has_work(Priority::Low) {
            return;
        }
        if state.sleeping > 0 {
            (state.sleeping, state.called) = (state.sleeping - 1, state.called + 1);
            self.wake.notify_one();
        } else {
            let number = state.threads + 1;
            // If the system has no thread to give, the jobs wait for one that exists, or for
            // the next push to try again.
            if spawn(number, move || self.work(number)).is_err() {
                return;
            }
            state.threads = number;
        }
        state.seated += 1;
        state.searching += 1;
    }

    fn work(&'static self, number: usize) {
        if number >= MANY_THREADS && number.is_power_of_two() {
            // While this thread counts as searching, no other is started.
            let start = Instant::now();
            while start.elapsed() < PAUSE && self.state.lock().sleeping == 0 {
                std::thread::sleep(Duration::from_millis(10));
            }
        } else if number > 4 * self.seats + 16 {
            // Many tasks that are merely slow should not each get a thread.
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut state = self.state.lock();
        loop {
            if state.seated <= self.seats {
                if let Some(job) = state.jobs.iter_mut().rev().find_map(VecDeque::pop_front) {
                    state.searching -= 1;
                    self.publish(&state);
                    self.call_one(&mut state);
                    MutexGuard::unlocked(&mut state, || job.run());
                    state.searching += 1;
                    continue;
                }
                let found = || Spin::new().until(SPIN, || self.has_work(Priority::Low));
                if MutexGuard::unlocked(&mut state, found) || self.has_work(Priority::Low) {
                    continue;
                }
            }
            state.searching -= 1;
            state.seated -= 1;
            state.sleeping += 1;
            while state.called == 0 {
                if self.wake.wait_for(&mut state, LIFETIME).timed_out()
                    && state.called == 0
                    && !(state.keeps_one && state.threads == 1)
                {
                    state.sleeping -= 1;
                    state.threads -= 1;
                    return;
                }
            }
            state.called -= 1;
        }
    }
}
