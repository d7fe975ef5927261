//! Flights: the commands that a driver has been handed, and that have not been seen to finish.
//!
//! Only the runner's holder adds flights, at the back. Nobody is told when a device finishes work,
//! so whoever wants to know polls the stream and *retires* flights from the front: a waiter, the
//! runner's holder now and then, and the device's monitor for everyone else. The flights' lock
//! makes one of them at a time the timeline's owner, so commands finish in order.
//!
//! A command that failed before the driver got it is a *refused* flight. It has no ticket of its
//! own, and waits in line only to keep that order.
//!
//! No flight is forgotten, because the monitor watches the lane whenever the list is not empty:
//! `is_watched` is set in the critical section that adds a flight, and cleared only in one that
//! finds none. So a poll that finds the lock taken can simply return. Subscribers are woken after
//! the lock has been released, since a waker may start commands.

use super::inspect::{Label, Stage, Unfinished};
use super::{Cause, Lane};
use crate::command::{Action, Receipt, Rest};
use crate::facade::{MutexGuard, Spin};
use crate::hal::{Caps, Progress, Report, Ticket};
use crate::program::Kernel;
use crate::timeline::{Dependency, Event, Producer};
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

/// How long to spin for the flights' lock. It is usually held for a few microseconds, which is too
/// short to sleep for.
const LOCK_SPIN: Duration = Duration::from_micros(50);

