//! Temporary buffers for the arguments that a kernel cannot take as they are.
//!
//! Pinned memory goes through such a copy, unless it is shared virtual memory. So does a foreign kernel's slice that does not start at offset
//! 0: a sub-buffer would suit few offsets, and may not be used at the same time as its parent.

use super::Cl;
use super::driver::cl;
use super::launch::Argument;
use super::memory::{Owned, READ_WRITE, locate};
use crate::base::Result;
use crate::hal::Handle;
use std::ptr::{null, null_mut};

/// The copies of one launch.
pub struct Staging<'a> {
    cl: &'a Cl,
    queue: Handle,
    copies: Vec<Staged<'a>>,
}

impl<'a> Staging<'a> {
    pub(super) fn new(cl: &'a Cl, queue: Handle) -> Self {
        Self { cl, queue, copies: Vec::new() }
    }

    /// Enqueues the copy of a range into a new buffer, and returns that buffer. Shared virtual memory needs none
    /// if it has that `alignment`.
    ///
    /// # Safety
    /// The launch has the use of the range, which is not empty, until it finishes.
    pub unsafe fn add(
        &mut self,
        (address, alignment): (*mut u8, usize),
        bytes: usize,
        writes: bool,
    ) -> Result<Argument> {
        if self.cl.traits.shared.is_some()
            && locate(address).is_none()
            && address.addr().is_multiple_of(alignment)
        {
            return Ok(Argument::Shared(address));
        }
        // SAFETY: passed on from the caller; the buffer has the range's size.
        unsafe {
            let copy = self.cl.buffer(READ_WRITE, bytes, null())?;
            let it = self.copies.push_mut(Staged { copy, address, bytes, writes });
            it.carry(self.cl, self.queue, true, null_mut()).map(|()| Argument::Buffer(it.copy.1))
        }
    }

    /// Has `launch` enqueue the kernel, and enqueues the copies back. The last command gets `event`.
    pub fn around(
        self,
        launch: impl FnOnce(*mut Handle) -> Result<()>,
        event: *mut Handle,
    ) -> Result<()> {
        let last = self.copies.iter().rposition(|it| it.writes);
        let event = |step| if step == last { event } else { null_mut() };
        launch(event(None))?;
        let mut written = self.copies.iter().enumerate().filter(|(_, it)| it.writes);
        // SAFETY: the callers of `add` have vouched for the ranges.
        written.try_for_each(|(step, it)| unsafe {
            it.carry(self.cl, self.queue, false, event(Some(step)))
        })
    }
}

struct Staged<'a> {
    copy: Owned<'a>,
    address: *mut u8,
    bytes: usize,
    writes: bool,
}

impl Staged<'_> {
    /// Enqueues the copy into the temporary buffer if `inward`, and otherwise the copy back.
    ///
    /// # Safety
    /// The launch has the use of its range until the queue has made the copy.
    unsafe fn carry(&self, cl: &Cl, queue: Handle, inward: bool, event: *mut Handle) -> Result<()> {
        let (driver, copy, host, bytes) = (cl.driver, self.copy.1, self.address, self.bytes);
        // SAFETY: passed on from the caller; the copy has the range's size.
        unsafe {
            match (locate(host), inward) {
                (None, true) => {
                    cl!(driver, enqueue clEnqueueWriteBuffer(queue, copy, 0, 0, bytes, host) => event)
                }
                (None, false) => {
                    cl!(driver, enqueue clEnqueueReadBuffer(queue, copy, 0, 0, bytes, host) => event)
                }
                (Some((it, at)), true) => {
                    cl!(driver, enqueue clEnqueueCopyBuffer(queue, it, copy, at, 0, bytes) => event)
                }
                (Some((it, at)), false) => {
                    cl!(driver, enqueue clEnqueueCopyBuffer(queue, copy, it, 0, at, bytes) => event)
                }
            }
        }
    }
}
