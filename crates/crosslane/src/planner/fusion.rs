//! Divides a graph's nodes into runs of kernels that a device can fuse.

use crate::command::{Action, Node};
use crate::hal::{Caps, Fusion, Run, explain, is_fusion_on};
use std::sync::Arc;

/// A run of a single node is not tiled.
pub(crate) fn runs(nodes: &[Arc<Node>], fuses: bool, caps: &Caps) -> Vec<Run> {
    let Some(tile_bytes) = caps.tile_bytes else { return Vec::new() };
    // The latest run's launches, unless it is a node that cannot be fused.
    let (mut runs, mut open) = (Vec::<Run>::new(), None::<Fusion>);
    for (index, node) in nodes.iter().enumerate() {
        let add = |mut fusion: Fusion| match &node.action {
            Action::Launch(launch) if fuses && is_fusion_on() => fusion
                .add(launch, node.payload.bytes())
                .map_err(|why| explain(launch, why))
                .ok()
                .map(|()| fusion),
            _ => None,
        };
        open = open.and_then(add);
        let start = open.as_ref().and_then(|_| runs.pop()).map_or(index, |it| it.steps.start);
        open = open.or_else(|| add(Fusion::new(caps.fuses_tasks)));
        runs.push(Run {
            steps: start..index + 1,
            tile: open.as_ref().map_or(0, |it| it.tile(tile_bytes)),
        });
    }
    runs
}
