//! What a replay of a graph runs.

use super::{Node, Usage, next_version};
use crate::hal::{Loop, Plan, Step, Topology};
use crate::storage::Device;
use parking_lot::Mutex;
use std::any::Any;
use std::sync::Arc;

/// A graph's commands in topological order. A replay with other arguments has its own body, which
/// shares the layout.
#[derive(Clone)]
pub(crate) struct Body {
    /// The commands as a plan, if `layout.device` is set. The plan borrows from `nodes`, so its
    /// `'static` lifetime must not leave this type.
    plan: Option<Plan<'static>>,
    nodes: Arc<[Arc<Node>]>,
    repeat: Option<Repeat>,
    pub layout: Arc<Layout>,
}

/// Repeats a body while the flag is zero, for at most `limit` runs in all.
#[derive(Clone)]
pub(crate) struct Repeat {
    pub flag: Usage,
    pub limit: u64,
}

/// The facts about a graph that are computed once, and shared by all its bodies.
pub(crate) struct Layout {
    pub topology: Arc<Topology>,
    /// The device that can run all of the graph without the host, if one can.
    pub device: Option<Device>,
    /// The number of commands in the graph and its subgraphs.
    pub weight: usize,
    /// The depth of nesting: 1 for a graph that has no subgraphs.
    pub depth: usize,
    /// Whether some command may wait for the program.
    pub is_open_ended: bool,
    /// Some command may block on something that the runtime does not know of.
    pub is_opaque: bool,
    /// Idle queues that the engine reuses when the host replays the graph. The type is erased
    /// because it belongs to a higher layer.
    pub spare_queues: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl Body {
    pub fn new(nodes: Vec<Arc<Node>>, layout: Arc<Layout>) -> Self {
        let step = |node: &Arc<Node>| {
            let work = node.action.work(node.payload.bytes()).expect("a native node has work");
            let step = Step { work, site: node.site, version: node.version };
            // SAFETY: only the lifetime changes. The step points into a node, which is on the heap
            // and never changes. Every body that has the step also has the node, and `plan` lends
            // the step for no longer than that body lives.
            unsafe { std::mem::transmute::<Step<'_>, Step<'static>>(step) }
        };
        let plan = layout.device.as_ref().map(|_| Plan {
            steps: nodes.iter().map(step).collect(),
            version: next_version(),
            repeat: None,
            topology: layout.topology.clone(),
        });
        Self { plan, nodes: nodes.into(), repeat: None, layout }
    }

    pub fn with_repeat(mut self, repeat: Option<Repeat>) -> Self {
        if let Some(plan) = &mut self.plan {
            let terms = |it: &Repeat| Loop { flag: it.flag.address().cast(), limit: it.limit };
            plan.repeat = repeat.as_ref().map(terms);
        }
        Self { repeat, ..self }
    }

    /// The plan for `layout.device` to run, if there is such a device.
    #[inline]
    pub fn plan(&self) -> Option<&Plan<'_>> {
        self.plan.as_ref()
    }

    pub fn nodes(&self) -> &[Arc<Node>] {
        &self.nodes
    }

    pub fn repeat(&self) -> Option<&Repeat> {
        self.repeat.as_ref()
    }
}
