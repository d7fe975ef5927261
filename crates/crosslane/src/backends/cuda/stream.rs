//! Implements [`Stream`] on a CUDA stream.
//!
//! The state that needs the stream's lock is in `progress.rs`. What a poll needs is kept outside
//! that lock, so that polling goes on while a submitter is blocked in the driver.

use super::Gpu;
use super::context::cuda;
use super::graph::{Execs, Replays};
use super::print::PrintRing;
use super::progress::StreamState;
use super::reports::Reports;
use crate::base::{Properties, Result};
use crate::hal::{
    FusedRun, Handle, Interop, Plan, Progress, Report, Started, Stream, Ticket, Window, Work,
    is_fusion_on,
};
use crossbeam_utils::CachePadded;
use crosslane_abi::BLOCK;
use parking_lot::Mutex;
use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Waker;

/// Once another stream has asked to wait for this one, this many further tickets get a mark (an
/// event), since more waits are likely.
const MARK_RUN: u64 = 64;

#[repr(align(128))]
pub struct CudaStream {
    gpu: &'static Gpu,
    /// Other libraries may put work on the stream, which a capture would take into the graph.
    /// Relaxed: the flag is set and read under the lock of `state`.
    is_shared: AtomicBool,
    /// If the stream is adopted, the handle that `state` came with, which is put back on drop.
    own: Option<Handle>,
    /// This field and the next are copies of those in `state`, for use without its lock.
    reports: Reports,
    print_ring: Arc<Mutex<PrintRing>>,
    /// The latest ticket that a query of the driver has found finished. The Release in `poll` pairs
    /// with the Acquire in `finished`, to pass on to other host threads what the querying thread
    /// learnt.
    queried: AtomicU64,
    /// The latest ticket that may leave a panic or times for `retire` to collect. Relaxed: the
    /// lane's lock orders a ticket's `submit` before its `retire`.
    last_report: AtomicU64,
    /// While a window starts, its first ticket, and otherwise the greatest. Those tickets can be retired before
    /// `last_report` covers them. The driver calls order the first store before the progress that a `poll`
    /// acquires, and the Release of the second pairs with the Acquire in `retire`.
    starting: AtomicU64,
    /// The latest ticket of work that may wait for anything, or zero if all such work is retired. Relaxed: the
    /// updates that take it from and to zero are the only ones that count, under the lock of the GPU's holds.
    last_opaque: AtomicU64,
    /// The latest ticket that prints. Relaxed: written under the ring's lock, and before the lane
    /// can retire that ticket.
    last_printer: AtomicU64,
    /// Whether the window has had launches since the last `flush`. Relaxed: it is written under the lock of
    /// `state`, and a thread that has held launches flushes them itself or hands the lane on under a lock.
    is_in_burst: AtomicBool,
    /// The latest retired ticket. The Release in `retire` pairs with the Acquire in `start_held`, which then
    /// reuses that ticket's fault record, and with that in `post`, which reuses the mailbox. Other loads are Relaxed: the lane's timeline orders a `retire` before
    /// a `submit` that has waited for it, and a stale value only makes a `submit` wait.
    retired: CachePadded<AtomicU64>,
    /// `None` only during the drop, which hands the state to the GPU's spare streams.
    state: Mutex<Option<StreamState>>,
}

impl CudaStream {
    pub(super) fn new(gpu: &'static Gpu, properties: &Properties) -> Result<Self> {
        let mut spare = gpu.spare_streams.lock();
        let used = spare
            .iter()
            .rposition(|it| it.priority == properties.priority)
            .map(|index| spare.swap_remove(index));
        drop(spare);
        let state = used.map_or_else(|| StreamState::new(gpu, properties.priority), Ok)?;
        Ok(Self {
            gpu,
            is_shared: false.into(),
            own: None,
            reports: state.reports,
            queried: state.last.into(),
            last_report: 0.into(),
            starting: u64::MAX.into(),
            last_opaque: 0.into(),
            last_printer: 0.into(),
            is_in_burst: false.into(),
            retired: CachePadded::new(state.last.into()),
            print_ring: state.print_ring.clone(),
            state: Mutex::new(Some(state)),
        })
    }

    /// Wraps another library's `stream`, which has to outlive the result.
    pub(super) fn adopt(
        gpu: &'static Gpu,
        stream: Handle,
        properties: &Properties,
    ) -> Result<Self> {
        let mut this = Self::new(gpu, properties)?;
        let own = this.with(|state| state.handle);
        // SAFETY: the stream is alive. The wait lets it finish initialising the state's GPU memory.
        unsafe { cuda!(gpu.context, cuStreamSynchronize(own)) }?;
        this.with(|state| state.handle = stream);
        (this.own, this.is_shared) = (Some(own), true.into());
        Ok(this)
    }

