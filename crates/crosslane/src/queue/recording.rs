//! Where queues meet graphs: recording in place of running, and submitting what was recorded.

use super::submit::{Reach, Request};
use super::{Command, Order, Queue};
use crate::error::{Site, bail};
use crate::graph::{Body, Entry, Node, Recorder};
use crate::lane::Action;
use crate::memory::Access;
use crate::sync::Ties;
use crate::{Event, Result};
use crosslane_abi::Span;
use parking_lot::Mutex;
use std::sync::Arc;
use std::thread::ThreadId;

/// Empty once the recording has ended.
pub(crate) type Recording = Arc<Mutex<Option<Recorder>>>;

impl Queue {
    /// With a `thread`, commands from any other are refused.
    pub(crate) fn start_recording(
        &self,
        recording: &Recording,
        thread: Option<ThreadId>,
    ) -> Result<()> {
        let mut lanes = self.0.lanes.lock();
        if lanes.recording.is_some() {
            bail!(Usage, "the queue is recording already");
        }
        lanes.recording = Some((recording.clone(), thread));
        Ok(())
    }

    pub(crate) fn stop_recording(&self) {
        self.0.lanes.lock().recording = None;
    }

    /// Whether its commands go into a graph, and do not run.
    pub fn is_recording(&self) -> bool {
        self.0.lanes.lock().recording.is_some()
    }

    /// What `enqueue` does on a recording queue.
    #[cold]
    pub(super) fn enter_graph(
        &self,
        (recording, thread): &(Recording, Option<ThreadId>),
        command: &Command<'_>,
        request: &mut Request<'_>,
    ) -> Result<Option<Event>> {
        let mut recording = recording.lock();
        let Some(recorder) = recording.as_mut() else {
            drop(recording);
            return self.enqueue(command, request);
        };
        if thread.is_some_and(|it| it != std::thread::current().id()) {
            bail!(
                Usage,
                "another thread is recording this queue, so the command would go into that thread's graph and not run"
            );
        }
        match request.reach {
            Reach::Summary => return Ok(None),
            Reach::IfReady => return Ok(None),
            Reach::Awaited => {
                bail!(Usage, "cannot wait for a `{}` on a queue that is recording", request.label)
            }
            _ => {}
        }
        let external = self.0.lanes.lock().external.clone();
        let events = [&external[..], &command.after].concat();
        let in_order = self.properties().order == Order::InOrder;
        let is_barrier = request.reach == Reach::Barrier;
        let entry = Entry {
            device: self.device(),
            name: command.name.unwrap_or(request.label),
            site: command.site,
            action: &request.action,
            payload: request.payload,
            accesses: request.accesses,
            ties: request.links.as_ref().map(|links| links.ties()),
            events: &events,
            queue: self.id(),
            follows_all: request.reach == Reach::Marker || is_barrier && command.after.is_empty(),
            holds_all: in_order || is_barrier,
        };
        let event = recorder.add(entry)?;
        self.0.lanes.lock().forget_external(&external);
        Ok(Some(event))
    }
}

impl Command<'_> {
    pub(crate) fn site(&self) -> Site {
        self.site
    }

    #[inline]
    pub(crate) fn replay_body(self, body: &Arc<Body>, accesses: &[Access<'_>]) -> Result<Event> {
        self.route(|queue| {
            let action =
                if body.nodes.is_empty() { Action::Marker } else { Action::Replay(body.clone()) };
            self.send(
                queue,
                &mut Request {
                    reach: Reach::Unborrowed,
                    ..Request::new("graph", action, accesses)
                },
            )
        })
    }

    /// Submits a recorded command with `buffers` buffers, none of which it tracks.
    ///
    /// # Safety
    /// Until the event finishes the node lives, and nothing else makes a conflicting use of them.
    pub(crate) unsafe fn resubmit(
        mut self,
        node: &Node,
        ties: Option<&Ties>,
        buffers: usize,
    ) -> Result<Event> {
        self.site = node.site;
        let command = self.name(&node.name);
        command.route(|queue| {
            let (mut action, mut payload) =
                (node.action.again().unwrap_or(Action::Marker), node.payload.clone());
            let mut links = None;
            if let (Some(ties), Action::Launch(launch)) = (ties, &mut action) {
                let anchors = &mut payload.bytes_mut()[buffers * size_of::<Span>()..];
                links = Some(ties.link(queue.device(), launch, anchors)?);
            }
            command.send(
                queue,
                &mut Request {
                    payload: payload.bytes(),
                    links,
                    ..Request::new("graph", action, &[])
                },
            )
        })
    }
}
