//! Replays a body that no device can run by itself: a host thread submits its nodes, and waits.

use super::body::{Body, Repeat};
use crate::event::{self, Patience};
use crate::queue::Order;
use crate::{Device, Error, Event, Queue, Result};

impl Body {
    /// # Safety
    /// The caller is the replay's command, which has the use of its buffers.
    pub unsafe fn drive(&self) -> Result<()> {
        let mut queues = Vec::new();
        // SAFETY: passed on from the caller.
        let result = unsafe { self.drive_on(&mut queues) };
        if let (Err(error), Some(_)) = (&result, &self.repeat) {
            // Its later rounds now never come.
            self.fail(error);
        }
        queues.iter().for_each(|queue| queue.serve(None));
        self.layout.queues.lock().append(&mut queues);
        result
    }

    /// Breaks the primitives of its kernels, whose peers would wait for them in vain.
    pub fn fail(&self, cause: &Error) {
        for node in self.nodes.iter() {
            node.ties.iter().for_each(|ties| ties.fail(cause));
            node.body().into_iter().for_each(|body| body.fail(cause));
        }
    }

    /// # Safety
    /// As for `drive`.
    unsafe fn drive_on(&self, queues: &mut Vec<Queue>) -> Result<()> {
        for _ in 0..self.repeat.as_ref().map_or(1, |repeat| repeat.limit) {
            let mut events: Vec<Event> = Vec::with_capacity(self.nodes.len());
            let submitted =
                self.nodes.iter().zip(&self.layout.after).try_for_each(|(node, after)| {
                    let command = self.queue(&node.device, queues)?.command();
                    let command = command.after_all(after.iter().map(|&earlier| events[earlier]));
                    // SAFETY: the edges order the nodes' uses of the buffers, and all are waited for.
                    events.push(unsafe {
                        command.resubmit(node, node.ties.as_ref(), node.uses.len())
                    }?);
                    Ok(())
                });
            if let Err(error) = &submitted {
                // Those that run may be waiting for one that now never will.
                self.fail(error);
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

    /// This replay's queue for the device, which no other replay uses meanwhile.
    fn queue<'a>(&self, device: &Device, queues: &'a mut Vec<Queue>) -> Result<&'a Queue> {
        let find = |queues: &[Queue]| queues.iter().position(|queue| queue.device() == device);
        if let Some(index) = find(queues) {
            return Ok(&queues[index]);
        }
        let mut spare = self.layout.queues.lock();
        let queue = match find(&spare) {
            Some(index) => spare.swap_remove(index),
            // The replay reports the failures.
            None => device.queue_builder().order(Order::OutOfOrder).on_error(drop).build()?,
        };
        queue.serve(event::caller());
        Ok(queues.push_mut(queue))
    }
}

impl Repeat {
    /// # Safety
    /// Nothing is writing the flag.
    unsafe fn is_over(&self) -> Result<bool> {
        let mut value = [0; 4];
        // SAFETY: the flag is four bytes of that storage; the rest is the caller's promise.
        unsafe { self.flag.storage.read_now(self.flag.range.start, &mut value) }?;
        Ok(value != [0; 4])
    }
}