    /// Runs `action` on the state, in which every ticket has been started and the mailbox is closed.
    #[inline]
    fn with<R>(&self, action: impl FnOnce(&mut StreamState) -> R) -> R {
        self.with_held(|state| {
            state.close_mailbox(self.gpu);
            self.start_held(state);
            action(state)
        })
    }

    #[inline]
    fn with_held<R>(&self, action: impl FnOnce(&mut StreamState) -> R) -> R {
        action(self.state.lock().as_mut().expect("the state is taken only on drop"))
    }

    #[inline]
    fn start_held(&self, state: &mut StreamState) {
        let Some(mut held) = state.held.take_if(|it| it.len() > 0) else { return };
        let (first, retired) = (state.last + 1, self.retired.load(Ordering::Acquire));
        let is_timed = held.is_timed();
        state.close_mailbox(self.gpu);
        state.dispatcher.end_streak();
        self.starting.store(first, Ordering::SeqCst);
        held.start(self.gpu, state, retired, || self.finished());
        state.held = Some(held);
        let reporter = if is_timed { state.last } else { state.last_reporter };
        if reporter >= first {
            self.last_report.store(reporter, Ordering::Relaxed);
        }
        self.starting.store(u64::MAX, Ordering::Release);
    }

    #[inline]
    fn finished(&self) -> u64 {
        self.reports.progress().max(self.queried.load(Ordering::Acquire))
    }

    /// Records a mark if the host could not otherwise see the latest work end while other libraries
    /// keep the stream busy. If the mark fails, the end still shows once the stream is idle.
    fn mark_if_unobservable(&self, state: &mut StreamState) {
        if state.open != state.last && !state.completion_is_observable(|| self.finished()) {
            let _ = state.mark(self.gpu);
        }
    }

    /// Notes the end of the opaque work of `ticket`, unless the stream has had more since.
    fn end_opaque(&self, ticket: Ticket) {
        if self
            .last_opaque
            .compare_exchange(ticket, 0, Ordering::Relaxed, Ordering::Relaxed)
            .is_ok()
        {
            self.gpu.holds.count_opaque(-1);
        }
    }

    /// Downcasts `stream`, if it belongs to this back end.
    pub(super) fn of(stream: &dyn Stream) -> Option<&Self> {
        (stream as &dyn Any).downcast_ref()
    }

    /// Gives the handle to another library.
    pub(super) fn share(&self) -> Handle {
        self.with(|state| {
            self.is_shared.store(true, Ordering::Relaxed);
            self.mark_if_unobservable(state);
            state.handle
        })
    }

    /// Records an event after the work so far, for another library. Returns `None` behind a launch
    /// that may never end.
    pub(super) fn export(&self) -> Option<Handle> {
        self.with(|state| {
            let is_plain = self.finished() >= state.open;
            // SAFETY: the stream is alive.
            is_plain.then(|| unsafe { self.gpu.new_event(Some(state.handle)) }.ok())?
        })
    }

    /// Whether the stream can take work now. Nothing is put behind a launch that may never end.
    #[inline]
    fn has_room(&self, state: &StreamState) -> bool {
        // With a lost context, work is retired without ever finishing.
        state.open != state.last
            || self.finished().max(self.retired.load(Ordering::Relaxed)) >= state.last
    }

    /// Posts `work` to the dispatcher if it is one of a streak of round trips, and returns whether it has.
    ///
    /// # Safety
    /// As for `Stream::submit`.
    #[inline]
    unsafe fn post(&self, state: &mut StreamState, work: &Work<'_>, timed: bool) -> bool {
        let is_idle = self.retired.load(Ordering::Acquire) >= state.last
            && state.held.as_ref().is_none_or(|it| it.len() == 0);
        // Other libraries, other streams and traces expect each launch on the stream, and at its own event.
        let is_private =
            !(timed || self.is_shared.load(Ordering::Relaxed)) && state.last >= state.mark_until;
        match *work {
            Work::Launch(launch, args)
                if is_idle
                    && is_private
                    && launch.count() <= BLOCK
                    && is_fusion_on()
                    && !self.gpu.is_sanitized =>
            {
                // SAFETY: passed on from the caller, and the stream is idle.
                unsafe { state.post(self.gpu, launch, args) }
            }
            _ => {
                state.dispatcher.end_streak();
                false
            }
        }
    }

    #[inline]
    fn open_print_ring(&self, state: &StreamState, work: &Work<'_>) -> Result<()> {
        if !matches!(work, Work::Launch(launch, _) if launch.kernel.prints()) {
            return Ok(());
        }
        let is_idle =
            self.retired.load(Ordering::Relaxed) >= self.last_printer.load(Ordering::Relaxed);
        // The ticket is stored under the ring's lock and before the launch, so that no poll takes
        // this launch's pending records for those of a launch that has ended.
        let mut ring = self.print_ring.lock();
        self.last_printer.store(state.last + 1, Ordering::Relaxed);
        ring.open((&self.gpu.context, state.handle), &self.reports, is_idle)
    }
}

