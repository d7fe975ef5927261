//! What a replay runs.

use super::node::{Node, Usage, next_version};
use crate::backend::cpu::Schedule;
use crate::device::Kind;
use crate::lane::Action;
use crate::launch::kernel::Form;
use crate::{Device, Queue};
use parking_lot::Mutex;
use std::sync::Arc;

/// Commands in an order that respects their edges. A replay with other arguments has its own
/// body, with the same layout.
#[derive(Clone)]
pub(crate) struct Body {
    pub nodes: Arc<[Arc<Node>]>,
    /// Changes with the nodes.
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    pub version: u64,
    pub layout: Arc<Layout>,
    pub repeat: Option<Repeat>,
}

/// Run again while the flag is zero, up to `limit` times in all.
#[derive(Clone)]
pub(crate) struct Repeat {
    pub(super) flag: Usage,
    pub limit: u64,
}

impl Repeat {
    pub fn flag(&self) -> *const u32 {
        self.flag.address().cast()
    }
}

/// What is worked out once for a graph.
pub(crate) struct Layout {
    /// For each node, the earlier ones that it follows.
    pub after: Vec<Vec<usize>>,
    /// The device that can run all of it without the host, if one can.
    pub device: Option<Device>,
    /// The commands in it and its subgraphs, and how deep those go.
    pub(super) weight: usize,
    pub(super) depth: usize,
    pub is_open_ended: bool,
    /// It has a group kernel, which on a CPU needs a worker's stack.
    pub has_groups: bool,
    pub schedule: Schedule,
    #[cfg(feature = "cuda")]
    pub cuda: crate::backend::cuda::Execs,
    /// For when the host submits its commands: the queues that no replay is using.
    pub(super) queues: Mutex<Vec<Queue>>,
}

impl Body {
    pub(super) fn new(nodes: Vec<Arc<Node>>, after: Vec<Vec<usize>>, fuses: bool) -> Self {
        let is_native =
            |device: &&Device| nodes.iter().all(|it| it.device == **device && it.is_native());
        let device = nodes.first().map(|it| &it.device).filter(is_native).cloned();
        let schedule = match &device {
            Some(device) if device.info().kind == Kind::Cpu => {
                Schedule::new(&nodes, &after, &super::fusion::runs(&nodes, fuses))
            }
            _ => Schedule::default(),
        };
        let has_groups = |node: &Arc<Node>| match &node.action {
            Action::Launch(launch) => matches!(launch.kernel.form, Form::Groups { .. }),
            Action::Replay(body) => body.layout.has_groups,
            _ => false,
        };
        let layout = Layout {
            after,
            device,
            weight: nodes.iter().map(|node| node.weight()).sum(),
            depth: nodes.iter().filter_map(|it| Some(it.body()?.layout.depth)).max().unwrap_or(0),
            is_open_ended: nodes.iter().any(|node| node.action.is_open_ended()),
            has_groups: nodes.iter().any(has_groups),
            schedule,
            #[cfg(feature = "cuda")]
            cuda: Default::default(),
            queues: Mutex::default(),
        };
        Self {
            nodes: nodes.into(),
            version: next_version(),
            layout: Arc::new(layout),
            repeat: None,
        }
    }

    /// Counts it as a graph of its own, and not a part of one, towards the limit on nesting.
    pub(super) fn deepen(mut self) -> Self {
        Arc::get_mut(&mut self.layout).expect("the layout is new").depth += 1;
        self
    }
}
