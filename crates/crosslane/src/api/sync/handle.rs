//! The part that the owners of all primitives have in common: a counted reference that breaks the
//! primitive in a panic, and the host's way of waiting.

use crate::base::{ErrorKind, Result, Site, bail, is_abandoning};
use crate::engine::diagnosis;
use crate::primitive::{Borrower, LOOKING, Spec, State};
use crate::storage::Device;
use crate::timeline::{Target, Waiting};
use crosslane_kernel::atomic::scope::Scope;
use crosslane_kernel::sync::anchor::Anchor;
use crosslane_kernel::sync::backoff_cpu::{self as backoff, Backoff};
use std::ops::Deref;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub struct Handle {
    pub(crate) state: Arc<State>,
    pub(super) anchor: Anchor,
    /// Whether others may be counting on the thread that owns this.
    is_participant: bool,
    borrower: Borrower,
}

/// The host's owner of a primitive, such as a `Barrier` or a `Channel`.
pub trait Primitive {
    fn handle(&self) -> &Handle;
}

impl Handle {
    #[track_caller]
    pub(super) fn new<S: Scope>(device: &Device, spec: Spec) -> Result<Self> {
        State::new::<S>(device, spec).map(Arc::new).map(Self::of)
    }

    pub(super) fn of(state: Arc<State>) -> Self {
        Self { anchor: state.anchor(), state, is_participant: true, borrower: Borrower::default() }
    }

    /// Marks the handle as one that no peer waits for, so that its owner's panic breaks nothing.
    pub(super) fn bystander(mut self) -> Self {
        self.is_participant = false;
        self
    }

    /// Returns the state if no other handle, graph or launch has the primitive. `verb` names the
    /// refused operation in the error.
    pub(super) fn exclusively(&mut self, verb: &str) -> Result<&State> {
        // Not `Arc::get_mut`: each thread that has used the handle keeps a weak reference. A
        // snapshot may hold a strong one for a moment, and taking `LOOKING` waits for that to end.
        let is_shared = || Arc::strong_count(&self.state) > 1;
        if is_shared() && (LOOKING.write(), is_shared()).1 {
            let state = &self.state;
            bail!(
                Usage,
                "cannot {verb} {state}: it has another clone, a graph or an unfinished launch"
            );
        }
        // Acquire pairs with the Release in the drop of each other `Arc`, on any host thread.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        Ok(&self.state)
    }

    pub(super) fn reset(&mut self) -> Result<()> {
        // SAFETY: `exclusively` has found that no other handle or command has the primitive.
        unsafe { self.exclusively("reset")?.clear() }?;
        // A thread that used the handle before the reset must not break it by a later panic.
        self.borrower = Borrower::default();
        Ok(())
    }

    #[track_caller]
    pub(super) fn cancel(&self) {
        let site = Location::caller();
        let (file, line) = (site.file(), site.line());
        self.fail_because(ErrorKind::Cancelled, format_args!("was cancelled at {file}:{line}"));
    }

    /// Notes this thread or host task as the handle's latest user, whose panic breaks the
    /// primitive.
    #[inline]
    fn note_user(&self) {
        if self.is_participant {
            self.borrower.note(&self.state);
        }
    }

    /// Wakes the primitive's sleeping waiters. Call it after each change of the primitive.
    #[inline]
    pub(super) fn wake(&self) {
        self.note_user();
        backoff::wake(self.signals());
    }

    #[inline]
    #[track_caller]
    pub(super) fn waiter(&self, timeout: Option<Duration>) -> Waiter<'_> {
        self.waiter_at(Location::caller(), timeout)
    }

    #[inline]
    pub(super) fn waiter_at(&self, site: Site, timeout: Option<Duration>) -> Waiter<'_> {
        Waiter {
            state: &self.state,
            waiting: Waiting::at(site, timeout.is_some()),
            backoff: Backoff::new(self.anchor.has(Anchor::CROSSES)),
            timeout,
        }
    }

    /// Repeats `attempt` until it succeeds. After a break or a timeout it makes one last attempt,
    /// so that a success which came first is not lost.
    #[inline]
    #[track_caller]
    pub(super) fn until(
        &self,
        timeout: Option<Duration>,
        mut attempt: impl FnMut(&mut Waiter<'_>) -> bool,
    ) -> Result<()> {
        self.note_user();
        let mut waiter = self.waiter(timeout);
        while !attempt(&mut waiter) {
            if !waiter.pause() {
                return if attempt(&mut waiter) { Ok(()) } else { waiter.give_up() };
            }
        }
        Ok(())
    }
}

