//! Runs plans as CUDA graphs. Each stream instantiates a graph on its first replay there, and keeps
//! the instance for as long as the graph lives. Later replays update the instance's parameters.

mod capture;
mod helpers;

pub(super) use helpers::{Helpers, Replays};

use super::Gpu;
use super::call::{Call, Target};
use super::context::cuda;
use super::driver::Handle;
use super::fused::{Fuser, RULES};
use crate::base::Result;
use crate::base::counts::FUSED_RUNS;
use crate::hal::{Culprit, FusedRun, Plan, Step, Work};
use crosslane_abi::{Header, LaunchFlags};
use parking_lot::Mutex;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

/// How many invalidated captures a graph gets before the host replays it for good. Each may leak,
/// but the cause can be temporary, such as a library that is setting itself up.
const MAX_SPOILED: usize = 3;

/// A graph's executable instances, one or two for each stream that has replayed it.
#[derive(Default)]
pub(super) struct Execs {
    list: Mutex<Vec<Exec>>,
    /// How many captures were invalidated. Relaxed: the count guards no data.
    spoiled: AtomicUsize,
    /// Whether some step may wait for anything, once a stream has asked.
    pub is_opaque: OnceLock<bool>,
}

/// A `CUgraphExec`, which belongs to one stream.
struct Exec {
    gpu: &'static Gpu,
    stream: Handle,
    /// Replaying the graph as a loop takes a separate instance.
    is_loop: bool,
    /// The version of the plan that the instance was last set to run.
    version: u64,
    /// The graph that was instantiated. Updates name its nodes.
    source: capture::Source,
    handle: Handle,
}

/// One command or loop of a graph or of its subgraphs. Leaves are numbered in the order in which
/// [`leaves`] visits them.
enum Leaf<'a> {
    Step(&'a Step<'a>),
    Loop { flag: usize, limit: u64 },
}

fn leaves<'a>(plan: &'a Plan<'a>, visit: &mut impl FnMut(Leaf<'a>)) {
    for step in plan.steps.iter() {
        match step.work {
            Work::Graph(inner) => leaves(inner, visit),
            _ => visit(Leaf::Step(step)),
        }
    }
    if let Some(repeat) = plan.repeat {
        visit(Leaf::Loop { flag: repeat.flag.addr(), limit: repeat.limit });
    }
}

impl<'a> Leaf<'a> {
    fn step(&self) -> Option<&'a Step<'a>> {
        if let Self::Step(step) = self { Some(step) } else { None }
    }

    /// A value that changes whenever the leaf's parameters do.
    fn key(&self) -> (u64, usize) {
        match *self {
            Self::Step(step) => (step.version, 0),
            Self::Loop { flag, limit } => (limit, flag),
        }
    }
}

/// The call of the launch, or the fused run, that starts at leaf number `index`.
fn call<'a>(gpu: &Gpu, target: Target<'a>, replays: &Replays, index: usize) -> Call<'a> {
    Call::new(gpu, target, replays.reports.control, Header::IN_GRAPH | index as u64)
        .overlapping(LaunchFlags::LET_NEXT_START)
}

impl Execs {
    pub(super) fn of<'a>(plan: &'a Plan<'_>) -> &'a Self {
        plan.topology.executable(Self::default)
    }

    /// Sets the stream's instance to run `plan`, making one if need be. False if the graph cannot
    /// be captured, or the driver would have to wait for a kernel that may never end.
    pub(super) fn prepare(
        &self,
        gpu: &'static Gpu,
        stream: Handle,
        replays: &Replays,
        plan: &Plan<'_>,
    ) -> Result<bool> {
        // Only its stream uses an instance, so it is taken out while the driver works on it.
        let mut execs = self.list.lock();
        let found = execs.iter().position(|it| it.is_for(stream, plan));
        // An instance is made anew once the kernels that fuse its runs have been compiled.
        let is_outdated =
            |it: &Exec| it.source.awaits_fusion && gpu.background.is_idle() && !gpu.holds.any();
        let is_ready =
            |it: &Exec| it.version == plan.version && plan.repeat.is_none() && !is_outdated(it);
        if found.is_some_and(|index| is_ready(&execs[index])) {
            return Ok(true);
        }
        let mut exec = found.map(|index| execs.swap_remove(index));
        drop(execs);
        let is_first = exec.is_none();
        exec.take_if(|it| is_outdated(it));
        if !exec.as_mut().map_or(Ok(false), |exec| exec.update(replays, plan))? {
            if self.spoiled.load(Ordering::Relaxed) >= MAX_SPOILED {
                return Ok(false);
            }
            let Some(mut source) = capture::Source::new(gpu, stream, replays, plan)? else {
                self.spoiled.fetch_add(1, Ordering::Relaxed);
                return Ok(false);
            };
            // What is missing the second time, the driver has refused.
            source.awaits_fusion &= is_first;
            if !exec.as_mut().is_some_and(|exec| exec.adopt(&source, plan)) {
                exec = gpu
                    .holds
                    .try_device_wide(|| Exec::new(gpu, stream, source, plan))
                    .transpose()?;
            }
        }
        let is_ready = exec.is_some();
        self.list.lock().extend(exec);
        Ok(is_ready)
    }

