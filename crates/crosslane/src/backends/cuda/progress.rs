//! The state of a CUDA stream, and how the host learns that its work has finished without an event
//! for each piece.
//!
//! The end of a piece of work shows in one of four ways, cheapest first:
//!
//! 1. A kernel of one block stores its ticket in the *progress word*.
//! 2. A kernel stores its predecessor's ticket there as it starts.
//! 3. The latest work is finished when the stream is idle.
//! 4. An event is recorded after work for which none of those will do: a *mark*.
//!
//! The progress word is in pinned memory. Only the GPU writes it, in the stream's order, so it only
//! rises; any host thread may read it. Everything else here is behind the stream's lock.
//!
//! No end goes unseen. Only the latest work can rely on way 3, and before anything is put behind
//! it, `issue` gives it way 2 or 4 unless it has way 1 or has finished. The GPU wakes nobody: the
//! lane polls while it has flights, and `query` asks the driver at least every [`QUERY_PERIOD`].

use super::call::{Call, Target};
use super::context::cuda;
use super::dispatch::{Dispatcher, Place};
use super::driver::{COOPERATIVE, Handle, OVERLAP};
use super::graph::{Execs, Replays};
use super::print::PrintRing;
use super::reports::Reports;
use super::window::Held;
use super::{Gpu, bytes, foreign};
use crate::base::{Error, Priority, Result};
use crate::hal::{Culprit, Joined, Launch, Work};
use crate::program::Form;
use crosslane_abi::{IN_FLIGHT, LaunchFlags};
use parking_lot::Mutex;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Even while a kernel is expected to write the progress word, the driver is queried this often. A
/// query is how a crashed context shows, and it makes some drivers start queued work.
const QUERY_PERIOD: Duration = Duration::from_micros(200);

/// A CUDA stream and what the host knows of its work. The state outlives its lane and is reused by
/// a later one, whose tickets continue from `last`.
pub struct StreamState {
    pub handle: Handle,
    pub priority: Priority,
    pub reports: Reports,
    /// A ring with an entry for each ticket in flight.
    slots: Box<[TicketState]>,
    /// The ticket of the latest work.
    pub last: u64,
    /// How the host can learn of the latest work's end.
    pub tail: Tail,
    /// Work up to this ticket is marked, since another stream is likely to wait for it.
    pub mark_until: u64,
    /// The ticket of the latest work that can panic or print.
    pub last_reporter: u64,
    /// The ticket of the latest *open* launch, one that may never end. Nothing is put behind it
    /// while it runs: streams share the GPU's few command queues, so whatever waited for it there
    /// would hold up other streams.
    pub open: u64,
    /// The ring has its own lock, so that a poll can take text while a launch is blocked in the
    /// driver.
    pub print_ring: Arc<Mutex<PrintRing>>,
    /// The ticket that was polled for last, and when it was first polled or last queried.
    polled: (u64, Instant),
    /// The state of graph replays, which is created on first need.
    pub replays: Option<Replays>,
    /// The window, which is taken out while it starts its launches. Their tickets follow `last`.
    pub held: Option<Box<Held>>,
    /// Nothing may be put on the stream while its mailbox is open; see [`close_mailbox`](Self::close_mailbox).
    pub dispatcher: Dispatcher,
}

/// What kind of work is last on a stream, which decides how its end can be seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tail {
    /// The work is a kernel that stores its own ticket in the progress word.
    ReportsItself,
    /// The work writes only GPU memory, so the start of the next kernel proves that its results are
    /// in place.
    OnDevice,
    /// The work may have results on their way to the host, for which the next kernel's start does
    /// not vouch.
    ToHost,
}

/// What the stream keeps for one ticket. The events are created on first need and reused, so each
/// is stored with the ticket that it was last recorded for.
#[derive(Clone, Default)]
pub struct TicketState {
    mark: Option<(Handle, u64)>,
    pub times: Option<([Handle; 2], u64)>,
    /// If the work is an unretired replay that can panic: the number of its fault record, and its
    /// launches by leaf.
    pub replay: Option<(u64, Arc<[Option<Culprit>]>)>,
    /// If a window has started the work: the last ticket that finishes with it, whose slot has their mark
    /// and times, and how they were joined. An earlier lap's number is below the ticket.
    pub joined: (u64, Joined),
    /// Why a window could not start the work, until that is retired.
    pub refusal: Option<Error>,
}

