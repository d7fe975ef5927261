//! Keeps an exported buffer's memory from the pool while its consumer's work may use it.

use crate::base::{Element, Result};
use crate::hal::Handle;
use crate::memory::IntoSlice;
use crate::storage::{Device, Use};
use crate::timeline::Event;
use crate::{Buffer, Queue};
use parking_lot::Mutex;

/// An exported buffer, and its consumer's stream.
pub(super) struct Lent<T: Element>(pub Option<Buffer<T>>, pub Option<Handle>);

impl<T: Element> Drop for Lent<T> {
    fn drop(&mut self) {
        let (Some(buffer), Some(stream)) = (&self.0, self.1) else { return };
        let region = buffer.into_slice().region;
        // SAFETY: the stream lives until the tensor is deleted, which is now.
        match unsafe { end_of(buffer.device(), stream) } {
            Ok(event) => region.storage.tracker.lock().record(&region.range(), Use::Read, event),
            // Without an event, the runtime cannot tell when the consumer has finished, so it leaks
            // the buffer.
            Err(_) => std::mem::forget(self.0.take()),
        }
    }
}

/// Returns an event that finishes after all the work that is on `stream` now.
///
/// # Safety
/// The stream is alive.
unsafe fn end_of(device: &Device, stream: Handle) -> Result<Event> {
    /// One queue for each consumer's stream that still has work to follow, so that many tensors on
    /// one stream share a queue.
    static FOLLOWERS: Mutex<Vec<(Handle, Queue)>> = Mutex::new(Vec::new());
    let (native, mut followers) = (device.own_native(), FOLLOWERS.lock());
    let known = followers.iter().position(|(it, queue)| *it == stream && queue.device() == device);
    let queue = match known {
        Some(index) => followers[index].1.clone(),
        None => {
            followers.retain(|(_, queue)| !queue.is_empty());
            followers.push_mut((stream, native.follower()?)).1.clone()
        }
    };
    drop(followers);
    // SAFETY: passed on from the caller.
    unsafe { native.follow_stream(&queue, stream) }
}
