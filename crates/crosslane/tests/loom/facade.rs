//! Loom's locks, atomics and threads, under the names in `src/facade`.

use crate::threads::{self, Sleepers};
use loom::sync::atomic::Ordering::{self, SeqCst};
pub use loom::sync::atomic::{AtomicU8, fence};
use parking_lot::lock_api;
use std::cell::{Cell, OnceCell};
use std::marker::PhantomData;
use std::time::Duration;

/// Loom takes `SeqCst` on a load or a store for `AcqRel`. So here such a store is followed by a
/// fence, as on x86.
#[derive(Default)]
pub struct AtomicU64(loom::sync::atomic::AtomicU64);

impl AtomicU64 {
    pub fn new(value: u64) -> Self {
        Self(value.into())
    }

    pub fn load(&self, order: Ordering) -> u64 {
        self.0.load(order)
    }

    pub fn store(&self, value: u64, order: Ordering) {
        self.0.store(value, order);
        if order == SeqCst {
            fence(SeqCst);
        }
    }
}

pub type Mutex<T> = lock_api::Mutex<RawLock, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawLock, T>;
pub use {Mutex as QuickLock, MutexGuard as QuickGuard};

/// Loom's mutex cannot be made in a constant, so it is made at its first use.
pub struct RawLock {
    held: Cell<Option<loom::sync::MutexGuard<'static, ()>>>,
    mutex: OnceCell<Box<loom::sync::Mutex<()>>>,
}

// SAFETY: loom's threads all run on the thread that made them, and switch only inside loom's calls.
unsafe impl Send for RawLock {}
// SAFETY: as above.
unsafe impl Sync for RawLock {}

impl RawLock {
    fn mutex(&self) -> &'static loom::sync::Mutex<()> {
        // SAFETY: the mutex is on the heap, and only `held`, which is dropped first, keeps this.
        unsafe { &*std::ptr::from_ref(&**self.mutex.get_or_init(Box::default)) }
    }
}

// SAFETY: the lock is held exactly while loom's is.
unsafe impl lock_api::RawMutex for RawLock {
    const INIT: Self = Self { held: Cell::new(None), mutex: OnceCell::new() };
    type GuardMarker = lock_api::GuardNoSend;

    fn lock(&self) {
        self.held.set(Some(self.mutex().lock().unwrap()));
    }

    fn try_lock(&self) -> bool {
        self.mutex().try_lock().map(|guard| self.held.set(Some(guard))).is_ok()
    }

    unsafe fn unlock(&self) {
        drop(self.held.take());
    }
}

// SAFETY: each is `try_lock`.
unsafe impl lock_api::RawMutexTimed for RawLock {
    type Duration = Duration;
    type Instant = ();

    fn try_lock_for(&self, _: Duration) -> bool {
        lock_api::RawMutex::try_lock(self)
    }

    fn try_lock_until(&self, (): ()) -> bool {
        lock_api::RawMutex::try_lock(self)
    }
}

/// Unlike loom's own it can time out, when the model says so.
#[derive(Default)]
pub struct Condvar(Sleepers);

pub struct WaitResult(bool);

impl WaitResult {
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, _: Duration) -> WaitResult {
        // Loom changes threads only before its own operations, so none runs between the unlock
        // and the start of the sleep.
        WaitResult(MutexGuard::unlocked(guard, || threads::takes_timeout() || !self.0.sleep()))
    }

    pub fn notify_one(&self) {
        self.0.wake_one();
    }
}

pub struct Spare<T>(PhantomData<T>);

impl<T> Spare<T> {
    pub const fn new() -> Self {
        Self(PhantomData)
    }

    pub fn take(&self) -> Option<T> {
        None
    }

    pub fn give(&self, _: T) {}
}

/// A spin whose time is up after one look. Loom tries that look at every moment.
pub struct Spin;

impl Spin {
    pub fn new() -> Self {
        Self
    }

    pub fn once(&mut self) -> Duration {
        Duration::MAX
    }

    pub fn patiently(&mut self) -> Duration {
        Duration::MAX
    }

    pub fn until(&mut self, _: Duration, mut ready: impl FnMut() -> bool) -> bool {
        ready()
    }
}

pub fn pause(_: Duration) {}

pub const STACK_BYTES: usize = 1 << 16;

pub fn spawn(_: usize, work: impl FnOnce() + 'static) -> std::io::Result<()> {
    threads::spawn(work);
    Ok(())
}

pub fn thread_number() -> usize {
    0
}

pub fn is_runtime_thread() -> bool {
    false
}
