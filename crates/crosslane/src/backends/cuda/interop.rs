//! Implements [`Interop`]: shares CUDA contexts, memory, streams and events with other libraries.

use super::Gpu;
use super::context::cuda;
use super::stream::CudaStream;
use crate::base::{Memory, Properties, Result, bail};
use crate::hal::{Context, Handle, Interop, Stream, Ticket};
use std::ptr::NonNull;

impl Interop for &'static Gpu {
    fn context(&self) -> Context {
        Context::new(self.context.handle.0, self.context.device as usize)
    }

    fn locate(&self, address: *mut u8) -> Option<(Handle, usize)> {
        Some((Handle(address.cast()), 0))
    }

    /// CUDA memory has no reference count, so there is nothing to release.
    fn return_memory(&self, _: NonNull<u8>) {}

    unsafe fn adopt_memory(&self, memory: Handle, bytes: usize) -> Result<(NonNull<u8>, Memory)> {
        const HOST: u64 = 1;
        /// `CUpointer_attribute`s: the memory's type, whether it is managed, its GPU's ordinal, its
        /// address on the GPU, and the start and size of its allocation.
        const ATTRIBUTES: [u32; 6] = [2, 8, 9, 3, 11, 12];
        let (address, mut values) = (memory.0.cast::<u8>(), [0_u64; 6]);
        let rooms = values.each_mut().map(|value| std::ptr::from_mut(value).cast());
        // SAFETY: each result is at most 64 bits, and goes to the low end of a local.
        unsafe {
            cuda!(
                self.context,
                cuPointerGetAttributes(6, ATTRIBUTES.as_ptr(), rooms.as_ptr(), address)
            )
        }?;
        let [kind, is_managed, gpu, on_gpu, start, size] = values;
        let kind = match NonNull::new(address) {
            Some(_) if kind == 0 || on_gpu != address.addr() as u64 => None,
            Some(address) if is_managed != 0 => Some((address, Memory::Unified)),
            Some(address) if kind == HOST => Some((address, Memory::Pinned)),
            address => address.filter(|_| gpu == self.number as u64).map(|it| (it, Memory::Device)),
        };
        let Some(found) = kind else {
            bail!(Mismatch, "{address:p} is not memory of cuda:{}", self.number);
        };
        let left = (start + size).saturating_sub(on_gpu);
        if size != 0 && left < bytes as u64 {
            bail!(Length, "the allocation has {left} bytes from {address:p} on, not {bytes}");
        }
        Ok(found)
    }

    unsafe fn adopt_stream(
        &self,
        stream: Handle,
        properties: &Properties,
    ) -> Result<Box<dyn Stream>> {
        const PER_THREAD: usize = 2;
        let mut context = Handle::NULL;
        // SAFETY: passed on from the caller; the result goes to a local.
        unsafe { cuda!(self.context, cuStreamGetCtx(stream, &raw mut context)) }?;
        if context != self.context.handle {
            bail!(Mismatch, "the stream is not of the primary context of cuda:{}", self.number);
        } else if stream.0.addr() == PER_THREAD {
            bail!(
                Unsupported,
                "a per-thread default stream cannot be adopted, since several threads serve a queue"
            );
        }
        Ok(Box::new(CudaStream::adopt(self, stream, properties)?))
    }

    fn share_stream(&self, stream: &dyn Stream) -> Option<Handle> {
        CudaStream::of(stream).map(CudaStream::share)
    }

    fn export_event(&self, stream: &dyn Stream, _: Ticket) -> Option<Handle> {
        CudaStream::of(stream)?.export()
    }

    unsafe fn new_event(&self, stream: Option<Handle>) -> Result<Handle> {
        // SAFETY: passed on from the caller.
        if stream.map_or(Ok(false), |it| unsafe { self.context.is_capturing(it) })? {
            // A wait for such an event would draw the waiting stream into the capture.
            bail!(Usage, "the stream is being captured");
        }
        // An event that was never recorded counts as finished.
        let event = self.context.event(false)?;
        // SAFETY: passed on from the caller; the event was created just above.
        unsafe {
            let recorded =
                stream.map_or(Ok(()), |it| cuda!(self.context, cuEventRecord(event, it)));
            recorded.inspect_err(|_| self.release_event(event)).map(|()| event)
        }
    }

    unsafe fn release_event(&self, event: Handle) {
        // SAFETY: passed on from the caller. The driver keeps the event until the waits on it are
        // over.
        let _ = unsafe { cuda!(self.context, cuEventDestroy_v2(event)) };
    }

    unsafe fn follow(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { cuda!(self.context, cuStreamWaitEvent(stream, event, 0)) }
    }
}
