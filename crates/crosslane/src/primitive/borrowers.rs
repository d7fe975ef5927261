//! Breaks a primitive when a thread or a host task that has borrowed its handle ends by a panic.
//!
//! A panic in a handle's owner drops the handle, which breaks the primitive. A panic in a borrower
//! drops only a reference. So each handle remembers who used it last, and each thread or task lists
//! the handles that it has used.

use super::{LOOKING, State};
use crate::base::{Error, ErrorKind, forget_panic, has_panicked, watch_panics};
use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

thread_local! {
    /// The number of this thread, or of the host task that it is running. Zero until it is needed.
    static USER: Cell<u64> = const { Cell::new(0) };
    /// The handles that this thread, or the host task that it is running, has used.
    static USED: ThreadUses = const { ThreadUses(RefCell::new(Vec::new())) };
}

/// The number of the thread or task that used a handle last.
///
/// Relaxed: a stale number only costs one more call of `change`, and whatever passes a borrow to
/// another thread also orders the accesses.
pub(crate) struct Borrower(Arc<AtomicU64>);

type Uses = Vec<(Weak<AtomicU64>, Weak<State>)>;

struct ThreadUses(RefCell<Uses>);

impl Default for Borrower {
    fn default() -> Self {
        Self(Arc::new(u64::MAX.into()))
    }
}

/// A clone of a handle has not been used yet.
impl Clone for Borrower {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Borrower {
    /// Notes that this thread or task is using the handle of `state`.
    #[inline]
    pub fn note(&self, state: &Arc<State>) {
        if self.0.load(Relaxed) != USER.get() || has_panicked() {
            self.change(state);
        }
    }

    #[cold]
    fn change(&self, state: &Arc<State>) {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        forget_panic();
        if USER.get() == 0 {
            watch_panics();
            // Relaxed: the numbers only have to be unique.
            USER.set(NEXT.fetch_add(1, Relaxed));
        }
        self.0.store(USER.get(), Relaxed);
        let _ = USED.try_with(|used| {
            let mut used = used.0.borrow_mut();
            if used.len() == used.capacity() {
                used.retain(|(user, _)| user.strong_count() > 0);
                used.sort_unstable_by_key(|(user, _)| user.as_ptr());
                used.dedup_by_key(|(user, _)| user.as_ptr());
                let len = used.len();
                used.reserve(len);
            }
            used.push((Arc::downgrade(&self.0), Arc::downgrade(state)));
        });
    }
}

/// The primitives whose handles still exist and were last used by the current thread or task.
fn borrowed(used: Uses) -> impl Iterator<Item = Arc<State>> {
    let is_last =
        |user: &Weak<AtomicU64>| user.upgrade().is_some_and(|it| it.load(Relaxed) == USER.get());
    used.into_iter().filter(move |(user, _)| is_last(user)).filter_map(|(_, state)| state.upgrade())
}

impl Drop for ThreadUses {
    fn drop(&mut self) {
        if !has_panicked() {
            return;
        }
        // A scope does not wait for this destructor, so its caller may be calling `reset`.
        let _looking = LOOKING.read();
        for state in borrowed(self.0.take()) {
            let reason = format_args!("is broken: a thread that had borrowed it panicked");
            state.fail_because(ErrorKind::Panic, reason);
        }
    }
}

/// Runs a host task with its own list of borrowed handles. `task` must not unwind. If it returns a
/// panic as its error, breaks the primitives that it borrowed.
pub(crate) fn with_own_borrows(task: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
    let swap = |with: Uses| USED.try_with(|used| used.0.replace(with)).unwrap_or_default();
    let (outer_user, outer_uses) = (USER.replace(0), swap(Uses::new()));
    let (result, used) = (task(), swap(outer_uses));
    if let Some(error) = result.as_ref().err().filter(|it| it.panic().is_some()) {
        borrowed(used).for_each(|state| state.fail(error));
    }
    USER.set(outer_user);
    result
}
