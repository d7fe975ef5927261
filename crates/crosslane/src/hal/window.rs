//! The optional interface through which a stream sees many launches before it starts any.

use super::{Ticket, Work};
use std::ops::Range;

/// Launches that have their tickets, but which the stream holds back so that it can fuse or replay them.
///
/// The stream starts them, in order, when it has enough, at [`flush`](Self::flush), and before anything else
/// needs them: other work, another stream's wait, or a poll for one of their tickets. A launch that then
/// fails to start says so in its [`Report`](super::Report).
///
/// # Safety
/// As for [`Stream`](super::Stream).
pub(crate) unsafe trait Window {
    /// Takes any prefix of `work`, and returns its tickets. `timed` applies to all of it.
    ///
    /// # Safety
    /// As for `Stream::submit`.
    unsafe fn hold<'a>(
        &self,
        work: &mut dyn Iterator<Item = Work<'a>>,
        timed: bool,
    ) -> Range<Ticket>;

    /// Starts the held launches. Any thread may call this. Returns false if the launches since the last call
    /// were too few to gain from being held.
    fn flush(&self) -> bool;
}
