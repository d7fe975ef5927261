//! Replays a body that no device can run by itself: a host thread submits its nodes, and waits.

use super::body::{Body, Repeat};
use super::node::Node;
use crate::backend::{Copy, Direction};
use crate::event::Patience;
use crate::queue::Order;
use crate::{Device, Event, Queue, Result};

impl Body {
    /// # Safety
    /// The caller is the replay's command, which has the use of its buffers.
    pub unsafe fn drive(&self) -> Result<()> {
        for _ in 0..self.repeat.as_ref().map_or(1, |repeat| repeat.limit) {
            let mut events: Vec<Event> = Vec::with_capacity(self.nodes.len());
            let submitted =
                self.nodes.iter().zip(&self.layout.after).try_for_each(|(node, after)| {
                    // SAFETY: the edges order the nodes' uses of the buffers, and all are waited for.
                    let event =
                        unsafe { self.submit(node, after.iter().map(|&earlier| events[earlier])) }?;
                    events.push(event);
                    Ok(())
                });
            if let Err(error) = &submitted {
                // Those that run may be waiting for one that now never will.
                self.nodes.iter().flat_map(|node| &node.ties).for_each(|ties| ties.fail(error));
            }
            // From the end, so that the thread seldom sleeps more than once.
            events.iter().rev().for_each(|event| _ = event.finishes(Patience::Forever));
            events.iter().find_map(|event| event.failure()).map_or(submitted, Err)?;
            // SAFETY: the replay writes the flag, and none of its commands is running.
            if self.repeat.as_ref().map_or(Ok(true), |repeat| unsafe { repeat.is_over() })? {
                break;
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for `Command::resubmit`.
    unsafe fn submit(&self, node: &Node, after: impl Iterator<Item = Event>) -> Result<Event> {
        let queue = self.queue(&node.device)?;
        // SAFETY: passed on from the caller.
        unsafe {
            queue.command().after_all(after).resubmit(node, node.ties.as_ref(), node.uses.len())
        }
    }

    fn queue(&self, device: &Device) -> Result<Queue> {
        let mut queues = self.layout.queues.lock();
        if let Some(queue) = queues.iter().find(|queue| queue.device() == device) {
            return Ok(queue.clone());
        }
        // The replay reports the failures.
        let queue = device.queue_builder().order(Order::OutOfOrder).on_error(drop).build()?;
        queues.push(queue.clone());
        Ok(queue)
    }
}

impl Repeat {
    /// # Safety
    /// Nothing is writing the flag.
    unsafe fn is_over(&self) -> Result<bool> {
        let (storage, mut value) = (&self.flag.storage, 0_u32);
        // SAFETY: both sides hold the four bytes.
        unsafe {
            if storage.is_host_accessible() {
                return Ok(self.flag().read() != 0);
            }
            let copy = Copy::contiguous(self.flag().cast(), (&raw mut value).cast(), 4);
            storage.device.backend().transfer(&copy, Direction::ToHost)?;
        }
        Ok(value != 0)
    }
}
