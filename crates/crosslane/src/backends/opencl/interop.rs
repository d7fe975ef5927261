//! Implements [`Interop`]: shares OpenCL contexts, buffers, queues and events with other libraries.

use super::driver::{cl, info};
use super::stream::{COMPLETE, ClStream};
use super::{Cl, memory};
use crate::base::{Memory, Properties, Result, bail};
use crate::hal::{Context, Handle, Interop, Stream, Ticket};
use std::ptr::{NonNull, null_mut};

impl Interop for &'static Cl {
    fn context(&self) -> Context {
        Context::new(self.context.0, self.device.0.expose_provenance())
    }

    fn locate(&self, address: *mut u8) -> Option<(Handle, usize)> {
        memory::locate(address)
    }

    unsafe fn adopt_memory(&self, buffer: Handle, bytes: usize) -> Result<(NonNull<u8>, Memory)> {
        const FLAGS: u32 = 0x1101;
        const SIZE: u32 = 0x1102;
        const CONTEXT: u32 = 0x1106;
        /// The `cl_mem_flags` that keep kernels or the host from reading or writing.
        const RESTRICTED: u64 = 2 | 4 | 1 << 7 | 1 << 8 | 1 << 9;
        // SAFETY: passed on from the caller; the types are those that these queries return.
        unsafe {
            let size = info!(self.driver, clGetMemObjectInfo(buffer, SIZE) -> usize)?;
            if info!(self.driver, clGetMemObjectInfo(buffer, CONTEXT) -> Handle)? != self.context {
                bail!(Mismatch, "the `cl_mem` is of another context; adopt that first");
            } else if info!(self.driver, clGetMemObjectInfo(buffer, FLAGS) -> u64)? & RESTRICTED
                != 0
            {
                bail!(Unsupported, "the `cl_mem` has flags that forbid reading or writing it");
            } else if size < bytes {
                bail!(Length, "the `cl_mem` has {size} bytes, not {bytes}");
            }
            let address = memory::register(buffer, bytes)?;
            cl!(self.driver, clRetainMemObject(buffer)).map(|()| (address, Memory::Device))
        }
    }

    fn return_memory(&self, address: NonNull<u8>) {
        let buffer = memory::unregister(address);
        self.forget_uses(buffer);
        // SAFETY: `adopt_memory` took a reference.
        let _ = unsafe { cl!(self.driver, clReleaseMemObject(buffer)) };
    }

    unsafe fn adopt_stream(&self, queue: Handle, _: &Properties) -> Result<Box<dyn Stream>> {
        const CONTEXT: u32 = 0x1090;
        const DEVICE: u32 = 0x1091;
        const PROPERTIES: u32 = 0x1093;
        const OUT_OF_ORDER: u64 = 1;
        // SAFETY: passed on from the caller; each answer is a pointer or 64 bits.
        let ask = |what| unsafe { info!(self.driver, clGetCommandQueueInfo(queue, what) -> usize) };
        if [ask(CONTEXT)?, ask(DEVICE)?] != [self.context.0.addr(), self.device.0.addr()] {
            bail!(Mismatch, "the command queue is of another context or device; adopt that first");
        } else if ask(PROPERTIES)? as u64 & OUT_OF_ORDER != 0 {
            bail!(Unsupported, "only an in-order command queue can be adopted");
        }
        // SAFETY: passed on from the caller.
        unsafe { cl!(self.driver, clRetainCommandQueue(queue)) }?;
        let stream = ClStream::new(self, queue);
        stream.share();
        Ok(Box::new(stream))
    }

    fn share_stream(&self, stream: &dyn Stream) -> Option<Handle> {
        ClStream::of(stream)?.share()
    }

    fn export_event(&self, stream: &dyn Stream, ticket: Ticket) -> Option<Handle> {
        ClStream::of(stream)?.export(ticket)
    }

    unsafe fn new_event(&self, queue: Option<Handle>) -> Result<Handle> {
        let mut event = Handle::NULL;
        // SAFETY: passed on from the caller; the result goes to a local.
        unsafe {
            if let Some(queue) = queue {
                cl!(self.driver, enqueue clEnqueueMarkerWithWaitList(queue) => &raw mut event)?;
                cl!(self.driver, clFlush(queue))
            } else {
                event = cl!(self.driver, new clCreateUserEvent(self.context))?;
                cl!(self.driver, clSetUserEventStatus(event, COMPLETE))
            }
            .inspect_err(|_| self.release_event(event))
            .map(|()| event)
        }
    }

    unsafe fn release_event(&self, event: Handle) {
        // SAFETY: passed on from the caller. The release fails only if the context is lost.
        let _ = unsafe { cl!(self.driver, clReleaseEvent(event)) };
    }

    unsafe fn follow(&self, queue: Handle, event: Handle) -> Result<()> {
        // SAFETY: passed on from the caller; the list has one event.
        unsafe {
            cl!(self.driver, clEnqueueBarrierWithWaitList(queue, 1, &raw const event, null_mut()))
        }
    }
}
