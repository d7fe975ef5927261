//! How Rust kernels' panics and printed text reach the host.
//!
//! OpenCL 1.2 has no memory that a running kernel shares with the host. So a launch that can report is
//! followed by a read of the [`Report`] buffer, and its ticket ends with that read. Launches that only
//! panic share one buffer, which each claims with a higher ticket. One that prints has a buffer of its own.

use super::Cl;
use super::driver::cl;
use super::memory::{FROM_HOST, Owned, READ_WRITE};
use crate::base::{Panic, Result};
use crate::hal::{Culprit, Handle, Output, describe_fault};
use crosslane_abi::opencl::{REPORT_TAG, Report};
use crosslane_abi::{Control, Fault, IN_FLIGHT, PRINT_BYTES, Text};
use smallvec::SmallVec;
use std::mem::offset_of;
use std::ptr::NonNull;

/// The words of a report, without its text and with it.
const SHORT: usize = offset_of!(Report, text) / 8;
const LONG: usize = size_of::<Report>() / 8;

#[derive(Default)]
pub struct Reports {
    /// The stream's shared buffer, and the latest ticket that was used with it.
    shared: Option<(Owned<'static>, u64)>,
    /// Short copies whose launches have been retired.
    spare: Vec<Copy>,
}

/// The copies for one ticket.
pub type Copies = SmallVec<[Copy; 1]>;

/// Host memory to which the driver copies a launch's report.
pub struct Copy {
    /// From a `Box`, which could not be moved while the driver writes it.
    words: NonNull<[u64]>,
    ticket: u64,
    /// The launch, if it is a step of a plan.
    pub culprit: Option<Culprit>,
}

// SAFETY: the copy owns its memory.
unsafe impl Send for Copy {}

fn empty_report(cl: &'static Cl, words: usize) -> Result<Owned<'static>> {
    let mut contents = vec![0; words];
    contents[offset_of!(Control, faults) / 8] = REPORT_TAG + offset_of!(Report, fault) as u64;
    contents[offset_of!(Control, text) / 8] = REPORT_TAG + offset_of!(Report, text) as u64;
    // SAFETY: the pointer is to that many bytes.
    unsafe { cl.buffer(READ_WRITE | FROM_HOST, 8 * words, contents.as_ptr().cast()) }
}

impl Reports {
    /// Has `launch` enqueue a kernel with a buffer and a ticket, and enqueues the read behind it. The read
    /// gets `event`.
    ///
    /// # Safety
    /// The queue is alive. The result is kept until the read has finished, or the queue has been drained.
    pub(super) unsafe fn collect(
        &mut self,
        (cl, queue): (&'static Cl, Handle),
        prints: bool,
        launch: impl FnOnce((Handle, u64)) -> Result<()>,
        event: *mut Handle,
    ) -> Result<Copy> {
        let mut own = None;
        let (slot, words) = if prints { (&mut own, LONG) } else { (&mut self.shared, SHORT) };
        let (buffer, ticket) = match slot.take().filter(|it| it.1 < 1 << 31) {
            Some(usable) => slot.insert(usable),
            None => slot.insert((empty_report(cl, words)?, 0)),
        };
        *ticket += IN_FLIGHT as u64;
        launch((buffer.1, *ticket))?;
        let new = || Copy {
            words: Box::leak(vec![0; words].into_boxed_slice()).into(),
            ticket: 0,
            culprit: None,
        };
        let mut copy = self.spare.pop_if(|_| !prints).unwrap_or_else(new);
        (copy.ticket, copy.culprit) = (*ticket, None);
        // SAFETY: both sides have that many bytes, and the caller keeps the host's.
        unsafe {
            cl!(cl.driver, enqueue clEnqueueReadBuffer(queue, buffer.1, 0, 0, 8 * words, copy.words.as_ptr().cast()) => event)
        }?;
        Ok(copy)
    }

    /// Keeps copies whose reads have finished for later launches.
    pub fn reuse(&mut self, copies: Copies) {
        let room = IN_FLIGHT - self.spare.len();
        self.spare.extend(copies.into_iter().filter(|it| !it.has_text()).take(room));
    }
}

impl Copy {
    pub fn has_text(&self) -> bool {
        self.words.len() == LONG
    }

    /// # Safety
    /// The read has finished.
    pub unsafe fn panic(&self) -> Option<Box<Panic>> {
        // SAFETY: the record is in the copy, any bytes are valid for it, and nothing writes them.
        let fault =
            unsafe { self.words.cast::<Fault>().byte_add(offset_of!(Report, fault)).as_ref() };
        (fault.ticket == self.ticket).then(|| describe_fault(fault))
    }

    /// Adds what the launch has printed to `output`.
    ///
    /// # Safety
    /// The read has finished, and the copy [`has_text`](Self::has_text).
    pub unsafe fn add_text(&self, output: &mut Output) {
        // SAFETY: the text is in the copy, any bytes are valid for it, and nothing writes them.
        let text = unsafe { self.words.cast::<Text>().byte_add(offset_of!(Report, text)).as_ref() };
        let mut rest = &text.bytes[..];
        while let Some((&header, after)) = rest.split_first_chunk().filter(|it| *it.0 != [0; 8]) {
            let header = u64::from_le_bytes(header);
            let len = ((header & !Text::PENDING) as usize).min(after.len());
            // A record that is still pending belongs to an item that panicked while writing it.
            output.text.extend(after[..len].iter().filter(|_| header & Text::PENDING == 0));
            rest = &after[len.next_multiple_of(8)..];
        }
        if text.is_cut != 0 {
            output.loss = Some(format!(
                "a kernel's text is incomplete: on OpenCL, one launch can print {PRINT_BYTES} bytes"
            ));
        }
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        // SAFETY: the memory is a box's, and by the terms of `collect` the driver is done with it.
        drop(unsafe { Box::from_raw(self.words.as_ptr()) });
    }
}
