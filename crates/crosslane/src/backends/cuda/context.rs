//! Calls the driver in a device's primary context.

use super::driver::{Driver, Handle, NOT_READY, SUCCESS, Status};
use crate::base::Result;
use crate::base::exit::DriverCall;
use crate::facade::is_runtime_thread;
use crate::hal::NativeCall;
use std::ffi::c_int;
use std::mem::MaybeUninit;

/// A device's primary context, which is retained for the life of the process.
#[derive(Clone, Copy)]
pub struct Context {
    pub driver: &'static Driver,
    pub device: c_int,
    pub handle: Handle,
}

/// Calls a function of the driver, and gives its status as a `Result`.
macro_rules! cuda {
    ($context:expr, graphs.$function:ident($($argument:expr),* $(,)?)) => {{
        let status = $context.call(|driver| match &driver.graphs {
            Some(graphs) => (graphs.$function)($($argument),*),
            None => $crate::backends::cuda::driver::NOT_SUPPORTED,
        });
        $context.driver.check(stringify!($function), status)
    }};
    ($context:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let status = $context.call(|driver| (driver.$function)($($argument),*));
        $context.driver.check(stringify!($function), status)
    }};
}
pub(super) use cuda;

impl Context {
    /// Runs `call` with this context current.
    ///
    /// Afterwards the thread has the context that it had before, or none if it had none. Only a
    /// runtime thread that had none keeps this one. The call runs in relaxed capture mode, so if
    /// another library is capturing a graph on any thread, the call is not refused and does not
    /// invalidate that capture.
    #[inline]
    pub fn call(&self, call: impl FnOnce(&Driver) -> Status) -> Status {
        const RELAXED: u32 = 2;
        let (driver, mut current, mut mode) = (self.driver, Handle::NULL, RELAXED);
        let _call = DriverCall::enter();
        // SAFETY: both contexts are alive, and the results go to locals.
        unsafe {
            (driver.cuCtxGetCurrent)(&raw mut current);
            let is_ours = current == self.handle;
            let mut status = if is_ours { SUCCESS } else { (driver.cuCtxSetCurrent)(self.handle) };
            if status == SUCCESS {
                (driver.cuThreadExchangeStreamCaptureMode)(&raw mut mode);
                status = call(driver);
                (driver.cuThreadExchangeStreamCaptureMode)(&raw mut mode);
            }
            if !is_ours && (current != Handle::NULL || !is_runtime_thread()) {
                (driver.cuCtxSetCurrent)(current);
            }
            status
        }
    }

    /// Runs a native command's closure.
    ///
    /// # Safety
    /// As for `NativeCall::call`.
    pub unsafe fn native(
        &self,
        function: &NativeCall,
        stream: Handle,
        spans: &[MaybeUninit<u8>],
    ) -> Result<()> {
        let mut result = Ok(());
        let status = self.call(|_| {
            // SAFETY: passed on from the caller.
            result = unsafe { function.call(stream, spans) };
            SUCCESS
        });
        self.driver.check("cuCtxSetCurrent", status).and(result)
    }

    /// Runs `query`, and returns whether it found its stream or event finished.
    pub fn is_ready(&self, query: impl FnOnce(&Driver) -> Status) -> Result<bool> {
        match self.call(query) {
            // The statuses 900 to 908 are errors of stream capture, and say nothing about the work.
            NOT_READY | 900..=908 => Ok(false),
            status => self.driver.check("the GPU", status).map(|()| true),
        }
    }

    /// Whether `stream` is being captured into a graph.
    ///
    /// # Safety
    /// The stream is alive.
    pub unsafe fn is_capturing(&self, stream: Handle) -> Result<bool> {
        let mut status = 0;
        // SAFETY: passed on from the caller; the result goes to a local.
        unsafe { cuda!(self, cuStreamIsCapturing(stream, &raw mut status)) }.map(|()| status != 0)
    }

    /// Creates a stream that does not synchronise with the default stream. `urgency` is 0, 1 or 2,
    /// from the lowest priority to the highest.
    pub fn stream(&self, urgency: c_int) -> Result<Handle> {
        const NON_BLOCKING: u32 = 1;
        let (mut least, mut greatest, mut stream) = (0, 0, Handle::NULL);
        // SAFETY: the results go to locals.
        unsafe {
            cuda!(self, cuCtxGetStreamPriorityRange(&raw mut least, &raw mut greatest))?;
            let priority = (least - urgency).max(greatest);
            cuda!(self, cuStreamCreateWithPriority(&raw mut stream, NON_BLOCKING, priority))?;
        }
        Ok(stream)
    }

    pub fn event(&self, timed: bool) -> Result<Handle> {
        const DISABLE_TIMING: u32 = 2;
        let mut event = Handle::NULL;
        // SAFETY: the result goes to a local.
        unsafe {
            cuda!(self, cuEventCreate(&raw mut event, if timed { 0 } else { DISABLE_TIMING }))
        }?;
        Ok(event)
    }

    /// Allocates pinned host memory, which the GPU can use. It is never freed.
    pub fn pinned(&self, bytes: usize) -> Result<*mut u8> {
        let mut address = std::ptr::null_mut();
        // SAFETY: the result goes to a local.
        unsafe { cuda!(self, cuMemHostAlloc(&raw mut address, bytes, PINNED_FLAGS)) }?;
        Ok(address)
    }
}

/// `CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP`.
pub const PINNED_FLAGS: u32 = 1 | 2;
