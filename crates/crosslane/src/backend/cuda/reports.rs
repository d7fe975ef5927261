//! The memory through which a stream's kernels report progress, panics and printed text.

use super::context::{Context, cuda};
use super::driver::Handle;
use crate::backend::Output;
use crate::launch::images;
use crate::launch::kernel::Kernel;
use crate::{Panic, Result};
use crosslane_abi::{Control, Fault, IN_FLIGHT, PRINT_BYTES, Printed};
use std::sync::atomic::{AtomicU64, Ordering::Acquire};

/// In pinned memory. The GPU writes all of it, and the host only reads.
#[repr(C)]
struct Inbound {
    progress: AtomicU64,
    /// A copy of the control block's, taken after a launch that prints.
    printed: Printed,
    faults: [Fault; IN_FLIGHT],
}

#[derive(Clone, Copy)]
pub struct Reports {
    inbound: *mut Inbound,
    pub control: *mut Control,
    text: *mut u8,
}

// SAFETY: the memory lives as long as the process; the methods say when it may be read.
unsafe impl Send for Reports {}
// SAFETY: as above.
unsafe impl Sync for Reports {}

impl Reports {
    pub fn new(context: &Context, stream: Handle) -> Result<Self> {
        let inbound = context.pinned(size_of::<Inbound>())?.cast::<Inbound>();
        let mut control = std::ptr::null_mut();
        // SAFETY: fresh memory of the right sizes, and all zeros is a valid `Inbound`.
        let reports = unsafe {
            inbound.write_bytes(0, 1);
            cuda!(context, cuMemAlloc_v2(&raw mut control, size_of::<Control>()))?;
            Self { inbound, control: control.cast(), text: std::ptr::null_mut() }
        };
        reports.upload(context, stream)?;
        Ok(reports)
    }

    /// Sets the control block, in the stream's order.
    fn upload(&self, context: &Context, stream: Handle) -> Result<()> {
        // SAFETY: both sides hold a `Control`. The driver has taken a copy of ordinary host
        // memory by the time that it returns.
        unsafe {
            let faults = (&raw mut (*self.inbound).faults).cast();
            let control =
                Control { printed: Printed::default(), claimed: 0, faults, text: self.text };
            let from = std::ptr::from_ref(&control).cast();
            cuda!(context, cuMemcpyAsync(self.control.cast(), from, size_of::<Control>(), stream))
        }
    }

    pub fn progress_word(&self) -> *mut u64 {
        self.inbound.cast()
    }

    /// The latest ticket that a kernel has reported.
    #[inline]
    pub fn progress(&self) -> u64 {
        // SAFETY: the word is alive, and the GPU stores it whole. Acquire pairs with the
        // system-scope stores in the entry points that the device compiler makes.
        unsafe { (*self.inbound).progress.load(Acquire) }
    }

    /// Put before a launch that prints.
    pub fn open_text(&mut self, context: &Context, stream: Handle) -> Result<()> {
        if self.text.is_null() {
            let with_text = Self { text: context.pinned(PRINT_BYTES)?, ..*self };
            with_text.upload(context, stream)?;
            *self = with_text;
        }
        // SAFETY: the counts are at the start of the control block.
        unsafe {
            cuda!(context, cuMemsetD8Async(self.control.cast(), 0, size_of::<Printed>(), stream))
        }
    }

    /// Put after a launch that prints.
    pub fn close_text(&self, context: &Context, stream: Handle) -> Result<()> {
        // SAFETY: both sides hold a `Printed`.
        unsafe {
            let to = (&raw mut (*self.inbound).printed).cast();
            cuda!(context, cuMemcpyAsync(to, self.control.cast(), size_of::<Printed>(), stream))
        }
    }

    /// # Safety
    /// The latest launch that prints has finished.
    pub unsafe fn output(&self, kernel: &Kernel) -> Output {
        // SAFETY: the GPU is done with the counts and the text, which is at most `PRINT_BYTES`.
        let (printed, text) = unsafe {
            let printed = (*self.inbound).printed;
            let len = printed.bytes.saturating_sub(printed.dropped_bytes) as usize;
            (printed, std::slice::from_raw_parts(self.text, len.min(PRINT_BYTES)))
        };
        let Printed { dropped_bytes: bytes, dropped_calls: calls, .. } = printed;
        let overflow = (bytes > 0).then(|| {
            let name = kernel.name;
            format!("kernel `{name}` printed more than {PRINT_BYTES} bytes; {bytes} bytes in {calls} calls were dropped")
        });
        Output { text: text.to_vec(), overflow }
    }

    /// # Safety
    /// The launch has finished, and fewer than `IN_FLIGHT` tickets have been given since.
    pub unsafe fn panic(&self, ticket: u64) -> Option<Box<Panic>> {
        // SAFETY: no launch that uses this record is running.
        let fault = unsafe { &(*self.inbound).faults[ticket as usize % IN_FLIGHT] };
        (fault.ticket == ticket).then(|| describe(fault))
    }
}

/// The ids in a fault mean the same in every kernel, so any that lists them will do.
pub fn describe(fault: &Fault) -> Box<Panic> {
    let sites = || images::all().iter().map(|kernel| &kernel.manifest.sites);
    let place = sites().flat_map(|it| &it.places).find(|(id, _)| *id == fault.place);
    let listed = sites().flat_map(|it| &it.messages).find(|(id, _)| *id == fault.message);
    let message = match (listed, fault.text.get(..fault.len as usize)) {
        (Some((_, message)), _) => message.render(&fault.values),
        (None, Some(whole)) => String::from_utf8_lossy(whole).into(),
        (None, None) => String::from_utf8_lossy(&fault.text).into_owned() + "...",
    };
    let (file, line) = place.map(|(_, place)| (place.file.clone(), place.line)).unwrap_or_default();
    Box::new(Panic { kernel: None, message, file, line, item: Some(fault.item as usize) })
}
