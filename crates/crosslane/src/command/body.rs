//! What a replay of a graph runs.

use super::{Node, Usage, next_version};
use crate::hal::{Loop, Plan, Step, Topology};
use crate::storage::Device;
use parking_lot::Mutex;
use std::any::Any;
use std::sync::Arc;

/// Commands in an order that respects their edges. A replay with other arguments has its own
/// body, with the same layout.
#[derive(Clone)]
pub(crate) struct Body {
    /// Set if `layout.device` is. It borrows from `nodes`.
    plan: Option<Plan<'static>>,
    nodes: Arc<[Arc<Node>]>,
    repeat: Option<Repeat>,
    pub layout: Arc<Layout>,
}

/// Run again while the flag is zero, up to `limit` times in all.
#[derive(Clone)]
pub(crate) struct Repeat {
    pub flag: Usage,
    pub limit: u64,
}

/// What is worked out once for a graph.
pub(crate) struct Layout {
    pub topology: Arc<Topology>,
    /// The device that can run all of the graph without the host, if one can.
    pub device: Option<Device>,
    /// The number of commands in the graph and its subgraphs.
    pub weight: usize,
    /// How deep its subgraphs are nested.
    pub depth: usize,
    /// Some command may wait for the program.
    pub is_open_ended: bool,
    /// The engine's queues for replays by the host, while no replay is using them.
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

    /// What `layout.device` is given to run.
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
