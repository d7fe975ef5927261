//! How Rust kernels' panics and printed text reach the host.
//!
//! OpenCL 1.2 has no memory that a running kernel shares with the host. So a launch that can report is
//! followed by a read of the [`Report`] buffer, and its ticket ends with that read. Launches that only
//! panic share one buffer, which each claims with a higher ticket. One that prints has a buffer of its own.
//!
//! A kernel that takes a primitive may never end. If it prints, and the device has shared virtual memory
//! with atomics, its report is *live*: it is in that memory, and the host reads the text as it comes.

use super::Cl;
use super::driver::cl;
use super::launch::Argument;
use super::memory::{FROM_HOST, Owned, READ_WRITE};
use super::ticks::tick;
use crate::backends::print::Reader;
use crate::base::exit::DriverCall;
use crate::base::{Memory, Panic, Result, bail};
use crate::hal::{Culprit, Handle, Output, describe_fault};
use crosslane_abi::manifest::Effects;
use crosslane_abi::opencl::{REPORT_TAG, Report};
use crosslane_abi::{Control, Fault, IN_FLIGHT, PRINT_BYTES};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::mem::offset_of;
use std::ptr::{NonNull, null_mut};

/// The words of a report, without its text and with it.
const SHORT: usize = offset_of!(Report, text) / 8;
const LONG: usize = size_of::<Report>() / 8;

#[derive(Default)]
pub struct Reports {
    /// The stream's shared buffer, and the latest ticket that was used with it.
    shared: Option<(Owned<'static>, u64)>,
}

/// A device's unused room for short copies. It is pinned, since a GPU's driver interrupts its queue to copy
/// to any other memory, and is never freed.
#[derive(Default)]
pub struct Spares(Mutex<Vec<Handle>>);

/// The copies for one ticket.
pub type Copies = SmallVec<[Copy; 1]>;

/// The host's view of a launch's report: the memory to which the driver copies it, or a live report.
pub struct Copy {
    cl: &'static Cl,
    words: NonNull<[u64]>,
    home: Home,
    ticket: u64,
    /// The reader of the text, if the launch prints.
    reader: Option<Reader>,
    /// The launch, if it is a step of a plan.
    pub culprit: Option<Culprit>,
}

/// Where a copy's words came from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Home {
    Spares,
    /// A `Box`, which could not be moved while the driver writes it.
    Heap,
    /// Shared virtual memory: the report is live.
    Shared,
}

// SAFETY: the copy owns its memory.
unsafe impl Send for Copy {}

fn empty_report(cl: &Cl, words: usize) -> Vec<u64> {
    let mut contents = vec![0; words];
    contents[offset_of!(Control, faults) / 8] = REPORT_TAG + offset_of!(Report, fault) as u64;
    contents[offset_of!(Control, text) / 8] = REPORT_TAG + offset_of!(Report, text) as u64;
    contents[offset_of!(Report, tick) / 8] = if cl.traits.shares_atomics { tick() } else { 0 };
    contents
}

impl Cl {
    fn spare_report(&self) -> Result<*mut u64> {
        let mut spares = self.spare_reports.0.lock();
        if spares.is_empty() {
            let Some(block) = self.allocate_buffer(Memory::Pinned, 8 * SHORT * IN_FLIGHT)? else {
                bail!(OutOfMemory, "the OpenCL device has no memory left for a kernel's report");
            };
            spares.extend(
                (0..IN_FLIGHT).map(|it| Handle(block.as_ptr().wrapping_add(8 * SHORT * it).cast())),
            );
        }
        Ok(spares.pop().expect("it has been filled").0.cast())
    }
}

