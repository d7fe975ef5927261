//! Divides a graph's nodes into runs of kernels that a device can fuse.

use crate::command::{Action, Node};
use crate::hal::{Caps, Fusion, Run, explain, is_fusion_on};
use std::sync::Arc;

/// Moves the fills of new buffers to the front, where they divide no run. `after` has each node's earlier
/// predecessors. What followed such a fill still does, and also follows what the fill followed.
pub(crate) fn hoist_fills(
    nodes: Vec<Arc<Node>>,
    mut after: Vec<Vec<usize>>,
) -> (Vec<Arc<Node>>, Vec<Vec<usize>>) {
    // For each such fill, the other commands that it followed, also through other such fills.
    let mut passed_on = vec![Vec::new(); nodes.len()];
    for (index, edges) in after.iter_mut().enumerate() {
        let inherited: Vec<usize> = edges.iter().flat_map(|it| &passed_on[*it]).copied().collect();
        edges.extend(inherited);
        edges.sort_unstable();
        edges.dedup();
        if nodes[index].is_initial {
            passed_on[index] = edges.extract_if(.., |it| !nodes[*it].is_initial).collect();
        }
    }
    let mut order = Vec::from_iter(0..nodes.len());
    order.sort_by_key(|it| !nodes[*it].is_initial);
    let mut places = vec![0; nodes.len()];
    order.iter().enumerate().for_each(|(place, index)| places[*index] = place);
    let moved =
        |index: usize| (nodes[index].clone(), after[index].iter().map(|it| places[*it]).collect());
    order.into_iter().map(moved).unzip()
}

/// A run of a single node is not tiled.
pub(crate) fn runs(nodes: &[Arc<Node>], fuses: bool, caps: &Caps) -> Vec<Run> {
    let Some(tile_bytes) = caps.tile_bytes else { return Vec::new() };
    // The latest run's launches, unless it is a node that cannot be fused.
    let (mut runs, mut open) = (Vec::<Run>::new(), None::<Fusion>);
    for (index, node) in nodes.iter().enumerate() {
        let add = |mut fusion: Fusion| match &node.action {
            Action::Launch(launch) if fuses && is_fusion_on() => {
                let args = node.payload.bytes();
                let added = fusion.add(launch, args).or_else(|why| {
                    let share = fusion.share_for(launch, args).unwrap_or(Err(why));
                    share.map(|_| fusion.end_behind_barrier())
                });
                added.map_err(|why| explain(launch, why)).ok().map(|()| fusion)
            }
            _ => None,
        };
        open = open.and_then(add);
        let start = open.as_ref().and_then(|_| runs.pop()).map_or(index, |it| it.steps.start);
        open = open.or_else(|| add(Fusion::new(caps.fusion)));
        runs.push(Run {
            steps: start..index + 1,
            tile: open.as_ref().map_or(0, |it| it.tile(tile_bytes)),
        });
    }
    runs
}
