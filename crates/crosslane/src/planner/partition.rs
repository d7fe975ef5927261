//! Turns recorded commands into a body: sorts them, drops implied edges, and groups the commands
//! that one device can run without the host into *parts*, each of which becomes a plan.

use super::fusion;
use crate::base::{Result, bail};
use crate::command::{Action, Body, Layout, Node};
use crate::hal::Topology;
use crate::storage::Device;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::sync::Arc;

/// Each node, with the indices of the nodes that it follows.
type Nodes = [(Arc<Node>, Vec<usize>)];

/// Builds a graph's body, or fails if the edges have a cycle. Also removes from `nodes` some edges
/// that others imply.
pub(crate) fn build(nodes: &mut Nodes, fuses: bool) -> Result<Body> {
    let order = sort(nodes)?;
    thin(nodes, &order);
    let mut parts = gather(nodes, &order);
    if let Some(only) = (parts.len() == 1).then(|| parts.remove(0)) {
        return Ok(body(only.nodes, only.inner, fuses, 1));
    }
    let wrap = |part: Part| {
        let first = part.nodes[0].clone();
        if part.nodes.len() == 1 {
            return (first, part.after);
        }
        let action = Action::Replay(Arc::new(body(part.nodes, part.inner, fuses, 0)));
        (Arc::new(Node::internal("part of a graph", action, &first)), part.after)
    };
    let (nodes, after) = parts.into_iter().map(wrap).unzip();
    Ok(body(nodes, after, fuses, 1))
}

/// `levels` is what the body adds to the depth of nesting: 1 for a graph, and 0 for a part of one.
fn body(nodes: Vec<Arc<Node>>, after: Vec<Vec<usize>>, fuses: bool, levels: usize) -> Body {
    let is_native =
        |device: &&Device| nodes.iter().all(|it| it.device == **device && it.is_native());
    let device = nodes.first().map(|it| &it.device).filter(is_native).cloned();
    let (nodes, after) =
        if fuses && device.is_some() { fusion::hoist_fills(nodes, after) } else { (nodes, after) };
    let runs = device.as_ref().map(|it| fusion::runs(&nodes, fuses, it.caps())).unwrap_or_default();
    let inner_depth = nodes.iter().filter_map(|it| Some(it.body()?.layout.depth)).max();
    let layout = Layout {
        topology: Arc::new(Topology::new(after, runs)),
        device,
        weight: nodes.iter().map(|node| node.weight()).sum(),
        depth: inner_depth.unwrap_or(0) + levels,
        is_open_ended: nodes.iter().any(|node| node.action.is_open_ended()),
        is_opaque: nodes.iter().any(|it| {
            let launch = it.action.launched();
            it.action.calls_out()
                || it.action.is_open_ended()
                || launch.is_some_and(|it| it.0.is_opaque())
        }),
        spare_queues: Default::default(),
    };
    Body::new(nodes, Arc::new(layout))
}

/// Sorts the nodes topologically (Kahn's algorithm), and otherwise keeps the order of recording.
fn sort(nodes: &Nodes) -> Result<Vec<usize>> {
    let (mut followers, mut waiting) = (vec![Vec::new(); nodes.len()], Vec::new());
    for (index, (_, after)) in nodes.iter().enumerate() {
        after.iter().for_each(|&earlier| followers[earlier].push(index));
        waiting.push(after.len());
    }
    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&it| waiting[it] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(Reverse(index)) = ready.pop() {
        order.push(index);
        for &follower in &followers[index] {
            waiting[follower] -= 1;
            ready.extend((waiting[follower] == 0).then_some(Reverse(follower)));
        }
    }
    let Some(stuck) = waiting.iter().position(|count| *count > 0) else { return Ok(order) };
    // Each unsorted command follows another unsorted one, so walking back from any of them reaches
    // a cycle.
    let back = |index: &usize| nodes[*index].1.iter().copied().find(|it| waiting[*it] > 0);
    let mut visited = HashSet::new();
    let start = std::iter::successors(Some(stuck), back).find(|it| !visited.insert(*it));
    let rest = std::iter::successors(start, back).skip(1).take_while(|it| Some(*it) != start);
    let describe = |index: usize| {
        let Node { name, site, .. } = &*nodes[index].0;
        format!("`{name}` ({}:{})", site.file(), site.line())
    };
    let names: Vec<_> = start.into_iter().chain(rest.take(7)).map(describe).collect();
    bail!(Usage, "the graph has a cycle: {} and so round again", names.join(" follows "));
}

/// Removes implied edges. The graph is covered with chains, and each node keeps only its edge to
/// the latest node of each chain, which implies its other edges to that chain.
fn thin(nodes: &mut Nodes, order: &[usize]) {
    // For each node, its chain and its place in the order; for each chain, its last node.
    let (mut places, mut tails) = (vec![(0, 0); nodes.len()], Vec::new());
    for (place, &index) in order.iter().enumerate() {
        let after = &mut nodes[index].1;
        after.sort_unstable_by_key(|&it| (places[it].0, Reverse(places[it].1)));
        after.dedup_by_key(|it| places[*it].0);
        let ends = after
            .iter()
            .map(|&it| (places[it], it))
            .filter(|((chain, _), it)| tails[*chain] == *it);
        let chain = ends.max_by_key(|((_, place), _)| *place).map_or(tails.len(), |it| it.0.0);
        tails.resize(tails.len().max(chain + 1), index);
        (tails[chain], places[index]) = (index, (chain, place));
    }
}

/// Commands that one device can run without the host, or a single command of any kind.
#[derive(Default)]
struct Part {
    nodes: Vec<Arc<Node>>,
    /// For each node of the part, the nodes of the same part that it follows.
    inner: Vec<Vec<usize>>,
    /// The other parts that this part follows, in ascending order.
    after: Vec<usize>,
}

/// Groups the nodes into parts. A command joins a part only if that adds nothing to what the part
/// waits for.
fn gather(nodes: &Nodes, order: &[usize]) -> Vec<Part> {
    let (mut parts, mut roots) = (Vec::<Part>::new(), Vec::new());
    // For each node, its part and its number there.
    let mut homes = vec![(0, 0); nodes.len()];
    for &index in order {
        let (node, edges) = &nodes[index];
        let mut after: Vec<usize> = edges.iter().map(|&earlier| homes[earlier].0).collect();
        after.sort_unstable();
        after.dedup();
        let takes = |&number: &usize| {
            let (part, first) = (&parts[number], &parts[number].nodes[0]);
            let has_waited =
                |other: &usize| *other == number || part.after.binary_search(other).is_ok();
            first.device == node.device && first.is_native() && after.iter().all(has_waited)
        };
        let candidates = if after.is_empty() { &roots[..] } else { &after[after.len() - 1..] };
        let number = candidates.iter().copied().find(takes).filter(|_| node.is_native());
        let number = number.unwrap_or_else(|| {
            roots.extend((after.is_empty() && node.is_native()).then_some(parts.len()));
            parts.push(Part { after, ..Part::default() });
            parts.len() - 1
        });
        let (part, mine) = (&mut parts[number], edges.iter().map(|&earlier| homes[earlier]));
        part.inner.push(mine.filter(|home| home.0 == number).map(|home| home.1).collect());
        part.nodes.push(node.clone());
        homes[index] = (number, part.nodes.len() - 1);
    }
    parts
}