impl StreamState {
    pub fn new(gpu: &Gpu, priority: Priority) -> Result<Self> {
        let handle = gpu.holds.stream(&gpu.context, priority)?;
        Ok(Self {
            handle,
            priority,
            reports: Reports::new(&gpu.context, handle, 0)?,
            slots: vec![TicketState::default(); IN_FLIGHT].into(),
            last: 0,
            tail: Tail::ReportsItself,
            mark_until: 0,
            last_reporter: 0,
            open: 0,
            print_ring: Arc::default(),
            polled: (0, Instant::now()),
            replays: None,
            held: None,
            dispatcher: Dispatcher::default(),
        })
    }

    pub fn slot(&mut self, ticket: u64) -> &mut TicketState {
        &mut self.slots[ticket as usize % IN_FLIGHT]
    }

    /// The event that was recorded after `ticket`, if there is one.
    pub fn mark_of(&mut self, ticket: u64) -> Option<Handle> {
        self.slot(ticket).mark.filter(|&(_, marked)| marked == ticket).map(|(event, _)| event)
    }

    /// Returns an event that follows the latest work, and records one if there is none yet.
    pub fn mark(&mut self, gpu: &Gpu) -> Result<Handle> {
        let (ticket, stream) = (self.last, self.handle);
        if let Some(event) = self.mark_of(ticket) {
            return Ok(event);
        }
        let event = self
            .slot(ticket)
            .mark
            .map_or_else(|| gpu.context.event(false), |(event, _)| Ok(event))?;
        // SAFETY: the event and the stream are alive. Recording an event again does not affect the
        // waits that were issued earlier.
        unsafe { cuda!(gpu.context, cuEventRecord(event, stream)) }?;
        self.slot(ticket).mark = Some((event, ticket));
        Ok(event)
    }

    /// Records the start (0) or the end (1) of the work that ends with `ticket`.
    fn stamp(&mut self, gpu: &Gpu, ticket: u64, which: usize) -> Result<()> {
        let (context, stream) = (&gpu.context, self.handle);
        let events = match self.slot(ticket).times {
            Some((events, _)) => events,
            None => [context.event(true)?, context.event(true)?],
        };
        self.slot(ticket).times = Some((events, ticket));
        // SAFETY: the event and the stream are alive.
        unsafe { cuda!(context, cuEventRecord(events[which], stream)) }
    }

    fn place(&self, gpu: &'static Gpu, ticket: u64) -> Place {
        Place { gpu, stream: self.handle, reports: self.reports, ticket }
    }

    /// Gives a launch of one block to the dispatcher, as the next ticket. Returns false if that does not take it.
    ///
    /// # Safety
    /// As for `Stream::submit`. All earlier tickets are retired.
    #[inline]
    pub unsafe fn post(
        &mut self,
        gpu: &'static Gpu,
        launch: &Launch,
        args: &[MaybeUninit<u8>],
    ) -> bool {
        let place = self.place(gpu, self.last + 1);
        // SAFETY: passed on from the caller.
        let is_posted = unsafe { self.dispatcher.post(place, launch, args) };
        if is_posted {
            // The report has the error if no instance can be launched for the post.
            (self.last, self.last_reporter, self.tail) =
                (place.ticket, place.ticket, Tail::ReportsItself);
        }
        is_posted
    }

    /// Makes the stream ready for other work than a post.
    #[inline]
    pub fn close_mailbox(&mut self, gpu: &'static Gpu) {
        if self.dispatcher.is_open() {
            let closed = self.dispatcher.close(self.place(gpu, self.last));
            closed.unwrap_or_else(|error| self.refuse_post(error));
        }
    }

    /// Fails the latest ticket, which is a post. Its end then shows in the ways that need no kernel.
    fn refuse_post(&mut self, error: Error) {
        (self.slot(self.last).refusal, self.tail) = (Some(error), Tail::ToHost);
    }

