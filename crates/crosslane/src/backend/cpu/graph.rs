//! A graph's schedule on a CPU, and its replay.

use super::stream::CpuStream;
use crate::Panic;
use crate::backend::{Culprit, Work};
use crate::graph::{Body, Node};
use crate::lane::Action;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

type Failure = (Box<Panic>, Box<Culprit>);

/// Neighbouring nodes that run as one: if there are several, in tiles of so many items.
pub(crate) struct Run {
    pub nodes: Range<usize>,
    pub tile: usize,
}

/// Stages that run one after another. Those with several nodes remember their cost.
#[derive(Default)]
pub(crate) struct Schedule(Vec<Stage>);

enum Stage {
    One(usize),
    Fused(Range<usize>, usize, AtomicU64),
    /// Independent launches of one item or group each, which only so can use several threads.
    Abreast(Vec<usize>, AtomicU64),
}

impl Schedule {
    pub fn new(nodes: &[Arc<Node>], after: &[Vec<usize>], runs: &[Run]) -> Self {
        // A run's level is above those of all that it follows, so one level's are independent.
        let (mut levels, mut by_level) = (vec![0; nodes.len()], Vec::<Vec<&Run>>::new());
        for run in runs {
            let outside =
                after[run.nodes.clone()].iter().flatten().filter(|it| **it < run.nodes.start);
            let level = outside.map(|&earlier| levels[earlier] + 1).max().unwrap_or(0);
            levels[run.nodes.clone()].fill(level);
            by_level.resize_with(by_level.len().max(level + 1), Vec::new);
            by_level[level].push(run);
        }
        let is_single = |run: &&Run| {
            let action = &nodes[run.nodes.start].action;
            run.nodes.len() == 1 && matches!(action, Action::Launch(it) if it.extent == [1; 3])
        };
        let mut stages = Vec::new();
        for level in by_level {
            let (singles, others): (Vec<_>, Vec<_>) = level.into_iter().partition(is_single);
            stages.extend(match &singles[..] {
                [] => None,
                [only] => Some(Stage::One(only.nodes.start)),
                all => Some(Stage::Abreast(
                    all.iter().map(|it| it.nodes.start).collect(),
                    u64::MAX.into(),
                )),
            });
            stages.extend(others.into_iter().map(|run| match run.nodes.len() {
                1 => Stage::One(run.nodes.start),
                _ => Stage::Fused(run.nodes.clone(), run.tile, u64::MAX.into()),
            }));
        }
        Self(stages)
    }
}

impl CpuStream {
    /// Stops at the first panic.
    ///
    /// # Safety
    /// As for `Stream::run`.
    pub(super) unsafe fn replay(&self, body: &Body) -> Option<Failure> {
        for _ in 0..body.repeat.as_ref().map_or(1, |repeat| repeat.limit) {
            // SAFETY: passed on from the caller. The stages respect the edges, and the graph has
            // the use of its flag.
            unsafe {
                let failure =
                    body.layout.schedule.0.iter().find_map(|it| self.stage(it, &body.nodes));
                if failure.is_some() || body.repeat.as_ref().is_some_and(|it| it.flag().read() != 0)
                {
                    return failure;
                }
            }
        }
        None
    }

    /// # Safety
    /// As for `Stream::run`, for the stage's nodes.
    #[inline]
    unsafe fn stage(&self, stage: &Stage, nodes: &[Arc<Node>]) -> Option<Failure> {
        // All of a launch's items, or those in `range`, on this thread.
        let part = |node: &Node, range: Range<usize>| {
            let Action::Launch(launch) = &node.action else { return None };
            // SAFETY: passed on from the caller. Each item is in one range, and `fusion` has shown
            // that an item needs only the same item of the kernels before.
            let panic = unsafe { self.chunk(launch, node.payload.bytes(), range, None) }?;
            Some((panic, Culprit::of(node)?.into()))
        };
        match stage {
            Stage::One(index) => match nodes[*index].work()? {
                Work::Launch(launch, _) if launch.extent == [1; 3] => part(&nodes[*index], 0..1),
                // SAFETY: passed on from the caller.
                Work::Graph(body) => unsafe { self.replay(body) },
                work => {
                    // SAFETY: passed on from the caller.
                    let panic = unsafe { self.perform(&work) }?;
                    Some((panic, Culprit::of(&nodes[*index])?.into()))
                }
            },
            Stage::Fused(run, tile, cost) => {
                let (run, len) =
                    (&nodes[run.clone()], Culprit::of(&nodes[run.start])?.extent.iter().product());
                self.spread(len, cost, |range| {
                    let mut tiles = range
                        .clone()
                        .step_by(*tile)
                        .map(|start| start..range.end.min(start + tile));
                    tiles.find_map(|tile| run.iter().find_map(|node| part(node, tile.clone())))
                })
            }
            Stage::Abreast(indices, cost) => self.spread(indices.len(), cost, |range| {
                indices[range].iter().find_map(|&index| part(&nodes[index], 0..1))
            }),
        }
    }
}
