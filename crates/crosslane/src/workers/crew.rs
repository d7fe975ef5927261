//! A parallel loop whose steps may block, and may wait for each other.
//!
//! Unlike a team's, each thread gives up its seat, so all of them get to run whatever else the
//! pool is doing, and nothing else starves while they wait.

use super::{Job, Spin, Workers};
use crate::queue::Priority;
use parking_lot::{Condvar, Mutex};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

type Body<'a> = dyn Fn(usize) + Sync + 'a;

struct Crew {
    workers: &'static Workers,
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
    /// Up to `seats` run at once, one of them on this thread.
    pub fn crew(&'static self, priority: Priority, steps: usize, body: &Body<'_>) {
        // SAFETY: only the lifetime changes, and this returns once every step has finished.
        let body = unsafe { std::mem::transmute::<*const Body<'_>, *const Body<'static>>(body) };
        let (next, finished, over) = Default::default();
        let crew = Arc::new(Crew { workers: self, body, steps, next, finished, over });
        (1..steps.min(self.seats)).for_each(|_| self.push(crew.clone(), priority));
        crew.work();
        let is_over = || crew.finished.load(Acquire) == steps;
        if !Spin::new().until(Duration::from_micros(100), is_over) {
            crew.over.1.wait_while(&mut crew.over.0.lock(), |()| !is_over());
        }
    }
}

impl Crew {
    fn work(&self) {
        loop {
            let step = self.next.fetch_add(1, Relaxed);
            if step >= self.steps {
                return;
            }
            // SAFETY: this step is unfinished.
            unsafe { (*self.body)(step) };
            if self.finished.fetch_add(1, Release) + 1 == self.steps {
                drop(self.over.0.lock());
                self.over.1.notify_one();
            }
        }
    }
}

impl Job for Crew {
    fn run(self: Arc<Self>) {
        self.workers.blocking(|| self.work());
    }
}