    /// Launches a function as the next `count` tickets.
    ///
    /// # Safety
    /// As for `Stream::submit`.
    #[inline]
    pub unsafe fn run_target(
        &mut self,
        gpu: &Gpu,
        target @ Target { function, launch, .. }: Target<'_>,
        (count, timed): (usize, bool),
        finished: impl Fn() -> u64,
    ) -> Result<()> {
        let (ticket, timed) = (self.last + count as u64, timed && !launch.is_open);
        let mut call = Call::new(gpu, target, self.reports.control, ticket);
        let is_alone = call.shape.blocks == [1; 3] && !matches!(launch.kernel.form, Form::Gpu);
        let tail = match () {
            () if is_alone && !function.reports => Tail::ReportsItself,
            () if launch.writes_host || function.prints => Tail::ToHost,
            () => Tail::OnDevice,
        };
        let attribute = if launch.is_cooperative {
            Some(&COOPERATIVE)
        } else {
            function.overlaps.then_some(&OVERLAP)
        };
        self.issue(gpu, (count as u64, timed), (true, finished), |state, reports_previous| {
            call.header.progress = state.reports.progress_word();
            call.header.flags.set(LaunchFlags::REPORT_PREVIOUS, reports_previous && count == 1);
            call.header.flags.set(LaunchFlags::REPORT_BEFORE_RUN, reports_previous && count > 1);
            call.header.flags.set(LaunchFlags::REPORT_SELF, tail == Tail::ReportsItself);
            // SAFETY: passed on from the caller.
            unsafe { call.start((&gpu.context, state.handle), attribute) }?;
            if function.reports {
                state.last_reporter = ticket;
            }
            if launch.is_open {
                state.open = ticket;
            }
            Ok(tail)
        })
    }

    /// Has `start` put work on the CUDA stream, as the next `count` tickets. With `can_report`, the work may
    /// be asked to report the end of the work before it, which is what `start`'s second argument says.
    #[inline]
    pub fn issue(
        &mut self,
        gpu: &Gpu,
        (count, timed): (u64, bool),
        (can_report, finished): (bool, impl Fn() -> u64),
        start: impl FnOnce(&mut Self, bool) -> Result<Tail>,
    ) -> Result<()> {
        let (ticket, is_observable) = (self.last + count, self.completion_is_observable(finished));
        let reports_previous = !is_observable && can_report && self.tail == Tail::OnDevice;
        if !is_observable && !reports_previous {
            self.mark(gpu)?;
        }
        if timed {
            self.stamp(gpu, ticket, 0)?;
        }
        (self.tail, self.last) = (start(self, reports_previous)?, ticket);
        // The work has started, so from here a failure costs only its times, or makes the host hold back
        // whatever depends on it.
        if timed && self.stamp(gpu, ticket, 1).is_err() {
            self.slot(ticket).times.iter_mut().for_each(|it| it.1 = 0);
        }
        if ticket <= self.mark_until && ticket != self.open {
            let _ = self.mark(gpu);
        }
        Ok(())
    }

    /// Gives the next `count` tickets no work, and `error` for their reports.
    pub fn refuse(&mut self, gpu: &Gpu, count: usize, error: &Error, finished: impl Fn() -> u64) {
        // If the mark fails, the work before still shows its end once the stream is idle.
        if !self.completion_is_observable(finished) {
            let _ = self.mark(gpu);
        }
        for _ in 0..count {
            (self.last, self.tail) = (self.last + 1, Tail::ToHost);
            self.slot(self.last).refusal = Some(error.clone());
        }
        self.last_reporter = self.last;
    }

    /// Whether the host can learn that the latest work has finished without a new mark, whatever is
    /// put behind it. The progress word is read last, since the GPU keeps taking it out of the
    /// cache.
    pub fn completion_is_observable(&mut self, finished: impl Fn() -> u64) -> bool {
        self.tail == Tail::ReportsItself
            || self.mark_of(self.last).is_some()
            || finished() >= self.last
    }

