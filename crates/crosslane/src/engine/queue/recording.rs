//! A queue that is recording passes its commands to a graph in place of its lanes.

use super::{Options, QueueCore, Reach, Request};
use crate::base::{Order, Result, bail};
use crate::planner::{RecordedCommand, Recorder};
use crate::timeline::Event;
use parking_lot::Mutex;
use std::sync::Arc;
use std::thread::ThreadId;

/// The recorder that a graph's queues share. It is `None` once the recording has ended.
pub(crate) type Recording = Arc<Mutex<Option<Recorder>>>;

impl QueueCore {
    /// Sends the queue's commands to `recording`. If `thread` is given, other threads' commands are
    /// refused.
    pub(crate) fn start_recording(
        &self,
        recording: &Recording,
        thread: Option<ThreadId>,
    ) -> Result<()> {
        let mut lanes = self.lanes.lock();
        if lanes.recording.is_some() {
            bail!(Usage, "the queue is recording already");
        }
        lanes.recording = Some((recording.clone(), thread));
        Ok(())
    }

    pub(crate) fn stop_recording(&self) {
        self.lanes.lock().recording = None;
    }

    pub fn is_recording(&self) -> bool {
        self.lanes.lock().recording.is_some()
    }

    /// Adds a command to the graph: this is `enqueue` for a queue that is recording.
    #[cold]
    pub(super) fn enter_graph(
        &self,
        (recording, thread): &(Recording, Option<ThreadId>),
        options: &Options<'_>,
        request: &mut Request<'_>,
    ) -> Result<Option<Event>> {
        let mut recording = recording.lock();
        let Some(recorder) = recording.as_mut() else {
            drop(recording);
            return self.enqueue(options, request);
        };
        if thread.is_some_and(|it| it != std::thread::current().id()) {
            bail!(
                Usage,
                "another thread is recording this queue, so the command would go into that thread's graph and not run"
            );
        }
        match request.reach {
            Reach::Summary | Reach::IfReady => return Ok(None),
            Reach::Awaited => {
                bail!(Usage, "cannot wait for a `{}` on a queue that is recording", request.label)
            }
            _ => {}
        }
        let external = self.lanes.lock().external.clone();
        let events = [&external[..], &options.after].concat();
        let in_order = self.shared.properties.order == Order::InOrder;
        let is_barrier = request.reach == Reach::Barrier;
        let entry = RecordedCommand {
            device: &self.shared.device,
            name: options.name.unwrap_or(request.label),
            site: options.site,
            action: &request.action,
            payload: request.payload,
            accesses: request.accesses,
            links: request.links.as_ref().map(|links| links.recorded()),
            events: &events,
            queue: self.shared.id,
            follows_all: request.reach == Reach::Marker || is_barrier && options.after.is_empty(),
            holds_all: in_order || is_barrier,
            is_initial: request.reach == Reach::Initial,
        };
        let event = recorder.add(entry)?;
        self.lanes.lock().forget_external(&external);
        Ok(Some(event))
    }
}
