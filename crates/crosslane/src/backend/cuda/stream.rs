//! A CUDA stream, and how the host learns that its work has finished without an event for each.
//!
//! The end of a piece of work shows in one of four ways, cheapest first:
//!
//! 1. A kernel of one block stores its own ticket in a word of host memory as it ends.
//! 2. A kernel stores its predecessor's ticket there as it starts.
//! 3. The latest work is finished when the stream is idle.
//! 4. An event is recorded after work for which none of those will do: a *mark*.

use super::context::cuda;
use super::driver::{COOPERATIVE, Handle, LaunchConfig, OVERLAP};
use super::reports::Reports;
use super::{Gpu, bytes};
use crate::Result;
use crate::backend::{Launch, Report, Started, Stream, Work};
use crate::launch::kernel::{Form, Kernel};
use crate::queue::Priority;
use crosslane_kernel::abi::{BLOCK, Header, IN_FLIGHT};
use parking_lot::Mutex;
use std::any::Any;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// While a kernel is expected to report, the driver is still asked this often: that is how a
/// crashed context shows, and what makes some drivers start queued work.
const QUERY_PERIOD: Duration = Duration::from_micros(200);
/// After another stream has asked to wait for this one, this much more work is marked for it.
const MARK_RUN: u64 = 64;
/// With fewer items than this, one for each thread is needed to fill the GPU.
const WIDE_ITEMS: usize = 1 << 19;
/// The same for groups and blocks.
const WIDE_GROUPS: usize = 1 << 18;

