//! Runs a kernel's operations on a primitive, and stops the kernel if the primitive breaks or
//! another item of the launch panics.
//!
//! A GPU thread stops by exiting, and a CPU kernel by unwinding. A wait checks for a reason to stop
//! as it pauses. An operation that does not wait checks too, on a GPU only now and then, so no
//! guarantee about data may rest on these checks.

use super::anchor::{Anchor, Signals};
use super::backoff::{self, Backoff, Halt};
use crate::atomic::Ordering::Relaxed;
use crate::group::Group;
use crate::report;
use core::mem::MaybeUninit;
use core::time::Duration;

/// What a kernel needs to notice that it has to stop, and to wake a primitive's sleepers.
#[derive(Clone, Copy)]
pub(super) struct Monitor<'a> {
    /// False for a primitive in group memory, which nothing outside the group can break; `signals`
    /// is then uninitialised. The optimiser knows this flag's value, which it would not know of an
    /// `Option`'s test for null.
    is_shared: bool,
    signals: MaybeUninit<(&'a Signals, Halt<'a>)>,
    crosses: bool,
}

impl<'a> Monitor<'a> {
    /// The monitor of a primitive in group memory.
    pub const NONE: Self =
        Self { is_shared: false, signals: MaybeUninit::uninit(), crosses: false };

    /// # Safety
    /// The primitive lives for `'a`.
    #[inline(always)]
    pub unsafe fn new(anchor: &Anchor, halt: Halt<'a>) -> Self {
        // SAFETY: the caller keeps the primitive, and so its `Near` block, alive for `'a`.
        let signals = &*unsafe { anchor.near() }.signals;
        let signals = MaybeUninit::new((signals, halt));
        Self { is_shared: true, signals, crosses: anchor.has(Anchor::CROSSES) }
    }

    #[inline(always)]
    fn with<R: Default>(&self, action: impl FnOnce(&Signals, Halt<'_>) -> R) -> R {
        if !self.is_shared {
            return R::default();
        }
        // SAFETY: only `new` sets `is_shared`, and it initialises `signals`.
        let (signals, halt) = unsafe { self.signals.assume_init() };
        action(signals, halt)
    }

    /// Runs `section`. If that unwinds, the launch fails, even if the kernel catches the panic.
    #[inline(always)]
    pub fn fail_on_unwind<R>(&self, section: impl FnOnce() -> R) -> R {
        struct Guard<'m, 'a>(&'m Monitor<'a>);

        impl Drop for Guard<'_, '_> {
            fn drop(&mut self) {
                self.0.with(|_, _halt| {
                    // Nothing unwinds on a GPU.
                    #[cfg(not(crosslane_device))]
                    _halt.set();
                });
            }
        }

        let (guard, result) = (Guard(self), section());
        core::mem::forget(guard);
        result
    }

    /// Whether the primitive is broken or the launch has panicked. Relaxed: the flag only ends
    /// waits, and publishes no data.
    #[inline(always)]
    fn must_stop(&self) -> bool {
        self.with(|it, halt| (it.broken.load(Relaxed) != 0) | halt.is_set())
    }

    /// Runs one operation, and wakes whoever sleeps on the primitive. With `checks_stop` it first
    /// checks for a reason to stop, which a kernel whose operations never wait would otherwise not
    /// notice.
    #[inline(always)]
    pub fn run<R>(&self, checks_stop: bool, operation: impl FnOnce(&mut Waiter<'a>) -> R) -> R {
        if checks_stop && self.must_stop() {
            report::stop_unless_unwinding();
        }
        let result = operation(&mut self.waiter());
        self.wake();
        result
    }

    /// Has the group's leader run an operation, while the other items wait for its result.
    #[inline(always)]
    #[track_caller]
    pub fn on_leader<const N: usize, R: Copy>(
        &self,
        group: &mut Group<'_, N>,
        operation: impl FnOnce(&mut Waiter<'a>) -> R,
    ) -> R {
        let checks_stop = group.is_stop_check_due();
        group.on_leader(
            #[inline(always)]
            || self.run(checks_stop, operation),
        )
    }

    /// Like `on_leader`, for an operation that returns whether it succeeded. Calls `fail` if it did
    /// not, unless the kernel has to stop anyway. One cold branch after the operation serves both
    /// checks.
    #[inline(always)]
    #[track_caller]
    pub fn on_leader_checked<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        operation: impl FnOnce(&mut Waiter<'a>) -> bool,
        fail: impl FnOnce(),
    ) {
        let checks_stop = group.is_stop_check_due();
        group.on_leader(
            #[inline(always)]
            || {
                let is_ok = self.run(false, operation);
                if checks_stop | !is_ok {
                    core::hint::cold_path();
                    if self.must_stop() {
                        report::stop();
                    } else if !is_ok {
                        fail();
                    }
                }
            },
        );
    }

    /// Has the group's leader run an operation once the earlier phases have ended. The other items
    /// do not wait for it.
    #[inline(always)]
    pub fn on_leader_no_wait<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        operation: impl FnOnce(),
    ) {
        let checks_stop = group.is_stop_check_due();
        group.on_leader_no_wait(
            #[inline(always)]
            || {
                operation();
                // Check after the operation, so that it releases its lock in any case, and so that
                // the check delays no waiter.
                self.wake();
                if checks_stop && self.must_stop() {
                    report::stop_unless_unwinding();
                }
            },
        );
    }

    #[inline(always)]
    pub fn waiter(&self) -> Waiter<'a> {
        Waiter { monitor: *self, backoff: Backoff::new(self.crosses) }
    }

    #[inline(always)]
    pub fn wake(&self) {
        self.with(|signals, _| backoff::wake(signals));
    }
}

/// One wait of a kernel. Its methods are the `pause` arguments of the protocols.
pub(super) struct Waiter<'a> {
    monitor: Monitor<'a>,
    backoff: Backoff,
}

impl Waiter<'_> {
    #[inline(always)]
    fn back_off(&mut self, how: impl FnOnce(&mut Backoff, &Signals) -> bool) -> bool {
        let pause = |signals: &Signals, halt: Halt<'_>| {
            self.backoff.mark(signals, halt);
            how(&mut self.backoff, signals)
        };
        if self.monitor.with(pause) && self.monitor.must_stop() {
            report::stop();
        }
        true
    }

    /// Waits for a moment, and returns true. It never gives up, but it may stop the kernel.
    #[inline(always)]
    pub fn pause(&mut self) -> bool {
        self.back_off(Backoff::pause)
    }

    /// Like `pause`, for a lock that is held only briefly.
    #[inline(always)]
    pub fn contend(&mut self) -> bool {
        self.back_off(Backoff::contend)
    }

    /// Like `pause`, but returns false once `timeout` has passed.
    #[inline(always)]
    pub fn pause_within(&mut self, timeout: Option<Duration>) -> bool {
        !timeout.is_some_and(|limit| self.backoff.has_waited(limit)) && self.pause()
    }

    #[inline(always)]
    pub fn until(&mut self, mut is_ready: impl FnMut() -> bool) {
        while !is_ready() {
            self.pause();
        }
    }
}
