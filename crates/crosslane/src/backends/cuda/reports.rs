//! The memory through which kernels report their progress and their panics to the host.
//!
//! A stream has one [`Reports`] for its launches, and another for its replays of graphs. Each graph that it
//! has made from a window has its own.

use super::context::{Context, cuda};
use super::driver::Handle;
use crate::base::{Panic, Result};
use crate::hal::describe_fault;
use crosslane_abi::{Control, Fault, IN_FLIGHT, Printed, Text};
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

/// What the GPU writes for the host, in pinned memory.
#[repr(C)]
struct Inbound {
    progress: AtomicU64,
    /// A ring, in which each launch or replay in flight has a record of its own.
    faults: [Fault; IN_FLIGHT],
    /// The source of copies to the control block, which has to outlive them. The GPU only reads it.
    initial: Control,
}

/// The addresses of a progress word, a ring of fault records and a control block.
#[derive(Clone, Copy)]
pub struct Reports {
    inbound: *mut Inbound,
    /// The control block, in GPU memory.
    pub control: *mut Control,
}

// SAFETY: the memory lives as long as the process; the methods say when it may be read.
unsafe impl Send for Reports {}
// SAFETY: as above.
unsafe impl Sync for Reports {}

impl Reports {
    /// Allocates the memory, with `extra` bytes of GPU memory after the control block, and
    /// initialises the control block in the order of `stream`.
    pub fn new(context: &Context, stream: Handle, extra: usize) -> Result<Self> {
        let this = Self::allocate(context, extra)?;
        this.reset(context, stream).map(|()| this)
    }

    /// Like [`new`](Self::new), but the control block needs a [`reset`](Self::reset) before its first use.
    pub fn allocate(context: &Context, extra: usize) -> Result<Self> {
        let inbound = context.pinned(size_of::<Inbound>())?.cast::<Inbound>();
        let mut control = std::ptr::null_mut();
        // SAFETY: fresh memory of the right sizes, and all zeros is a valid `Inbound`.
        unsafe {
            inbound.write_bytes(0, 1);
            (*inbound).initial.faults = (&raw mut (*inbound).faults).cast();
            cuda!(context, cuMemAlloc_v2(&raw mut control, size_of::<Control>() + extra))?;
        }
        Ok(Self { inbound, control: control.cast() })
    }

    /// Initialises the control block, in the order of `stream`.
    pub fn reset(&self, context: &Context, stream: Handle) -> Result<()> {
        self.upload(context, stream, 0..size_of::<Control>())
    }

    /// Gives the stream an empty ring of text, in the stream's order. `text` is the same each time.
    pub fn reset_text(&self, context: &Context, stream: Handle, text: *mut Text) -> Result<()> {
        // SAFETY: the memory is alive, and only the stream's holder writes this field. A copy that is
        // still reading it is followed by the one below.
        unsafe { (&raw mut (*self.inbound).initial.text).write_volatile(text) };
        let fields = [
            (offset_of!(Control, printed), size_of::<Printed>()),
            (offset_of!(Control, text), size_of_val(&text)),
        ];
        fields
            .into_iter()
            .try_for_each(|(start, len)| self.upload(context, stream, start..start + len))
    }

    /// Sets those bytes of the control block from `Inbound::initial`. A memset would do, but the driver
    /// may run one as a kernel, which finds no room beside a persistent one.
    fn upload(&self, context: &Context, stream: Handle, bytes: Range<usize>) -> Result<()> {
        let from =
            self.inbound.cast::<u8>().wrapping_add(offset_of!(Inbound, initial) + bytes.start);
        let to = self.control.cast::<u8>().wrapping_add(bytes.start);
        // SAFETY: both sides are within a `Control` that is never freed.
        unsafe { cuda!(context, cuMemcpyAsync(to, from, bytes.len(), stream)) }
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

    /// The fault record of the launch or replay with that number.
    pub fn fault(&self, number: u64) -> *mut Fault {
        let first = self.inbound.wrapping_byte_add(offset_of!(Inbound, faults)).cast::<Fault>();
        first.wrapping_add(number as usize % IN_FLIGHT)
    }

    /// The panic of the launch with that ticket, if it had one.
    ///
    /// # Safety
    /// The launch has finished, and fewer than `IN_FLIGHT` tickets have been given since.
    pub unsafe fn panic(&self, ticket: u64) -> Option<Box<Panic>> {
        // SAFETY: no launch that uses this record is running.
        let fault = unsafe { &*self.fault(ticket) };
        (fault.ticket == ticket).then(|| describe_fault(fault))
    }

    /// Like [`panic`](Self::panic), and clears the record for another launch with that ticket.
    ///
    /// # Safety
    /// As for `panic`.
    pub unsafe fn take_panic(&self, ticket: u64) -> Option<Box<Panic>> {
        // SAFETY: no launch that uses this record is running.
        unsafe { self.panic(ticket).inspect(|_| (*self.fault(ticket)).ticket = 0) }
    }
}