/// What outlives a lane, for the next one. Tickets go on rising.
pub struct Parts {
    handle: Handle,
    priority: Priority,
    reports: Reports,
    /// By ticket.
    slots: Box<[Slot]>,
    last: u64,
    /// How the latest work's end can be told.
    tail: Tail,
    mark_until: u64,
    /// The latest launch that can panic or print.
    last_reporter: u64,
    /// The latest launch that may never end. Nothing is put behind it while it runs: streams share
    /// the GPU's few command queues, so whatever waited for it there would hold up others.
    open: u64,
    /// The unretired launch that prints.
    printing: Option<(u64, &'static Kernel)>,
    /// The ticket that was polled for last, and when it was first polled or last queried.
    polled: (u64, Instant),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tail {
    ReportsItself,
    /// The start of a kernel proves that its results are in place.
    OnDevice,
    /// It may have results on their way to the host.
    ToHost,
}

/// Events are made on first need, and say which ticket they were last recorded for.
#[derive(Clone, Default)]
struct Slot {
    mark: Option<(Handle, u64)>,
    times: Option<([Handle; 2], u64)>,
}

pub struct CudaStream {
    gpu: &'static Gpu,
    /// For reading without the lock; it lacks the text.
    reports: Reports,
    /// The latest ticket that the driver has said is finished. Release pairs with the Acquire in
    /// `poll`, to pass on what the querying thread learnt.
    queried: AtomicU64,
    /// The latest ticket that leaves something to collect. Relaxed: the lane's lock orders a
    /// ticket's `run` before its `retire`.
    last_report: AtomicU64,
    /// Taken on drop.
    parts: Mutex<Option<Parts>>,
}

impl CudaStream {
    pub(super) fn new(gpu: &'static Gpu, priority: Priority) -> Result<Self> {
        let mut spare = gpu.spare_streams.lock();
        let used = spare
            .iter()
            .rposition(|it| it.priority == priority)
            .map(|index| spare.swap_remove(index));
        drop(spare);
        let parts = used.map_or_else(|| Parts::new(gpu, priority), Ok)?;
        Ok(Self {
            gpu,
            reports: parts.reports,
            queried: parts.last.into(),
            last_report: 0.into(),
            parts: Mutex::new(Some(parts)),
        })
    }

    fn with<R>(&self, action: impl FnOnce(&mut Parts) -> R) -> R {
        action(self.parts.lock().as_mut().expect("the parts are taken only on drop"))
    }

    fn finished(&self) -> u64 {
        self.reports.progress().max(self.queried.load(Ordering::Acquire))
    }
}

/// A lane is dropped only when its work has finished.
impl Drop for CudaStream {
    fn drop(&mut self) {
        self.gpu.spare_streams.lock().extend(self.parts.get_mut().take());
    }
}

impl Parts {
    fn new(gpu: &Gpu, priority: Priority) -> Result<Self> {
        let handle = gpu.calm.stream(&gpu.context, priority)?;
        Ok(Self {
            handle,
            priority,
            reports: Reports::new(&gpu.context, handle)?,
            slots: vec![Slot::default(); IN_FLIGHT].into(),
            last: 0,
            tail: Tail::ReportsItself,
            mark_until: 0,
            last_reporter: 0,
            open: 0,
            printing: None,
            polled: (0, Instant::now()),
        })
    }

    fn slot(&mut self, ticket: u64) -> &mut Slot {
        &mut self.slots[ticket as usize % IN_FLIGHT]
    }

    fn mark_of(&mut self, ticket: u64) -> Option<Handle> {
        self.slot(ticket).mark.filter(|&(_, marked)| marked == ticket).map(|(event, _)| event)
    }

    /// Marks the latest work.
    fn mark(&mut self, gpu: &Gpu) -> Result<Handle> {
        let (ticket, stream) = (self.last, self.handle);
        if let Some(event) = self.mark_of(ticket) {
            return Ok(event);
        }
        let event = self
            .slot(ticket)
            .mark
            .map_or_else(|| gpu.context.event(false), |(event, _)| Ok(event))?;
        // SAFETY: both are alive. A wait on the event's earlier record keeps to that record.
        unsafe { cuda!(gpu.context, cuEventRecord(event, stream)) }?;
        self.slot(ticket).mark = Some((event, ticket));
        Ok(event)
    }

    /// Records the start (0) or the end (1) of the next ticket's work.
    fn stamp(&mut self, gpu: &Gpu, which: usize) -> Result<()> {
        let (context, ticket, stream) = (&gpu.context, self.last + 1, self.handle);
        let events = match self.slot(ticket).times {
            Some((events, _)) => events,
            None => [context.event(true)?, context.event(true)?],
        };
        self.slot(ticket).times = Some((events, ticket));
        // SAFETY: both are alive.
        unsafe { cuda!(context, cuEventRecord(events[which], stream)) }
    }

    /// # Safety
    /// As for `Stream::run`.
    unsafe fn launch(
        &mut self,
        gpu: &Gpu,
        launch: &Launch,
        args: &[MaybeUninit<u8>],
        flags: u64,
    ) -> Result<Tail> {
        let (context, function) = (&gpu.context, gpu.function(launch.kernel)?);
        let (extent, mut handle) = (launch.extent, function.handle);
        let (blocks, threads) = match launch.kernel.form {
            Form::Gpu => (extent, launch.grid.threads.map(usize::from)),
            Form::Task => (extent, [1; 3]),
            Form::Groups { size } => {
                let mut blocks = extent[0];
                if let Some((wide, width)) = function.wide.filter(|_| blocks >= WIDE_GROUPS) {
                    (handle, blocks) = (wide, blocks.div_ceil(width));
                }
                ([blocks, 1, 1], [size, 1, 1])
            }
            Form::Elements { .. } => {
                let mut threads: usize = extent.iter().product();
                if let Some((wide, width)) =
                    function.wide.filter(|_| launch.is_aligned && threads >= WIDE_ITEMS)
                {
                    (handle, threads) = (wide, threads.div_ceil(width));
                }
                ([threads.div_ceil(BLOCK), 1, 1], [threads.min(BLOCK), 1, 1])
            }
        };
        let tail =
            if blocks == [1; 3] && !function.reports && !matches!(launch.kernel.form, Form::Gpu) {
                Tail::ReportsItself
            } else if launch.writes_host || function.prints {
                Tail::ToHost
            } else {
                Tail::OnDevice
            };
        let header = Header {
            control: self.reports.control,
            ticket: self.last + 1,
            progress: self.reports.progress_word(),
            flags: flags | if tail == Tail::ReportsItself { Header::REPORT_SELF } else { 0 },
            extent,
        };
        let mut parameters = [std::ptr::from_ref(&header).cast(), args.as_ptr().cast()];
        let config = LaunchConfig {
            blocks: blocks.map(|it| it as u32),
            threads: threads.map(|it| it as u32),
            shared_bytes: function.shared_bytes(launch.grid),
            stream: self.handle,
            attributes: if launch.is_cooperative { &COOPERATIVE } else { &OVERLAP },
            attribute_count: (launch.is_cooperative || gpu.overlaps).into(),
        };
        if function.prints {
            self.reports.open_text(context, self.handle)?;
        }
        // SAFETY: the parameters are the entry point's, by the fingerprint; the rest is the
        // caller's promise.
        unsafe {
            let (parameters, extra) = (parameters.as_mut_ptr(), std::ptr::null_mut());
            cuda!(context, cuLaunchKernelEx(&raw const config, handle, parameters, extra))?;
        }
        if function.reports {
            self.last_reporter = header.ticket;
        }
        if function.prints {
            if !launch.is_open {
                self.reports.close_text(context, self.handle)?;
            }
            self.printing = Some((header.ticket, launch.kernel));
        }
        Ok(tail)
    }

    /// # Safety
    /// As for `Stream::run`.
    unsafe fn run(
        &mut self,
        gpu: &Gpu,
        work: &Work<'_>,
        timed: bool,
        finished: impl Fn() -> u64,
    ) -> Result<u64> {
        let (context, stream, last) = (&gpu.context, self.handle, self.last);
        let is_open = matches!(work, Work::Launch(launch, _) if launch.is_open);
        let timed = timed && !is_open;
        // The progress word comes last: the GPU's stores keep taking it out of the cache.
        let is_told =
            self.tail == Tail::ReportsItself || self.mark_of(last).is_some() || finished() >= last;
        let can_tell = matches!(work, Work::Launch(..)) && self.tail == Tail::OnDevice;
        if !is_told && !can_tell {
            self.mark(gpu)?;
        }
        if timed {
            self.stamp(gpu, 0)?;
        }
        // SAFETY: passed on from the caller.
        let tail = unsafe {
            match *work {
                Work::Launch(launch, args) => {
                    let flags = if !is_told && can_tell { Header::REPORT_PREVIOUS } else { 0 };
                    self.launch(gpu, launch, args, flags)?
                }
                Work::Marker => Tail::ToHost,
                Work::Copy(copy) => bytes::copy(context, stream, copy).map(|()| Tail::ToHost)?,
                Work::Fill { to, bytes, pattern } => {
                    bytes::fill(context, stream, to, bytes, pattern).map(|()| Tail::ToHost)?
                }
                Work::Prefetch { address, bytes, to } => {
                    bytes::prefetch(context, stream, address, bytes, to).map(|()| Tail::ToHost)?
                }
                Work::Advise { address, bytes, advice } => {
                    bytes::advise(context, address, bytes, advice).map(|()| Tail::ToHost)?
                }
            }
        };
        if timed {
            self.stamp(gpu, 1)?;
        }
        (self.last, self.tail) = (last + 1, tail);
        if is_open {
            self.open = self.last;
        } else if self.last <= self.mark_until {
            // Without the mark, the host holds whatever depends on this.
            let _ = self.mark(gpu);
        }
        Ok(self.last)
    }

    /// Asks the driver about `wanted` if that is the way to learn of it, or it is time to.
    fn query(&mut self, gpu: &Gpu, wanted: u64) -> Result<Option<u64>> {
        let (context, stream, now) = (&gpu.context, self.handle, Instant::now());
        let is_last = wanted == self.last;
        let mark = self.mark_of(wanted);
        let will_report = if is_last { self.tail == Tail::ReportsItself } else { mark.is_none() };
        if self.polled.0 != wanted {
            self.polled = (wanted, now);
        }
        if will_report && now < self.polled.1 + QUERY_PERIOD {
            return Ok(None);
        }
        self.polled.1 = now;
        // SAFETY: the stream and the event are alive.
        unsafe {
            Ok(match mark {
                Some(event) => {
                    context.is_ready(|driver| (driver.cuEventQuery)(event))?.then_some(wanted)
                }
                None => {
                    context.is_ready(|driver| (driver.cuStreamQuery)(stream))?.then_some(self.last)
                }
            })
        }
    }
}

// SAFETY: a CUDA stream is in order, and each of the ways above shows an end only after the work's
// writes are in place.
unsafe impl Stream for CudaStream {
    unsafe fn run(&self, work: &Work<'_>, timed: bool) -> Result<Started> {
        self.with(|parts| {
            // SAFETY: passed on from the caller.
            let ticket = unsafe { parts.run(self.gpu, work, timed, || self.finished()) };
            if timed || parts.last_reporter == parts.last {
                self.last_report.store(parts.last, Ordering::Relaxed);
            }
            if ticket.is_err() {
                // Part of the work may be on the stream, and its memory is about to be let go.
                // SAFETY: the stream is alive.
                let _ = unsafe { cuda!(self.gpu.context, cuStreamSynchronize(parts.handle)) };
            }
            ticket.map(Started::Ticket)
        })
    }

    fn has_room(&self, work: &Work<'_>) -> bool {
        let prints = matches!(work, Work::Launch(launch, _) if self.gpu.function(launch.kernel).is_ok_and(|it| it.prints));
        self.with(|parts| {
            let is_behind_open = parts.open == parts.last
                && (self.finished() < parts.open || parts.printing.is_some());
            !is_behind_open && (!prints || parts.printing.is_none())
        })
    }

    fn wait_for(&self, other: &dyn Stream, ticket: u64) -> bool {
        let Some(other) = (other as &dyn Any).downcast_ref::<Self>() else { return false };
        if other.finished() >= ticket {
            return true;
        }
        // The wait has to come first in this stream's order, so what is before it cannot count
        // on a later kernel to report it.
        let (is_told, stream) = self.with(|parts| {
            let is_told = parts.tail == Tail::ReportsItself || self.finished() >= parts.last;
            (is_told || parts.mark(self.gpu).is_ok(), parts.handle)
        });
        // Under the other's lock, so that the event is not recorded again meanwhile.
        is_told
            && other.with(|theirs| {
                theirs.mark_until = theirs.last + MARK_RUN;
                let mark = if ticket == theirs.open {
                    None
                } else if ticket == theirs.last {
                    theirs.mark(self.gpu).ok()
                } else {
                    theirs.mark_of(ticket)
                };
                mark.is_some_and(|event| {
                    // SAFETY: the stream and the event are alive.
                    unsafe { cuda!(self.gpu.context, cuStreamWaitEvent(stream, event, 0)) }.is_ok()
                })
            })
    }

    fn poll(&self, wanted: Option<u64>) -> Result<u64> {
        if let Some(wanted) = wanted.filter(|&wanted| wanted > self.finished())
            && let Some(Some(parts)) = self.parts.try_lock().as_deref_mut()
            && let Some(finished) = parts.query(self.gpu, wanted)?
        {
            self.queried.fetch_max(finished, Ordering::Release);
        }
        Ok(self.finished())
    }

    fn retire(&self, ticket: u64) -> Report {
        if ticket > self.last_report.load(Ordering::Relaxed) {
            return Report::default();
        }
        let (output, times) = self.with(|parts| {
            let printed = parts.printing.take_if(|(printing, _)| *printing == ticket);
            if printed.is_some() && ticket == parts.open {
                // The stream is idle. If this fails, the context is lost and the text with it.
                let (context, stream) = (&self.gpu.context, parts.handle);
                let _ = parts.reports.close_text(context, stream);
                // SAFETY: the stream is alive.
                let _ = unsafe { cuda!(context, cuStreamSynchronize(stream)) };
            }
            // SAFETY: it has finished, and `has_room` has kept out any other that prints.
            let output =
                printed.map(|(_, kernel)| Box::new(unsafe { parts.reports.output(kernel) }));
            (output, parts.slot(ticket).times.filter(|&(_, timed)| timed == ticket))
        });
        let times = times
            .and_then(|([start, end], _)| self.gpu.clock.lock().span(self.gpu, start, end).ok());
        // SAFETY: it has finished, and a lane has at most `IN_FLIGHT` unretired commands.
        Report { panic: unsafe { self.reports.panic(ticket) }, output, times }
    }
}
