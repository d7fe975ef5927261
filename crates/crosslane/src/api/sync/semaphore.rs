//! The host's side of semaphores that pass a turn from one participant to the next.

use super::handle::{Handle, owner};
use crate::atomic::scope::{System, Wide};
use crate::base::{Result, bail};
use crate::primitive::{Protocol, Spec};
use crate::storage::{Device, byte_size};
use crosslane_kernel::sync::anchor::Word;
use crosslane_kernel::sync::protocol::{Line, turns};
use std::marker::PhantomData;
use std::time::Duration;

/// A turn counter: a number that starts at zero, which each participant waits for and then sets for
/// the next. A kernel takes it as a [`SemaphoreRef`](crate::sync::SemaphoreRef).
///
/// A semaphore guards no data by itself. [`Turnstile`](super::Turnstile) does, and
/// [`CountingSemaphore`](super::CountingSemaphore) counts permits.
#[derive(Clone)]
pub struct Semaphore<S: Wide = System> {
    handle: Handle,
    scope: PhantomData<S>,
}

/// Many [`Semaphore`]s, which break together. A kernel takes it as a
/// [`SemaphoreArrayRef`](crate::sync::SemaphoreArrayRef).
#[derive(Clone)]
pub struct SemaphoreArray<S: Wide = System> {
    handle: Handle,
    scope: PhantomData<S>,
}

owner!(Semaphore[S: Wide][S]);
owner!(SemaphoreArray[S: Wide][S]);

/// Describes a body of `count` words, each on its own cache line.
pub(super) fn spec(what: &'static str, count: usize) -> Result<Spec> {
    let bytes = byte_size::<Line<u64>>(count)?;
    Ok(Spec { bytes, zeroed: bytes, ..Spec::of::<()>(what, Protocol::Semaphores, count) })
}

impl Handle {
    fn semaphore(&self, index: usize) -> Result<&Word<System>> {
        if index >= self.anchor.size {
            bail!(Length, "{} has {} semaphores, and none at {index}", **self, self.anchor.size);
        }
        // SAFETY: only the owners of semaphores at system scope call this, and `index` is in
        // bounds.
        Ok(unsafe { self.anchor.semaphore(index) })
    }

    fn state_of(&self, index: usize) -> Result<u32> {
        self.check()?;
        Ok(turns::state(self.semaphore(index)?) as u32)
    }

    #[track_caller]
    fn wait_at(&self, index: usize, value: u32, timeout: Option<Duration>) -> Result<()> {
        let word = self.semaphore(index)?;
        self.until(timeout, |_| turns::state(word) == u64::from(value))
    }

    fn release_at(&self, index: usize, value: u32) -> Result<()> {
        self.check()?;
        turns::release(self.semaphore(index)?, value.into());
        self.wake();
        Ok(())
    }
}

impl<S: Wide> Semaphore<S> {
    /// A semaphore at zero.
    #[track_caller]
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { handle: Handle::new::<S>(device, spec("semaphore", 1)?)?, scope: PhantomData })
    }
}

impl Semaphore<System> {
    /// The value now.
    pub fn state(&self) -> Result<u32> {
        self.handle.state_of(0)
    }

    /// Waits until the value is `value`. What its releaser wrote before is then visible.
    #[track_caller]
    pub fn wait(&mut self, value: u32) -> Result<()> {
        self.handle.wait_at(0, value, None)
    }

    /// Like [`wait`](Self::wait), but gives up with [`Timeout`](crate::ErrorKind::Timeout).
    #[track_caller]
    pub fn wait_timeout(&mut self, value: u32, timeout: Duration) -> Result<()> {
        self.handle.wait_at(0, value, Some(timeout))
    }

    /// Sets the value.
    pub fn release(&mut self, value: u32) -> Result<()> {
        self.handle.release_at(0, value)
    }
}

impl<S: Wide> SemaphoreArray<S> {
    /// An array of `count` semaphores, all at zero.
    #[track_caller]
    pub fn new(device: &Device, count: usize) -> Result<Self> {
        let handle = Handle::new::<S>(device, spec("semaphore array", count)?)?;
        Ok(Self { handle, scope: PhantomData })
    }

    /// How many semaphores the array has.
    pub fn count(&self) -> usize {
        self.handle.anchor.size
    }
}

/// As for [`Semaphore`]. An index past the end is a [`Length`](crate::ErrorKind::Length) error.
impl SemaphoreArray<System> {
    /// See [`Semaphore::state`].
    pub fn state(&self, index: usize) -> Result<u32> {
        self.handle.state_of(index)
    }

    /// See [`Semaphore::wait`].
    #[track_caller]
    pub fn wait(&mut self, index: usize, value: u32) -> Result<()> {
        self.handle.wait_at(index, value, None)
    }

    /// See [`Semaphore::wait_timeout`].
    #[track_caller]
    pub fn wait_timeout(&mut self, index: usize, value: u32, timeout: Duration) -> Result<()> {
        self.handle.wait_at(index, value, Some(timeout))
    }

    /// See [`Semaphore::release`].
    pub fn release(&mut self, index: usize, value: u32) -> Result<()> {
        self.handle.release_at(index, value)
    }
}