/// A launch's kernel and extent.
type Launched = Option<(&'static Kernel, [usize; 3])>;

#[derive(Default)]
pub(super) struct Flights {
    /// The flights, oldest first. Their values on the timeline are consecutive.
    list: VecDeque<Flight>,
    /// The dependencies of all flights, concatenated in the order of `list`.
    dependencies: VecDeque<Dependency>,
    /// The latest ticket that the stream has given.
    last_ticket: Ticket,
    /// How many of the flights were refused.
    refused: usize,
    /// Whether the lane is on the monitor's list.
    is_watched: bool,
    /// A thread has let go of the lock to write kernels' text, and will then go on retiring.
    is_printing: bool,
}

struct Flight {
    value: u64,
    /// The flight's own ticket or, if it was refused, that of the flight before.
    ticket: Ticket,
    refused: Option<Cause>,
    launch: Launched,
    /// See `Action::calls_out`.
    calls_out: bool,
    /// How many entries of `Flights::dependencies` belong to this flight.
    dependencies: usize,
    receipt: Receipt,
}

impl Flights {
    fn get(&self, value: u64) -> Option<&Flight> {
        self.list.get(usize::try_from(value.checked_sub(self.list.front()?.value)?).ok()?)
    }

    #[inline]
    fn push(
        &mut self,
        value: u64,
        ticket: Result<Ticket, Cause>,
        (action, receipt, dependencies): (&Action, Receipt, &[Dependency]),
    ) {
        self.last_ticket = *ticket.as_ref().unwrap_or(&self.last_ticket);
        self.refused += usize::from(ticket.is_err());
        dependencies.iter().for_each(|it| self.dependencies.push_back(*it));
        let (ticket, refused, dependencies) = (self.last_ticket, ticket.err(), dependencies.len());
        let (launch, calls_out) = (action.launched(), action.calls_out());
        self.list.push_back(Flight {
            value,
            ticket,
            refused,
            launch,
            calls_out,
            dependencies,
            receipt,
        });
    }
}

impl Lane {
    #[inline]
    fn lock_flights(&self) -> MutexGuard<'_, Flights> {
        let mut held = None;
        Spin::new().until(LOCK_SPIN, || {
            held = self.flights.try_lock();
            held.is_some()
        });
        held.unwrap_or_else(|| self.flights.lock())
    }

    /// Returns how many further commands may go to the stream in one batch with the next command,
    /// which has these dependencies. The error is the event of a command that has to finish first:
    /// either the stream is full, or that command was refused and the next has to inherit its
    /// failure.
    pub(super) fn room_for_batch(&self, dependencies: &[Dependency]) -> Result<usize, Event> {
        let (Caps { depth, batch_depth, .. }, mut flights) =
            (*self.queue.device.caps(), self.lock_flights());
        // Launches that a window joins take little of the driver's queue, and many are needed to fill it.
        let depth = if self.is_repeating() { batch_depth } else { depth };
        if flights.list.len() >= depth / 2 {
            MutexGuard::unlocked(&mut flights, || self.retire(None));
        }
        let is_refused = |it: &&Dependency| {
            let flight = it.event.is_on(self.timeline).then(|| flights.get(it.event.value));
            it.inherits && flight.flatten().is_some_and(|it| it.refused.is_some())
        };
        match flights.list.len() {
            len if len >= depth => Err(self.event(flights.list[len - 1 - depth * 3 / 4].value)),
            len if flights.refused == 0 => Ok(batch_depth - len - 1),
            _ => dependencies.iter().find(is_refused).map_or(Ok(0), |it| Err(it.event)),
        }
    }

    /// Adds a flight for the command `value`, and one from `rest` for each further ticket. Makes
    /// sure that the monitor polls for them, and returns how many flights were added.
    pub(super) fn add_flights(
        &self,
        value: u64,
        tickets: Result<Range<Ticket>, Cause>,
        (action, receipt, dependencies): (&Action, &mut Receipt, &[Dependency]),
        rest: Rest<'_>,
    ) -> usize {
        let others = tickets.as_ref().map_or(0..0, |it| it.start + 1..it.end);
        let count = 1 + (others.end - others.start);
        // A store would take the receipt's cache line away from the submitter. Unlike `take`,
        // `take_if` makes no store to a field that is already empty.
        let (probe, links) = (receipt.probe.take_if(|_| true), receipt.links.take_if(|_| true));
        let started = probe.as_ref().and_then(|it| it.started);
        let (receipt, mut flights) = (Receipt { probe, links, ..*receipt }, self.lock_flights());
        flights.push(value, tickets.map(|it| it.start), (action, receipt, dependencies));
        for ((ticket, value), (command, dependencies, _)) in
            others.zip(value + 1..).zip(rest.iter())
        {
            let probe = command.receipt.probe.as_ref().map(|it| it.handed_at(started));
            let receipt = Receipt { probe, links: None, ..command.receipt };
            flights.push(value, Ok(ticket), (&command.action, receipt, dependencies));
        }
        let was_watched = std::mem::replace(&mut flights.is_watched, true);
        drop(flights);
        if !was_watched {
            self.queue.monitor.iter().for_each(|monitor| monitor.watch(self.to_arc()));
        } else if self.timeline.wanted() < value + count {
            self.expedite();
        }
        count as usize
    }

    /// Makes this lane's stream wait for `event` on the device. Returns false if the device cannot,
    /// and the host then has to hold the next command back.
    pub(super) fn follow(&self, event: Event) -> bool {
        let follow = || {
            let other = event.lane().filter(|other| other.queue.device == self.queue.device)?;
            let ticket = other.ticket(event.value)?;
            Some(self.stream().ok()?.wait_for(&**other.stream.get()?, ticket))
        };
        follow().unwrap_or(false)
    }

    /// The ticket of the command `value`, if the device has it now.
    pub fn ticket(&self, value: u64) -> Option<Ticket> {
        // A refused command's ticket says nothing about that command's own dependencies.
        self.flights.lock().get(value).filter(|it| it.refused.is_none()).map(|it| it.ticket)
    }

    /// Asks the driver to wake `monitor` when the command `value` finishes, if the device shares
    /// the host's cores. Returns false if the monitor has to spin instead.
    pub(super) fn notifies(&self, value: u64, monitor: &Waker) -> bool {
        let notify = |ticket| self.stream.get().is_some_and(|it| it.notify(ticket, monitor));
        self.shares_cores() && self.ticket(value).is_none_or(notify)
    }

    /// Retires what has finished, asking the device about `wanted`. Returns whether the device may
    /// still have `wanted`.
    pub fn retire(&self, wanted: Option<u64>) -> bool {
        let mut others = SmallVec::new();
        let is_with_device = self.retire_quietly(wanted, &mut others);
        self.timeline.notify();
        others.iter().for_each(|other| other.timeline.notify());
        is_with_device
    }

    /// Like `retire`, but wakes no subscriber. It adds the lanes that it polls to `others`, and the
    /// caller notifies their timelines and this one.
    fn retire_quietly(&self, wanted: Option<u64>, others: &mut SmallVec<[Arc<Self>; 8]>) -> bool {
        // Lanes poll each other below, so none may wait for another's lock.
        let Some(mut flights) = self.flights.try_lock().filter(|it| !it.is_printing) else {
            return true;
        };
        // The driver is not asked about a command that it has yet to get, since that would hold up
        // the thread that feeds it. The monitor polls for whatever is in that command's way.
        let ticket = wanted.and_then(|it| flights.get(it)).map(|it| it.ticket);
        let stream = self.stream.get().filter(|_| !flights.list.is_empty());
        let mut progress = stream.map_or(Ok(Progress::default()), |stream| stream.poll(ticket));
        if let Some(output) = progress.as_mut().ok().and_then(|it| it.printed.take()) {
            flights.is_printing = true;
            MutexGuard::unlocked(&mut flights, || output.write());
            flights.is_printing = false;
        }
        let reached = progress.map(|it| it.finished);
        while let Some(flight) = flights.list.front() {
            let mut dependencies = flights.dependencies.range(..flight.dependencies);
            // The device has met the flight's dependencies, but their own lanes may not have
            // retired them yet. They must do so first, so that a failure is inherited.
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
            let upstream = dependencies.find_map(Dependency::inherited_failure);
            let Some(mut flight) = flights.list.pop_front() else { break };
            (0..flight.dependencies).for_each(|_| _ = flights.dependencies.pop_front());
            flights.refused -= usize::from(flight.refused.is_some());
            let report = match (stream, &flight.refused) {
                (Some(stream), None) => stream.retire(flight.ticket),
                _ => Report::default(),
            };
            let mut outcome = self.outcome(report, flight.launch);
            let lost = reached.as_ref().err().map(|error| Cause::Own(error.clone()));
            outcome.error =
                upstream.map(Cause::Upstream).or(flight.refused).or(outcome.error).or(lost);
            self.finish(flight.value, &mut flight.receipt, outcome);
        }
        wanted.is_some_and(|value| flights.get(value).is_some())
    }

    /// The part of `inspect` that visits the flights. It visits none if the lock stays taken, which
    /// a blocked driver call can cause.
    pub(super) fn inspect_flights(&self, visit: &mut impl FnMut(Unfinished<'_>) -> bool) {
        let Some(mut flights) = self.flights.try_lock_for(Duration::from_millis(100)) else {
            return;
        };
        let Flights { list, dependencies, .. } = &mut *flights;
        let mut dependencies = &*dependencies.make_contiguous();
        list.iter().all(
            |Flight { value, launch, calls_out, receipt, dependencies: count, .. }| {
                let needs = dependencies.split_off(..*count).unwrap_or_default();
                let label = Label::started(launch.map(|it| it.0), *calls_out, receipt.site);
                let links = receipt.links.as_ref();
                visit(Unfinished { value: *value, stage: Stage::WithDevice, label, needs, links })
            },
        );
    }

    /// Marks the lane as unwatched, unless it has flights or they are locked. Returns whether the
    /// monitor may drop the lane from its list.
    pub fn try_unwatch(&self) -> bool {
        let Some(mut flights) = self.flights.try_lock() else { return false };
        flights.is_watched = !flights.list.is_empty() || flights.is_printing;
        !flights.is_watched
    }
}
