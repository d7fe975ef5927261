//! Turns a stream's work into commands on its queue.

use super::driver::cl;
use super::fused::{Arguments, Offer, Taken};
use super::launch::{Argument, Before};
use super::memory::{FROM_HOST, Owned, READ_WRITE};
use super::reports::{Copies, Reports};
use super::{Cl, bytes, foreign};
use crate::base::Result;
use crate::hal::{Culprit, FusedRun, Fusion, Handle, Interop, Obstacle, Plan, Work, explain};
use crate::program::Form;
use crosslane_abi::Span;
use smallvec::SmallVec;

/// What only the thread that submits to a stream uses.
pub struct Issuer {
    cl: &'static Cl,
    /// The stream keeps the queue alive.
    queue: Handle,
    reports: Reports,
    /// The two counters of a fused kernel's barrier, which are zero between launches.
    counters: Option<Owned<'static>>,
    /// The runs that were fused in plans, since the stream last cleared this.
    pub fused: Vec<FusedRun>,
    /// How many of the next launches are not offered for fusion.
    singles: usize,
    /// An error has come after a fused kernel started, so launches beyond the first have run.
    pub has_overrun: bool,
}

/// Says why `work` was not fused, if it is an element kernel, which could have started a run.
fn explain_element(work: &Work<'_>, obstacle: Obstacle) {
    if let Work::Launch(launch, _) = work
        && matches!(launch.kernel.form, Form::Elements { .. })
    {
        explain(launch, obstacle);
    }
}

impl Issuer {
    pub fn new(cl: &'static Cl, queue: Handle) -> Self {
        Self {
            cl,
            queue,
            reports: Reports::default(),
            counters: None,
            fused: Vec::new(),
            singles: 0,
            has_overrun: false,
        }
    }

    pub fn marker(&self, event: *mut Handle) -> Result<()> {
        // SAFETY: the queue is alive, and `event` is a local.
        unsafe { cl!(self.cl.driver, enqueue clEnqueueMarkerWithWaitList(self.queue) => event) }
    }

    /// The counters for a barrier, unless the device has no memory for them.
    fn counters(&mut self) -> Option<Handle> {
        // SAFETY: the pointer is to that many bytes.
        let new = || unsafe { self.cl.buffer(READ_WRITE | FROM_HOST, 8, [0; 8].as_ptr()) }.ok();
        self.counters = self.counters.take().or_else(new);
        self.counters.as_ref().map(|it| it.1)
    }

    /// Enqueues a Rust kernel's launch, whose turn it is, and stores the event of its end.
    ///
    /// # Safety
    /// As for [`issue`](Self::issue), also for any launches `before`.
    unsafe fn launch(
        &mut self,
        (launch, before): (Arguments<'_>, Option<&Before<'_>>),
        reports: &mut Copies,
        event: *mut Handle,
    ) -> Result<()> {
        let (on, function) = ((self.cl, self.queue), self.cl.function(launch.0.kernel)?);
        let effects = function.portable.effects;
        // SAFETY: passed on from the caller. A kernel that reports nothing does not use its report.
        unsafe {
            let run = |report, event| function.launch(on, launch, before, report, event);
            match effects.reports() {
                true => self.reports.collect(on, effects, run, (reports, event)),
                false => run((Argument::Buffer(function.constants), 0), event),
            }
        }
    }

    /// Enqueues a plan's steps, whose order respects their edges.
    ///
    /// # Safety
    /// As for [`issue`](Self::issue).
    unsafe fn issue_plan(&mut self, plan: &Plan<'_>, reports: &mut Copies) -> Result<()> {
        for run in &plan.topology.runs {
            let mut steps = &plan.steps[run.steps.clone()];
            while let [step, rest @ ..] = steps {
                let (known, more) = (reports.len(), rest.iter().map(|it| it.work));
                // SAFETY: passed on from the caller, and the event is this function's to release.
                let count = unsafe {
                    let (count, end) =
                        self.issue_some((&step.work, true), more, (reports, None))?;
                    self.cl.release_event(end);
                    count
                };
                // Only the last kernel of a run can panic.
                let culprit = Culprit::of(&steps[count - 1]);
                reports[known..].iter_mut().for_each(|it| it.culprit = it.culprit.or(culprit));
                self.fused.extend(FusedRun::of(&steps[..count]));
                steps = &steps[count..];
            }
        }
        Ok(())
    }

