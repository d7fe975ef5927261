//! Replays a graph, optionally with other buffers or scalars, or as a loop.

use super::Graph;
use crate::Buffer;
use crate::base::{Element, Error, Result, Scalar, bail};
use crate::command::{Action, Body, Repeat, Usage};
use crate::engine::{Reach, Request};
use crate::memory::{IntoSlice, IntoSliceMut};
use crate::planner::{Binding, Changes, Setting, index_of};
use crate::queue::Command;
use crate::storage::{Access, Region, Use};
use crate::timeline::Event;
use smallvec::SmallVec;
use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

/// One replay of a graph, for [`Queue::replay`](crate::Queue::replay); see [`Graph::replay`].
///
/// The changes made here apply to this replay alone. A mistake in them is reported when the replay
/// is submitted.
#[must_use = "nothing runs until this is given to `Queue::replay`"]
pub struct Replay<'a> {
    graph: &'a Graph,
    changes: Changes,
    repeat: Option<Repeat>,
    mistake: Option<Error>,
}

impl<'a> From<&'a Graph> for Replay<'a> {
    #[inline]
    fn from(graph: &'a Graph) -> Self {
        Self { graph, changes: Changes::default(), repeat: None, mistake: None }
    }
}

impl<'a> Replay<'a> {
    /// Makes the replay read `other` wherever the graph reads `recorded`. The graph must not write
    /// `recorded`, and the two must have the same length, device and kind of memory.
    pub fn bind<T: Element>(
        self,
        recorded: &Buffer<T>,
        other: impl IntoSlice<'a, Element = T>,
    ) -> Self {
        self.bind_region(recorded.into_slice().region, other.into_slice().region, false)
    }

    /// Like [`bind`](Self::bind), for a buffer that the graph may write.
    pub fn bind_mut<T: Element>(
        self,
        recorded: &Buffer<T>,
        other: impl IntoSliceMut<'a, Element = T>,
    ) -> Self {
        self.bind_region(recorded.into_slice().region, other.into_slice_mut().0.region, true)
    }

    fn bind_region(self, recorded: Region<'_>, other: Region<'_>, may_write: bool) -> Self {
        self.attempt(|this| {
            let binding = Binding::new(&this.graph.0.written, recorded, other, may_write)?;
            this.changes.bindings.insert(Arc::as_ptr(&binding.recorded).addr(), binding);
            Ok(())
        })
    }

    /// Gives another value to the scalar parameter `name` of the launch that gave `command`.
    pub fn set<T: Scalar>(self, command: Event, name: &str, value: T) -> Self {
        self.attempt(|this| {
            let graph = &this.graph.0;
            let node =
                index_of(command, graph.origin, graph.nodes.len()).map(|it| &graph.nodes[it].0);
            let Some((node, Action::Launch(launch) | Action::Foreign(launch))) =
                node.map(|node| (node, &node.action))
            else {
                bail!(
                    Usage,
                    "cannot set `{name}`: the event is not that of a launch in this graph"
                );
            };
            let (kernel, given) = (launch.kernel.name, std::any::type_name::<T>());
            let offset = match (launch.kernel.scalar)(name) {
                _ if launch.kernel.is_unsafe => {
                    bail!(Usage, "cannot set `{name}` of `{kernel}`, which is an `unsafe` kernel")
                }
                None => bail!(Usage, "kernel `{kernel}` has no scalar parameter `{name}`"),
                Some((offset, wanted)) if wanted == TypeId::of::<T>() => offset,
                Some(_) => {
                    bail!(Mismatch, "`{name}` of kernel `{kernel}` is not of type `{given}`")
                }
            };
            let bytes = crate::base::bytes_of(&value).to_vec();
            this.changes.settings.entry(node.version).or_default().push(Setting { offset, bytes });
            Ok(())
        })
    }

    /// Repeats the graph until `flag` is nonzero after a run, or the graph has run `limit` times.
    /// The flag is one element that the graph writes, and is first looked at after one run.
    pub fn until(self, flag: impl IntoSlice<'a, Element = u32>, limit: u64) -> Self {
        let flag = flag.into_slice();
        self.attempt(|this| {
            if flag.len() != 1 {
                bail!(Length, "a loop's flag is 1 element, not {}", flag.len());
            } else if limit == 0 {
                bail!(Usage, "a loop runs at least once, so its limit cannot be 0");
            }
            this.repeat = Some(Repeat { flag: Usage::new(&(flag.region, Use::Read)), limit });
            Ok(())
        })
    }

    fn attempt(mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        if self.mistake.is_none() {
            self.mistake = change(&mut self).err();
        }
        self
    }

    /// The body to run, and its uses of buffers if those are not the graph's.
    fn resolve(self) -> Result<(Arc<Body>, Option<Vec<Usage>>)> {
        self.mistake.map_or(Ok(()), Err)?;
        let graph = &self.graph.0;
        if self.changes.is_empty() && self.repeat.is_none() {
            return Ok((graph.body.clone(), None));
        }
        let uses = self.changes.uses(&graph.uses)?;
        let body = self.changes.body(&graph.body)?.unwrap_or_else(|| (*graph.body).clone());
        if let Some(Repeat { flag, .. }) = &self.repeat {
            let covers = |it: &Usage| it.writes() && it.overlaps(flag);
            if !uses.as_ref().unwrap_or(&graph.uses).iter().any(covers) {
                bail!(Usage, "the loop could not end early: its graph never writes the flag");
            }
        }
        Ok((Arc::new(body.with_repeat(self.repeat)), uses))
    }
}

impl fmt::Debug for Replay<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Replay({:?})", self.graph)
    }
}

impl Command<'_> {
    /// Runs a graph, given as `&graph` or as a [`Replay`], as one command. In a recording, that
    /// makes it a subgraph.
    ///
    /// The replay is ordered against other commands by all the buffers that it uses. If one of its
    /// commands fails, the replay does, and all that it writes is poisoned. Each command runs on
    /// the device that it was recorded for, whichever queue this is.
    ///
    /// # Errors
    /// A mistake in the [`Replay`], or [`Usage`](crate::ErrorKind::Usage) if the host is borrowing
    /// a buffer in a way that the graph would race with.
    pub fn replay<'a>(self, replay: impl Into<Replay<'a>>) -> Result<Event> {
        let replay = replay.into();
        let graph = &replay.graph.0;
        let (body, uses) = replay.resolve().map_err(|error| error.at(self.site()))?;
        let accesses: SmallVec<[Access<'_>; 16]> =
            uses.as_ref().unwrap_or(&graph.uses).iter().map(Usage::access).collect();
        let command = self.after_all(graph.externals.iter().copied());
        command.route(|queue| {
            let action =
                if body.nodes().is_empty() { Action::Marker } else { Action::Replay(body.clone()) };
            let request = Request::new("graph", action, &accesses);
            command.send(queue, &mut Request { reach: Reach::Unborrowed, ..request })
        })
    }
}
