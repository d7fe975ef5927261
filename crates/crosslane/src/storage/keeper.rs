//! Holds the owner of an adopted object until no command uses that object.
//!
//! The owner's `drop` is the user's code and may block, for example on Python's interpreter lock.
//! So it runs in a worker job of its own whenever it would otherwise run on one of the runtime's
//! threads, or on the thread that finishes the object's last command.

use super::Device;
use crate::base::{Job, Priority, Workers, contain};
use crate::facade::is_runtime_thread;
use crate::timeline::Event;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Wake;

/// How many owners are waiting for commands to finish, or for a job to drop them.
static DEFERRED: AtomicUsize = AtomicUsize::new(0);

/// The owner of an adopted object, and the workers that may have to drop it.
pub(crate) struct Keeper(Option<Box<dyn Send>>, &'static Workers);

// SAFETY: a shared reference gives no access to the owner.
unsafe impl Sync for Keeper {}

/// A waker that does nothing when woken. Dropping its last reference passes the owner to a job.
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
            // Each subscription holds a reference as its waker, and drops it when the event
            // finishes.
            let deferred = Arc::new(self.defer());
            events.iter().for_each(|event| _ = event.subscribe(deferred.clone().into()));
        }
    }

    /// Whether every owner whose drop was deferred has been dropped.
    pub fn is_idle() -> bool {
        // Acquire pairs with the Release in `DropOwner::run`.
        DEFERRED.load(Acquire) == 0
    }

    fn defer(&mut self) -> Deferred {
        // Relaxed: the increment publishes nothing. A caller of `is_idle` that has to see it is
        // already ordered after the owner's last user.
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
        // A panic in the owner's `drop` is ignored: there is no caller to report it to.
        let _ = self.1.blocking(|| contain(|| drop(self.0.lock().take())));
        // Release pairs with the Acquire in `is_idle`: the effects of the owner's `drop` are
        // visible.
        DEFERRED.fetch_sub(1, Release);
    }
}
