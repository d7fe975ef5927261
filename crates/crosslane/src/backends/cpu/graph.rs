//! A graph's schedule on a CPU, and its replay.

use super::stream::CpuStream;
use super::tiling::Tiling;
use crate::base::Panic;
use crate::base::counts::FUSED_RUNS;
use crate::hal::{Culprit, Plan, Run, Step, Topology, Work};
use std::ops::Range;
use std::sync::atomic::AtomicU64;

type Failure = (Box<Panic>, Box<Culprit>);

/// Stages that run one after another. Those with several steps remember their cost.
struct Schedule(Vec<Stage>);

enum Stage {
    One(usize),
    Fused(Range<usize>, Tiling, AtomicU64),
    /// Independent launches of one item or group each, which only so can use several threads.
    Abreast(Vec<usize>, AtomicU64),
}

impl Schedule {
    fn new(Plan { steps, topology, .. }: &Plan<'_>) -> Self {
        let Topology { after, runs, .. } = &**topology;
        // A run's level is above those of all that it follows, so one level's are independent.
        let (mut levels, mut by_level) = (vec![0; steps.len()], Vec::<Vec<&Run>>::new());
        for run in runs {
            let outside =
                after[run.steps.clone()].iter().flatten().filter(|it| **it < run.steps.start);
            let level = outside.map(|&earlier| levels[earlier] + 1).max().unwrap_or(0);
            levels[run.steps.clone()].fill(level);
            by_level.resize_with(by_level.len().max(level + 1), Vec::new);
            by_level[level].push(run);
        }
        let is_single = |run: &&Run| {
            let work = steps[run.steps.start].work;
            run.steps.len() == 1 && matches!(work, Work::Launch(it, _) if it.extent == [1; 3])
        };
        let mut stages = Vec::new();
        for level in by_level {
            let (singles, others): (Vec<_>, Vec<_>) = level.into_iter().partition(is_single);
            stages.extend(match &singles[..] {
                [] => None,
                [only] => Some(Stage::One(only.steps.start)),
                all => Some(Stage::Abreast(
                    all.iter().map(|it| it.steps.start).collect(),
                    u64::MAX.into(),
                )),
            });
            stages.extend(others.into_iter().map(|run| match run.steps.len() {
                1 => Stage::One(run.steps.start),
                _ => {
                    FUSED_RUNS.add_one();
                    let [first, last] = [run.steps.start, run.steps.end - 1]
                        .map(|it| steps[it].work.launch().expect("only launches are fused").0);
                    Stage::Fused(
                        run.steps.clone(),
                        Tiling::new(first, last, run.tile),
                        u64::MAX.into(),
                    )
                }
            }));
        }
        Self(stages)
    }
}

impl CpuStream {
    /// Stops at the first panic.
    ///
    /// # Safety
    /// As for `Stream::submit`.
    pub(super) unsafe fn replay(&self, plan: &Plan<'_>) -> Option<Failure> {
        let Schedule(stages) = plan.topology.executable(|| Schedule::new(plan));
        for _ in 0..plan.repeat.map_or(1, |repeat| repeat.limit) {
            // SAFETY: passed on from the caller. The stages respect the edges, and the graph has
            // the use of its flag.
            unsafe {
                let failure = stages.iter().find_map(|it| self.stage(it, &plan.steps));
                if failure.is_some() || plan.repeat.is_some_and(|it| it.flag.read() != 0) {
                    return failure;
                }
            }
        }
        None
    }

    /// # Safety
    /// As for `Stream::submit`, for the stage's steps.
    #[inline]
    unsafe fn stage(&self, stage: &Stage, steps: &[Step<'_>]) -> Option<Failure> {
        // All of a launch's items, or those in `range`, on this thread.
        let part = |step: &Step<'_>, range: Range<usize>| {
            let (launch, args) = step.work.launch()?;
            // SAFETY: passed on from the caller. Each item or group is in one tile, and the plan says
            // that it needs only that tile of the kernels before.
            let panic = unsafe { self.chunk(launch, args, range, None) }?;
            Some((panic, Culprit::of(step)?.into()))
        };
        match stage {
            Stage::One(index) => match steps[*index].work {
                Work::Launch(launch, _) if launch.extent == [1; 3] => part(&steps[*index], 0..1),
                // SAFETY: passed on from the caller.
                Work::Graph(plan) => unsafe { self.replay(plan) },
                work => {
                    // SAFETY: passed on from the caller.
                    let panic = unsafe { self.perform(&work) }?;
                    Some((panic, Culprit::of(&steps[*index])?.into()))
                }
            },
            Stage::Fused(run, tiling, cost) => self.spread(tiling.steps, cost, |range| {
                tiling.tiles(range).find_map(|tile| {
                    steps[run.clone()]
                        .iter()
                        .find_map(|it| part(it, tiling.part(it.work.launch()?.0, &tile)))
                })
            }),
            Stage::Abreast(indices, cost) => self.spread(indices.len(), cost, |range| {
                indices[range].iter().find_map(|&index| part(&steps[index], 0..1))
            }),
        }
    }
}
