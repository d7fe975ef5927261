//! Holds the owner of an adopted object until no command uses that object.
//!
//! The owner's `drop` is the user's code and may block, say for Python's lock. So it never runs on a
//! thread that may be serving a lane, but in a job of its own.

use super::Device;
use crate::base::{Job, Priority, Workers, contain};
use crate::facade::is_runtime_thread;
use crate::timeline::Event;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Wake;

/// How many owners have been left for a job to drop.
static DEFERRED: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Keeper(Option<Box<dyn Send>>, &'static Workers);

// SAFETY: a shared reference gives no access to the owner.
unsafe impl Sync for Keeper {}

/// Passes its owner to a job when the last reference goes.
struct Deferred(Keeper);

/// The job that drops an owner.
struct DropOwner(parking_lot::Mutex<Option<Box<dyn Send>>>, &'static Workers);

impl Keeper {
    pub fn new(device: &Device, owner: impl Send + 'static) -> Self {
        Self(Some(Box::new(owner)), device.workers())
    }

    /// Drops the owner once the events have finished.
    pub fn outlast(mut self, events: &[Event]) {
        if !events.is_empty() {
            // Each event holds a reference as its waker, and drops that when it finishes.
            let deferred = Arc::new(self.defer());
            events.iter().for_each(|event| _ = event.subscribe(deferred.clone().into()));
        }
    }

    /// Whether every owner that was left for a job has been dropped.
    pub fn is_idle() -> bool {
        // Acquire pairs with the Release in `DropOwner::run`.
        DEFERRED.load(Acquire) == 0
    }

    fn defer(&mut self) -> Deferred {
        // Relaxed: the owner's last user is ordered before `is_idle` by other means.
        DEFERRED.fetch_add(1, Relaxed);
        Deferred(Self(self.0.take(), self.1))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if self.0.is_some() && is_runtime_thread() {
            drop(self.defer());
        }
    }
}

impl Wake for Deferred {
    fn wake(self: Arc<Self>) {}
}

impl Drop for Deferred {
    fn drop(&mut self) {
        let Keeper(owner, workers) = &mut self.0;
        workers.push(Arc::new(DropOwner(owner.take().into(), workers)), Priority::Normal);
    }
}

impl Job for DropOwner {
    fn run(self: Arc<Self>) {
        // There is nobody to tell of a panic.
        let _ = self.1.blocking(|| contain(|| drop(self.0.lock().take())));
        DEFERRED.fetch_sub(1, Release);
    }
}
