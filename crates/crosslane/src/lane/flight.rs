//! Commands that a device has been handed and has not been seen to finish.
//!
//! Nobody is told when a device finishes. Whoever wants to know polls, and retires what has
//! finished: a waiter, the submitter now and then, and the device's monitor for everyone else.

use super::inspect::{Label, Stage, Unfinished};
use super::{Cause, Dependency, Lane, Receipt};
use crate::backend::{Report, Work};
use crate::device::Mode;
use crate::launch::kernel::Kernel;
use crate::{Error, Event};
use crosslane_abi::IN_FLIGHT;
use parking_lot::MutexGuard;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// More could fill the driver's queue, and block the submitter. A dispatcher takes `IN_FLIGHT`.
const WITH_DRIVER: usize = 256;

#[derive(Default)]
pub(super) struct Flights {
    /// Consecutive commands.
    list: VecDeque<Flight>,
    /// Those of each flight in turn.
    dependencies: VecDeque<Dependency>,
    last_ticket: u64,
    /// The monitor has the lane.
    watched: bool,
    /// A thread is retiring a command, and has let go of the lock to print its text.
    printing: bool,
}

struct Flight {
    value: u64,
    /// Its own, or if it was never handed over, the one before.
    ticket: u64,
    refused: Option<Cause>,
    launch: Option<(&'static Kernel, [usize; 3])>,
    dependencies: usize,
    receipt: Receipt,
}

impl Flights {
    fn get(&self, value: u64) -> Option<&Flight> {
        self.list.get(usize::try_from(value.checked_sub(self.list.front()?.value)?).ok()?)
    }

    pub fn room(&self) -> usize {
        IN_FLIGHT.saturating_sub(self.list.len())
    }

    #[inline]
    pub fn is_refused(&self, value: u64) -> bool {
        self.get(value).is_some_and(|it| it.refused.is_some())
    }

    #[inline]
    pub fn push(
        &mut self,
        value: u64,
        ticket: Result<u64, Cause>,
        launch: Option<(&'static Kernel, [usize; 3])>,
        receipt: &mut Receipt,
        dependencies: &[Dependency],
    ) {
        self.last_ticket = *ticket.as_ref().unwrap_or(&self.last_ticket);
        dependencies.iter().for_each(|it| self.dependencies.push_back(*it));
        self.list.push_back(Flight {
            value,
            ticket: self.last_ticket,
            refused: ticket.err(),
            launch,
            dependencies: dependencies.len(),
            // A store would have to take the receipt out of the submitter's cache.
            receipt: Receipt {
                probe: receipt.probe.take_if(|_| true),
                links: receipt.links.take_if(|_| true),
                ..*receipt
            },
        });
    }
}

impl Lane {
    /// Sees that somebody polls for the flights that were just added, up to `value`.
    pub(super) fn take_off(self: &Arc<Self>, mut flights: MutexGuard<'_, Flights>, value: u64) {
        let was_watched = std::mem::replace(&mut flights.watched, true);
        drop(flights);
        if !was_watched {
            self.queue.device.monitor().watch(self.clone());
        } else if self.timeline.wanted() <= value {
            self.expedite();
        }
    }

    /// The command that has to finish before the stream gets `work`, if there is one: to make
    /// room, or because it was refused and this one has to inherit that.
    pub(super) fn obstacle(
        &self,
        work: &Work<'_>,
        timed: bool,
        dependencies: &[Dependency],
    ) -> Option<Event> {
        let mut flights = self.flights.lock();
        if flights.list.len() >= WITH_DRIVER / 2 {
            MutexGuard::unlocked(&mut flights, || self.retire(None));
        }
        let mut needed =
            dependencies.iter().filter(|it| it.inherits && it.event.is_on(self.timeline));
        if let Some(refused) = needed.find(|it| flights.is_refused(it.event.value)) {
            return Some(refused.event);
        }
        let flight = match self.stream.get()?.has_room(work, timed) {
            false => flights.list.back(),
            true if flights.list.len() >= WITH_DRIVER => {
                flights.list.iter().nth_back(WITH_DRIVER * 3 / 4)
            }
            true => None,
        };
        Some(Event { timeline: self.timeline, value: flight?.value })
    }

    /// Has the device itself hold this lane's later commands until `event`, if it can.
    pub(super) fn follow(&self, event: Event) -> bool {
        let follow = || {
            let other = event.lane().filter(|other| other.queue.device == self.queue.device)?;
            let ticket = other.ticket(event.value)?;
            Some(self.stream().ok()?.wait_for(&**other.stream.get()?, ticket))
        };
        follow().unwrap_or(false)
    }

    /// The ticket of the command `value`, if the device has it now.
    pub fn ticket(&self, value: u64) -> Option<u64> {
        // A refused command's ticket says nothing about that command's own dependencies.
        self.flights.lock().get(value).filter(|it| it.refused.is_none()).map(|it| it.ticket)
    }

