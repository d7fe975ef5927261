//! Adopts another library's streams, events and memory as queues, events and buffers.

use super::{Native, OwnedEvent};
use crate::base::{Element, Memory, Result, bail};
use crate::hal::{Handle, Interop};
use crate::storage::{Keeper, Storage, byte_size};
use crate::timeline::Event;
use crate::{Buffer, Queue};
use std::ffi::c_void;
use std::ptr::NonNull;

/// Gives adopted memory back to its back end when dropped.
struct Borrowed(&'static dyn Interop, Handle);

impl Drop for Borrowed {
    fn drop(&mut self) {
        NonNull::new(self.1.0.cast()).into_iter().for_each(|it| self.0.return_memory(it));
    }
}

impl Native {
    /// Makes an in-order queue on another library's stream. See [`stream`](Self::stream) for how to
    /// mix its commands with other work there.
    ///
    /// # Safety
    /// `stream` is a stream of this back end, and stays alive until `owner` is dropped. It is not
    /// being captured while the queue has unfinished commands.
    pub unsafe fn adopt_stream(
        &self,
        stream: *mut c_void,
        owner: impl Send + 'static,
    ) -> Result<Queue> {
        let builder = self.0.queue_builder();
        // SAFETY: passed on from the caller.
        let stream = unsafe { self.interop()?.adopt_stream(Handle(stream), &Default::default()) }?;
        builder.build_on(Some((stream, Keeper::new(&self.0, owner))))
    }

    /// Makes an event that finishes after another library's `event`, as that is recorded now. The
    /// caller may release `event` on return.
    ///
    /// On OpenCL, flush the event's command queue. There, commands that depend on the event reach
    /// the driver only once it has finished, and [`stream`](Self::stream) and
    /// [`event`](Self::event) wait for that.
    ///
    /// # Safety
    /// `event` is a live event of this back end.
    #[track_caller]
    pub unsafe fn adopt_event(&self, event: *mut c_void) -> Result<Event> {
        if event.is_null() {
            bail!(Usage, "cannot adopt a null event");
        }
        let (interop, queue, event) = (self.interop()?, self.follower()?, Handle(event));
        // SAFETY: the event is alive until the driver has the wait, which is before this returns.
        let ours = unsafe {
            let command = queue.command().name("adopted event");
            command.driver_call(Default::default(), move |stream, _| interop.follow(stream, event))
        }?;
        match ours.hand_over() {
            Ok(None) => ours.outcome().map(|()| ours),
            other => other.map(|_| ours),
        }
    }

    /// Makes a queue that only waits for other libraries' work. It discards failures, which the
    /// commands that depend on its events report.
    pub(crate) fn follower(&self) -> Result<Queue> {
        self.interop().and_then(|_| self.0.queue_builder().on_error(drop).build())
    }

    /// Returns an event of `queue` that follows the work that is on `stream` now. A destructor can
    /// call this: it waits for no other work, and is allowed inside a `submit`.
    ///
    /// # Safety
    /// The stream is alive.
    pub(crate) unsafe fn follow_stream(&self, queue: &Queue, stream: Handle) -> Result<Event> {
        let interop = self.interop()?;
        // SAFETY: passed on from the caller; the command owns the event.
        unsafe {
            let theirs = OwnedEvent(interop.new_event(Some(stream))?, interop);
            let follow = move |ours, _: &[_]| interop.follow(ours, Handle(theirs.handle()));
            queue.command().unnested().name("a lent buffer").driver_call(Default::default(), follow)
        }
    }

    /// Makes a buffer of `len` elements in memory that another library owns. On a CPU that is any
    /// host memory.
    ///
    /// # Errors
    /// [`Length`](crate::ErrorKind::Length) if the driver knows the memory to be shorter, and
    /// [`Usage`](crate::ErrorKind::Usage) if it is null or not aligned for `T`.
    ///
    /// # Safety
    /// `memory` is a [`Region::handle`](super::Region::handle) of this back end with that many
    /// initialised elements, and stays valid until `owner` is dropped. Other uses of it are ordered
    /// against the buffer's commands and borrows as if they were commands too.
    pub unsafe fn adopt_memory<T: Element>(
        &self,
        memory: *mut c_void,
        len: usize,
        owner: impl Send + 'static,
    ) -> Result<Buffer<T>> {
        let (bytes, interop) = (byte_size::<T>(len)?, self.0.backend().interop());
        let Some(start) = NonNull::new(memory.cast::<u8>()) else {
            bail!(Usage, "cannot adopt memory that is null");
        };
        // SAFETY: passed on from the caller.
        let adopt = |it: &dyn Interop| unsafe { it.adopt_memory(Handle(memory), bytes) };
        let (address, kind) = interop.map_or(Ok((start, Memory::Unified)), adopt)?;
        let borrowed = interop.map(|it| Borrowed(it, Handle(address.as_ptr().cast())));
        if kind == Memory::Unified && !self.0.info().capabilities.unified_memory {
            bail!(
                Unsupported,
                "cannot adopt managed memory: the host may not use it while {} runs a kernel",
                self.0.name()
            );
        } else if !address.cast::<T>().is_aligned() {
            bail!(
                Usage,
                "cannot adopt {memory:p}: its elements are aligned to {} bytes",
                align_of::<T>()
            );
        }
        let keeper = Keeper::new(&self.0, (borrowed, owner));
        Ok(Buffer::uninitialised(Storage::adopt::<T>(&self.0, (address, kind), len, keeper), len))
    }
}
