//! A recorded command.

use super::{Action, Payload};
use crate::base::Site;
use crate::primitive::RecordedLinks;
use crate::storage::{Access, Device, Region, Storage, Use};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// An access that keeps its buffer alive.
#[derive(Clone)]
pub(crate) struct Usage {
    pub storage: Arc<Storage>,
    pub range: Range<usize>,
    pub how: Use,
}

impl Usage {
    pub fn new((region, how): &Access<'_>) -> Self {
        Self { storage: region.storage.share(), range: region.range(), how: *how }
    }

    #[inline]
    pub fn access(&self) -> Access<'_> {
        (
            Region { storage: &self.storage, start: self.range.start, bytes: self.range.len() },
            self.how,
        )
    }

    pub fn address(&self) -> *mut u8 {
        self.access().0.address()
    }

    pub fn writes(&self) -> bool {
        self.how != Use::Read
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (a, b) = (&self.range, &other.range);
        Arc::ptr_eq(&self.storage, &other.storage) && a.start.max(b.start) < a.end.min(b.end)
    }
}

/// One command of a graph. A node never changes once it is shared.
pub(crate) struct Node {
    pub device: Device,
    /// The action, which is never an `Action::Task`, because a task can run only once.
    pub action: Action,
    pub payload: Payload,
    /// The command's uses of buffers, in the order of the action's addresses.
    pub(crate) uses: Vec<Usage>,
    pub(crate) links: Option<RecordedLinks>,
    pub name: Arc<str>,
    pub site: Site,
    /// Identifies the node within the process. A copy with other arguments gets a new version.
    pub version: u64,
    /// The command fills a new buffer, and need not follow the commands before it.
    pub is_initial: bool,
}

// SAFETY: the parts that are not `Sync` are `Action::Task`, which a node never holds, and raw
// addresses, which a node never dereferences.
unsafe impl Sync for Node {}

/// Returns a number that no other node or plan in the process has.
pub(crate) fn next_version() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    // Relaxed: the counter orders nothing.
    NEXT.fetch_add(1, Relaxed)
}

impl Node {
    /// A node that uses no buffers or primitives of its own, and that the runtime adds to a graph.
    pub fn internal(name: &str, action: Action, like: &Self) -> Self {
        Self {
            device: like.device.clone(),
            action,
            payload: Payload::new(&[]),
            uses: Vec::new(),
            links: None,
            name: name.into(),
            site: like.site,
            is_initial: false,
            version: next_version(),
        }
    }

    /// Whether the node can be a step of a plan, which its device runs without the host.
    pub(crate) fn is_native(&self) -> bool {
        match &self.action {
            Action::Marker
            | Action::Copy(_)
            | Action::Fill { .. }
            | Action::Foreign(_)
            | Action::Native(_) => true,
            Action::Launch(launch) => {
                !launch.waits && (self.device.caps().plans_can_print || !launch.kernel.prints())
            }
            Action::Replay(body) => body.layout.device.as_ref() == Some(&self.device),
            _ => false,
        }
    }

    /// The number of commands that the node counts as: itself, and those of its subgraph.
    pub(crate) fn weight(&self) -> usize {
        1 + self.body().map_or(0, |body| body.layout.weight)
    }

    pub(crate) fn body(&self) -> Option<&Arc<super::Body>> {
        if let Action::Replay(body) = &self.action { Some(body) } else { None }
    }

    pub(crate) fn copy(&self) -> Self {
        Self {
            device: self.device.clone(),
            action: self.action.again().expect("a recorded action can be repeated"),
            payload: self.payload.clone(),
            uses: self.uses.clone(),
            links: self.links.clone(),
            name: self.name.clone(),
            site: self.site,
            is_initial: self.is_initial,
            version: next_version(),
        }
    }
}
