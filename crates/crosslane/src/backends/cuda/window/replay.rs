//! Replays a window as a native graph, if the same functions have come in the same order before.
//!
//! Such a *sequence* is timed, again and again, to find the fastest way to run it (`ways.rs`).
//! Only one of short kernels is replayed, since only those gain, and since
//! the event of a replay's first launch waits for its last. The background thread then builds *instances*,
//! node by node: a capture would make other libraries' calls fail meanwhile. A window takes the idle instance
//! that has most of its arguments, and updates the other nodes.
//!
//! An instance has a control block and fault records of its own, in which a node's ticket is its number from
//! 1. So each launch that panics has its own record, and the instance is not idle until all are retired.

use super::ways::{Timings, Way};
use super::{Unit, Units};
use crate::backends::cuda::Gpu;
use crate::backends::cuda::call::{Call, Target};
use crate::backends::cuda::context::cuda;
use crate::backends::cuda::driver::Handle;
use crate::backends::cuda::early::Seen;
use crate::backends::cuda::fused::Word;
use crate::backends::cuda::launch::LaunchShape;
use crate::backends::cuda::progress::{StreamState, Tail};
use crate::backends::cuda::reports::Reports;
use crate::base::counts::{EARLY_LOADS, REPLAYED_RUNS};
use crate::base::{Panic, Result};
use crate::hal::{explain_replay, is_eager};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Fewer units are faster as launches.
const MIN_UNITS: usize = 4;
/// How often a sequence comes before it is first timed, and before an instance is ordered again after a failure.
const SIGHTINGS: i32 = 3;
const SIGHTINGS_AFTER_FAILURE: i32 = 64;
/// A kernel's time can depend on its arguments, so a sequence is timed again after this long.
const TIMING_PERIOD: Duration = Duration::from_millis(10);
/// The most instances of one sequence, and of one stream. The one that was used longest ago makes room.
const MAX_OF_SEQUENCE: usize = 12;
const MAX_INSTANCES: usize = 48;
/// The counts start again when they are this many.
const MAX_SEQUENCES: usize = 1024;

/// What a stream knows of its sequences. Each is known by a hash of its functions and their rough sizes.
#[derive(Default)]
pub struct Sequences {
    known: HashMap<u64, Sequence>,
    /// The sequence that the two events are timing, its number of units, and how it was run.
    timing: Option<(u64, usize, Way)>,
    events: Option<[Handle; 2]>,
    instances: Vec<Instance>,
    /// Where the background thread leaves an instance that was ordered, or `None` if it has failed.
    deliveries: Arc<Mutex<Vec<Delivery>>>,
}

type Delivery = (u64, Option<Instance>);

#[derive(Default)]
struct Sequence {
    sightings: i32,
    timings: Timings,
    is_ordered: bool,
    timed_at: Option<Instant>,
}

struct Instance {
    gpu: &'static Gpu,
    key: u64,
    graph: Handle,
    handle: Handle,
    /// Each node, with the buffers that it fetches early.
    nodes: Vec<(Handle, u32)>,
    /// What the nodes are set to run.
    units: Units,
    way: Way,
    /// `None` if no unit can panic.
    reports: Option<Reports>,
    /// Whether the control block has to be set before the next replay.
    needs_reset: bool,
    /// The tickets of the latest replay are those after the first number, up to the second.
    tickets: (u64, u64),
}

impl Units {
    pub(super) fn may_be_replayed(&self, gpu: &Gpu) -> bool {
        self.list.len() >= MIN_UNITS && gpu.context.driver.graphs.is_some()
    }
}

