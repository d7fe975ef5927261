//! Gives a replay other buffers or scalars, by copying the affected nodes of the graph's body.

use crate::base::{Result, bail};
use crate::command::{Action, Body, Node, Repeat, Usage};
use crate::storage::{Region, Storage};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The replacement of one recorded buffer by another.
pub(crate) struct Binding {
    pub recorded: Arc<Storage>,
    other: Arc<Storage>,
    /// Where in `other` the start of `recorded` falls.
    offset: usize,
}

impl Binding {
    pub fn new(
        written: &HashMap<usize, bool>,
        recorded: Region<'_>,
        other: Region<'_>,
        may_write: bool,
    ) -> Result<Self> {
        let (old, new) = (recorded.storage, other.storage);
        let is_written = written.get(&std::ptr::from_ref(old).addr());
        if is_written.is_none() && recorded.bytes > 0 {
            bail!(Usage, "cannot bind a buffer that the graph does not use");
        } else if !may_write && is_written == Some(&true) {
            bail!(Usage, "the graph writes this buffer, so its replacement needs `bind_mut`");
        } else if recorded.bytes != other.bytes {
            bail!(Length, "cannot bind {} bytes in place of {}", other.bytes, recorded.bytes);
        } else if (&old.device, old.kind()) != (&new.device, new.kind()) {
            let describe =
                |it: &Storage| format!("`Memory::{:?}` on {}", it.kind(), it.device.name());
            bail!(Mismatch, "cannot bind {} in place of {}", describe(new), describe(old));
        }
        // Relaxed: see `Slice::cast`.
        let alignment = old.cast_alignment.load(Relaxed);
        if !other.address().addr().is_multiple_of(alignment) {
            bail!(
                Length,
                "the recorded buffer has been cast, so its replacement must start at a multiple of {alignment} bytes"
            );
        }
        // A graph that records this replay can be bound in its turn.
        new.cast_alignment.fetch_max(alignment, Relaxed);
        Ok(Self { recorded: old.share(), other: new.share(), offset: other.start })
    }
}

/// A new value for a scalar, and the scalar's offset in its launch's arguments.
pub(crate) struct Setting {
    pub offset: usize,
    pub bytes: Vec<std::mem::MaybeUninit<u8>>,
}

/// Everything that one replay changes in its graph.
#[derive(Default)]
pub(crate) struct Changes {
    /// The replaced buffers, by the address of the recorded storage.
    pub bindings: BTreeMap<usize, Binding>,
    /// The new scalars, by the version of their node.
    pub settings:
        HashMap<u64, Vec<Setting>, std::hash::BuildHasherDefault<std::hash::DefaultHasher>>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.bindings.is_empty() && self.settings.is_empty()
    }

    fn moved(&self, usage: &Usage) -> Option<Usage> {
        let Binding { other, offset, .. } =
            self.bindings.get(&Arc::as_ptr(&usage.storage).addr())?;
        let range = usage.range.start + offset..usage.range.end + offset;
        Some(Usage { storage: other.clone(), range, how: usage.how })
    }

    /// The replay's uses of buffers, or `None` if they are the recorded ones. Refuses to bind one
    /// buffer in place of two if either is written: a kernel could get a `&mut` that aliases
    /// another reference, and the recorded edges would miss the new conflict.
    pub fn uses(&self, recorded: &[Usage]) -> Result<Option<Vec<Usage>>> {
        if self.bindings.is_empty() {
            return Ok(None);
        }
        let uses: Vec<_> =
            recorded.iter().map(|it| self.moved(it).unwrap_or_else(|| it.clone())).collect();
        let mut others: Vec<_> = self.bindings.values().map(|it| Arc::as_ptr(&it.other)).collect();
        others.sort_unstable();
        let is_target = |usage: &&Usage| others.binary_search(&Arc::as_ptr(&usage.storage)).is_ok();
        let mut targets: Vec<_> = uses.iter().filter(is_target).collect();
        targets.sort_unstable_by_key(|it| (Arc::as_ptr(&it.storage), it.range.start));
        for (index, usage) in targets.iter().enumerate() {
            let mut rivals = targets[index + 1..].iter().take_while(|it| it.overlaps(usage));
            if rivals.any(|it| it.writes() || usage.writes()) {
                bail!(
                    Usage,
                    "cannot bind one buffer in place of two, of which the graph writes one"
                );
            }
        }
        Ok(Some(uses))
    }

    /// A copy of `body` with the changes applied, or `None` if no change affects it.
    pub fn body(&self, body: &Body) -> Result<Option<Body>> {
        let mut nodes = None;
        for (index, node) in body.nodes().iter().enumerate().filter(|_| !self.is_empty()) {
            if let Some(changed) = self.node(node)? {
                nodes.get_or_insert_with(|| body.nodes().to_vec())[index] = Arc::new(changed);
            }
        }
        // A loop's flag is written by one of its nodes, so the flag has not moved if no node has
        // changed.
        let Some(nodes) = nodes else { return Ok(None) };
        let moved = |it: &Repeat| Repeat {
            flag: self.moved(&it.flag).unwrap_or_else(|| it.flag.clone()),
            limit: it.limit,
        };
        Ok(Some(Body::new(nodes, body.layout.clone()).with_repeat(body.repeat().map(moved))))
    }

    fn node(&self, node: &Node) -> Result<Option<Node>> {
        let mut copy = None;
        if let Some(body) = node.body().map(|body| self.body(body)).transpose()?.flatten() {
            copy.get_or_insert_with(|| node.copy()).action = Action::Replay(Arc::new(body));
        }
        for (index, usage) in node.uses.iter().enumerate() {
            let Some(moved) = self.moved(usage) else { continue };
            if node.links.as_ref().is_some_and(|links| links.guards_a_buffer()) {
                bail!(Usage, "cannot bind a buffer of kernel `{}`, which takes a turn", node.name);
            }
            let copy = copy.get_or_insert_with(|| node.copy());
            copy.action.move_address((index, node.uses.len()), moved.address(), &mut copy.payload);
            copy.uses[index] = moved;
        }
        for Setting { offset, bytes } in self.settings.get(&node.version).into_iter().flatten() {
            let payload = copy.get_or_insert_with(|| node.copy()).payload.bytes_mut();
            payload[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(copy)
    }
}
