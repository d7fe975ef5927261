//! Turns a panic in the user's code into a value, without the usual message on standard error.

use crate::{Error, Panic};
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

/// An error outlives its command, so it keeps only the start of a long message.
const MAX_MESSAGE_BYTES: usize = 4096;

thread_local! {
    static CONTAINING: Cell<bool> = const { Cell::new(false) };
    static PLACE: Cell<Option<(String, u32)>> = const { Cell::new(None) };
    static ABANDONING: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// Drops a host task that will never run because of `cause`.
pub(crate) fn abandon<T>(task: T, cause: &Error) {
    let outer = ABANDONING.replace(Some(cause.clone()));
    // The task is being skipped for a failure already.
    let _ = contain(|| drop(task));
    ABANDONING.set(outer);
}

/// The cause, if this thread is in [`abandon`].
pub(crate) fn is_abandoning() -> Option<Error> {
    ABANDONING.try_with(|cause| cause.borrow().clone()).ok().flatten()
}

/// The file is empty if the program has since replaced the panic hook.
pub(crate) fn contain<R>(work: impl FnOnce() -> R) -> Result<R, Box<Panic>> {
    static HOOK: Once = Once::new();
    if !HOOK.is_completed() && !std::thread::panicking() {
        HOOK.call_once(install_hook);
    }
    let outer = CONTAINING.replace(true);
    // Whatever the work leaves half done is poisoned by the caller.
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    CONTAINING.set(outer);
    result.map_err(|payload| {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or(payload.downcast_ref::<String>().map(String::as_str));
        let text = text.unwrap_or("(the payload is not text)");
        let (kept, rest) = text.split_at(text.floor_char_boundary(MAX_MESSAGE_BYTES));
        let message = format!("{kept}{}", if rest.is_empty() { "" } else { "..." });
        // The payload's destructor is user code too.
        std::mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(payload))));
        let (file, line) = PLACE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        Box::new(Panic { kernel: None, message, file, line, item: None })
    })
}

fn install_hook() {
    // With `panic = "abort"` nothing is caught, and the message is all that the user gets.
    if cfg!(panic = "unwind") {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| match info.location() {
            Some(at) if CONTAINING.get() => {
                let _ = PLACE.try_with(|place| place.set(Some((at.file().into(), at.line()))));
            }
            _ => previous(info),
        }));
    }
}
