//! The host's side of the primitives that count: counting semaphores and wait groups.

use super::handle::{Handle, owner};
use crate::atomic::scope::{System, Wide};
use crate::base::{ErrorKind, Result};
use crate::primitive::{Protocol, Spec};
use crate::storage::Device;
use crosslane_kernel::sync::anchor::{NearWord, PermitsBody, Word};
use crosslane_kernel::sync::protocol::counts::{Jobs, Party};
use crosslane_kernel::sync::protocol::tally::Relay;
use std::marker::PhantomData;
use std::panic::Location;
use std::time::Duration;

/// A stock of permits. A kernel takes it as a
/// [`CountingSemaphoreRef`](crate::sync::CountingSemaphoreRef).
///
/// Waiters are served in no particular order.
#[derive(Clone)]
pub struct CountingSemaphore<S: Wide = System> {
    handle: Handle,
    scope: PhantomData<S>,
}

/// A count of open jobs, to wait for. A kernel takes it as a
/// [`WaitGroupRef`](crate::sync::WaitGroupRef).
#[derive(Clone)]
pub struct WaitGroup<S: Wide = System> {
    handle: Handle,
    scope: PhantomData<S>,
}

owner!(CountingSemaphore[S: Wide][S]);
owner!(WaitGroup[S: Wide][S]);

impl Handle {
    #[inline]
    pub(super) fn relays(&self) -> &[Relay<NearWord>; 2] {
        // SAFETY: the anchor is this primitive's.
        &unsafe { self.anchor.near() }.relays
    }

    fn party(&self) -> Party<'_, NearWord> {
        (self.anchor.seat::<System>(), self.anchor.size as u64, &self.relays()[0])
    }
}

impl<S: Wide> CountingSemaphore<S> {
    /// A semaphore with that many permits.
    #[track_caller]
    pub fn new(device: &Device, permits: u32) -> Result<Self> {
        let spec =
            Spec::of::<PermitsBody<S>>("counting semaphore", Protocol::Permits, permits as usize);
        Ok(Self { handle: Handle::new::<S>(device, spec)?, scope: PhantomData })
    }
}

impl CountingSemaphore<System> {
    fn body(&self) -> &PermitsBody<System> {
        // SAFETY: `new` made the body with this type, and at system scope the host can access it.
        unsafe { self.handle.anchor.body() }
    }

    /// How many permits there are now.
    pub fn available(&self) -> u64 {
        self.body().permits.available(self.handle.party())
    }

    /// Waits for `count` permits, and takes them.
    #[track_caller]
    pub fn acquire(&mut self, count: u32) -> Result<()> {
        self.take(count, None)
    }

    /// Like [`acquire`](Self::acquire), but gives up with [`Timeout`](ErrorKind::Timeout). The
    /// time may be zero.
    #[track_caller]
    pub fn acquire_timeout(&mut self, count: u32, timeout: Duration) -> Result<()> {
        self.take(count, Some(timeout))
    }

    #[track_caller]
    fn take(&self, count: u32, timeout: Option<Duration>) -> Result<()> {
        self.handle.check()?;
        let (PermitsBody { permits, bridge }, party) = (self.body(), self.handle.party());
        // SAFETY: the anchor is this primitive's.
        let lock = unsafe { self.handle.anchor.lock(bridge) };
        self.handle
            .until(timeout, |it| permits.try_take(party, count.into(), &lock, || it.contend()))
    }

    /// Gives `count` permits. What this thread wrote before is visible to whoever takes them.
    pub fn release(&mut self, count: u32) -> Result<()> {
        self.handle.check()?;
        self.body().permits.given.add(
            self.handle.party().0,
            count.into(),
            &self.handle.relays()[0],
        );
        self.handle.wake();
        Ok(())
    }
}

impl<S: Wide> WaitGroup<S> {
    /// A wait group with that many jobs open.
    #[track_caller]
    pub fn new(device: &Device, jobs: u32) -> Result<Self> {
        let spec = Spec::of::<Jobs<Word<S>>>("wait group", Protocol::Jobs, jobs as usize);
        Ok(Self { handle: Handle::new::<S>(device, spec)?, scope: PhantomData })
    }
}

impl WaitGroup<System> {
    fn body(&self) -> &Jobs<Word<System>> {
        // SAFETY: `new` made the body with this type, and at system scope the host can access it.
        unsafe { self.handle.anchor.body() }
    }

    fn balance(&self) -> i64 {
        let (seat, initial, _) = self.handle.party();
        self.body().open(seat, initial, self.handle.relays())
    }

    /// How many jobs are open.
    pub fn open(&self) -> u64 {
        self.balance().max(0) as u64
    }

    /// Adds `count` jobs.
    pub fn add(&mut self, count: u32) -> Result<()> {
        self.handle.check()?;
        self.body().added.add(self.handle.party().0, count.into(), &self.handle.relays()[0]);
        Ok(())
    }

    /// Ends `count` jobs. What this thread wrote before is visible to those who wait.
    ///
    /// # Errors
    /// [`Usage`](ErrorKind::Usage) if fewer were open, which breaks the wait group.
    #[track_caller]
    pub fn done(&mut self, count: u32) -> Result<()> {
        self.handle.check()?;
        self.body().done.add(self.handle.party().0, count.into(), &self.handle.relays()[1]);
        self.handle.wake();
        if self.balance() < 0 {
            let site = Location::caller();
            let reason = format_args!("was told at {site} of more jobs done than were added");
            return Err(self.handle.fail_because(ErrorKind::Usage, reason));
        }
        Ok(())
    }

    /// Waits until no job is open.
    #[track_caller]
    pub fn wait(&mut self) -> Result<()> {
        self.handle.until(None, |_| self.balance() == 0)
    }

    /// Like [`wait`](Self::wait), but gives up with [`Timeout`](ErrorKind::Timeout).
    #[track_caller]
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<()> {
        self.handle.until(Some(timeout), |_| self.balance() == 0)
    }
}
