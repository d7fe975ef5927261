//! A lane: an in-order stream of commands on one device, and the timeline that counts them.
//!
//! Submitters add to the *inbox*. Whichever thread holds the lane's one *runner* takes commands
//! from there in batches and starts them in order: a worker, a thread that waits for the lane, or,
//! where starting means only handing to a driver, the submitter itself. At a command whose
//! dependency is not met the lane parks, until that event wakes it.

mod action;
mod command;
mod feed;
mod flight;
mod inbox;
mod inspect;
mod monitor;
mod runner;
mod transfer;

pub(crate) use action::{Action, HostTask};
pub(crate) use command::{Dependency, Payload, Receipt};
pub(crate) use inspect::{Label, Stage};
pub(crate) use monitor::Monitor;
pub(crate) use transfer::Transfer;

use crate::backend::{Report, Stream};
use crate::event::Timeline;
use crate::launch::kernel::Kernel;
use crate::queue::Shared;
use crate::workers::QuickLock;
use crate::{Error, Result};
use crossbeam_utils::CachePadded;
use flight::Flights;
use inbox::Inbox;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub(crate) struct Lane {
    pub timeline: &'static Timeline,
    /// Unique in the process.
    pub id: u64,
    queue: Arc<Shared>,
    /// Made when first needed.
    stream: OnceLock<Box<dyn Stream>>,
    inbox: CachePadded<QuickLock<Inbox>>,
    flights: CachePadded<Mutex<Flights>>,
    window: CachePadded<inspect::Window>,
}

impl Lane {
    pub fn new(queue: Arc<Shared>) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let timeline = Timeline::acquire();
        let inbox = QuickLock::new(Inbox::after(timeline.finished())).into();
        // Relaxed: the counter orders nothing.
        let (id, (stream, flights, window)) = (NEXT.fetch_add(1, Relaxed), Default::default());
        let lane = Arc::new(Self { timeline, id, queue, stream, inbox, flights, window });
        lane.register();
        timeline.set_lane(Arc::downgrade(&lane));
        lane
    }

    pub fn queue(&self) -> &Shared {
        &self.queue
    }

    /// For the lane's maker, in place of a stream of its own.
    pub fn adopt(&self, stream: Box<dyn Stream>) {
        self.stream.get_or_init(|| stream);
    }

    /// Only the runner's holder, or the lane's maker, may be the first to call this.
    pub fn stream(&self) -> Result<&dyn Stream> {
        if let Some(stream) = self.stream.get() {
            return Ok(&**stream);
        }
        let stream = self.queue.device.backend().stream(&self.queue.properties)?;
        Ok(&**self.stream.get_or_init(|| stream))
    }

    /// Ends the next command. Call `Timeline::notify` after, with no lock held.
    #[inline]
    fn finish(&self, value: u64, receipt: &mut Receipt, outcome: Outcome) {
        let links = receipt.links.take();
        let error = outcome.error.map(|error| match error {
            Cause::Own(error) => {
                let stopped_by = links.as_ref().and_then(|links| links.cause_of(&error));
                stopped_by.unwrap_or_else(|| error.at(receipt.site))
            }
            Cause::Upstream(error) => error,
        });
        if let Some(links) = links {
            error.iter().for_each(|error| links.fail(error));
            links.release();
        }
        if let Some(probe) = &receipt.probe {
            probe.finish(self, value, receipt.site, outcome.times, error.as_ref());
        }
        if let Some(error) = error {
            self.timeline.fail(value, error.clone(), Arc::downgrade(&self.queue));
            self.queue.report(error, receipt.serial);
        }
        self.timeline.advance(value);
    }

    #[inline]
    fn outcome(&self, report: Report, launch: Option<(&Kernel, [usize; 3])>) -> Outcome {
        let error = report.panic.and_then(|panic| {
            let device = self.queue.device.name();
            Some(Cause::Own(match report.culprit {
                Some(it) => it.kernel.error(*panic, it.extent, device).recorded_at(it.site),
                None => launch.map(|(kernel, extent)| kernel.error(*panic, extent, device))?,
            }))
        });
        Outcome { error, times: report.times }
    }
}

#[derive(Default)]
struct Outcome {
    error: Option<Cause>,
    times: Option<(std::time::Instant, std::time::Instant)>,
}

enum Cause {
    Own(Error),
    Upstream(Error),
}

impl From<Cause> for Outcome {
    fn from(cause: Cause) -> Self {
        Self { error: Some(cause), times: None }
    }
}

/// A lane with commands left is kept alive by the pool, an event or the monitor.
impl Drop for Lane {
    fn drop(&mut self) {
        self.timeline.release();
    }
}