    /// The runs that the stream's instance has as one kernel.
    pub(super) fn fused_runs(&self, stream: Handle, plan: &Plan<'_>) -> Vec<FusedRun> {
        let (execs, mut all) = (self.list.lock(), Vec::new());
        leaves(plan, &mut |leaf| all.push(leaf.step()));
        let runs = execs.iter().filter(|it| it.is_for(stream, plan)).flat_map(|it| &it.source.runs);
        runs.filter_map(|it| {
            FusedRun::of(&Vec::from_iter(all[it.clone()].iter().flatten().copied()))
        })
        .collect()
    }

    /// Launches the stream's instance. Returns the graph's launches by leaf, if any of them can
    /// panic.
    ///
    /// # Safety
    /// As for `Stream::submit`, and `prepare` has just succeeded for this stream and plan.
    pub(super) unsafe fn launch(
        &self,
        stream: Handle,
        plan: &Plan<'_>,
    ) -> Result<Option<Arc<[Option<Culprit>]>>> {
        let execs = self.list.lock();
        let exec = execs.iter().find(|it| it.is_for(stream, plan)).expect("it was prepared");
        let (context, handle, culprits) =
            (&exec.gpu.context, exec.handle, exec.source.culprits.clone());
        exec.source.runs.first().iter().for_each(|_| FUSED_RUNS.add_one());
        drop(execs);
        // SAFETY: passed on from the caller.
        unsafe { cuda!(context, graphs.cuGraphLaunch(handle, stream)) }.map(|()| culprits)
    }
}

impl Exec {
    fn new(
        gpu: &'static Gpu,
        stream: Handle,
        source: capture::Source,
        plan: &Plan<'_>,
    ) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: the graph is alive, and the result goes to a local.
        unsafe {
            cuda!(gpu.context, graphs.cuGraphInstantiateWithFlags(&raw mut handle, source.graph, 0))
        }?;
        Ok(Self {
            gpu,
            stream,
            is_loop: plan.repeat.is_some(),
            version: plan.version,
            source,
            handle,
        })
    }

    fn is_for(&self, stream: Handle, plan: &Plan<'_>) -> bool {
        self.stream == stream && self.is_loop == plan.repeat.is_some()
    }

    /// Updates the parameters of the launches that differ in `plan`. Returns false if anything else
    /// differs, or the driver refuses.
    fn update<'a>(&mut self, replays: &Replays, plan: &'a Plan<'a>) -> Result<bool> {
        let (gpu, mut all, mut fuser, mut next) = (self.gpu, Vec::new(), Fuser::default(), 0);
        leaves(plan, &mut |leaf| all.push(leaf));
        let launch = |leaf: &Leaf<'a>| leaf.step()?.work.launch();
        let known = &mut self.source.leaves;
        while let Some(index) = (next..all.len()).find(|&it| all[it].key() != known[it].0) {
            let runs = &self.source.runs;
            let run = runs
                .get(runs.partition_point(|it| it.end <= index))
                .filter(|it| it.contains(&index));
            let members = run.cloned().unwrap_or(index..index + 1);
            let Some((first, args)) = launch(&all[members.start]) else { return Ok(false) };
            let target = if run.is_some() {
                let run = fuser.first_run(
                    (gpu, RULES),
                    all[members.clone()].iter().filter_map(launch),
                    0,
                );
                let Some(fused) = run.fused.filter(|_| run.len == members.len()) else {
                    return Ok(false);
                };
                fused
            } else {
                Target { function: gpu.function(first.kernel)?, launch: first, args }
            };
            let early = self.source.early[members.start];
            let call = call(gpu, target, replays, members.start).fetching(target, early);
            // SAFETY: the node is that launch's or run's, in the graph that the instance was made from.
            if unsafe { call.set(&gpu.context, self.handle, known[index].1) }.is_err() {
                return Ok(false);
            }
            next = members.end;
            members.for_each(|it| known[it].0 = all[it].key());
        }
        self.version = plan.version;
        Ok(true)
    }

    /// Updates the instance with all the parameters of `source`, a graph of the same shape. Returns
    /// false if the driver cannot.
    fn adopt(&mut self, source: &capture::Source, plan: &Plan<'_>) -> bool {
        let mut report = [0_usize; 3];
        if source.runs != self.source.runs {
            return false;
        }
        // SAFETY: the instance and the graph are alive, and the report goes to a local of its size.
        let updated = unsafe {
            cuda!(
                self.gpu.context,
                graphs.cuGraphExecUpdate_v2(self.handle, source.graph, &raw mut report)
            )
        };
        self.source
            .leaves
            .iter_mut()
            .zip(&source.leaves)
            .for_each(|(mine, theirs)| mine.0 = theirs.0);
        self.version = plan.version;
        updated.is_ok()
    }
}

impl Drop for Exec {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle. The driver lets a replay in flight finish.
        let _ = unsafe { cuda!(self.gpu.context, graphs.cuGraphExecDestroy(self.handle)) };
    }
}
