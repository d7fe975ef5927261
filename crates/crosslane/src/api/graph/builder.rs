//! Records commands from queues, or adds them one by one, and builds a graph of them.

use super::{Graph, Inner};
use crate::base::{Order, Result, bail};
use crate::engine::Recording;
use crate::planner::{History, Recorder};
use crate::queue::Command;
use crate::storage::Device;
use crate::timeline::Event;
use crate::{Queue, planner};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

/// A graph that is being recorded or built; see [`Graph::builder`].
///
/// Recorded commands are checked as usual, but do not run. Each returns an event that identifies it
/// to [`after`](Command::after), [`edge`](Self::edge) and [`set`](super::Replay::set); waiting for
/// such an event is an error. Commands that use one buffer keep the order in which they were added.
#[must_use = "call `build` to get the graph"]
pub struct GraphBuilder {
    recording: Recording,
    /// Every queue that records into this graph.
    queues: Vec<Queue>,
    /// The queues that `add` has made, one for each device. They are also in `queues`.
    own: Vec<Queue>,
    fuses: bool,
}

impl GraphBuilder {
    #[track_caller]
    pub(super) fn new() -> Self {
        let recording = Arc::new(Mutex::new(Some(Recorder::new(Location::caller()))));
        Self { recording, queues: Vec::new(), own: Vec::new(), fuses: true }
    }

    /// Records every command that this thread submits to `queue`, until the builder is built or
    /// dropped. The queue's order and barriers become edges. Other threads' commands are refused
    /// meanwhile.
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) if the queue is recording already.
    pub fn record(&mut self, queue: &Queue) -> Result<()> {
        queue.0.start_recording(&self.recording, Some(std::thread::current().id()))?;
        self.queues.push(queue.clone());
        Ok(())
    }

    /// Adds the one command that `describe` gives, for `device`, as [`Queue::submit`] would.
    #[track_caller]
    pub fn add<'q>(
        &'q mut self,
        device: &Device,
        describe: impl FnOnce(Command<'q>) -> Result<Event>,
    ) -> Result<Event> {
        let index = self.own.iter().position(|queue| queue.device() == device);
        if index.is_none() {
            let queue = device.queue_builder().order(Order::OutOfOrder).build()?;
            queue.0.start_recording(&self.recording, None)?;
            self.queues.push(queue.clone());
            self.own.push(queue);
        }
        self.own[index.unwrap_or(self.own.len() - 1)].submit(describe)
    }

    /// Makes the command `later` follow the command `earlier`.
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) if either event is not that of a command in this graph.
    pub fn edge(&mut self, earlier: Event, later: Event) -> Result<()> {
        let mut recording = self.recording.lock();
        let recorder = recording.as_mut().expect("only `build` takes the recorder");
        let Some((earlier, later)) = recorder.index_of(earlier).zip(recorder.index_of(later))
        else {
            bail!(Usage, "an edge joins two commands of its own graph");
        };
        recorder.nodes[later].1.push(earlier);
        Ok(())
    }

    /// Turns kernel fusion on or off; it is on by default. With fusion, a CPU runs neighbouring
    /// element kernels of the same range tile by tile, so that the data that they pass on stays in
    /// its cache, and an OpenCL device runs them as one kernel. The results are the same.
    pub fn fusion(&mut self, fuses: bool) {
        self.fuses = fuses;
    }

    /// Ends the recording, and makes the graph.
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) if the edges make a cycle.
    pub fn build(mut self) -> Result<Graph> {
        let mut recorder = self.stop().expect("only `build` takes the recorder");
        let mut nodes = std::mem::take(&mut recorder.nodes);
        let body = Arc::new(planner::build(&mut nodes, self.fuses)?);
        let uses: Vec<_> = recorder.histories.drain(..).flat_map(History::summary).collect();
        let externals = std::mem::take(&mut recorder.externals);
        let mut written = HashMap::new();
        for usage in &uses {
            *written.entry(Arc::as_ptr(&usage.storage).addr()).or_default() |= usage.writes();
        }
        Ok(Graph(Arc::new(Inner {
            nodes,
            origin: recorder.origin,
            body,
            uses,
            written,
            externals,
        })))
    }

    fn stop(&mut self) -> Option<Recorder> {
        self.queues.drain(..).for_each(|queue| queue.0.stop_recording());
        self.recording.lock().take()
    }
}

impl Drop for GraphBuilder {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphBuilder({:?})", self.queues)
    }
}

impl Queue {
    /// Makes a graph of what is submitted to this queue while `commands` runs. None of that runs
    /// now; see [`GraphBuilder`].
    #[track_caller]
    pub fn record(&self, commands: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let mut builder = Graph::builder();
        builder.record(self)?;
        commands()?;
        builder.build()
    }
}