    /// Whether the device will wake the monitor at the end of `value`, so that it need not spin.
    pub(super) fn alerts(&self, value: u64) -> bool {
        let (device, stream) = (&self.queue.device, self.stream.get());
        let alert = |ticket| stream.is_some_and(|it| it.alert(ticket, device.monitor()));
        device.backend().uses_host_cores() && self.ticket(value).is_none_or(alert)
    }

    /// Retires what has finished, asking the device about `value`. Returns whether `value` is
    /// still with the device, so that polling again will see it finish.
    #[inline]
    pub fn poll(&self, value: u64) -> bool {
        self.queue.device.mode() == Mode::Queued && self.retire(Some(value))
    }

    /// Tells the monitor that the lane has a subscriber.
    pub fn expedite(&self) {
        if self.queue.device.mode() == Mode::Queued {
            self.queue.device.monitor().expedite();
        }
    }

    pub(super) fn retire(&self, wanted: Option<u64>) -> bool {
        let mut others = SmallVec::new();
        let is_flying = self.retire_quietly(wanted, &mut others);
        self.timeline.notify();
        others.iter().for_each(|other| other.timeline.notify());
        is_flying
    }

    /// Leaves the waking of subscribers, here and on the `others` that it polls, to the caller.
    fn retire_quietly(&self, wanted: Option<u64>, others: &mut SmallVec<[Arc<Self>; 8]>) -> bool {
        // Lanes poll each other below, so none may wait for another's lock.
        let Some(mut flights) = self.flights.try_lock().filter(|it| !it.printing) else {
            return true;
        };
        // To ask the driver on behalf of a command that it has yet to get would hold up the thread
        // that feeds it. The monitor polls for whatever is in that command's way.
        let ticket = wanted.and_then(|it| flights.get(it)).map(|it| it.ticket);
        let stream = self.stream.get().filter(|_| !flights.list.is_empty());
        let reached = stream.map_or(Ok(0), |stream| stream.poll(ticket));
        while let Some(flight) = flights.list.front() {
            let mut dependencies = flights.dependencies.range(..flight.dependencies);
            // The device has met these, but their own lanes may not know yet.
            let is_met = |&Dependency { event, .. }: &Dependency| {
                if let Some(other) = (!event.is_finished()).then(|| event.lane()).flatten() {
                    other.retire_quietly(Some(event.value), others);
                    others.push(other);
                }
                event.is_finished()
            };
            if reached.as_ref().is_ok_and(|&reached| reached < flight.ticket)
                || !dependencies.clone().all(is_met)
            {
                break;
            }
            let upstream: Option<Error> =
                dependencies.find_map(|it| it.inherits.then(|| it.event.failure()).flatten());
            let Some(mut flight) = flights.list.pop_front() else { break };
            (0..flight.dependencies).for_each(|_| _ = flights.dependencies.pop_front());
            let report = match (stream, &flight.refused) {
                (Some(stream), None) => stream.retire(flight.ticket),
                _ => Report::default(),
            };
            if let Some(output) = &report.output {
                flights.printing = true;
                MutexGuard::unlocked(&mut flights, || output.write());
                flights.printing = false;
            }
            let mut outcome = self.outcome(report, flight.launch);
            let lost = reached.as_ref().err().map(|error| Cause::Own(error.clone()));
            outcome.error =
                upstream.map(Cause::Upstream).or(flight.refused).or(outcome.error).or(lost);
            self.finish(flight.value, &mut flight.receipt, outcome);
        }
        wanted.is_some_and(|value| flights.get(value).is_some())
    }

    /// As `inspect`, for the commands that the device has. A driver call may be holding them up.
    pub(super) fn inspect_flights(&self, visit: &mut impl FnMut(Unfinished<'_>) -> bool) {
        let Some(mut flights) = self.flights.try_lock_for(Duration::from_millis(100)) else {
            return;
        };
        let Flights { list, dependencies, .. } = &mut *flights;
        let mut dependencies = &*dependencies.make_contiguous();
        list.iter().all(|Flight { value, launch, receipt, dependencies: count, .. }| {
            let needs = dependencies.split_off(..*count).unwrap_or_default();
            let label =
                Label { kernel: launch.map(|it| it.0), otherwise: "a command", site: receipt.site };
            let links = receipt.links.as_ref();
            visit(Unfinished { value: *value, stage: Stage::WithDevice, label, needs, links })
        });
    }

    /// Takes the lane off the monitor's list, unless it has flights.
    pub(super) fn try_unwatch(&self) -> bool {
        let mut flights = self.flights.lock();
        flights.watched = !flights.list.is_empty() || flights.printing;
        !flights.watched
    }
}
