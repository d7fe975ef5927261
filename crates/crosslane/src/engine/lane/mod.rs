//! A lane: an in-order stream of commands on one device, and the timeline that counts them.
//!
//! A command passes through up to three places, always in order:
//!
//! 1. the *inbox*, to which submitters add it (`inbox.rs`);
//! 2. the batch of the lane's one *runner*, which starts it once its dependencies are met
//!    (`runner.rs`, `start.rs` and `fuse.rs`);
//! 3. on a device with a driver, the *flights*, until a poll finds it finished (`flight.rs`).
//!
//! [`Lane::finish`] then advances the timeline. `tests/loom` checks these hand-overs.

mod flight;
mod fuse;
mod inbox;
mod inspect;
mod monitor;
mod rhythm;
mod runner;
mod start;

pub(crate) use inspect::{Label, Stage};
pub(crate) use monitor::Monitor;

use super::QueueShared;
use crate::base::{Error, Order, Result};
use crate::command::{Action, Receipt};
use crate::facade::{Mutex, QuickLock};
use crate::hal::{Handle, Joined, Mode, Report, Stream, is_fusion_on};
use crate::program::Kernel;
use crate::timeline::{Event, Producer, Timeline};
use crate::trace::Origin;
use crossbeam_utils::CachePadded;
use flight::Flights;
use inbox::Inbox;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};

pub(crate) struct Lane {
    pub timeline: &'static Timeline,
    /// A number that no other lane in the process has.
    pub id: u64,
    me: Weak<Self>,
    queue: Arc<QueueShared>,
    /// The back end's stream, which is made when first needed.
    stream: OnceLock<Box<dyn Stream>>,
    /// Whether other libraries may put work on the stream. Relaxed, with no partner: the flag only
    /// decides whether a wait gets a time limit.
    is_shared: AtomicBool,
    /// Whether the lane's launches go to its stream's window; see `rhythm.rs`. Relaxed, with no partner: the
    /// flag only chooses between two ways to the same results.
    is_repeating: AtomicBool,
    inbox: CachePadded<QuickLock<Inbox>>,
    flights: CachePadded<Mutex<Flights>>,
    window: CachePadded<inspect::Window>,
}

