//! Queues: where commands are submitted.

mod builder;
mod command;
mod copies;
mod errors;
mod host_task;
mod lanes;
mod launch;
mod reads;
mod recording;
mod scope;
mod shortcuts;
mod submit;
mod views;

pub use builder::{Order, Priority, Properties, QueueBuilder};
pub use command::Command;
pub(crate) use errors::complain;
pub(crate) use recording::Recording;
pub use scope::Scope;
pub use views::Views;
pub(crate) use views::{Accesses, Lend, Regions};

use crate::error::bail;
use crate::event::Patience;
use crate::lane::Lane;
use crate::native::Keeper;
use crate::workers::QuickLock;
use crate::{Device, Event, Result};
use errors::Errors;
use lanes::Lanes;
use parking_lot::ReentrantMutex;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Takes commands for one device, from any number of threads. Clones are the same queue.
///
/// Submitting returns at once. Dropping the queue does not wait: its commands still run, and the end
/// of the process waits for them.
#[derive(Clone)]
pub struct Queue(Arc<Inner>);

#[repr(align(128))]
struct Inner {
    shared: Arc<Shared>,
    lanes: QuickLock<Lanes>,
    /// On `cpu:inline`, makes submitters take turns, so that each runs its own command.
    turn: Option<ReentrantMutex<()>>,
}

/// The part of a queue that its lanes keep alive.
pub(crate) struct Shared {
    pub id: u64,
    pub device: Device,
    pub properties: Properties,
    pub errors: Errors,
    /// For a graph's own queue: the replay whose commands it has.
    pub replay: parking_lot::Mutex<Option<Event>>,
    /// For an adopted stream.
    _keeper: Option<Keeper>,
}

impl Queue {
    /// Submits the one command that `describe` gives, with its options.
    ///
    /// ```
    /// # use crosslane::prelude::*;
    /// # let queue = Device::open("cpu")?.queue()?;
    /// # let (mut x, earlier) = (queue.zeroed::<f32>(4)?, queue.barrier()?);
    /// let event = queue.submit(|cmd| cmd.after(earlier).name("reset").fill(1.0, &mut x))?;
    /// # Ok::<(), crosslane::Error>(())
    /// ```
    ///
    /// # Errors
    /// The command's refusal, or [`Usage`](crate::ErrorKind::Usage) if `describe` submits anything
    /// else.
    #[track_caller]
    #[inline]
    pub fn submit<'q>(
        &'q self,
        describe: impl FnOnce(Command<'q>) -> Result<Event>,
    ) -> Result<Event> {
        self.command().describe(describe)
    }

    /// Like [`submit`](Self::submit), with no event. A failure reaches [`wait`](Self::wait).
    #[track_caller]
    #[inline]
    pub fn post<'q>(&'q self, describe: impl FnOnce(Command<'q>) -> Result<Event>) -> Result<()> {
        self.submit(describe).map(drop)
    }

    /// Blocks until everything submitted so far has finished.
    ///
    /// # Errors
    /// The oldest failure on this queue that the program has not seen; the next call gives the
    /// next. Threads that wait at the same time get the same one. A queue with an error handler
    /// gives its failures to that instead.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        self.wait_with(Patience::Forever)
    }

    /// Like [`wait`](Self::wait), but gives up with [`Timeout`](crate::ErrorKind::Timeout).
    #[track_caller]
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.wait_with(Patience::within(timeout))
    }

    #[track_caller]
    fn wait_with(&self, patience: Patience) -> Result<()> {
        let errors = &self.0.shared.errors;
        let since = errors.clock();
        let (tails, external) = {
            let mut lanes = self.0.lanes.lock();
            if lanes.recording.is_some() {
                let site = std::panic::Location::caller();
                bail!(Usage, "cannot wait at {site} for a queue that is recording");
            }
            (lanes.tails(), lanes.external.clone())
        };
        if tails.iter().any(|tail| tail.is_behind_caller()) {
            let site = std::panic::Location::caller();
            bail!(
                Usage,
                "the wait at {site} can never end: it is in a host task on the same queue"
            );
        }
        for event in tails.iter().chain(&external) {
            event.block(patience)?;
        }
        if !external.is_empty() {
            self.0.lanes.lock().forget_external(&external);
            for error in external.iter().filter_map(|event| event.failure()) {
                self.0.shared.report(error, errors.submitted() + 1);
            }
        }
        errors.after_wait(since, patience)
    }

    /// Whether everything submitted so far, and every external event, has finished.
    pub fn is_empty(&self) -> bool {
        let mut lanes = self.0.lanes.lock();
        let mut events = lanes.tails();
        events.extend(lanes.external.iter().copied());
        drop(lanes);
        events.into_iter().all(Event::refresh)
    }

    /// The event of the latest command, if there has been one.
    pub fn last_event(&self) -> Option<Event> {
        self.0.lanes.lock().last
    }

    /// Makes the next command depend on `event`. Until then, [`wait`](Self::wait) waits for it.
    pub fn depend_on(&self, event: Event) {
        self.0.lanes.lock().external.push(event);
    }

    /// A number that no other queue in the process has.
    pub fn id(&self) -> u64 {
        self.0.shared.id
    }

    /// The device that runs its commands.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.shared.device
    }

    /// What it was built with.
    pub fn properties(&self) -> &Properties {
        &self.0.shared.properties
    }

    /// Keeps the commands so far from reporting a failure that the program is causing.
    pub(crate) fn expect(&self, error: &crate::Error) {
        error.mark_seen(self.id(), self.0.shared.errors.submitted());
    }

    /// Whether the caller is a host task that every new command of this queue would wait for.
    fn is_behind_caller(&self) -> bool {
        let only = self.0.lanes.lock().only();
        only.is_some_and(|timeline| Event { timeline, value: u64::MAX }.is_behind_caller())
    }

    /// The lane of a queue that is in order and not recording, and the end of its latest command.
    pub(crate) fn only_lane(&self) -> Option<(Arc<Lane>, Event)> {
        let lanes = self.0.lanes.lock();
        let slot = lanes.only_slot().filter(|_| lanes.recording.is_none())?;
        Some((slot.lane.clone(), slot.tail))
    }

    pub(crate) fn serve(&self, replay: Option<Event>) {
        *self.0.shared.replay.lock() = replay;
    }

    #[track_caller]
    #[inline]
    pub(crate) fn command(&self) -> Command<'_> {
        Command::new(self)
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Queue({}, {})", self.id(), self.device().name())
    }
}
