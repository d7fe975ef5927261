use super::payoff::Payoff;
use crate::base::{Panic, Priority, Result, Team, Workers, contain, on_kernel_stack};
use crate::hal::host::{self, PARALLEL_BYTES};
use crate::hal::{FusedRun, Launch, Plan, Progress, Report, Run, Started, Stream, Ticket, Work};
use crate::program::Form;
use crosslane_kernel::cpu::{Blame, Chunk, Isa};
use crosslane_kernel::sync::anchor::STOPPED;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};

/// A launch shorter than this is over before other threads can help.
const WORTH_SHARING: Duration = Duration::from_micros(12);
/// Each thread costs the others time, so it has to get this much of the work.
const SHARE: Duration = Duration::from_micros(8);

#[repr(align(128))]
pub struct CpuStream {
    workers: &'static Workers,
    priority: Priority,
    isa: Isa,
    team: Mutex<Option<Team>>,
    payoff: Mutex<Payoff>,
}

impl CpuStream {
    pub fn new(workers: &'static Workers, priority: Priority, isa: Isa) -> Self {
        Self { workers, priority, isa, team: Mutex::new(None), payoff: Mutex::default() }
    }

    fn team(&self) -> MappedMutexGuard<'_, Team> {
        let new = || Team::new(self.workers, self.priority);
        MutexGuard::map(self.team.lock(), |team| team.get_or_insert_with(new))
    }

    fn team_for(&self, bytes: usize) -> Option<MappedMutexGuard<'_, Team>> {
        (bytes >= PARALLEL_BYTES && self.workers.seats() > 1).then(|| self.team())
    }

    /// Runs some of a launch's items or groups on this thread.
    ///
    /// # Safety
    /// As for `Stream::submit`, and no other call has any of them.
    #[inline]
    pub(super) unsafe fn chunk(
        &self,
        launch: &Launch,
        args: &[MaybeUninit<u8>],
        range: Range<usize>,
        halted: Option<Arc<AtomicBool>>,
    ) -> Option<Box<Panic>> {
        let (run, extent) = (launch.kernel.cpu?, launch.extent);
        let chunk = Chunk { range, extent, isa: self.isa, blame: Blame::default(), halted };
        // SAFETY: the arguments are this kernel's, and the processor has the instructions.
        let mut panic = contain(|| unsafe { run(args.as_ptr().cast(), &chunk) }).err()?;
        panic.item = chunk.blame.item();
        Some(panic)
    }

    /// Has `attempt` cover `0..len`, on several threads if that pays, until it gives a failure.
    ///
    /// `cost` is in picoseconds for each step. The last call's predicts this one's. The arguments
    /// can change that, so the prediction is checked on the first steps. Relaxed: it is a guess.
    pub(super) fn spread<F: Send + Sync>(
        &self,
        len: usize,
        cost: &AtomicU64,
        attempt: impl Fn(Range<usize>) -> Option<F> + Sync,
    ) -> Option<F> {
        if len == 1 || self.workers.seats() == 1 {
            return attempt(0..len);
        }
        let note = |items: usize, start: Instant| {
            let picoseconds = (start.elapsed().as_nanos() as u64).saturating_mul(1000);
            cost.store(picoseconds / items as u64, Relaxed);
        };
        let mut expected =
            Duration::from_nanos(cost.load(Relaxed).saturating_mul(len as u64) / 1000);
        let mut done = 0;
        if expected < WORTH_SHARING {
            let start = Instant::now();
            done = len.div_ceil(8).next_multiple_of(if len > 512 { 64 } else { 1 });
            if let Some(failure) = attempt(0..done) {
                return Some(failure);
            }
            expected = start.elapsed() * 8;
            if expected < WORTH_SHARING * 4 {
                let failure = attempt(done..len);
                note(len, start);
                return failure;
            }
        }
        let (mut payoff, start) = (self.payoff.lock(), Instant::now());
        if !payoff.should_share(expected, start) {
            return attempt(done..len);
        }
        let (failure, timed) = (OnceLock::new(), AtomicU64::new(0));
        let threads = (expected.as_nanos() / SHARE.as_nanos()).max(2) as usize;
        self.team().run(done..len, threads, &|range| {
            if failure.get().is_none() {
                let is_first = timed.load(Relaxed) == 0 && timed.swap(1, Relaxed) == 0;
                let (items, start) = (range.len(), is_first.then(Instant::now));
                match (attempt(range), start) {
                    (Some(first), _) => drop(failure.set(first)),
                    (None, Some(start)) => note(items, start),
                    (None, None) => {}
                }
            }
        });
        payoff.note(expected, start, Instant::now());
        failure.into_inner()
    }

    /// Groups start one by one, in order, so that none waits for one behind it in a chunk.
    ///
    /// # Safety
    /// As for `Stream::submit`.
    unsafe fn launch_waiting(
        &self,
        launch: &Launch,
        args: &[MaybeUninit<u8>],
    ) -> Option<Box<Panic>> {
        let len = launch.count();
        let is_grouped = matches!(launch.kernel.form, Form::Groups { .. });
        let chunk = if is_grouped { 1 } else { len.div_ceil(8 * self.workers.seats()) };
        // Relaxed: it only ends waits, and the crew's end orders `failure`.
        let (halted, failure) = (Arc::new(AtomicBool::new(false)), Mutex::new(None::<Box<Panic>>));
        self.workers.crew(self.priority, len.div_ceil(chunk), &|step| {
            let range = step * chunk..len.min((step + 1) * chunk);
            // SAFETY: passed on from the caller; each item is in one step.
            let attempt = || unsafe { self.chunk(launch, args, range, Some(halted.clone())) };
            if let Some(panic) = (!halted.load(Relaxed)).then(attempt).flatten() {
                // A group may be stopped by a panic that is still unwinding, which is then the cause.
                let mut failure = failure.lock();
                if failure.as_ref().is_none_or(|it| it.message == STOPPED) {
                    *failure = Some(panic);
                }
                halted.store(true, Relaxed);
            }
        });
        // Only a panic that leaves a mutex's section halts the launch without failing a group.
        let caught = || {
            let message = "a panic left the section of a mutex, and was caught".into();
            Box::new(Panic { kernel: None, message, file: String::new(), line: 0, item: None })
        };
        failure.into_inner().or_else(|| halted.load(Relaxed).then(caught))
    }

    /// Anything but a graph.
    ///
    /// # Safety
    /// As for `Stream::submit`.
    #[inline]
    pub(super) unsafe fn perform(&self, work: &Work<'_>) -> Option<Box<Panic>> {
        // SAFETY: passed on from the caller; each item is in one chunk.
        unsafe {
            match *work {
                Work::Launch(launch, args) if launch.waits => {
                    return self.launch_waiting(launch, args);
                }
                Work::Launch(launch, args) => {
                    let (len, cost) = (launch.count(), &launch.kernel.picoseconds_per_item);
                    return self.spread(len, cost, |range| self.chunk(launch, args, range, None));
                }
                Work::Fused(parts, tile) => self.fused(parts, tile),
                Work::Copy(copy) => host::copy(copy, self.team_for(copy.bytes()).as_deref_mut()),
                Work::Fill { to, bytes, pattern } => {
                    host::fill(to, bytes, pattern, self.team_for(bytes).as_deref_mut());
                }
                Work::Marker | Work::Prefetch { .. } | Work::Advise { .. } | Work::Graph(_) => {}
                Work::Foreign(..) | Work::Native(..) => unreachable!("a CPU refuses them"),
            }
        }
        None
    }
}

