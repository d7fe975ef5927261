//! What a back end with a driver offers to other libraries, and takes from them.

use super::{Stream, Ticket};
use crate::base::{Error, Memory, Properties, Result, contain};
use crosslane_abi::Span;
use parking_lot::Mutex;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// An object of a driver's.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Handle(pub *mut c_void);

// SAFETY: the drivers are thread-safe, but for an OpenCL kernel's arguments, which have a lock.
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
    /// For [`Device::adopt`](crate::Device::adopt).
    pub fn new(context: *mut c_void, device: usize) -> Self {
        Self { context, device }
    }
}

/// Each `unsafe` method needs its handles to be live objects of this device's context.
pub(crate) trait Interop: Sync {
    fn context(&self) -> Context;

    /// The driver's name for the memory at `address`, and how many bytes into that it lies. `None`
    /// if the driver has no name for such memory.
    fn locate(&self, address: *mut u8) -> Option<(Handle, usize)>;

    /// The address and the kind of someone else's memory, of at least `bytes`.
    unsafe fn adopt_memory(&self, memory: Handle, bytes: usize) -> Result<(NonNull<u8>, Memory)>;

    /// Undoes `adopt_memory`, once nothing uses the address.
    fn return_memory(&self, address: NonNull<u8>);

    unsafe fn adopt_stream(
        &self,
        stream: Handle,
        properties: &Properties,
    ) -> Result<Box<dyn Stream>>;

    /// The driver's own stream behind one of this device's, if all the work goes on it. Other
    /// libraries may put work there from now on.
    fn share_stream(&self, stream: &dyn Stream) -> Option<Handle>;

    /// An event, for the caller to release, that follows an unretired ticket of `stream`.
    fn export_event(&self, stream: &dyn Stream, ticket: Ticket) -> Option<Handle>;

    /// A new event, after the work so far on `stream` or else finished.
    unsafe fn new_event(&self, stream: Option<Handle>) -> Result<Handle>;

    /// The caller owns the event.
    unsafe fn release_event(&self, event: Handle);

    /// Makes later work on `stream` follow `event`.
    unsafe fn follow(&self, stream: Handle, event: Handle) -> Result<()>;
}

type Call = dyn FnMut(Handle, &[Span]) -> Result<()> + Send;

/// Puts work on a stream, given a span for each of its buffers.
pub(crate) struct NativeCall(Mutex<Box<Call>>);

impl NativeCall {
    pub fn new(call: impl FnMut(Handle, &[Span]) -> Result<()> + Send + 'static) -> Self {
        Self(Mutex::new(Box::new(call)))
    }

    /// # Safety
    /// As for `Stream::submit`, and `payload` is the command's, aligned to 16 bytes.
    pub unsafe fn call(&self, stream: Handle, payload: &[MaybeUninit<u8>]) -> Result<()> {
        // SAFETY: the payload is its spans.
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
