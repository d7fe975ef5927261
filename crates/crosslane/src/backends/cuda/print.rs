//! The ring in pinned memory into which a stream's kernels print.

use super::context::Context;
use super::driver::Handle;
use super::reports::Reports;
use crate::backends::print::Reader;
use crate::base::Result;
use crate::hal::Output;
use crosslane_abi::Text;

/// A stream's ring of printed text, which is allocated for the stream's first launch that prints.
#[derive(Default)]
pub struct PrintRing(Option<Reader>);

impl PrintRing {
    /// Prepares the ring for a launch that prints: allocates it on first use, and resets it if
    /// kernels have given up on it. `is_idle` says that all earlier launches that print have been
    /// retired, without which there is no reset.
    pub fn open(
        &mut self,
        (context, stream): (&Context, Handle),
        reports: &Reports,
        is_idle: bool,
    ) -> Result<()> {
        let text = match &self.0 {
            None => context.pinned(size_of::<Text>())?.cast(),
            Some(reader) if reader.is_cut && is_idle => reader.text,
            Some(_) => return Ok(()),
        };
        // SAFETY: the memory has that size, and no kernel is using it.
        unsafe { text.write_bytes(0, 1) };
        reports.reset_text(context, stream, text)?;
        // SAFETY: the ring is empty and is never freed, and this replaces its only reader.
        self.0 = Some(unsafe { Reader::new(text) });
        Ok(())
    }

    /// Takes the complete records. `is_over` says that no launch that prints is still running.
    pub fn drain(&mut self, is_over: bool) -> Option<Box<Output>> {
        self.0.as_mut()?.drain(is_over)
    }
}
