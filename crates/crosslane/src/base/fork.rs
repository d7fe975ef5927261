//! Detects that the process is a child of `fork`.
//!
//! Such a child has none of the runtime's threads, and may have inherited locks that those threads
//! held. The runtime refuses to work in it.

use super::{Result, bail};
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Whether this process is a forked child. Relaxed: the flag is set while the child has only one
/// thread.
static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// Registers the fork handler, once. Call before the runtime starts its first thread.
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