impl Sequences {
    /// Starts `units`, which [may be replayed](Units::may_be_replayed), as the stream's next tickets, by a replay or
    /// else by `plainly`. Returns which.
    pub(super) fn run(
        &mut self,
        gpu: &'static Gpu,
        (state, retired, finished): (&mut StreamState, u64, impl Fn() -> u64),
        (units, timed): (&Units, bool),
        plainly: impl FnOnce(&mut StreamState),
    ) -> bool {
        self.catch_up(gpu, retired, units);
        let key = units.list.iter().fold(0_u64, |hash, Unit { function, launch, count, .. }| {
            let shape = LaunchShape::of(function, launch);
            let size = shape.blocks.iter().map(|it| it.ilog2() / 2).sum::<u32>() as usize;
            let word = (shape.function.0.addr() ^ size << 48 ^ count << 56) as u64;
            (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });
        let sequence = self.known.entry(key).or_default();
        sequence.sightings = sequence.sightings.saturating_add(1);
        let has_room = self.instances.len() < MAX_INSTANCES / 2;
        let own = self.instances.iter_mut().filter(|it| it.key == key);
        let (count, best) = own.fold((0, None), |(count, best), instance| {
            let changes =
                (instance.tickets.1 <= retired).then(|| instance.changes(units)).flatten();
            let candidate = changes.map(|it| (it, instance));
            (count + 1, [best, candidate].into_iter().flatten().min_by_key(|it| it.0))
        });
        let is_close = best.as_ref().is_some_and(|it| 2 * it.0 <= units.list.len());
        // An instance that would only save updates does not displace another.
        let is_wanted = count < MAX_OF_SEQUENCE && (best.is_none() || !is_close && has_room);
        if (sequence.timings.is_short || is_eager())
            && is_wanted
            && !sequence.is_ordered
            && sequence.sightings > 0
        {
            sequence.is_ordered = true;
            let (units, deliveries) = (units.clone(), self.deliveries.clone());
            gpu.background.run(move || {
                let built = gpu.holds.try_unasked(|| Instance::new(gpu, key, units));
                deliveries.lock().push((key, built.and_then(Result::ok)));
            });
        }

        let is_stale = sequence.timed_at.is_none_or(|it| it.elapsed() > TIMING_PERIOD);
        let is_due = sequence.sightings >= SIGHTINGS && is_stale && self.timing.is_none();
        let make = || Some([gpu.context.event(true).ok()?, gpu.context.event(true).ok()?]);
        self.events = self.events.or_else(|| is_due.then(make)?);
        let (events, stream) = (self.events.filter(|_| is_due), state.handle);
        // SAFETY: the events and the stream are alive.
        let mark = |event: Handle| unsafe { cuda!(gpu.context, cuEventRecord(event, stream)) };
        let record = |which: usize| events.is_some_and(|it| mark(it[which]).is_ok());
        let wanted = match (is_eager(), is_due) {
            (true, _) => Way::NextAtOnce,
            (false, true) => sequence.timings.due(),
            (false, false) => sequence.timings.best(),
        };
        let instance = best.filter(|_| wanted != Way::Launches).map(|it| it.1);
        // SAFETY: `changes` has found that the instance has the functions of `units`.
        let instance =
            instance.and_then(|it| unsafe { it.update(units, wanted) }.ok().map(|()| it));
        let has_start = record(0);
        // SAFETY: whoever had the launches held has vouched for them, and the instance is idle.
        let is_replayed =
            instance.is_some_and(|it| unsafe { it.replay(state, timed, finished) }.is_ok());
        if !is_replayed {
            plainly(state);
        }
        if has_start && record(1) {
            let way = if is_replayed { wanted } else { Way::Launches };
            (self.timing, sequence.timed_at) =
                (Some((key, units.list.len(), way)), Some(Instant::now()));
        }
        is_replayed
    }

    /// Takes in the timing and the instances that have become ready.
    fn catch_up(&mut self, gpu: &Gpu, retired: u64, latest: &Units) {
        if let (Some((key, len, way)), Some([start, end])) = (self.timing, self.events) {
            let mut time = 0.0;
            // SAFETY: the event is alive.
            let is_ready = gpu.context.is_ready(|it| unsafe { (it.cuEventQuery)(end) });
            self.timing.take_if(|_| !matches!(is_ready, Ok(false)));
            if let (Ok(true), Some(sequence)) = (is_ready, self.known.get_mut(&key))
                // SAFETY: the events are alive, and the result goes to a local.
                && unsafe { cuda!(gpu.context, cuEventElapsedTime(&raw mut time, start, end)) }.is_ok()
            {
                sequence.timings.note(way, 1000.0 * time / len as f32);
                if sequence.timings.best() == Way::Launches {
                    explain_replay(
                        &latest.list[0].launch,
                        "the kernels of its loop take too long to gain from it",
                    );
                }
            }
        }
        for (key, instance) in self.deliveries.lock().drain(..) {
            if let Some(sequence) = self.known.get_mut(&key) {
                sequence.is_ordered = false;
                if instance.is_none() {
                    sequence.sightings = -SIGHTINGS_AFTER_FAILURE;
                }
            }
            if self.instances.len() >= MAX_INSTANCES {
                let idle = self.instances.iter().enumerate().filter(|it| it.1.tickets.1 <= retired);
                let Some((oldest, _)) = idle.min_by_key(|it| it.1.tickets.1) else { continue };
                self.instances.swap_remove(oldest);
            }
            self.instances.extend(instance.map(|mut it| {
                it.tickets = (retired, retired);
                it
            }));
        }
        if self.known.len() >= MAX_SEQUENCES {
            self.known.clear();
        }
    }

    /// The panic of the replayed launch with that ticket, if it had one.
    ///
    /// # Safety
    /// The ticket has finished, and is being retired.
    pub unsafe fn take_panic(&mut self, ticket: u64) -> Option<Box<Panic>> {
        let instance =
            self.instances.iter_mut().find(|it| it.tickets.0 < ticket && ticket <= it.tickets.1)?;
        // SAFETY: the instance is not replayed again before its tickets are retired.
        let panic = unsafe { instance.reports?.take_panic(ticket - instance.tickets.0) };
        instance.needs_reset |= panic.is_some();
        panic
    }
}

/// Whether two units have the same range and the same bytes of arguments.
fn is_same((a, of_a): (&Unit, &Units), (b, of_b): (&Unit, &Units)) -> bool {
    let [x, y] =
        [(a, of_a), (b, of_b)].map(|(unit, all)| &Word::bytes(&all.words)[unit.args.clone()]);
    let grid = |it: &Unit| (it.launch.extent, it.launch.grid.threads, it.launch.grid.shared_bytes);
    // SAFETY: both have that many bytes. C compares padding as it finds it, and a difference there only costs an update.
    grid(a) == grid(b)
        && x.len() == y.len()
        && unsafe { libc::memcmp(x.as_ptr().cast(), y.as_ptr().cast(), x.len()) } == 0
}

impl Instance {
    fn new(gpu: &'static Gpu, key: u64, units: Units) -> Result<Self> {
        /// A `CUgraphEdgeData` for programmatic dependent launch.
        const OVERLAP: [u8; 8] = [1, 0, 1, 0, 0, 0, 0, 0];
        let (context, null) = (&gpu.context, Handle::NULL);
        let can_panic = units.list.iter().any(|it| it.function.reports);
        let spare =
            || gpu.spare_reports.lock().pop().map_or_else(|| Reports::allocate(context, 0), Ok);
        let (reports, nodes) = (can_panic.then(spare).transpose()?, Vec::new());
        let mut this = Self {
            gpu,
            key,
            graph: null,
            handle: null,
            nodes,
            units,
            way: Way::NextAtOnce,
            reports,
            needs_reset: true,
            tickets: (0, 0),
        };
        // SAFETY: the results go to fields or locals, and the nodes are the graph's. Nothing runs here.
        unsafe {
            cuda!(context, graphs.cuGraphCreate(&raw mut this.graph, 0))?;
            let (mut ticket, mut seen) = (0, Seen::default());
            for unit in &this.units.list {
                let (mut node, graph) = (null, this.graph);
                ticket += unit.count as u64;
                let target = this.units.target(unit);
                let early = if unit.count == 1 { seen.choose(target) } else { 0 };
                this.call(target, ticket, this.way, early).as_node(|it| {
                    cuda!(
                        context,
                        graphs.cuGraphAddKernelNode_v2(
                            &raw mut node,
                            graph,
                            std::ptr::null(),
                            0,
                            it
                        )
                    )
                })?;
                if let Some((before, _)) = this.nodes.last() {
                    let edge = if unit.function.overlaps { &OVERLAP } else { &[0; 8] };
                    cuda!(
                        context,
                        graphs.cuGraphAddDependencies_v2(graph, before, &node, edge, 1)
                    )?;
                }
                this.nodes.push((node, early));
            }
            cuda!(
                context,
                graphs.cuGraphInstantiateWithFlags(&raw mut this.handle, this.graph, 0)
            )?;
        }
        Ok(this)
    }

