//! Implements [`Stream`] on an in-order command queue. Each piece of work ends in an OpenCL event,
//! by which the host learns that it has finished.

use super::Cl;
use super::driver::{Status, cl, failure, info};
use super::issuer::Issuer;
use super::reports::Copies;
use crate::base::{Error, Result};
use crate::hal::{
    FusedRun, Handle, Interop, Joined, Output, Plan, Progress, Report, Started, Stream, Ticket,
    Work,
};
use parking_lot::Mutex;
use std::any::Any;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::task::Waker;
use std::time::{Duration, Instant};

/// `CL_EVENT_COMMAND_EXECUTION_STATUS`.
pub const STATUS: u32 = 0x11d3;
pub const COMPLETE: Status = 0;

/// The most launches that print in flight at once. Each has a large buffer.
const MAX_PRINTING: usize = 8;

#[repr(align(128))]
pub struct ClStream {
    cl: &'static Cl,
    /// The stream owns one reference to the queue.
    queue: Handle,
    state: Mutex<State>,
    issuer: Mutex<Issuer>,
}

#[derive(Default)]
struct State {
    /// The work of the tickets after `retired`, in order.
    pieces: VecDeque<Piece>,
    retired: u64,
    finished: u64,
    /// The latest ticket that has been flushed. A driver need not start work before that.
    flushed: u64,
    /// The latest ticket whose event has been given a callback.
    notified: u64,
    /// Up to this ticket the queue may also hold another library's work, which may wait for the
    /// program.
    mixed: u64,
    /// The latest ticket of a launch that may wait for the program or for other commands. Nothing is
    /// enqueued behind it, since other queues might come to wait for that; see `sharing.rs`.
    waiting: u64,
    /// The latest such ticket for which the driver has been lent a thread.
    lent: u64,
    /// Set while that launch is unfinished, if its kernel has a call that blocks.
    blocker: Option<std::sync::Arc<()>>,
    /// The first failure. What a queue does after a command has failed is up to its driver, so the
    /// queue is not used again.
    lost: Option<Error>,
}

/// The events of one ticket's work.
struct Piece {
    end: Handle,
    /// The work was fused with the next ticket's, whose piece owns the events.
    is_shared: bool,
    /// How many launches ran as one kernel with this work, itself included.
    fused: u16,
    /// If the work is timed: when it was enqueued and, unless it is a single OpenCL command, a
    /// marker before it.
    start: Option<(Instant, Option<Handle>)>,
    reports: Copies,
}

impl State {
    fn last(&self) -> u64 {
        self.retired + self.pieces.len() as u64
    }

    /// Whether the queue may hold work that never ends by itself.
    fn may_wait(&self) -> bool {
        self.finished < self.mixed.max(self.waiting)
    }

    fn event(&self, ticket: Ticket) -> Option<Handle> {
        Some(self.pieces.get(ticket.checked_sub(self.retired + 1)? as usize)?.end)
    }
}

impl ClStream {
    pub(super) fn new(cl: &'static Cl, queue: Handle) -> Self {
        Self { cl, queue, state: Mutex::default(), issuer: Issuer::new(cl, queue).into() }
    }

    /// Whether the queue ends in a launch that never blocks, and for whose signal a launch on the
    /// driver's own thread may wait.
    fn may_signal(&self, state: &State) -> bool {
        (state.mixed..state.waiting).contains(&state.finished)
            && state.blocker.is_none()
            && self.cl.lender.has_blockers()
    }

    /// Lends the driver a thread for a launch that [`may_signal`](Self::may_signal). The program may wait at the
    /// primitive, and never for that launch's event, so this is tried at its submit and at each poll.
    fn lend_to_signaller(&self, state: &mut State) {
        let is_due =
            self.cl.traits.needs_a_thread && state.lent < state.waiting && self.may_signal(state);
        // SAFETY: the event is alive while the lock is held.
        let lend = |event| unsafe { self.cl.lend_thread_until(event) };
        if is_due && state.event(state.waiting).is_some_and(lend) {
            state.lent = state.waiting;
        }
    }

