//! The optional interface for sharing a driver's memory, streams and events with other libraries.

use super::{Stream, Ticket};
use crate::base::{Error, Memory, Properties, Result, contain};
use crosslane_abi::Span;
use parking_lot::Mutex;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// An opaque handle to a driver's object, such as a stream, an event or an allocation.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Handle(pub *mut c_void);

// SAFETY: the drivers are thread-safe. The exception is setting an OpenCL kernel's arguments, which
// that back end does under a lock.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(std::ptr::null_mut());
}

/// A driver's context, and a device in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Context {
    /// A `CUcontext` or a `cl_context`.
    pub context: *mut c_void,
    /// A `CUdevice` or a `cl_device_id`, as a number.
    pub device: usize,
}

impl Context {
    /// Describes an existing context and device, to be passed to
    /// [`Device::adopt`](crate::Device::adopt).
    pub fn new(context: *mut c_void, device: usize) -> Self {
        Self { context, device }
    }
}

/// Exports a device's driver objects to other libraries, and adopts theirs.
///
/// Each `unsafe` method requires its handles to be live objects of this device's context.
pub(crate) trait Interop: Sync {
    /// The driver's context and device that this back end uses.
    fn context(&self) -> Context;

    /// The driver's handle for the memory at `address`, and the offset of `address` from that
    /// handle in bytes. `None` if the driver has no handle for such memory.
    fn locate(&self, address: *mut u8) -> Option<(Handle, usize)>;

    /// Makes another library's allocation of at least `bytes` usable by this device's streams.
    /// Returns its address and its kind.
    unsafe fn adopt_memory(&self, memory: Handle, bytes: usize) -> Result<(NonNull<u8>, Memory)>;

    /// Undoes `adopt_memory`, once nothing uses the address.
    fn return_memory(&self, address: NonNull<u8>);

    /// Wraps another library's stream, so that a lane can submit work to it.
    unsafe fn adopt_stream(
        &self,
        stream: Handle,
        properties: &Properties,
    ) -> Result<Box<dyn Stream>>;

    /// The driver's stream behind `stream`, which is of this device, or `None` if not all the work
    /// goes to that one driver stream. Other libraries may put work on it from now on.
    fn share_stream(&self, stream: &dyn Stream) -> Option<Handle>;

    /// A driver event that completes after an unretired ticket of `stream`. The caller releases it.
    fn export_event(&self, stream: &dyn Stream, ticket: Ticket) -> Option<Handle>;

    /// Creates a driver event that completes after the work now on `stream`. With no stream, the
    /// event is already complete.
    unsafe fn new_event(&self, stream: Option<Handle>) -> Result<Handle>;

    /// Releases a driver event that the caller owns.
    unsafe fn release_event(&self, event: Handle);

    /// Makes later work on `stream` wait for `event`.
    unsafe fn follow(&self, stream: Handle, event: Handle) -> Result<()>;
}

type Call = dyn FnMut(Handle, &[Span]) -> Result<()> + Send;

/// The closure of a native command. It is given the driver's stream and a span for each of the
/// command's buffers, and enqueues its own work on that stream.
pub(crate) struct NativeCall(Mutex<Box<Call>>);

impl NativeCall {
    pub fn new(call: impl FnMut(Handle, &[Span]) -> Result<()> + Send + 'static) -> Self {
        Self(Mutex::new(Box::new(call)))
    }

    /// # Safety
    /// As for `Stream::submit`, and `payload` is the command's, aligned to 16 bytes.
    pub unsafe fn call(&self, stream: Handle, payload: &[MaybeUninit<u8>]) -> Result<()> {
        // SAFETY: a native command's payload is an aligned array of initialised spans.
        let spans = unsafe { payload.align_to() }.1;
        contain(|| self.0.lock()(stream, spans)).unwrap_or_else(|panic| {
            let (file, line, message) = (&panic.file, panic.line, &panic.message);
            Err(Error::panicked(
                format!("a native command panicked at {file}:{line}: {message}"),
                *panic,
            ))
        })
    }
}