    /// What the node with that ticket runs.
    fn call<'a>(&self, target: Target<'a>, ticket: u64, way: Way, early: u32) -> Call<'a> {
        let control = self.reports.map_or(std::ptr::null_mut(), |it| it.control);
        Call::new(self.gpu, target, control, ticket).overlapping(way.flag()).fetching(target, early)
    }

    /// How many nodes would need an update to run `units`. `None` if they have other functions.
    fn changes(&self, units: &Units) -> Option<usize> {
        let mut pairs = self.units.list.iter().zip(&units.list);
        let change = |sum, (old, new): (&Unit, &Unit)| {
            std::ptr::eq(old.function, new.function)
                .then(|| sum + usize::from(!is_same((old, &self.units), (new, units))))
        };
        pairs.try_fold(0, change).filter(|_| self.units.list.len() == units.list.len())
    }

    /// Sets the nodes to run `units` in that way.
    ///
    /// # Safety
    /// The units have the instance's functions.
    unsafe fn update(&mut self, units: &Units, way: Way) -> Result<()> {
        let (gpu, mut ticket) = (self.gpu, 0);
        // An instance whose update has failed halfway matches no window.
        let mut old = std::mem::take(&mut self.units);
        for ((&(node, early), was), unit) in self.nodes.iter().zip(&old.list).zip(&units.list) {
            ticket += unit.count as u64;
            if way != self.way || !is_same((was, &old), (unit, units)) {
                let call = self.call(units.target(unit), ticket, way, early);
                // SAFETY: the node is that unit's.
                unsafe { call.set(&gpu.context, self.handle, node) }?;
            }
        }
        old.list.clone_from(&units.list);
        old.words.clone_from(&units.words);
        (self.units, self.way) = (old, way);
        Ok(())
    }

    /// Replays the nodes as the stream's next tickets. After an error nothing has started.
    ///
    /// # Safety
    /// As for `Stream::submit`, for each unit. The instance is idle.
    unsafe fn replay(
        &mut self,
        state: &mut StreamState,
        timed: bool,
        finished: impl Fn() -> u64,
    ) -> Result<()> {
        let (gpu, before) = (self.gpu, state.last);
        let count = self.units.list.iter().map(|it| it.count as u64).sum();
        state.issue(gpu, (count, timed), (false, finished), |state, _| {
            if let Some(reports) = self.reports.filter(|_| self.needs_reset) {
                reports.reset(&gpu.context, state.handle)?;
            }
            // SAFETY: passed on from the caller.
            unsafe { cuda!(gpu.context, graphs.cuGraphLaunch(self.handle, state.handle)) }
                .map(|()| Tail::ToHost)
        })?;
        (self.tickets, self.needs_reset) = ((before, state.last), false);
        if self.reports.is_some() {
            state.last_reporter = state.last;
        }
        if self.nodes.iter().any(|it| it.1 != 0) {
            EARLY_LOADS.add_one();
        }
        REPLAYED_RUNS.add_one();
        Ok(())
    }
}

/// Only an idle instance is dropped.
impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handles, and the driver refuses a null one.
        unsafe {
            let _ = cuda!(self.gpu.context, graphs.cuGraphExecDestroy(self.handle));
            let _ = cuda!(self.gpu.context, graphs.cuGraphDestroy(self.graph));
        }
        self.gpu.spare_reports.lock().extend(self.reports);
    }
}