/// Whether `work` may wait for a thread of the program without the runtime knowing.
#[inline]
fn is_opaque(work: &Work<'_>) -> bool {
    match work {
        Work::Launch(launch, _) => launch.kernel.is_unsafe,
        Work::Foreign(..) | Work::Native(..) => true,
        Work::Graph(plan) => *Execs::of(plan)
            .is_opaque
            .get_or_init(|| plan.steps.iter().any(|it| is_opaque(&it.work))),
        _ => false,
    }
}

/// Keeps the state for the next stream. A lane is dropped only when its work has finished.
impl Drop for CudaStream {
    fn drop(&mut self) {
        let mut state = self.state.get_mut().take();
        state.iter_mut().zip(self.own).for_each(|(state, own)| state.handle = own);
        self.gpu.spare_streams.lock().extend(state);
    }
}

// SAFETY: a CUDA stream runs its work in order. Each of the ways in `progress.rs` shows an end only
// after the work's writes.
unsafe impl Stream for CudaStream {
    unsafe fn submit<'a>(
        &self,
        work: &Work<'a>,
        timed: bool,
        _: &mut dyn Iterator<Item = Work<'a>>,
    ) -> Result<Started> {
        self.with_held(|state| {
            // SAFETY: passed on from the caller.
            if unsafe { self.post(state, work, timed) } {
                self.last_report.store(state.last, Ordering::Relaxed);
                return Ok(Started::Tickets(state.last..state.last + 1));
            }
            state.close_mailbox(self.gpu);
            self.start_held(state);
            if !self.has_room(state) {
                return Ok(Started::Full);
            }
            let first = state.last + 1;
            if is_opaque(work) && self.last_opaque.swap(first, Ordering::Relaxed) == 0 {
                self.gpu.holds.count_opaque(1);
            }
            let ring = self.open_print_ring(state, work);
            // SAFETY: passed on from the caller.
            let run = |()| unsafe { state.run(self.gpu, work, timed, || self.finished()) };
            let started = ring.and_then(run);
            if let Err(error) = started {
                // Part of the work may be on the stream, and its memory is about to be let go.
                // SAFETY: the stream is alive.
                let _ = unsafe { cuda!(self.gpu.context, cuStreamSynchronize(state.handle)) };
                self.end_opaque(first);
                return Err(error);
            }
            if timed || state.last_reporter >= first {
                self.last_report
                    .store(if timed { first } else { state.last_reporter }, Ordering::Relaxed);
            }
            if self.is_shared.load(Ordering::Relaxed) {
                self.mark_if_unobservable(state);
            }
            Ok(Started::Tickets(first..state.last + 1))
        })
    }

    /// A failure here only makes the host replay the graph, command by command.
    fn prepare(&self, plan: &Plan<'_>) -> bool {
        let (gpu, Some(&helpers)) = (self.gpu, self.gpu.helpers.get()) else { return false };
        self.with(|state| {
            if self.is_shared.load(Ordering::Relaxed) {
                return false;
            }
            // `Replays::new` puts work on the stream, which would hold up other streams if it
            // waited behind a launch that may never end.
            if state.replays.is_none() && self.finished() >= state.open {
                state.replays = Replays::new(gpu, helpers, state.handle).ok();
            }
            let prepare = |replays| Execs::of(plan).prepare(gpu, state.handle, replays, plan);
            state.replays.as_ref().is_some_and(|replays| prepare(replays).unwrap_or(false))
        })
    }

    fn fused_runs(&self, plan: &Plan<'_>) -> Vec<FusedRun> {
        Execs::of(plan).fused_runs(self.with_held(|state| state.handle), plan)
    }

    fn wait_for(&self, other: &dyn Stream, ticket: Ticket) -> bool {
        let Some(other) = Self::of(other) else { return false };
        if other.finished() >= ticket {
            return true;
        }
        // The wait goes between this stream's latest work and the next kernel, so that work cannot
        // count on the next kernel to report its end.
        let (is_observable, stream) = self.with(|state| {
            let is_observable = self.has_room(state)
                && (state.completion_is_observable(|| self.finished())
                    || state.mark(self.gpu).is_ok());
            (is_observable, state.handle)
        });
        // The other stream's lock keeps its event from being recorded again meanwhile.
        is_observable
            && other.with(|theirs| {
                theirs.mark_until = theirs.last + MARK_RUN;
                let mark = match ticket {
                    _ if ticket == theirs.open => None,
                    _ if ticket == theirs.last => theirs.mark(self.gpu).ok(),
                    _ => theirs.mark_of(ticket),
                };
                mark.is_some_and(|event| {
                    // SAFETY: the stream and the event are alive.
                    unsafe { cuda!(self.gpu.context, cuStreamWaitEvent(stream, event, 0)) }.is_ok()
                })
            })
    }

    fn poll(&self, wanted: Option<Ticket>) -> Result<Progress> {
        if let Some(wanted) = wanted.filter(|&wanted| wanted > self.finished())
            && let Some(Some(state)) = self.state.try_lock().as_deref_mut()
        {
            if wanted > state.last {
                self.start_held(state);
            }
            if let Some(finished) = state.query_in_order(self.gpu, self.finished(), wanted)? {
                self.queried.fetch_max(finished, Ordering::Release);
            }
        }
        // The count is read first, so that the text has all that the finished launches have
        // printed.
        let (finished, printer) = (self.finished(), || self.last_printer.load(Ordering::Relaxed));
        let may_have_text = printer() > self.retired.load(Ordering::Relaxed);
        let printed = may_have_text.then(|| self.print_ring.lock().drain(finished >= printer()));
        Ok(Progress { finished, printed: printed.flatten() })
    }

    /// A callback costs more than a poll, and would stall the stream.
    fn notify(&self, _: Ticket, _: &Waker) -> bool {
        false
    }

    fn retire(&self, ticket: Ticket) -> Report {
        let has_report = ticket >= self.starting.load(Ordering::Acquire)
            || ticket <= self.last_report.load(Ordering::Relaxed);
        if self.last_opaque.load(Ordering::Relaxed) == ticket {
            self.end_opaque(ticket);
        }
        let report = if has_report { self.report(ticket) } else { Report::default() };
        self.retired.store(ticket, Ordering::Release);
        report
    }

    fn window(&self) -> Option<&dyn Window> {
        Some(self)
    }
}