impl Lane {
    pub fn new(queue: Arc<QueueShared>) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let timeline = Timeline::acquire();
        let properties = queue.properties;
        // A profiled queue gives each command times of its own.
        let may_hold = queue.device.caps().has_windows
            && properties.order == Order::InOrder
            && !properties.profiling
            && is_fusion_on();
        let lane = Arc::new_cyclic(|me| Self {
            timeline,
            // Relaxed: the counter orders nothing.
            id: NEXT.fetch_add(1, Relaxed),
            me: me.clone(),
            queue,
            stream: OnceLock::new(),
            is_shared: false.into(),
            is_repeating: false.into(),
            inbox: QuickLock::new(Inbox::after(timeline.finished(), may_hold)).into(),
            flights: Default::default(),
            window: Default::default(),
        });
        lane.register();
        timeline.set_producer(lane.me.clone());
        lane
    }

    fn to_arc(&self) -> Arc<Self> {
        self.me.upgrade().expect("a borrowed lane is alive")
    }

    pub fn queue(&self) -> &QueueShared {
        &self.queue
    }

    #[inline]
    fn event(&self, value: u64) -> Event {
        Event { timeline: self.timeline, value }
    }

    /// Gives a new lane another library's stream, in place of one of its own.
    pub fn adopt(&self, stream: Box<dyn Stream>) {
        self.is_shared.store(true, Relaxed);
        self.stream.get_or_init(|| stream);
    }

    /// Gives the driver's stream to another library, or `None` if not all the lane's work goes on
    /// it.
    pub fn share(&self) -> Result<Option<Handle>> {
        let (stream, interop) = (self.stream()?, self.queue.device.backend().interop());
        self.is_shared.store(true, Relaxed);
        Ok(interop.and_then(|it| it.share_stream(stream)))
    }

    /// Whether a command that the device has may be behind work that the runtime knows nothing of.
    pub fn is_shared(&self) -> bool {
        self.is_shared.load(Relaxed)
    }

    /// The lane's stream, which the first call makes. Only the runner's holder, or the lane's
    /// maker, may make that first call.
    pub fn stream(&self) -> Result<&dyn Stream> {
        if let Some(stream) = self.stream.get() {
            return Ok(&**stream);
        }
        let mut properties = self.queue.properties;
        properties.profiling |= crate::trace::is_on();
        let stream = self.queue.device.backend().stream(&properties)?;
        Ok(&**self.stream.get_or_init(|| stream))
    }

    #[inline]
    fn is_repeating(&self) -> bool {
        self.is_repeating.load(Relaxed)
    }

    /// Starts the launches that the stream holds. Whoever has driven the lane calls this on leaving it, unless
    /// the lane is sure to be driven again.
    #[inline]
    fn flush(&self) {
        let stream = self.stream.get().filter(|_| self.queue.device.caps().has_windows);
        if stream.and_then(|it| it.window()).is_some_and(|it| !it.flush()) {
            self.stop_repeating();
        }
    }

    /// Sends launches straight to the stream, until the lane has found its rhythm again.
    fn stop_repeating(&self) {
        self.is_repeating.store(false, Relaxed);
    }

    /// Finishes the lane's oldest unfinished command: releases its primitives, reports its failure
    /// and advances the timeline. Call `Timeline::notify` afterwards, with no lock held.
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
            let QueueShared { device, properties, id, .. } = &*self.queue;
            let origin = Origin { device, properties, queue: *id, lane: self.id };
            probe.finish(
                origin,
                self.event(value),
                receipt.site,
                (outcome.times, outcome.joined),
                error.as_ref(),
            );
        }
        if let Some(error) = error {
            self.timeline.fail(value, error.clone(), Some(Arc::downgrade(&self.queue) as _));
            self.queue.report(error, receipt.serial);
        }
        self.timeline.advance(value);
    }

    /// Turns a stream's report into an outcome, naming the kernel that panicked if one did.
    #[inline]
    fn outcome(&self, report: Report, launch: Option<(&Kernel, [usize; 3])>) -> Outcome {
        let error = report.panic.and_then(|panic| {
            let device = self.queue.device.name();
            Some(Cause::Own(match report.culprit {
                Some(it) => it.kernel.error(*panic, it.extent, device).recorded_at(it.site),
                None => launch.map(|(kernel, extent)| kernel.error(*panic, extent, device))?,
            }))
        });
        let error = error.or(report.refusal.map(Cause::Own));
        Outcome { error, times: report.times, joined: report.joined }
    }
}

impl Producer for Lane {
    fn help(&self, value: u64) {
        self.start_as_waiter(value);
    }

    #[inline]
    fn poll(&self, value: u64) -> bool {
        self.queue.device.mode() == Mode::Queued && self.retire(Some(value))
    }

    fn shares_cores(&self) -> bool {
        self.queue.device.caps().uses_host_cores
    }

    fn expedite(&self) {
        self.queue.monitor.iter().for_each(|monitor| monitor.expedite());
    }

    /// Only a launch that is still in the inbox learns of it. Any other stores its results as usual.
    fn note_last_use(&self, value: u64, addresses: std::ops::Range<usize>) {
        let Some(mut inbox) = self.is_repeating().then(|| self.inbox.lock()) else { return };
        let index = (value + inbox.batch.len() as u64).checked_sub(inbox.submitted + 1);
        if let Some(((command, _, args), _)) = index.and_then(|it| inbox.batch.get(it as usize))
            && let Action::Launch(launch) = &mut command.action
        {
            for (number, (_, span)) in (0..u16::BITS).zip(launch.spans(args)) {
                launch.dropped |= u16::from(addresses.contains(&span.address.addr())) << number;
            }
        }
    }
}

#[derive(Default)]
struct Outcome {
    error: Option<Cause>,
    times: Option<(std::time::Instant, std::time::Instant)>,
    joined: Joined,
}

enum Cause {
    /// The command itself failed.
    Own(Error),
    /// A command whose result it needs failed.
    Upstream(Error),
}

impl From<Cause> for Outcome {
    fn from(cause: Cause) -> Self {
        Self { error: Some(cause), ..Self::default() }
    }
}

/// A lane is dropped only after its last command: until then the worker pool, an event's
/// subscription or the monitor keeps it alive.
impl Drop for Lane {
    fn drop(&mut self) {
        self.timeline.release();
    }
}
