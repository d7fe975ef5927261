//! Builds a driver's graph by capturing the calls that would run each command on a stream.

use super::helpers::Replays;
use super::{Leaf, call};
use crate::backends::cuda::call::Target;
use crate::backends::cuda::context::cuda;
use crate::backends::cuda::driver::{Handle, LoopNodeParams, OVERLAP};
use crate::backends::cuda::early::Seen;
use crate::backends::cuda::fused::{Fuser, RULES};
use crate::backends::cuda::{Gpu, bytes, foreign};
use crate::base::Result;
use crate::hal::{Culprit, Plan, Step, Work, explain};
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::Arc;

/// A `CUgraph` that was captured from a plan.
pub struct Source {
    gpu: &'static Gpu,
    pub graph: Handle,
    /// For each leaf, its key and, for a launch, its node.
    pub leaves: Vec<((u64, usize), Handle)>,
    /// For each leaf, the buffers that it fetches early.
    pub early: Vec<u32>,
    /// What to say about each leaf if it panics. `None` if no launch can panic.
    pub culprits: Option<Arc<[Option<Culprit>]>>,
    /// The leaves that share the node of a fused kernel, in order.
    pub runs: Vec<Range<usize>>,
    /// Whether the kernel for some run was not compiled yet.
    pub awaits_fusion: bool,
}

/// The last nodes of a step or plan, which its successors depend on, and whether each is a launch
/// of a Rust kernel.
type Ends = Vec<(Handle, bool)>;

struct Capture<'a> {
    source: &'a mut Source,
    stream: Handle,
    replays: &'a Replays,
    /// The graph that the stream is capturing into.
    into: Option<Handle>,
    culprits: Vec<Option<Culprit>>,
    can_panic: bool,
    loops: usize,
    seen: Seen,
}

impl Source {
    /// Captures `plan` on `stream`, which nothing else may use meanwhile. Returns `None` if a call
    /// that cannot be captured has invalidated the capture, which may leak the graph.
    pub fn new(
        gpu: &'static Gpu,
        stream: Handle,
        replays: &Replays,
        plan: &Plan<'_>,
    ) -> Result<Option<Self>> {
        let mut graph = Handle::NULL;
        // SAFETY: the result goes to a local.
        unsafe { cuda!(gpu.context, graphs.cuGraphCreate(&raw mut graph, 0)) }?;
        let (leaves, early, culprits, runs, awaits_fusion) = Default::default();
        let mut source = Self { gpu, graph, leaves, early, culprits, runs, awaits_fusion };
        let (into, culprits, can_panic, loops, seen) = Default::default();
        let mut capture = Capture {
            source: &mut source,
            stream,
            replays,
            into,
            culprits,
            can_panic,
            loops,
            seen,
        };
        let built =
            capture.body(graph, plan, Ends::new()).and_then(|ends| match capture.can_panic {
                true => capture.node(graph, &ends, |_| replays.end_replay(gpu, stream)).map(drop),
                false => Ok(()),
            });
        let built = built.and(capture.stop());
        source.culprits = capture.can_panic.then(|| capture.culprits.into());
        if source.graph == Handle::NULL { Ok(None) } else { built.map(|()| Some(source)) }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if self.graph != Handle::NULL {
            // SAFETY: the driver has not freed the graph, and nothing else has the handle.
            let _ = unsafe { cuda!(self.gpu.context, graphs.cuGraphDestroy(self.graph)) };
        }
    }
}

