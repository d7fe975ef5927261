//! Commands that call another library on the queue's own stream.

use crate::base::{Error, ErrorKind, Kind, Result};
use crate::hal::Interop;
use crate::queue::{Accesses, Command, Lend, Regions, Views};
use crate::timeline::Event;
use std::ffi::c_void;

impl Command<'_> {
    /// Has `issue` put another library's work on the queue's stream, with no host wait. `issue`
    /// gets the stream, and a [`Region`](super::Region) for each of `buffers`, which order the
    /// command as they would order a host task. On CUDA the device's context is current meanwhile.
    ///
    /// A graph can record the command. On CUDA its work is then captured where that succeeds, so
    /// `issue` need not run for each replay.
    ///
    /// # Errors
    /// [`Mismatch`](ErrorKind::Mismatch) unless the queue is of the back end `kind` and has the
    /// buffers. The command does not go to a fallback. An error or a panic in `issue` fails the
    /// command.
    ///
    /// # Safety
    /// `issue` does not call this runtime. Its work is all on that stream, or joined to it, stays
    /// within the regions, and writes only those that were given as mutable. What else the work
    /// needs lives until it has finished, which may be after `issue` is dropped.
    pub unsafe fn native<'a, V: Views<'a>>(
        self,
        kind: Kind,
        buffers: V,
        mut issue: impl FnMut(*mut c_void, Regions<'a, V>) -> Result<(), Box<dyn std::error::Error>>
        + Send
        + 'static,
    ) -> Result<Event> {
        let mut accesses = Accesses::default();
        let mut lent = buffers.lend(&mut accesses);
        let check = || {
            let native = self.device().native(kind)?;
            accesses.0.iter().try_for_each(|(region, _)| native.check_region(region))?;
            native.interop()
        };
        let interop: &'static dyn Interop = check().map_err(|error| error.at(self.site()))?;
        // SAFETY: passed on from the caller.
        unsafe {
            self.driver_call(accesses, move |stream, spans| {
                lent.move_to(&mut spans.iter());
                issue(
                    stream.0,
                    lent.regions(&|address, len| super::Region::at(Some(interop), address, len)),
                )
                .map_err(|why| {
                    Error::new(ErrorKind::System, format!("a native command failed: {why}"))
                })
            })
        }
    }
}