impl Reports {
    /// Has `launch` enqueue a kernel with a report and a ticket, and enqueues any read behind it. The
    /// last command gets `event`.
    ///
    /// # Safety
    /// The queue is alive. `copies` is kept until that command has finished, or the queue has been drained.
    pub(super) unsafe fn collect(
        &mut self,
        (cl, queue): (&'static Cl, Handle),
        Effects { prints, waits, .. }: Effects,
        launch: impl FnOnce((Argument, u64), *mut Handle) -> Result<()>,
        (copies, event): (&mut Copies, *mut Handle),
    ) -> Result<()> {
        if prints && waits && cl.traits.shares_atomics {
            let copy = Copy::new(cl, Home::Shared)?;
            let report = (Argument::Shared(copy.words.as_ptr().cast()), copy.ticket);
            copies.push(copy);
            return launch(report, event);
        }
        let (mut own, mut copy) =
            (None, Copy::new(cl, if prints { Home::Heap } else { Home::Spares })?);
        let (slot, words) = if prints { (&mut own, LONG) } else { (&mut self.shared, SHORT) };
        let (buffer, ticket) = match slot.take().filter(|it| it.1 < 1 << 31) {
            Some(usable) => slot.insert(usable),
            None => {
                let contents = empty_report(cl, words);
                // SAFETY: the pointer is to that many bytes.
                let buffer = unsafe {
                    cl.buffer(READ_WRITE | FROM_HOST, 8 * words, contents.as_ptr().cast())
                };
                slot.insert((buffer?, 0))
            }
        };
        *ticket += IN_FLIGHT as u64;
        launch((Argument::Buffer(buffer.1), *ticket), null_mut())?;
        copy.ticket = *ticket;
        let to = copy.words.as_ptr().cast();
        copies.push(copy);
        // SAFETY: both sides have that many bytes, and the caller keeps the host's.
        unsafe {
            cl!(cl.driver, enqueue clEnqueueReadBuffer(queue, buffer.1, 0, 0, 8 * words, to) => event)
        }
    }
}

impl Copy {
    fn new(cl: &'static Cl, home: Home) -> Result<Self> {
        let (start, len) = match home {
            Home::Spares => (cl.spare_report()?, SHORT),
            Home::Heap => (Box::into_raw(vec![0_u64; LONG].into_boxed_slice()).cast(), LONG),
            Home::Shared => {
                let shared = cl.traits.shared.expect("the device shares atomics");
                (cl.allocate_shared(shared, 8 * LONG).cast(), LONG)
            }
        };
        let Some(start) = NonNull::<u64>::new(start) else {
            bail!(OutOfMemory, "the driver has no shared memory left for a kernel's text");
        };
        // SAFETY: the memory has `len` aligned words, and is this copy's alone until its drop. A long report
        // has a ring.
        let reader = unsafe {
            if home == Home::Shared {
                start.as_ptr().copy_from_nonoverlapping(empty_report(cl, len).as_ptr(), len);
            }
            (len == LONG)
                .then(|| Reader::new(start.as_ptr().byte_add(offset_of!(Report, text)).cast()))
        };
        let words = NonNull::slice_from_raw_parts(start, len);
        Ok(Self { cl, words, home, ticket: IN_FLIGHT as u64, reader, culprit: None })
    }

    pub fn has_text(&self) -> bool {
        self.reader.is_some()
    }

    /// # Safety
    /// The launch and any read have finished.
    pub unsafe fn panic(&self) -> Option<Box<Panic>> {
        // SAFETY: the record is in the copy, any bytes are valid for it, and nothing writes them.
        let fault =
            unsafe { self.words.cast::<Fault>().byte_add(offset_of!(Report, fault)).as_ref() };
        (fault.ticket == self.ticket).then(|| describe_fault(fault))
    }

    /// Takes the text that can be read now.
    ///
    /// # Safety
    /// If `is_over`, the launch and any read have finished.
    pub unsafe fn take_text(&mut self, is_over: bool) -> Option<Box<Output>> {
        let is_live = self.home == Home::Shared;
        let mut output = self.reader.as_mut().filter(|_| is_over || is_live)?.drain(is_over)?;
        if let Some(loss) = output.loss.as_mut().filter(|_| !is_live) {
            *loss = format!(
                "a kernel's text is incomplete: on OpenCL, one launch can print {PRINT_BYTES} bytes"
            );
        }
        Some(output)
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        let (cl, start) = (self.cl, self.words.as_ptr());
        // SAFETY: the memory came from its home, and by the terms of `collect` the driver is done with it.
        unsafe {
            match (self.home, cl.traits.shared) {
                (Home::Shared, Some(shared)) => {
                    let _call = DriverCall::enter();
                    (shared.clSVMFree)(cl.context, start.cast());
                }
                (Home::Heap, _) => drop(Box::from_raw(start)),
                _ => cl.spare_reports.0.lock().push(Handle(start.cast())),
            }
        }
    }
}