impl Deref for Handle {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.state
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.is_participant && std::thread::panicking() {
            let thread = std::thread::current();
            let name = thread.name().unwrap_or("<unnamed>");
            self.fail_because(
                ErrorKind::Panic,
                format_args!("is broken: thread '{name}' panicked"),
            );
        } else if let Some(cause) = is_abandoning().filter(|_| self.is_participant) {
            self.fail(&cause);
        }
    }
}

/// One wait of a host thread in a primitive: its back-off, timeout and entry in the list of waits.
pub(super) struct Waiter<'a> {
    state: &'a Arc<State>,
    waiting: Waiting,
    backoff: Backoff,
    timeout: Option<Duration>,
}

impl Waiter<'_> {
    /// Backs off between two attempts of a protocol. Returns false if the primitive is broken or
    /// the time is over.
    #[inline]
    pub fn pause(&mut self) -> bool {
        let is_late = self.timeout.is_some_and(|limit| self.backoff.has_waited(limit));
        if self.backoff.has_slept() {
            self.waiting.list(|| Target::Primitive(self.state.clone()));
        }
        !is_late && !self.state.is_broken() && self.backoff.pause(self.state.signals())
    }

    /// Whether no other handle, graph or launch has the primitive. Returns false until the wait has
    /// lasted long enough to be listed.
    pub fn is_alone(&self) -> bool {
        // One reference is the handle's, and the other belongs to the list of waits.
        let is_alone = self.waiting.is_listed() && Arc::strong_count(self.state) == 2;
        // Acquire pairs with the Release in the drop of each other `Arc`, on any host thread.
        is_alone.then(|| std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire)).is_some()
    }

    /// Ends a failed wait with its error: what broke the primitive, or else a timeout.
    #[cold]
    #[track_caller]
    pub fn give_up<T>(self) -> Result<T> {
        let Self { state, waiting, timeout, .. } = self;
        drop(waiting);
        state.check()?;
        let message = format!("the wait at {} for {state} timed out", Location::caller());
        Err(diagnosis::timed_out(
            message,
            timeout.unwrap_or_default(),
            Target::Primitive(state.clone()),
        ))
    }

    /// Like `pause`, for a lock that is held only briefly. The timeout does not cut this wait
    /// short.
    #[inline]
    pub fn contend(&mut self) -> bool {
        self.backoff.contend(self.state.signals());
        !self.state.is_broken() || !self.backoff.has_waited(Duration::from_millis(100))
    }
}

/// The methods and traits of every owner, whose field `handle` is its [`Handle`].
macro_rules! owner {
    ($name:ident[$($generics:tt)*][$($arguments:tt)*]) => {
        impl<$($generics)*> $name<$($arguments)*> {
            /// The device that the primitive was made for.
            pub fn device(&self) -> &$crate::storage::Device {
                &self.handle.device
            }

            /// Breaks the primitive: its kernels stop, and they and its host calls fail with
            /// [`Cancelled`](crate::ErrorKind::Cancelled).
            #[track_caller]
            pub fn cancel(&self) {
                self.handle.cancel();
            }

            /// Returns the primitive to its initial state, whether or not it is broken. What a
            /// mutex or a turnstile guards stays as it is.
            ///
            /// # Errors
            /// [`Usage`](crate::ErrorKind::Usage) while the primitive has another clone, a graph or
            /// an unfinished launch.
            pub fn reset(&mut self) -> $crate::base::Result<()> {
                self.handle.reset()
            }
        }

        impl<$($generics)*> super::handle::Primitive for $name<$($arguments)*> {
            #[inline]
            fn handle(&self) -> &super::handle::Handle {
                &self.handle
            }
        }

        impl<$($generics)*> std::fmt::Debug for $name<$($arguments)*> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({}, {})", stringify!($name), *self.handle, self.handle.device.name())
            }
        }
    };
}
pub(super) use owner;