impl Capture<'_> {
    fn stop(&mut self) -> Result<()> {
        let Some(mut graph) = self.into.take() else { return Ok(()) };
        // SAFETY: the stream is capturing, and the result goes to a local.
        let ended = unsafe {
            cuda!(self.source.gpu.context, graphs.cuStreamEndCapture(self.stream, &raw mut graph))
        };
        // The driver frees the graph of an invalidated capture, even if it is a loop's body that
        // the outer graph still holds. Destroying either graph would free it again.
        ended.inspect_err(|_| self.source.graph = Handle::NULL)
    }

    /// Captures what `issue` puts on the stream into `graph`, behind the nodes `after`. Returns the
    /// last nodes of what was captured.
    fn node(
        &mut self,
        graph: Handle,
        after: &Ends,
        issue: impl FnOnce(Handle) -> Result<()>,
    ) -> Result<Vec<Handle>> {
        const RELAXED: u32 = 2;
        const SET: u32 = 1;
        let (context, stream) = (&self.source.gpu.context, self.stream);
        let mut after: Vec<_> = after.iter().map(|end| end.0).collect();
        let (mut status, mut ends, mut count) = (0, null(), 0);
        // SAFETY: the stream and the nodes are alive. The list of ends is the driver's until the
        // next call on the stream.
        unsafe {
            if self.into != Some(graph) {
                self.stop()?;
                cuda!(
                    context,
                    graphs.cuStreamBeginCaptureToGraph(stream, graph, null(), null(), 0, RELAXED)
                )?;
                self.into = Some(graph);
            }
            cuda!(
                context,
                graphs.cuStreamUpdateCaptureDependencies(
                    stream,
                    after.as_mut_ptr(),
                    after.len(),
                    SET
                )
            )?;
            issue(stream)?;
            cuda!(
                context,
                graphs.cuStreamGetCaptureInfo_v2(
                    stream,
                    &raw mut status,
                    null_mut(),
                    null_mut(),
                    &raw mut ends,
                    &raw mut count
                )
            )?;
            Ok(if count == 0 {
                Vec::new()
            } else {
                std::slice::from_raw_parts(ends, count).to_vec()
            })
        }
    }

    fn note(&mut self, leaf: &Leaf<'_>, node: Handle, culprit: Option<Culprit>) {
        self.source.leaves.push((leaf.key(), node));
        self.source.early.resize(self.source.leaves.len(), 0);
        self.culprits.push(culprit);
    }

    /// Captures a kernel as the next leaf, which fetches the buffers `early`.
    fn launch(
        &mut self,
        graph: Handle,
        (target, early): (Target<'_>, u32),
        after: &Ends,
    ) -> Result<Vec<Handle>> {
        let gpu = self.source.gpu;
        let call =
            call(gpu, target, self.replays, self.source.leaves.len()).fetching(target, early);
        self.source.early.push(early);
        let overlap =
            (target.function.overlaps && matches!(after[..], [(_, true)])).then_some(&OVERLAP);
        self.can_panic |= target.function.reports;
        // SAFETY: the launch is only captured here. It runs in a replay, whose command is valid.
        self.node(graph, after, |stream| unsafe { call.start((&gpu.context, stream), overlap) })
    }

    /// Captures the fused kernel of `steps`.
    fn fused(
        &mut self,
        graph: Handle,
        steps: &[Step<'_>],
        target: Target<'_>,
        after: &Ends,
    ) -> Result<Ends> {
        let (first, ends) = (self.source.leaves.len(), self.launch(graph, (target, 0), after)?);
        let node = ends.first().copied().unwrap_or(Handle::NULL);
        // Only the last kernel of a run can panic, and it does so under the number of the first leaf.
        let culprit = steps.last().and_then(Culprit::of);
        steps.iter().for_each(|step| self.note(&Leaf::Step(step), node, culprit));
        self.source.runs.push(first..first + steps.len());
        Ok(vec![(node, true)])
    }

    fn command(&mut self, graph: Handle, step: &Step<'_>, after: Ends) -> Result<Ends> {
        let (gpu, work) = (self.source.gpu, step.work);
        let (context, replays) = (&gpu.context, self.replays);
        let ends = match work {
            Work::Graph(plan) => return self.body(graph, plan, after),
            Work::Marker if after.len() <= 1 => {
                self.note(&Leaf::Step(step), Handle::NULL, None);
                return Ok(after);
            }
            // An empty kernel joins the predecessors, so that each successor needs only one edge.
            Work::Marker => self.node(graph, &after, |stream| replays.nothing(gpu, stream))?,
            Work::Launch(launch, args) => {
                let target = Target { function: gpu.function(launch.kernel)?, launch, args };
                let early = self.seen.choose(target);
                self.launch(graph, (target, early), &after)?
            }
            // SAFETY: the launch is only captured here. It runs in a replay, whose command is valid.
            Work::Foreign(code, launch, args) => self.node(graph, &after, |stream| unsafe {
                foreign::launch((gpu, stream), (code, launch), args, None)
            })?,
            _ => {
                // SAFETY: as above.
                self.node(graph, &after, |stream| unsafe { bytes::issue(context, stream, &work) })?
            }
        };
        self.note(
            &Leaf::Step(step),
            ends.first().copied().unwrap_or(Handle::NULL),
            Culprit::of(step),
        );
        Ok(ends.into_iter().map(|end| (end, matches!(work, Work::Launch(..)))).collect())
    }

    /// Captures one pass over the plan's steps, behind the nodes `before`.
    fn once(&mut self, graph: Handle, plan: &Plan<'_>, before: &Ends) -> Result<Ends> {
        let (mut ends, mut is_last) = (Vec::<Ends>::new(), vec![true; plan.steps.len()]);
        let distinct = |mut ends: Ends| {
            ends.sort_unstable();
            ends.dedup();
            ends
        };
        let (mut fuser, runs, mut unfused) = (Fuser::default(), &plan.topology.runs, 0);
        while let Some(step) = plan.steps.get(ends.len()) {
            let (first, gpu) = (ends.len(), self.source.gpu);
            let end = runs
                .get(runs.partition_point(|it| it.steps.end <= first))
                .map_or(0, |it| it.steps.end);
            // A graph is recorded to be replayed, so its patterns are compiled at first sight.
            let launches = || plan.steps[first..end].iter().filter_map(|it| it.work.launch());
            let run = (first >= unfused && first + 1 < end)
                .then(|| fuser.first_run((gpu, RULES), launches(), u32::MAX));
            unfused = run.as_ref().map_or(unfused, |it| first + it.len);
            self.source.awaits_fusion |= run.as_ref().is_some_and(|it| it.awaits_kernel);
            if let Some((launch, obstacle)) = run.as_ref().and_then(|it| it.stop) {
                explain(launch, obstacle);
            }
            let fused = run.and_then(|it| it.fused);
            let members = first..if fused.is_some() { unfused } else { first + 1 };

            let mut after = Ends::new();
            for edges in &plan.topology.after[members.clone()] {
                after.extend(if edges.is_empty() { &before[..] } else { &[] });
                for &earlier in edges {
                    is_last[earlier] = false;
                    after.extend(ends.get(earlier).into_iter().flatten());
                }
            }
            let own = match fused {
                Some(target) => {
                    self.fused(graph, &plan.steps[members.clone()], target, &distinct(after))?
                }
                None => self.command(graph, step, distinct(after))?,
            };
            ends.resize(members.end, own);
        }
        Ok(distinct(ends.into_iter().zip(is_last).filter(|it| it.1).flat_map(|it| it.0).collect()))
    }

    /// Captures a plan, as a conditional `while` node if it repeats.
    fn body(&mut self, graph: Handle, plan: &Plan<'_>, before: Ends) -> Result<Ends> {
        let Some(repeat) = plan.repeat else { return self.once(graph, plan, &before) };
        let (gpu, replays, number, mut condition) = (self.source.gpu, self.replays, self.loops, 0);
        self.loops += 1;
        // SAFETY: the graph is alive, and the result goes to a local.
        unsafe {
            cuda!(
                gpu.context,
                graphs.cuGraphConditionalHandleCreate(
                    &raw mut condition,
                    graph,
                    gpu.context.handle,
                    0,
                    0
                )
            )
        }?;
        let armed = self
            .node(graph, &before, |stream| replays.steer(gpu, stream, (condition, number), None))?;
        self.stop()?;
        let (mut params, mut node) =
            (LoopNodeParams::new(condition, gpu.context.handle), Handle::NULL);
        // SAFETY: the graph and the nodes are alive. The driver gives a list of one inner graph.
        let inner = unsafe {
            cuda!(
                gpu.context,
                graphs.cuGraphAddNode(
                    &raw mut node,
                    graph,
                    armed.as_ptr(),
                    armed.len(),
                    &raw mut params
                )
            )?;
            *params.graphs
        };
        let ends = self.once(inner, plan, &Ends::new())?;
        self.node(inner, &ends, |stream| {
            replays.steer(gpu, stream, (condition, number), Some(repeat))
        })?;
        self.note(
            &Leaf::Loop { flag: repeat.flag.addr(), limit: repeat.limit },
            Handle::NULL,
            None,
        );
        Ok(vec![(node, false)])
    }
}
