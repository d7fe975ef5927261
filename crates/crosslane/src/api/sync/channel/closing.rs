//! Closes a channel from the host.
//!
//! Every handle in this file is that of a channel.

use crate::atomic::Ordering::{Acquire, Relaxed};
use crate::base::Result;
use crate::sync::handle::Handle;
use crosslane_kernel::sync::anchor::{Near, NearWord, Signals};
use crosslane_kernel::sync::protocol::pipe::{End, Ends};
use crosslane_kernel::sync::protocol::{Line, PUSH};
use std::mem::offset_of;

#[track_caller]
pub(super) fn close(handle: &Handle) -> Result<()> {
    handle.check()?;
    if !handle.is_system {
        // Relaxed, with no partner: the flag publishes no data, since a kernel that sees it closes
        // the ring itself.
        handle.signals().closing.store(1, Relaxed);
        handle.wake();
        return handle.signal_gpu(offset_of!(Near, signals) + offset_of!(Signals, closing));
    }
    let (mut waiter, mut copied) = (handle.waiter(None), Ok(()));
    let stop_gpu = || {
        copied = stop_gpu_producers(handle);
        copied.is_ok()
    };
    // SAFETY: a channel at system scope has a pipe.
    let is_closed = unsafe { handle.anchor.pipe() }.close(|| waiter.contend(), stop_gpu);
    handle.wake();
    copied.and_then(|()| if is_closed { Ok(()) } else { waiter.give_up() })
}

/// Tells a GPU's producers that the channel is closing, and waits until their last push is visible.
/// Each copy to or from the GPU starts after the one before has ended, which acts as a fence between
/// setting `closing` and reading the producers' lock.
#[track_caller]
fn stop_gpu_producers(handle: &Handle) -> Result<()> {
    let ends = offset_of!(Near, ends);
    let producers =
        ends + offset_of!(Ends<NearWord>, ends) + PUSH * size_of::<Line<End<NearWord>>>();
    handle.signal_gpu(ends + offset_of!(Ends<NearWord>, closing))?;
    while handle.gpu_word(producers + offset_of!(End<NearWord>, lock))? != 0
        && handle.gpu_word(ends + offset_of!(Ends<NearWord>, stopped))? == 0
    {
        handle.check()?;
    }
    // The producers' lock has device scope, so their last count may not have reached the host.
    let last = handle.gpu_word(producers + offset_of!(End<NearWord>, position))?;
    // SAFETY: a channel at system scope has a pipe.
    let count = &unsafe { handle.anchor.pipe() }.shared.counts[PUSH].items;
    // Acquire pairs with the Release in the kernel's commit, at system scope.
    handle.until(None, |_| count.load(Acquire).wrapping_sub(last) as i64 >= 0)
}