    /// Enqueues `work`, as one kernel with some of `more` if they can be fused and that kernel is ready. Returns
    /// how many pieces of work it has enqueued, and the event of their end, which the caller releases. If the fused
    /// kernel's event may not be that one, an empty `start` gets a marker before the kernel.
    ///
    /// # Safety
    /// As for [`issue`](Self::issue).
    pub unsafe fn issue_some<'a>(
        &mut self,
        (work, is_recorded): (&Work<'a>, bool),
        more: impl Iterator<Item = Work<'a>>,
        (reports, mut start): (&mut Copies, Option<&mut Option<Handle>>),
    ) -> Result<(usize, Handle)> {
        let (mut more, mut fusion) = (more.peekable(), Fusion::new(self.cl.traits.fusion()));
        if self.singles > 0 {
            self.singles -= 1;
        } else if !is_recorded && more.peek().is_none() {
            explain_element(
                work,
                "it started before another launch could join it, as the first commands after a wait do",
            );
        } else if more.peek().is_some() {
            let (mut has_end, mut share) = (false, None);
            let launches =
                [*work].into_iter().chain(more).take(self.cl.traits.longest_run()).map_while(
                    |work| {
                        let launch =
                            work.launch().filter(|it| self.cl.joins(&mut fusion, *it, &mut share));
                        has_end = launch.is_none();
                        launch
                    },
                );
            let launches: SmallVec<[_; 32]> = launches.collect();
            let barrier = share.and_then(|it| Some((it, self.counters()?)));
            let launches =
                &launches[..launches.len() - usize::from(share.is_some() && barrier.is_none())];
            let run = Offer { launches, is_whole: has_end, is_recorded, barrier };
            // SAFETY: passed on from the caller.
            let fused = unsafe {
                self.cl.launch_fused(self.queue, run, &mut |last, before, event| {
                    if let Some(start) = start.take().filter(|it| it.is_none()) {
                        let mut marker = Handle::NULL;
                        self.marker(&raw mut marker)?;
                        *start = Some(marker);
                    }
                    self.launch((last, Some(before)), reports, event).inspect_err(|_| {
                        self.has_overrun = !is_recorded && before.has_started.get()
                    })
                })
            };
            match fused? {
                Taken::Fused(count, end) => return Ok((count, end)),
                Taken::Singly(count) => self.singles = count - 1,
            }
            if launches.len() > 1 {
                explain_element(
                    work,
                    "its run had no fused kernel ready: the run is too new, still compiling, or past a limit",
                );
            }
        }
        // SAFETY: passed on from the caller.
        unsafe { self.issue(work, reports) }.map(|end| (1, end))
    }

    /// Enqueues `work`, and returns the event of its end, which the caller releases.
    ///
    /// # Safety
    /// As for `Stream::submit`. `reports` is kept until that end, or until the queue has been drained.
    unsafe fn issue(&mut self, work: &Work<'_>, reports: &mut Copies) -> Result<Handle> {
        let (cl, queue) = (self.cl, self.queue);
        // SAFETY: passed on from the caller. A native command's payload is its spans.
        unsafe {
            match *work {
                Work::Launch(launch, args) => {
                    let kernel = &cl.function(launch.kernel)?.handle;
                    cl.launch_in_turn((queue, kernel), launch, launch.addresses(args), |event| {
                        self.launch(((launch, args), None), reports, event)
                    })
                }
                Work::Foreign(code, launch, args) => {
                    let buffers = code.layouts.iter().filter_map(|layout| layout.buffer(args));
                    let uses = buffers.map(|(address, _, writes)| (address.cast_const(), writes));
                    cl.in_turn(queue, uses, |event| {
                        foreign::launch(queue, (code, launch), args, event)
                    })
                }
                Work::Copy(it) => cl.in_turn(queue, [(it.from, false), (it.to, true)], |event| {
                    bytes::copy(cl, queue, it, event)
                }),
                Work::Fill { to, bytes, pattern } => {
                    cl.in_turn(queue, [(to.cast_const(), true)], |event| {
                        bytes::fill(cl, queue, (to, bytes), pattern, event)
                    })
                }
                Work::Native(function, spans) => {
                    let uses =
                        spans.align_to::<Span>().1.iter().map(|it| (it.address.cast_const(), true));
                    cl.in_turn(queue, uses, |event| {
                        function.call(queue, spans).and_then(|()| self.marker(event))
                    })
                }
                Work::Graph(plan) => {
                    self.issue_plan(plan, reports).and_then(|()| self.issue(&Work::Marker, reports))
                }
                Work::Fused(..) => unreachable!("a stream with a driver is given none"),
                Work::Marker | Work::Prefetch { .. } | Work::Advise { .. } => {
                    let mut event = Handle::NULL;
                    self.marker(&raw mut event).map(|()| event)
                }
            }
        }
    }
}