    /// Downcasts `stream`, if it belongs to this back end.
    pub(super) fn of(stream: &dyn Stream) -> Option<&Self> {
        (stream as &dyn Any).downcast_ref()
    }

    pub(super) fn share(&self) -> Option<Handle> {
        self.state.lock().mixed = u64::MAX;
        Some(self.queue)
    }

    pub(super) fn export(&self, ticket: Ticket) -> Option<Handle> {
        let mut state = self.state.lock();
        let event = self.flush(&mut state).ok().and(state.event(ticket))?;
        // SAFETY: the event is alive while the lock is held.
        unsafe { cl!(self.cl.driver, clRetainEvent(event)) }.ok().map(|()| event)
    }

    fn flush(&self, state: &mut State) -> Result<()> {
        let last = state.last();
        if std::mem::replace(&mut state.flushed, last) == last {
            return Ok(());
        }
        // SAFETY: the queue is alive.
        unsafe { cl!(self.cl.driver, clFlush(self.queue)) }
    }

    /// When a timed piece started and ended, on the host's clock. The two clocks are aligned at the
    /// moment at which the piece was enqueued.
    fn times(&self, piece: &Piece) -> Option<(Instant, Instant)> {
        const QUEUED: u32 = 0x1280;
        const SUBMITTED: u32 = 0x1281;
        const START: u32 = 0x1282;
        const END: u32 = 0x1283;
        // SAFETY: the event is alive, and the type is the one that this query returns.
        let time = |event, what| unsafe {
            info!(self.cl.driver, clGetEventProfilingInfo(event, what) -> u64).ok()
        };
        let (queued, marker) = piece.start?;
        let (first, start) = marker.map_or((piece.end, START), |marker| (marker, END));
        // Intel's CPU runtime does not record when a marker was enqueued.
        let zero = time(first, QUEUED).filter(|it| *it != 0).or_else(|| time(first, SUBMITTED))?;
        let on_host =
            |time: u64| queued.checked_add(Duration::from_nanos(time.saturating_sub(zero)));
        on_host(time(first, start)?).zip(on_host(time(piece.end, END)?))
    }

    fn release(&self, Piece { end, is_shared, start, .. }: Piece) {
        let events = [Some(end), start.and_then(|it| it.1)].into_iter().flatten();
        // SAFETY: a piece that is not shared owns a reference to each event.
        events
            .filter(|it| !is_shared && *it != Handle::NULL)
            .for_each(|it| unsafe { self.cl.release_event(it) });
    }

    /// Moves `finished` on as far as the driver has come.
    fn advance(&self, state: &mut State) -> Result<()> {
        self.flush(state)?;
        let mut complete = None;
        for ticket in state.finished + 1..=state.last() {
            let event = state.event(ticket).expect("an unfinished ticket is unretired");
            if state.event(ticket + 1) == Some(event) {
                continue;
            }
            // SAFETY: the event is alive, and the type is the one that this query returns.
            match unsafe { info!(self.cl.driver, clGetEventInfo(event, STATUS) -> Status) }? {
                COMPLETE => complete = Some((event, ticket)),
                status @ ..0 => return Err(failure("a command on the OpenCL device", status)),
                _ => break,
            }
        }
        let Some((event, ticket)) = complete else { return Ok(()) };
        // A status query is no synchronisation point. This wait is one, and returns at once.
        // SAFETY: the list has one event, which is alive.
        unsafe { cl!(self.cl.driver, clWaitForEvents(1, &raw const event)) }?;
        state.finished = ticket;
        Ok(())
    }

    /// Waits for all work on the queue, before its memory is let go. The wait fails only if that
    /// work has failed.
    fn drain(&self) {
        // SAFETY: the queue is alive.
        let _ = unsafe { cl!(self.cl.driver, clFinish(self.queue)) };
    }
}

