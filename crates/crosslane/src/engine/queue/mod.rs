//! A queue's state: its lanes, and the failures that the program has not seen.

mod errors;
mod lanes;
mod recording;
mod submit;

pub(crate) use errors::Handler;
pub(crate) use recording::Recording;
pub(crate) use submit::{Options, Reach, Request};

use super::{Lane, Monitor};
use crate::base::{Error, Properties, Result, bail};
use crate::facade::QuickLock;
use crate::hal::{Mode, Stream};
use crate::storage::{Device, Keeper};
use crate::timeline::{Event, Patience, Timeline};
use errors::Errors;
use lanes::Lanes;
use parking_lot::{Mutex, ReentrantMutex};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The part of a queue that submitters use. It is dropped with the last clone of the `Queue`.
#[repr(align(128))]
pub(crate) struct QueueCore {
    pub shared: Arc<QueueShared>,
    lanes: QuickLock<Lanes>,
    /// On `cpu:inline`, makes submitters take turns, so that each runs its own command.
    turn: Option<ReentrantMutex<()>>,
}

/// The part of a queue that its lanes keep alive until their commands have finished.
pub(crate) struct QueueShared {
    pub id: u64,
    pub device: Device,
    pub properties: Properties,
    pub errors: Errors,
    /// The device's monitor, if the device has a driver.
    pub monitor: Option<Arc<Monitor>>,
    /// While the host replays a graph through this queue, the event of that replay.
    pub replay: Mutex<Option<Event>>,
    /// The owner of an adopted stream.
    _keeper: Option<Keeper>,
}

impl QueueShared {
    pub fn new(
        device: Device,
        properties: Properties,
        handler: Option<Handler>,
        monitor: Option<Arc<Monitor>>,
        _keeper: Option<Keeper>,
    ) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        // Relaxed: the counter orders nothing.
        let id = NEXT.fetch_add(1, Relaxed);
        let (errors, replay) = (Errors::new(id, handler), Mutex::default());
        Arc::new(Self { id, device, properties, errors, monitor, replay, _keeper })
    }
}

impl QueueCore {
    pub fn new(
        device: Device,
        properties: Properties,
        handler: Option<Handler>,
        adopted: Option<(Box<dyn Stream>, Keeper)>,
    ) -> Result<Arc<Self>> {
        crate::base::refuse_if_forked()?;
        let (mode, (stream, keeper)) = (device.mode(), adopted.unzip());
        let threads = (mode != Mode::Inline).then(|| device.workers().keep_one()).transpose();
        let monitor =
            threads.and_then(|_| (mode == Mode::Queued).then(|| Monitor::of(&device)).transpose());
        let monitor = monitor.or_else(|error| bail!(System, "cannot start a thread: {error}"))?;
        let shared = QueueShared::new(device, properties, handler, monitor, keeper);
        let lanes = QuickLock::new(Lanes::new(&shared, stream)?);
        let turn = (mode == Mode::Inline).then(ReentrantMutex::default);
        Ok(Arc::new(Self { shared, lanes, turn }))
    }

    #[track_caller]
    pub fn wait(&self, patience: Patience) -> Result<()> {
        let errors = &self.shared.errors;
        let since = errors.clock();
        let (tails, external) = {
            let mut lanes = self.lanes.lock();
            if lanes.recording.is_some() {
                let site = Location::caller();
                bail!(Usage, "cannot wait at {site} for a queue that is recording");
            }
            (lanes.tails(), lanes.external.clone())
        };
        if tails.iter().any(|tail| tail.is_behind_caller()) {
            let site = Location::caller();
            bail!(
                Usage,
                "the wait at {site} can never end: it is in a host task on the same queue"
            );
        }
        for event in tails.iter().chain(&external) {
            event.block(patience)?;
        }
        if !external.is_empty() {
            self.lanes.lock().forget_external(&external);
            for error in external.iter().filter_map(|event| event.failure()) {
                self.shared.report(error, errors.submitted() + 1);
            }
        }
        errors.after_wait(since, patience)
    }

    pub fn is_empty(&self) -> bool {
        let mut lanes = self.lanes.lock();
        let mut events = lanes.tails();
        events.extend(lanes.external.iter().copied());
        drop(lanes);
        events.into_iter().all(Event::refresh)
    }

    pub fn last_event(&self) -> Option<Event> {
        self.lanes.lock().last
    }

    pub fn depend_on(&self, event: Event) {
        self.lanes.lock().external.push(event);
    }

    /// The timeline that every command goes on, if the queue is in order.
    pub fn only_timeline(&self) -> Option<&'static Timeline> {
        self.lanes.lock().only()
    }

    /// Marks `error` as seen for all commands so far, so that the queue does not report a failure
    /// that the program causes on purpose.
    pub fn expect(&self, error: &Error) {
        error.mark_seen(self.shared.id, self.shared.errors.submitted());
    }

    /// Whether the caller is a host task that every new command of this queue would wait for.
    pub fn is_behind_caller(&self) -> bool {
        self.only_timeline()
            .is_some_and(|timeline| Event { timeline, value: u64::MAX }.is_behind_caller())
    }

    /// The lane of a queue that is in order and not recording, and the end of its latest command.
    pub fn only_lane(&self) -> Option<(Arc<Lane>, Event)> {
        let lanes = self.lanes.lock();
        let slot = lanes.only_lane().filter(|_| lanes.recording.is_none())?;
        Some((slot.lane.clone(), slot.tail))
    }
}
