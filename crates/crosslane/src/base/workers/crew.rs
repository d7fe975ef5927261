//! A parallel loop whose steps may block, and may wait for each other.
//!
//! Unlike a team's, each thread gives up its seat, so all of them get to run whatever else the
//! pool is doing, and nothing else starves while they wait.

use crate::base::{Job, Priority, Workers};
use crate::facade::Spin;
use crosslane_kernel::sync::backoff_cpu::LONG_WAITS;
use parking_lot::{Condvar, Mutex};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

/// The most steps that run at once, which is about the groups that a large GPU holds.
const MAX_RUNNING: usize = 4096;
/// How long the running steps may all stand still before another is started.
const STALL: Duration = Duration::from_millis(1);

type Body<'a> = dyn Fn(usize) + Sync + 'a;

struct Crew {
    workers: &'static Workers,
    priority: Priority,
    /// Valid while a step is unfinished.
    body: *const Body<'static>,
    steps: usize,
    /// Relaxed: it only deals out steps.
    next: AtomicUsize,
    /// Release on each step's end pairs with the leader's Acquire.
    finished: AtomicUsize,
    over: (Mutex<()>, Condvar),
}

// SAFETY: the body is `Sync`.
unsafe impl Send for Crew {}
// SAFETY: as above.
unsafe impl Sync for Crew {}

impl Workers {
    /// Calls `body`, which must not unwind, for each step below `steps`, starting them in order.
    /// Up to `seats` run at once, one of them on this thread, and more while those only wait.
    pub fn crew(&'static self, priority: Priority, steps: usize, body: &Body<'_>) {
        // SAFETY: only the lifetime changes, and this returns once every step has finished.
        let body = unsafe { std::mem::transmute::<*const Body<'_>, *const Body<'static>>(body) };
        let (next, finished, over) = Default::default();
        let crew = Arc::new(Crew { workers: self, priority, body, steps, next, finished, over });
        (1..steps.min(self.seats)).for_each(|_| self.push(crew.clone(), priority));
        if steps > self.seats {
            self.push(Arc::new(Reserve(crew.clone())), priority);
        }
        crew.work();
        let is_over = || crew.finished.load(Acquire) == steps;
        if !Spin::new().until(Duration::from_micros(100), is_over) {
            crew.over.1.wait_while(&mut crew.over.0.lock(), |()| !is_over());
        }
    }
}

impl Crew {
    fn work(&self) {
        while self.take_step() {}
    }

    /// Returns whether there was one.
    fn take_step(&self) -> bool {
        let step = self.next.fetch_add(1, Relaxed);
        if step >= self.steps {
            return false;
        }
        // SAFETY: this step is unfinished.
        unsafe { (*self.body)(step) };
        if self.finished.fetch_add(1, Release) + 1 == self.steps {
            drop(self.over.0.lock());
            self.over.1.notify_one();
        }
        true
    }
}

impl Job for Crew {
    fn run(self: Arc<Self>) {
        self.workers.blocking(|| self.work());
    }
}

/// Watches a crew, and takes a step itself if the running ones may be waiting for that step.
struct Reserve(Arc<Crew>);

impl Job for Reserve {
    fn run(self: Arc<Self>) {
        let crew = &self.0;
        // Relaxed: these only decide when to start a step.
        let look = || (crew.next.load(Relaxed), LONG_WAITS.load(Relaxed));
        crew.workers.blocking(|| {
            let mut before = look();
            while before.0 < crew.steps {
                std::thread::sleep(STALL);
                let (started, waits) = std::mem::replace(&mut before, look());
                let has_room = started.saturating_sub(crew.finished.load(Relaxed)) < MAX_RUNNING;
                if before.0 == started && before.1 != waits && has_room {
                    crew.workers.push(self.clone(), crew.priority);
                    crew.take_step();
                    return;
                }
            }
        });
    }
}
