//! Calls the driver in a device's primary context.

use super::driver::{Driver, Handle, NOT_READY, SUCCESS, Status};
use crate::base::Result;
use crate::base::exit::DriverCall;
use crate::facade::is_runtime_thread;
use crate::hal::NativeCall;
use std::ffi::c_int;
use std::mem::MaybeUninit;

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
    /// On a thread of the program's, the same context, or none, is current afterwards. If another library
    /// is capturing a graph on any thread, the call is neither refused nor spoils the capture.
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

    /// Whether a query found its stream or event finished.
    pub fn is_ready(&self, query: impl FnOnce(&Driver) -> Status) -> Result<bool> {
        match self.call(query) {
            // The rest say that someone is capturing, and nothing about the work.
            NOT_READY | 900..=908 => Ok(false),
            status => self.driver.check("the GPU", status).map(|()| true),
        }
    }

    /// # Safety
    /// The stream is alive.
    pub unsafe fn is_capturing(&self, stream: Handle) -> Result<bool> {
        let mut status = 0;
        // SAFETY: passed on from the caller; the result goes to a local.
        unsafe { cuda!(self, cuStreamIsCapturing(stream, &raw mut status)) }.map(|()| status != 0)
    }

    /// A stream that does not wait for the default stream. `urgency` is 0, 1 or 2.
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

    /// Host memory that the GPU can use, for the life of the process.
    pub fn pinned(&self, bytes: usize) -> Result<*mut u8> {
        let mut address = std::ptr::null_mut();
        // SAFETY: the result goes to a local.
        unsafe { cuda!(self, cuMemHostAlloc(&raw mut address, bytes, PINNED_FLAGS)) }?;
        Ok(address)
    }
}

/// Portable and mapped.
pub const PINNED_FLAGS: u32 = 1 | 2;
