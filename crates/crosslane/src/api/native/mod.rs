//! Interoperation through the driver's own objects: other libraries can use the runtime's, and the
//! runtime can adopt theirs.
//!
//! | | CUDA | OpenCL | Who owns it |
//! |---|---|---|---|
//! | context | the primary `CUcontext`, and a `CUdevice` | `cl_context` and `cl_device_id` | ours lasts until the process ends; an adopted one is retained for as long |
//! | stream | `CUstream` | `cl_command_queue` | ours lasts as long as its queue; an adopted one as long as its `owner` |
//! | event | `CUevent` | `cl_event` | ours lasts as long as its [`OwnedEvent`]; an adopted one stays the caller's |
//! | memory | `CUdeviceptr` | `cl_mem` | ours lasts as long as its buffer; adopted memory as long as its `owner` |
//!
//! An `owner` is any value, which is dropped once no command uses the object. Give `()` for an
//! object that outlives its use anyway.
//!
//! The runtime does not track what is done through a handle. A
//! [native command](crate::queue::Command::native) does have its buffers tracked.

mod adopt;
mod command;

pub use crate::hal::Context;

use crate::base::{Kind, Result, bail};
use crate::hal::{Handle, Interop};
use crate::memory::IntoSlice;
use crate::storage::Device;
use crate::timeline::Event;
use crate::{Queue, storage};
use std::ffi::c_void;
use std::fmt;

/// A device whose back end is known; see [`Device::native`].
#[derive(Clone, Debug)]
pub struct Native(Device);

/// A range of a buffer, as its driver names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Region {
    /// The address of the range's first element, or on OpenCL its `cl_mem`.
    pub handle: *mut c_void,
    /// The range's offset in bytes within the `cl_mem`. On other back ends this is zero.
    pub offset: usize,
    /// The number of elements.
    pub len: usize,
}

impl Region {
    pub(crate) fn at(interop: Option<&dyn Interop>, address: *mut u8, len: usize) -> Self {
        let (handle, offset) =
            interop.and_then(|it| it.locate(address)).unwrap_or((Handle(address.cast()), 0));
        Self { handle: handle.0, offset, len }
    }
}

/// A `CUevent` or a `cl_event`, which is released when this is dropped.
pub struct OwnedEvent(Handle, &'static dyn Interop);

impl OwnedEvent {
    /// The driver's handle, which is valid until this value is dropped.
    pub fn handle(&self) -> *mut c_void {
        self.0.0
    }
}

impl Drop for OwnedEvent {
    fn drop(&mut self) {
        // SAFETY: `self` owns the event, and releases it only here.
        unsafe { self.1.release_event(self.0) }
    }
}

impl fmt::Debug for OwnedEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OwnedEvent({:p})", self.handle())
    }
}

impl Device {
    /// Gives access to this device's handles, for code that is written for the back end `kind`.
    ///
    /// # Errors
    /// [`Mismatch`](crate::ErrorKind::Mismatch) if the device is another back end's.
    pub fn native(&self, kind: Kind) -> Result<Native> {
        if self.info().kind != kind {
            bail!(Mismatch, "{} is not a device of the {kind} back end", self.name());
        }
        Ok(self.own_native())
    }

    pub(crate) fn own_native(&self) -> Native {
        Native(self.clone())
    }
}

/// Each method gives [`Mismatch`](crate::ErrorKind::Mismatch) for an object of another device. A
/// CPU has only memory, and gives [`Unsupported`](crate::ErrorKind::Unsupported) for the rest.
impl Native {
    pub(crate) fn interop(&self) -> Result<&'static dyn Interop> {
        let Some(interop) = self.0.backend().interop() else {
            bail!(
                Unsupported,
                "{} has no driver, and so no contexts, streams or events",
                self.0.name()
            );
        };
        Ok(interop)
    }

    fn check(&self, what: &str, device: &Device) -> Result<()> {
        if *device != self.0 {
            bail!(Mismatch, "the {what} is on {}, not on {}", device.name(), self.0.name());
        }
        Ok(())
    }

    fn check_region(&self, region: &storage::Region<'_>) -> Result<()> {
        self.check("buffer", &region.storage.device)?;
        if self
            .0
            .backend()
            .interop()
            .is_some_and(|it| it.locate(region.storage.region::<u8>(0).address()).is_none())
        {
            bail!(
                Unsupported,
                "a pinned or unified buffer has no `cl_mem` to use; make a `Memory::Device` one"
            );
        }
        Ok(())
    }

    /// The context that the device's objects are in.
    pub fn context(&self) -> Result<Context> {
        self.interop().map(Interop::context)
    }

    /// The stream of an in-order queue, once all its commands so far are on it or finished.
    ///
    /// Work that you put on the stream follows those commands. After such work call
    /// [`Queue::barrier`], which makes later commands, host tasks too, follow that work.
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) for a queue that is out of order or recording.
    #[track_caller]
    pub fn stream(&self, queue: &Queue) -> Result<*mut c_void> {
        self.interop().and(self.check("queue", queue.device()))?;
        let stream = queue.0.only_lane().map(|(lane, last)| lane.share().map(|it| (it, last)));
        let Some((Some(stream), last)) = stream.transpose()? else {
            bail!(Usage, "a queue that is out of order or recording has no one stream");
        };
        last.hand_over().map(|_| stream.0)
    }

    /// An event of the driver's that does not finish before `event` does. This waits until the
    /// driver has the command, or, if only the host can run that, until it has finished.
    ///
    /// On CUDA the returned event also follows the later commands that the driver already has on
    /// that stream.
    ///
    /// # Errors
    /// Besides the errors of every method, the command's failure, if that is known by now.
    #[track_caller]
    pub fn event(&self, event: Event) -> Result<OwnedEvent> {
        let interop = self.interop()?;
        event.lane().map_or(Ok(()), |lane| self.check("event", &lane.queue().device))?;
        self.event_after(interop, event)
    }

    /// Like [`event`](Self::event), but accepts an event of any device.
    #[track_caller]
    pub(crate) fn event_after(
        &self,
        interop: &'static dyn Interop,
        event: Event,
    ) -> Result<OwnedEvent> {
        let lane = event.lane().filter(|lane| lane.queue().device == self.0);
        if let Some((lane, ticket)) = lane.zip(event.hand_over()?)
            && let Some(handle) = interop.export_event(lane.stream()?, ticket)
        {
            return Ok(OwnedEvent(handle, interop));
        }
        event.wait()?;
        // SAFETY: no stream is passed, so there is no handle that could be invalid.
        unsafe { interop.new_event(None) }.map(|handle| OwnedEvent(handle, interop))
    }

    /// The driver's handle for a buffer or a slice. This does not wait: commands that use the
    /// buffer may still be running.
    pub fn memory<'a>(&self, buffer: impl IntoSlice<'a>) -> Result<Region> {
        let slice = buffer.into_slice();
        self.check_region(&slice.region)?;
        Ok(Region::at(self.0.backend().interop(), slice.region.address(), slice.len()))
    }
}
