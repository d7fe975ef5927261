//! Turns a panic in the user's code into a value, without the usual message on standard error.

use super::{Error, Panic, complain};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe, Location, PanicHookInfo};
use std::sync::Once;

/// An error outlives its command, so it keeps only the start of a long message.
const MAX_MESSAGE_BYTES: usize = 4096;
/// How many silenced panics a thread remembers. Code that catches its own panics could otherwise
/// make the list grow without limit.
const MAX_SILENCED: usize = 8;

thread_local! {
    /// Whether this thread is inside [`contain`].
    static CONTAINING: Cell<bool> = const { Cell::new(false) };
    /// The latest panics inside [`contain`], whose messages the hook has not printed.
    static SILENCED: RefCell<Vec<Panic>> = const { RefCell::new(Vec::new()) };
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
    /// The cause that was passed to [`abandon`], while this thread is inside that call.
    static ABANDONING: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// Drops a host task that will never run because of `cause`. The destructors of the task's captures
/// can read the cause with [`is_abandoning`].
pub(crate) fn abandon<T>(task: T, cause: &Error) {
    let outer = ABANDONING.replace(Some(cause.clone()));
    // A panic in a destructor is ignored, because the task has already failed with `cause`.
    let _ = contain(|| drop(task));
    ABANDONING.set(outer);
}

/// Why the task that this thread is dropping will never run, if the thread is inside [`abandon`].
pub(crate) fn is_abandoning() -> Option<Error> {
    ABANDONING.try_with(|cause| cause.borrow().clone()).ok().flatten()
}

/// Whether this thread has panicked outside [`contain`] since [`watch_panics`] was first called.
#[inline]
pub(crate) fn has_panicked() -> bool {
    HAS_PANICKED.get()
}

/// Call when the thread turns out to have caught its panic, and gone on.
pub(crate) fn forget_panic() {
    HAS_PANICKED.set(std::thread::panicking());
}

/// Runs `work` and catches its panic. The panic's location comes from our panic hook, so it is
/// missing if the program has replaced that hook.
#[inline(always)]
pub(crate) fn contain<R>(work: impl FnOnce() -> R) -> Result<R, Box<Panic>> {
    watch_panics();
    let outer = CONTAINING.replace(true);
    // Whatever the work leaves half done is poisoned by the caller.
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    CONTAINING.set(outer);
    result.map_err(caught)
}

#[cold]
fn caught(payload: Box<dyn Any + Send>) -> Box<Panic> {
    let caught = describe(&*payload, None);
    // The payload's destructor is user code too.
    std::mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(payload))));
    // Find the hook's record, which has the location. The latest record may be another panic's:
    // a destructor can panic, and catch that, while this panic unwinds.
    let silenced = SILENCED.try_with(RefCell::take).unwrap_or_default();
    Box::new(silenced.into_iter().rfind(|it| it.message == caught.message).unwrap_or(caught))
}

fn describe(payload: &dyn Any, place: Option<&Location<'_>>) -> Panic {
    let text = payload.downcast_ref::<&str>().copied();
    let text = text.or(payload.downcast_ref::<String>().map(String::as_str));
    let text = text.unwrap_or("(the payload is not text)");
    let (kept, rest) = text.split_at(text.floor_char_boundary(MAX_MESSAGE_BYTES));
    let message = format!("{kept}{}", if rest.is_empty() { "" } else { "..." });
    let (file, line) = place.map(|it| (it.file().into(), it.line())).unwrap_or_default();
    Panic { kernel: None, message, file, line, item: None }
}

/// Installs the panic hook, once.
#[inline]
pub(crate) fn watch_panics() {
    static HOOK: Once = Once::new();
    // With `panic = "abort"` nothing is caught, and the usual message is all that the user gets.
    if cfg!(panic = "unwind") && !HOOK.is_completed() && !std::thread::panicking() {
        HOOK.call_once(|| {
            let previous = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if !silence(info) {
                    previous(info);
                }
            }));
        });
    }
}

/// Records a panic that `contain` will catch, in place of printing it. Returns false if the
/// previous hook should print the panic.
fn silence(info: &PanicHookInfo<'_>) -> bool {
    if !CONTAINING.get() {
        HAS_PANICKED.set(true);
        return false;
    }
    let panic = describe(info.payload(), info.location());
    // `core` aborts the process after a panic with one of these messages, so the silenced panics
    // have to be printed now. Stable Rust has no `PanicHookInfo::can_unwind`.
    let aborts = ["panic in a destructor during cleanup", "panic in a function that cannot unwind"]
        .iter()
        .chain(&["unsafe precondition(s) violated", "misaligned pointer", "null pointer"])
        .any(|start| panic.message.starts_with(start));
    let keep = |silenced: &RefCell<Vec<Panic>>| {
        let mut silenced = silenced.borrow_mut();
        if aborts {
            for Panic { file, line, message, .. } in silenced.drain(..) {
                complain(format_args!("before the abort, a panic at {file}:{line}: {message}"));
            }
        } else if silenced.len() == MAX_SILENCED {
            silenced.remove(0);
        }
        silenced.push(panic);
    };
    SILENCED.try_with(keep).is_ok() && !aborts
}
