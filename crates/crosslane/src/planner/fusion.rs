//! Finds the element kernels that a device can run tile by tile, with the same results.
//!
//! Consecutive kernels over one range can be fused if, wherever one writes what another uses, both
//! take that range element by element. Then item `i` of a later kernel needs only item `i` of the
//! earlier ones.

use crate::command::{Action, Node, Usage};
use crate::hal::{Launch, Run};
use crate::program::Form;
use std::sync::Arc;

/// A run ends once it has this many distinct uses, which bounds the comparisons for each kernel.
const MAX_USES: usize = 64;

fn fusible(node: &Node) -> Option<&Launch> {
    let Action::Launch(launch) = &node.action else { return None };
    let kernel = launch.kernel;
    let is_plain = matches!(kernel.form, Form::Elements { .. }) && !kernel.is_unsafe;
    (is_plain && kernel.is_self_contained()).then_some(launch)
}

/// Divides the nodes into runs of fusible kernels. A run of a single node is not tiled.
pub(crate) fn runs(nodes: &[Arc<Node>], fuses: bool, tile_bytes: usize) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    // The uses of the latest run, each with whether it is element by element; and that run's
    // extent.
    let (mut seen, mut extent) = (Vec::<(&Usage, bool)>::new(), None);
    for (index, node) in nodes.iter().enumerate() {
        let launch = fusible(node).filter(|_| fuses);
        let uses = node.uses.iter().enumerate();
        let uses = uses.map(|(i, usage)| (usage, launch.is_some_and(|it| it.is_per_item(i))));
        let agrees = |(a, a_each): (&Usage, bool), &(b, b_each): &(&Usage, bool)| {
            !a.overlaps(b) || !a.writes() && !b.writes() || a_each && b_each && a.range == b.range
        };
        let joins = launch.is_some_and(|launch| Some(launch.extent) == extent)
            && seen.len() < MAX_USES
            && uses.clone().all(|mine| seen.iter().all(|theirs| agrees(mine, theirs)));
        if !joins {
            seen.clear();
            runs.push(Run { steps: index..index, tile: 0 });
        }
        extent = launch.map(|launch| launch.extent);
        for (usage, is_each) in uses.filter(|_| launch.is_some()) {
            let is_same = |it: &&mut (&Usage, bool)| {
                it.0.overlaps(usage) && it.0.range == usage.range && it.1 == is_each
            };
            match seen.iter_mut().find(is_same) {
                Some(known) if usage.writes() => known.0 = usage,
                Some(_) => {}
                None => seen.push((usage, is_each)),
            }
        }
        let (items, run) = (extent.map_or(1, |it| it.iter().product()), runs.len() - 1);
        let bytes: usize = seen.iter().filter(|it| it.1).map(|it| it.0.range.len() / items).sum();
        runs[run].steps.end = index + 1;
        runs[run].tile = (tile_bytes / bytes.max(4)).next_multiple_of(64).max(64);
    }
    runs
}