fn is_native(work: &Work<'_>) -> bool {
    match work {
        Work::Graph(plan) => plan.steps.iter().any(|it| is_native(&it.work)),
        other => matches!(other, Work::Native(..)),
    }
}

impl Drop for ClStream {
    fn drop(&mut self) {
        // SAFETY: the stream owns a reference to the queue.
        let _ = unsafe { cl!(self.cl.driver, clReleaseCommandQueue(self.queue)) };
    }
}

// SAFETY: the queue is in order, and a wait for a complete event orders its command's writes before
// the host and before the commands that wait for it.
unsafe impl Stream for ClStream {
    unsafe fn submit<'a>(
        &self,
        work: &Work<'a>,
        timed: bool,
        more: &mut dyn Iterator<Item = Work<'a>>,
    ) -> Result<Started> {
        let state = self.state.lock();
        state.lost.clone().map_or(Ok(()), Err)?;
        if state.finished < state.waiting {
            return Ok(Started::Full);
        }
        drop(state);
        let mut is_one = matches!(work, Work::Foreign(..) | Work::Copy(_) | Work::Marker);
        if let Work::Launch(launch, _) = work {
            let effects = self.cl.function(launch.kernel)?.portable.effects;
            let printing = || {
                self.state
                    .lock()
                    .pieces
                    .iter()
                    .flat_map(|it| &it.reports)
                    .filter(|it| it.has_text())
                    .count()
            };
            if effects.prints && printing() >= MAX_PRINTING {
                return Ok(Started::Full);
            }
            is_one = !effects.reports();
        }
        let mut issuer = self.issuer.lock();
        issuer.fused.clear();
        let start = timed.then(|| (Instant::now(), (!is_one).then_some(Handle::NULL)));
        let mut piece =
            Piece { end: Handle::NULL, is_shared: false, fused: 1, start, reports: Copies::new() };
        let marker = piece.start.as_mut().and_then(|it| it.1.as_mut());
        let issued = marker.map_or(Ok(()), |marker| issuer.marker(marker));
        let records = (&mut piece.reports, piece.start.as_mut().map(|it| &mut it.1));
        // SAFETY: passed on from the caller. The piece is kept until it is retired, or drained below.
        let issued =
            issued.and_then(|()| unsafe { issuer.issue_some((work, false), more, records) });
        let count = match issued {
            Ok((count, end)) => {
                (piece.end, piece.fused) = (end, count as u16);
                count as u64
            }
            Err(error) => {
                self.drain();
                self.release(piece);
                if issuer.has_overrun {
                    // The lane would submit the run's other launches again, and they would take effect twice.
                    self.state.lock().lost = Some(error.clone());
                }
                return Err(error);
            }
        };
        let mut state = self.state.lock();
        state.pieces.extend((1..count).map(|_| Piece {
            is_shared: true,
            reports: Copies::new(),
            ..piece
        }));
        state.pieces.push_back(piece);
        if let Work::Launch(launch, _) = work
            && launch.is_open
        {
            state.waiting = state.last();
            let blocks = launch.kernel.compiled().is_ok_and(|it| it.manifest.effects.blocks);
            state.blocker = blocks.then(|| self.cl.lender.blocker());
        }
        if is_native(work) {
            state.mixed = state.mixed.max(state.last());
        }
        // Later work is flushed by the next poll, which also reports a failure here.
        if state.finished + count == state.last() && self.flush(&mut state).is_err() {
            state.flushed -= 1;
        }
        self.lend_to_signaller(&mut state);
        Ok(Started::Tickets(state.last() + 1 - count..state.last() + 1))
    }

    /// Accepts any plan without a loop. Only the host can decide whether a loop runs again.
    fn prepare(&self, plan: &Plan<'_>) -> bool {
        plan.repeat.is_none()
            && plan.steps.iter().all(|it| !matches!(it.work, Work::Graph(it) if !self.prepare(it)))
    }

    fn fused_runs(&self, _: &Plan<'_>) -> Vec<FusedRun> {
        self.issuer.lock().fused.clone()
    }

    fn wait_for(&self, other: &dyn Stream, ticket: Ticket) -> bool {
        let Some(other) = Self::of(other) else { return false };
        let mut theirs = other.state.lock();
        // A command that waited in the driver behind work that may never end could
        // hold up commands on other ranges of its buffers; see `sharing.rs`.
        if theirs.may_wait() || theirs.lost.is_some() || other.flush(&mut theirs).is_err() {
            return false;
        }
        // SAFETY: the queue and the event belong to one context. The queue is alive, and so is the
        // event while the lock is held.
        let follow = |event| unsafe { self.cl.follow(self.queue, event) }.is_ok();
        theirs.finished >= ticket || theirs.event(ticket).is_some_and(follow)
    }

    fn poll(&self, _: Option<Ticket>) -> Result<Progress> {
        let mut state = self.state.lock();
        let known = state.finished;
        if state.lost.is_none() {
            state.lost = self.advance(&mut state).err().inspect(|_| self.drain());
        }
        state.lost.clone().map_or(Ok(()), Err)?;
        self.lend_to_signaller(&mut state);
        // The pieces that have just finished, and the one that may be running.
        let (finished, first) = (state.finished, (known - state.retired) as usize);
        let news = (known + 1..=finished + 1).zip(state.pieces.range_mut(first..));
        let mut printed = None::<Box<Output>>;
        for (ticket, piece) in news {
            // SAFETY: a piece finishes with its reads.
            let texts = piece
                .reports
                .iter_mut()
                .filter_map(|it| unsafe { it.take_text(ticket <= finished) });
            for Output { text, loss } in texts.map(|it| *it) {
                let all = printed.get_or_insert_default();
                all.text.extend(text);
                all.loss = loss.or(all.loss.take());
            }
        }
        Ok(Progress { finished, printed })
    }

    fn notify(&self, ticket: Ticket, waker: &Waker) -> bool {
        unsafe extern "system" fn wake(_: Handle, _: Status, waker: *mut c_void) {
            // SAFETY: `waker` is the box that `set` leaks below, and the driver calls this once.
            unsafe { Box::from_raw(waker.cast::<Waker>()) }.wake();
        }
        let mut state = self.state.lock();
        let set = |event| {
            let waker = Box::into_raw(Box::new(waker.clone()));
            // SAFETY: the event is alive while the lock is held. If the call fails, the box is
            // ours.
            unsafe {
                let set =
                    cl!(self.cl.driver, clSetEventCallback(event, COMPLETE, wake, waker.cast()));
                set.inspect_err(|_| drop(Box::from_raw(waker))).is_ok()
            }
        };
        if state.notified != ticket && state.event(ticket).is_some_and(set) {
            state.notified = ticket;
            let is_own =
                self.cl.traits.needs_a_thread && (!state.may_wait() || self.may_signal(&state));
            if let Some(event) = state.event(ticket).filter(|_| is_own) {
                // SAFETY: the event is alive while the lock is held.
                unsafe { self.cl.lend_thread_until(event) };
            }
        }
        state.notified == ticket
    }

    fn retire(&self, ticket: Ticket) -> Report {
        let mut state = self.state.lock();
        let Some(piece) = state.pieces.pop_front() else { return Report::default() };
        state.retired = ticket;
        if ticket >= state.waiting {
            state.blocker = None;
        }
        let finished = piece.reports.iter().filter(|_| ticket <= state.finished);
        // SAFETY: the piece has finished, and its reads with it.
        let (panic, culprit) =
            finished.filter_map(|it| Some((unsafe { it.panic() }?, it.culprit))).next().unzip();
        drop(state);
        let (times, joined) = (self.times(&piece), Joined { fused: piece.fused, replayed: 0 });
        self.release(piece);
        Report { panic, culprit: culprit.flatten().map(Box::new), times, joined, refusal: None }
    }
}
