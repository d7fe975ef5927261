//! Replays a graph that no device can run by itself: a host thread submits its nodes, and waits.

use super::{Options, QueueCore, Request};
use crate::base::{Error, Order, Properties, Result};
use crate::command::{Action, Body, Node, Repeat};
use crate::storage::Device;
use crate::timeline::{Event, Patience, caller};
use crosslane_abi::Span;
use std::sync::Arc;

/// The queues that one replay submits to, one for each device. No other replay uses them meanwhile.
struct Queues<'a>(&'a Body, Vec<Arc<QueueCore>>);

/// Runs a graph once or, for a loop, until its flag is set or its limit is reached.
///
/// # Safety
/// The caller is the replay's command, which has the use of its buffers.
pub(super) unsafe fn run(body: &Body) -> Result<()> {
    crate::base::counts::HOST_REPLAYS.add_one();
    let mut queues = Queues(body, Vec::new());
    for _ in 0..body.repeat().map_or(1, |repeat| repeat.limit) {
        // SAFETY: the caller has the use of the buffers. `run_once` waits for all its commands, so
        // none is running when the flag is read.
        let is_over = unsafe {
            run_once(body, &mut queues)
                .and_then(|()| body.repeat().map_or(Ok(true), |it| is_set(it)))
        };
        match is_over {
            Ok(false) => {}
            Ok(true) => break,
            Err(error) => {
                // A loop's later rounds will never run, so peers must stop waiting for them.
                body.repeat().into_iter().for_each(|_| break_primitives(body, &error));
                return Err(error);
            }
        }
    }
    Ok(())
}

/// Breaks the primitives of a graph's kernels, whose peers would wait for them in vain.
pub(super) fn break_primitives(body: &Body, cause: &Error) {
    for node in body.nodes() {
        node.links.iter().for_each(|links| links.fail(cause));
        node.body().into_iter().for_each(|body| break_primitives(body, cause));
    }
}

/// Submits every node of the graph, waits for all of them, and returns the first failure.
///
/// # Safety
/// As for [`run`].
unsafe fn run_once(body: &Body, queues: &mut Queues<'_>) -> Result<()> {
    let mut events: Vec<Event> = Vec::with_capacity(body.nodes().len());
    let mut nodes = body.nodes().iter().zip(&body.layout.topology.after);
    let submitted = nodes.try_for_each(|(node, after)| {
        let after = after.iter().map(|&earlier| events[earlier]).collect();
        let options = Options { after, name: Some(&node.name), site: node.site };
        // SAFETY: the edges order the nodes' uses of the buffers, and all are waited for below.
        let event = unsafe { submit(queues.of(&node.device)?, node, &options) };
        events.push(event.map_err(|error| error.at(node.site))?);
        Ok(())
    });
    if let Err(error) = &submitted {
        // The kernels that run may be waiting for one that now never will.
        break_primitives(body, error);
    }
    // Waiting for the last event first means that the thread seldom sleeps more than once.
    events.iter().rev().for_each(|event| _ = event.finishes(Patience::Forever));
    events.iter().find_map(|event| event.failure()).map_or(submitted, Err)
}

/// Submits a recorded command, and tracks none of its buffers.
///
/// # Safety
/// Until the event finishes the node lives, and nothing else makes a conflicting use of its
/// buffers.
unsafe fn submit(queue: &QueueCore, node: &Node, options: &Options<'_>) -> Result<Event> {
    let (mut action, mut payload) =
        (node.action.again().unwrap_or(Action::Marker), node.payload.clone());
    let mut links = None;
    if let (Some(recorded), Action::Launch(launch)) = (&node.links, &mut action) {
        let anchors = &mut payload.bytes_mut()[node.uses.len() * size_of::<Span>()..];
        links = Some(recorded.link(&node.device, launch, anchors)?);
    }
    let request =
        &mut Request { payload: payload.bytes(), links, ..Request::new("graph", action, &[]) };
    Ok(queue.enqueue(options, request)?.expect("only `Reach::IfReady` gives no event"))
}

/// Reads a loop's flag, and returns whether it is nonzero.
///
/// # Safety
/// Nothing is writing the loop's flag.
unsafe fn is_set(Repeat { flag, .. }: &Repeat) -> Result<bool> {
    let mut value = [0; 4];
    // SAFETY: the flag is four bytes of that storage; the rest is the caller's promise.
    unsafe { flag.storage.read_now(flag.range.start, &mut value) }?;
    Ok(value != [0; 4])
}

impl Queues<'_> {
    /// This replay's queue for `device`. A spare one from an earlier replay is reused if there is
    /// any.
    fn of(&mut self, device: &Device) -> Result<&QueueCore> {
        let is_for = |queue: &QueueCore| queue.shared.device == *device;
        if let Some(index) = self.1.iter().position(|it| is_for(it)) {
            return Ok(&self.1[index]);
        }
        let mut spare = self.0.layout.spare_queues.lock();
        let index = spare.iter().position(|it| it.downcast_ref().is_some_and(is_for));
        let queue = match index.and_then(|index| spare.swap_remove(index).downcast().ok()) {
            Some(queue) => queue,
            None => {
                let properties = Properties { order: Order::OutOfOrder, ..Properties::default() };
                // The handler discards failures, since the replay's own command reports them.
                QueueCore::new(device.clone(), properties, Some(Box::new(drop)), None)?
            }
        };
        *queue.shared.replay.lock() = caller();
        Ok(self.1.push_mut(queue))
    }
}

impl Drop for Queues<'_> {
    fn drop(&mut self) {
        self.1.iter().for_each(|queue| *queue.shared.replay.lock() = None);
        self.0.layout.spare_queues.lock().extend(self.1.drain(..).map(|it| it as _));
    }
}