    /// Puts `work` on the CUDA stream, and returns its ticket.
    ///
    /// # Safety
    /// As for `Stream::submit`.
    pub unsafe fn run(
        &mut self,
        gpu: &Gpu,
        work: &Work<'_>,
        timed: bool,
        finished: impl Fn() -> u64,
    ) -> Result<u64> {
        let (stream, ticket) = (self.handle, self.last + 1);
        let can_report = match *work {
            Work::Launch(launch, args) => {
                let target = Target { function: gpu.function(launch.kernel)?, launch, args };
                // SAFETY: passed on from the caller.
                return unsafe { self.run_target(gpu, target, (1, timed), finished) }
                    .map(|()| ticket);
            }
            Work::Foreign(code, ..) => code.function::<foreign::Kernel>().reports_previous,
            _ => false,
        };
        // SAFETY: passed on from the caller.
        let start = |state: &mut Self, reports_previous: bool| unsafe {
            match *work {
                Work::Foreign(code, launch, args) => {
                    let word = reports_previous.then(|| state.reports.progress_word());
                    let report = Some((word.unwrap_or_default(), state.last));
                    foreign::launch((gpu, stream), (code, launch), args, report)?;
                    Ok(if launch.writes_host { Tail::ToHost } else { Tail::OnDevice })
                }
                Work::Graph(plan) => {
                    if let Some(culprits) = Execs::of(plan).launch(stream, plan)? {
                        let record = state.replays.as_mut().map_or(0, Replays::next_record);
                        (state.slot(ticket).replay, state.last_reporter) =
                            (Some((record, culprits)), ticket);
                    }
                    Ok(Tail::ToHost)
                }
                _ => bytes::issue(&gpu.context, stream, work).map(|()| Tail::ToHost),
            }
        };
        self.issue(gpu, (1, timed), (can_report, finished), start).map(|()| ticket)
    }

    /// Like [`query`](Self::query), but first asks about the oldest replay after `finished`. So a thread that waits for
    /// the end of a burst retires most of its launches while the GPU runs the others.
    pub fn query_in_order(
        &mut self,
        gpu: &'static Gpu,
        finished: u64,
        wanted: u64,
    ) -> Result<Option<u64>> {
        // A burst starts with a launch of its own.
        let oldest = (finished + 1..=finished + 2).find_map(|ticket| {
            let (end, joined) = self.slot(ticket).joined;
            let is_replay = joined.replayed > 0 && (ticket..wanted).contains(&end);
            is_replay.then(|| self.mark_of(end))?.map(|mark| (mark, end))
        });
        // SAFETY: the event is alive.
        let is_over = |mark| gpu.context.is_ready(|driver| unsafe { (driver.cuEventQuery)(mark) });
        match oldest {
            Some((mark, _)) if !is_over(mark)? => Ok(None),
            _ => Ok(self.query(gpu, wanted)?.or(oldest.map(|it| it.1))),
        }
    }

    /// Queries the driver if nothing else can show that `wanted` has finished, or if
    /// [`QUERY_PERIOD`] has passed. Returns a ticket that is known to have finished, if it learns
    /// of one.
    fn query(&mut self, gpu: &'static Gpu, wanted: u64) -> Result<Option<u64>> {
        if let Err(error) = self.dispatcher.revive(self.place(gpu, self.last)) {
            self.refuse_post(error);
            self.close_mailbox(gpu);
        }
        let (context, stream, now) = (&gpu.context, self.handle, Instant::now());
        let wanted = wanted.max(self.slot(wanted).joined.0);
        let mark = self.mark_of(wanted);
        let is_alone = wanted == self.last && self.tail != Tail::ReportsItself;
        if self.polled.0 != wanted {
            self.polled = (wanted, now);
        }
        if mark.is_none() && !is_alone && now < self.polled.1 + QUERY_PERIOD {
            return Ok(None);
        }
        self.polled.1 = now;
        let mark = match mark {
            None if gpu.is_sanitized => {
                // SAFETY: the stream is alive.
                if unsafe { context.is_capturing(stream) }? {
                    return Ok(None);
                }
                // The only mark that may go behind an open launch.
                Some((self.mark(gpu)?, self.last))
            }
            mark => mark.map(|event| (event, wanted)),
        };
        if let Some((event, ticket)) = mark {
            // SAFETY: the event is alive.
            return Ok(context
                .is_ready(|driver| unsafe { (driver.cuEventQuery)(event) })?
                .then_some(ticket));
        }
        // SAFETY: the stream is alive.
        let is_idle = context.is_ready(|driver| unsafe { (driver.cuStreamQuery)(stream) })?;
        // An instance of the dispatcher may have left without the latest post.
        Ok((is_idle && !self.dispatcher.is_open()).then_some(self.last))
    }
}