// SAFETY: held launches start in order, and before any later work, which goes through `with`.
unsafe impl Window for CudaStream {
    unsafe fn hold<'a>(
        &self,
        work: &mut dyn Iterator<Item = Work<'a>>,
        timed: bool,
    ) -> Range<Ticket> {
        self.with_held(|state| {
            let first = state.last + state.held.as_ref().map_or(0, |it| it.len() as u64) + 1;
            let mut next = first;
            // Other libraries and other streams expect each launch on the stream, and at its own event.
            let is_private = !self.is_shared.load(Ordering::Relaxed) && first > state.mark_until;
            // Behind opaque work the driver's queue may fill, and a poll that starts a window would block.
            let is_private = is_private && self.last_opaque.load(Ordering::Relaxed) == 0;
            while is_private
                && self.has_room(state)
                && work
                    .next()
                    .is_some_and(|it| state.held.get_or_insert_default().add(self.gpu, it, timed))
            {
                next += 1;
                if state.held.as_ref().is_some_and(|it| it.is_full()) {
                    self.start_held(state);
                    // The lane can retire work, and wake its waiters, only once it has these tickets.
                    break;
                }
            }
            self.is_in_burst.fetch_or(next > first, Ordering::Relaxed);
            first..next
        })
    }

    #[inline]
    fn flush(&self) -> bool {
        !self.is_in_burst.load(Ordering::Relaxed)
            || self.with(|state| {
                self.is_in_burst.store(false, Ordering::Relaxed);
                state.held.as_mut().is_none_or(|it| it.end_burst())
            })
    }
}

impl CudaStream {
    /// Collects what the finished work of `ticket` has left.
    fn report(&self, ticket: Ticket) -> Report {
        // SAFETY: the ticket has finished, and a lane has at most `IN_FLIGHT` unretired commands.
        let panic = unsafe { self.reports.panic(ticket) };
        let mut report = Report { panic, ..Report::default() };
        let times = self.with_held(|state| {
            if let Some(((record, culprits), replays)) = state.slot(ticket).replay.take().zip(state.replays.as_ref())
                // SAFETY: as above.
                && let Some((panic, leaf)) = unsafe { replays.take_panic(record) }
            {
                let culprit = culprits.get(leaf).copied().flatten();
                (report.panic, report.culprit) = (Some(panic), culprit.map(Box::new));
            }
            let (last, joined) = Some(state.slot(ticket).joined).filter(|it| it.0 >= ticket).unwrap_or((ticket, report.joined));
            (report.refusal, report.joined) = (state.slot(ticket).refusal.take(), joined);
            if let Some(held) = state.held.as_mut().filter(|_| joined.replayed > 0) {
                // SAFETY: as above.
                report.panic = unsafe { held.sequences.take_panic(ticket) };
            }
            state.slot(last).times.filter(|&(_, timed)| timed == last)
        });
        report.times = times
            .and_then(|([start, end], _)| self.gpu.clock.lock().span(self.gpu, start, end).ok());
        report
    }
}
