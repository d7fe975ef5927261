//! Lends a thread to a driver that runs kernels on the thread that waits in it, as Intel's for CPUs does.
//!
//! The runtime's own waits never block in a driver, so without this one of the cores would idle.

use super::Cl;
use super::driver::cl;
use crate::hal::{Handle, Interop};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};

#[derive(Default)]
pub struct Lender {
    /// Passes events to the thread, which starts at the first.
    events: OnceLock<SyncSender<Handle>>,
    /// Has a clone for each unfinished launch that may block the driver's own thread.
    blockers: Arc<()>,
}

impl Lender {
    /// Counts a launch as one that may block the driver's thread, until the result is dropped.
    pub fn blocker(&self) -> Arc<()> {
        self.blockers.clone()
    }

    pub fn has_blockers(&self) -> bool {
        Arc::strong_count(&self.blockers) > 1
    }
}

impl Cl {
    /// Has the thread wait for `event`, unless it is far behind, and returns whether it will. An event that depends on the program
    /// could keep the thread from all others.
    ///
    /// # Safety
    /// The event is alive.
    pub(super) unsafe fn lend_thread_until(&'static self, event: Handle) -> bool {
        let start = || {
            let (sender, events) = sync_channel(4);
            // SAFETY: each event that is sent comes with a reference.
            let wait = move |event: Handle| unsafe {
                let _ = cl!(self.driver, clWaitForEvents(1, &raw const event));
                self.release_event(event);
            };
            // If the system refuses the thread, every send fails.
            let _ = crate::facade::spawn(1, move || events.into_iter().for_each(wait));
            sender
        };
        // SAFETY: passed on from the caller. The new reference goes to the thread, or is released.
        unsafe {
            let send = |()| {
                self.lender
                    .events
                    .get_or_init(start)
                    .try_send(event)
                    .inspect_err(|_| self.release_event(event))
                    .is_ok()
            };
            cl!(self.driver, clRetainEvent(event)).is_ok_and(send)
        }
    }
}
