//! A kernel's waits, which end its thread if the primitive breaks or the launch has panicked.

use super::anchor::{Anchor, Signals};
use super::backoff::{self, Backoff, Halt};
use crate::atomic::Ordering::Relaxed;
use crate::group::Group;
use crate::report;
use core::mem::MaybeUninit;
use core::time::Duration;

#[derive(Clone, Copy)]
pub(super) struct Monitor<'a> {
    /// False for a primitive in group memory, which nothing outside the group can break. Unlike an
    /// `Option`'s test for null, this is known to the optimiser.
    is_shared: bool,
    signals: MaybeUninit<(&'a Signals, Halt<'a>)>,
    crosses: bool,
}

impl<'a> Monitor<'a> {
    pub const NONE: Self =
        Self { is_shared: false, signals: MaybeUninit::uninit(), crosses: false };

    /// # Safety
    /// The primitive lives for `'a`.
    #[inline(always)]
    pub unsafe fn new(anchor: &Anchor, halt: Halt<'a>) -> Self {
        // SAFETY: passed on from the caller.
        let signals = &*unsafe { anchor.near() }.signals;
        let signals = MaybeUninit::new((signals, halt));
        Self { is_shared: true, signals, crosses: anchor.has(Anchor::CROSSES) }
    }

    #[inline(always)]
    fn with<R: Default>(&self, action: impl FnOnce(&Signals, Halt<'_>) -> R) -> R {
        if !self.is_shared {
            return R::default();
        }
        // SAFETY: `new` set both.
        let (signals, halt) = unsafe { self.signals.assume_init() };
        action(signals, halt)
    }

    /// Relaxed: it only ends waits.
    #[inline(always)]
    fn must_stop(&self) -> bool {
        self.with(|it, halt| (it.broken.load(Relaxed) != 0) | halt.is_set())
    }

    /// Runs one operation, and wakes whoever sleeps on the primitive. With `looks`, it first ends
    /// a kernel that is to stop, which one whose operations never wait would otherwise not learn.
    #[inline(always)]
    pub fn run<R>(&self, checks_stop: bool, operation: impl FnOnce(&mut Waiter<'a>) -> R) -> R {
        if checks_stop && self.must_stop() {
            report::stop_unless_unwinding();
        }
        let result = operation(&mut self.waiter());
        self.wake();
        result
    }

    /// Has the group's first item run an operation, while the others wait for its result.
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

    /// As `lead`, for an operation that says whether all is well, or else `fails`. One rare branch
    /// afterwards serves for that and for the look.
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

    /// Has the group's first item run an operation after the phases so far. The others go on.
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
                // Afterwards, so that a lock is let go and nobody waits for the look.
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

    /// A protocol's `pause`. It never gives up.
    #[inline(always)]
    pub fn pause(&mut self) -> bool {
        self.back_off(Backoff::pause)
    }

    /// The same for a lock that is held only briefly.
    #[inline(always)]
    pub fn contend(&mut self) -> bool {
        self.back_off(Backoff::contend)
    }

    /// The same, but it gives up after `timeout`.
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
