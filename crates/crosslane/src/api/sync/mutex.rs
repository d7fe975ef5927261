//! The host's side of a mutex, and its guard.

use super::handle::{Handle, owner};
use crate::atomic::scope::{System, Wide};
use crate::base::{Element, ErrorKind, Result};
use crate::hal::ALIGNMENT;
use crate::primitive::{Protocol, Spec};
use crate::storage::Device;
use crosslane_kernel::sync::anchor::{MutexBody, NearWord, Word};
use crosslane_kernel::sync::protocol::lock::Lock;
use std::fmt;
use std::marker::PhantomData;
use std::mem::offset_of;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

/// A value that one host thread or one group has at a time. A kernel takes it as a
/// [`MutexRef`](crate::sync::MutexRef).
///
/// The host and a GPU take turns when both want the lock. A host thread breaks the mutex only by
/// panicking while it holds the lock.
#[derive(Clone)]
pub struct Mutex<T: Element, S: Wide = System> {
    handle: Handle,
    types: PhantomData<(T, S)>,
}

owner!(Mutex[T: Element, S: Wide][T, S]);

impl<T: Element, S: Wide> Mutex<T, S> {
    const VALUE: usize = offset_of!(MutexBody<T, S>, value);

    /// An unlocked mutex with this value.
    #[track_caller]
    pub fn new(device: &Device, value: T) -> Result<Self> {
        const {
            assert!(size_of::<T>() > 0, "a mutex cannot hold a zero-sized value");
            assert!(align_of::<T>() <= ALIGNMENT, "a mutex is aligned to 256 bytes");
        }
        let spec = Spec {
            zeroed: Self::VALUE,
            ..Spec::of::<MutexBody<T, S>>("mutex", Protocol::Mutex, 1)
        };
        let handle = Handle::new::<S>(device, spec)?.bystander();
        // SAFETY: the value lies within the body, and nothing else has the new mutex yet.
        unsafe { handle.write_body(Self::VALUE, bytemuck::bytes_of(&value)) }?;
        Ok(Self { handle, types: PhantomData })
    }

    /// Returns a copy of the value, without locking.
    ///
    /// # Errors
    /// The failure that broke the mutex, or [`Usage`](ErrorKind::Usage) while it has another clone
    /// or an unfinished launch.
    pub fn get(&mut self) -> Result<T> {
        let (state, mut value) = (self.handle.exclusively("read")?, T::zeroed());
        state.check()?;
        // SAFETY: the value lies within the body, and `exclusively` has found no other user.
        unsafe { state.read_body(Self::VALUE, bytemuck::bytes_of_mut(&mut value)) }?;
        Ok(value)
    }
}

impl<T: Element> Mutex<T, System> {
    fn inner(&self) -> Lock<'_, Word<System>, NearWord> {
        // SAFETY: the body starts with the lock's bridge, and at system scope the host can access
        // it.
        unsafe { self.handle.anchor.lock(self.handle.anchor.body()) }
    }

    /// Waits for the lock.
    #[track_caller]
    pub fn lock(&self) -> Result<MutexGuard<'_, T>> {
        self.lock_within(None)
    }

    /// Like [`lock`](Self::lock), but gives up with [`Timeout`](ErrorKind::Timeout). The time may
    /// be zero.
    #[track_caller]
    pub fn lock_timeout(&self, timeout: Duration) -> Result<MutexGuard<'_, T>> {
        self.lock_within(Some(timeout))
    }

    #[track_caller]
    fn lock_within(&self, timeout: Option<Duration>) -> Result<MutexGuard<'_, T>> {
        let mut waiter = self.handle.waiter(timeout);
        if !self.inner().take(|| waiter.pause()) {
            return waiter.give_up();
        }
        let guard = MutexGuard { mutex: self, was_panicking: std::thread::panicking() };
        self.handle.check().map(|()| guard)
    }

    fn value(&self) -> *mut T {
        self.handle.anchor.body.wrapping_add(Self::VALUE).cast()
    }
}

/// Access to the value of a locked [`Mutex`]. Dropping the guard unlocks the mutex.
#[must_use = "dropping it unlocks the mutex"]
pub struct MutexGuard<'a, T: Element> {
    mutex: &'a Mutex<T>,
    was_panicking: bool,
}

impl<T: Element> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock gives this guard the value.
        unsafe { &*self.mutex.value() }
    }
}

impl<T: Element> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock gives this guard the value.
        unsafe { &mut *self.mutex.value() }
    }
}

impl<T: Element> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        let handle = &self.mutex.handle;
        if std::thread::panicking() && !self.was_panicking {
            // The lock stays taken, so that no kernel gets at the value before it sees the break.
            handle.fail_because(ErrorKind::Panic, format_args!("is broken: its holder panicked"));
        } else {
            self.mutex.inner().release();
            handle.wake();
        }
    }
}

impl<T: Element + fmt::Debug> fmt::Debug for MutexGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
