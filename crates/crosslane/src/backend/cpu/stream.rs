use super::bytes::{self, PARALLEL_BYTES};
use crate::backend::{Launch, Report, Started, Stream, Work};
use crate::launch::kernel::Form;
use crate::queue::Priority;
use crate::workers::{Team, Workers, contain};
use crate::{Panic, Result};
use crosslane_kernel::host::{Blame, Chunk, Isa};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// A launch shorter than this is over before other threads can help.
const WORTH_SHARING: Duration = Duration::from_micros(12);

pub struct CpuStream {
    workers: &'static Workers,
    priority: Priority,
    isa: Isa,
    team: Mutex<Option<Team>>,
}

impl CpuStream {
    pub fn new(workers: &'static Workers, priority: Priority, isa: Isa) -> Self {
        Self { workers, priority, isa, team: Mutex::new(None) }
    }

    fn team(&self) -> MappedMutexGuard<'_, Team> {
        let new = || Team::new(self.workers, self.priority);
        MutexGuard::map(self.team.lock(), |team| team.get_or_insert_with(new))
    }

    fn team_for(&self, bytes: usize) -> Option<MappedMutexGuard<'_, Team>> {
        (bytes >= PARALLEL_BYTES && self.workers.seats() > 1).then(|| self.team())
    }

    /// # Safety
    /// As for `Stream::run`.
    unsafe fn launch(&self, launch: &Launch, args: &[MaybeUninit<u8>]) -> Option<Box<Panic>> {
        let (run, isa, extent) = (launch.kernel.cpu?, self.isa, launch.extent);
        let halted = launch.waits.then(Arc::<AtomicBool>::default);
        let attempt = |range: Range<usize>| {
            let chunk =
                Chunk { range, extent, isa, blame: Blame::default(), halted: halted.clone() };
            // SAFETY: the arguments are this kernel's, each item is in one chunk, and the
            // processor has the instructions.
            let mut panic = contain(|| unsafe { run(args.as_ptr().cast(), &chunk) }).err()?;
            panic.item = chunk.blame.item();
            Some(panic)
        };
        let len: usize = extent.iter().product();
        if let Some(halted) = &halted {
            // Groups start one by one, in order, so that none waits for one behind it in a chunk.
            let is_grouped = matches!(launch.kernel.form, Form::Groups { .. });
            let chunk = if is_grouped { 1 } else { len.div_ceil(8 * self.workers.seats()) };
            let failure = OnceLock::new();
            self.workers.crew(self.priority, len.div_ceil(chunk), &|step| {
                let range = step * chunk..len.min((step + 1) * chunk);
                // Relaxed: it only ends waits, and the crew's end orders `failure`.
                if let Some(panic) = (!halted.load(Relaxed)).then(|| attempt(range)).flatten() {
                    let _ = failure.set(panic);
                    halted.store(true, Relaxed);
                }
            });
            return failure.into_inner();
        }
        if len == 1 || self.workers.seats() == 1 {
            return attempt(0..len);
        }

        // The kernel's last launch predicts this one. Its arguments can change that, so the
        // prediction is checked on the first items. Relaxed: it is only a guess.
        let cost = &launch.kernel.picoseconds_per_item;
        let note = |items: usize, start: Instant| {
            let picoseconds = (start.elapsed().as_nanos() as u64).saturating_mul(1000);
            cost.store(picoseconds / items as u64, Relaxed);
        };
        let expected = Duration::from_nanos(cost.load(Relaxed).saturating_mul(len as u64) / 1000);
        let mut done = 0;
        if expected < WORTH_SHARING {
            let start = Instant::now();
            done = len.div_ceil(8).next_multiple_of(if len > 512 { 64 } else { 1 });
            if let Some(panic) = attempt(0..done) {
                return Some(panic);
            }
            if start.elapsed() < WORTH_SHARING / 2 {
                let panic = attempt(done..len);
                note(len, start);
                return panic;
            }
        }
        let (failure, timed) = (OnceLock::new(), AtomicU64::new(0));
        self.team().run(done..len, &|range| {
            if failure.get().is_none() {
                let is_first = timed.load(Relaxed) == 0 && timed.swap(1, Relaxed) == 0;
                let (items, start) = (range.len(), is_first.then(Instant::now));
                match (attempt(range), start) {
                    (Some(panic), _) => drop(failure.set(panic)),
                    (None, Some(start)) => note(items, start),
                    (None, None) => {}
                }
            }
        });
        failure.into_inner()
    }
}

// SAFETY: all work is over when `run` returns.
unsafe impl Stream for CpuStream {
    unsafe fn run(&self, work: &Work<'_>, _timed: bool) -> Result<Started> {
        let mut report = Report::default();
        // SAFETY: passed on from the caller.
        unsafe {
            match *work {
                Work::Launch(launch, args) => report.panic = self.launch(launch, args),
                Work::Copy(copy) => bytes::copy(copy, self.team_for(copy.bytes()).as_deref_mut()),
                Work::Fill { to, bytes, pattern } => {
                    bytes::fill(to, bytes, pattern, self.team_for(bytes).as_deref_mut());
                }
                Work::Marker | Work::Prefetch { .. } | Work::Advise { .. } => {}
            }
        }
        Ok(Started::Done(report))
    }
}