// SAFETY: all work is over when `submit` returns.
unsafe impl Stream for CpuStream {
    unsafe fn submit<'a>(
        &self,
        work: &Work<'a>,
        _: bool,
        _: &mut dyn Iterator<Item = Work<'a>>,
    ) -> Result<Started> {
        // SAFETY: passed on from the caller.
        let (panic, culprit) = unsafe {
            match work {
                Work::Graph(plan) => on_kernel_stack(|| self.replay(plan))?.unzip(),
                Work::Launch(..) | Work::Fused(..) => {
                    (on_kernel_stack(|| self.perform(work))?, None)
                }
                _ => (self.perform(work), None),
            }
        };
        Ok(Started::Done(Report { panic, culprit, ..Report::default() }))
    }

    fn prepare(&self, _: &Plan<'_>) -> bool {
        true
    }

    fn fused_runs(&self, plan: &Plan<'_>) -> Vec<FusedRun> {
        let of_run = |run: &Run| match plan.steps[run.steps.start].work {
            Work::Graph(inner) => self.fused_runs(inner),
            _ => Vec::from_iter(FusedRun::of(&plan.steps[run.steps.clone()])),
        };
        plan.topology.runs.iter().flat_map(of_run).collect()
    }

    // The stream gives no tickets, so nobody asks about one.

    fn wait_for(&self, _: &dyn Stream, _: Ticket) -> bool {
        false
    }

    fn poll(&self, _: Option<Ticket>) -> Result<Progress> {
        Ok(Progress::default())
    }

    fn notify(&self, _: Ticket, _: &Waker) -> bool {
        false
    }

    fn retire(&self, _: Ticket) -> Report {
        Report::default()
    }
}
