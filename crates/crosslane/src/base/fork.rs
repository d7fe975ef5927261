//! A child of `fork` has none of the runtime's threads, and may have its locks held. It is refused.

use super::{Result, bail};
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Relaxed: it is set while the child has one thread.
static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// Call before the first thread starts.
pub(crate) fn watch_forks() {
    static ONCE: Once = Once::new();
    extern "C" fn in_child() {
        IS_CHILD.store(true, Relaxed);
    }
    // SAFETY: the handler only stores to an atomic.
    ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

#[inline]
pub(crate) fn is_forked() -> bool {
    IS_CHILD.load(Relaxed)
}

#[inline]
pub(crate) fn refuse_if_forked() -> Result<()> {
    if is_forked() {
        bail!(
            Usage,
            "this process was forked after a device was opened; open devices after the fork, or `exec`"
        );
    }
    Ok(())
}
