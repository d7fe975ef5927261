//! The host's side of a barrier.

use super::handle::{Handle, owner};
use crate::atomic::scope::{System, Wide};
use crate::base::{Result, bail};
use crate::primitive::{Protocol, Spec, Waits};
use crate::storage::Device;
use crate::sync::Arrival;
use crosslane_kernel::sync::anchor::Word;
use crosslane_kernel::sync::protocol::barrier;
use std::marker::PhantomData;
use std::time::Duration;

/// A meeting point for a fixed number of host threads and groups, reusable without end.
///
/// Each participant arrives once in a round, and waits for that round before it arrives again. A
/// kernel takes it as a [`BarrierRef`](crate::sync::BarrierRef).
///
/// ```
/// use crosslane::prelude::*;
/// use crosslane::sync::{Barrier, BarrierRef};
///
/// #[kernel]
/// fn meet(group: &mut Group<32>, barrier: BarrierRef) {
///     barrier.wait(group);
/// }
///
/// let queue = Device::open("auto")?.queue()?;
/// let mut barrier = Barrier::new(queue.device(), 2)?;
/// queue.launch(meet(&barrier).groups(1))?;
/// barrier.wait()?;
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone)]
pub struct Barrier<S: Wide = System> {
    handle: Handle,
    scope: PhantomData<S>,
}

owner!(Barrier[S: Wide][S]);

impl<S: Wide> Barrier<S> {
    /// A barrier for that many groups and host threads together.
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) for zero participants, and
    /// [`Limit`](crate::ErrorKind::Limit) for 2³² or more.
    #[track_caller]
    pub fn new(device: &Device, participants: usize) -> Result<Self> {
        if participants == 0 {
            bail!(Usage, "a barrier needs at least one participant");
        } else if participants > u32::MAX as usize {
            bail!(Limit, "a barrier has at most {} participants, not {participants}", u32::MAX);
        }
        let spec =
            Spec::of::<barrier::Barrier<Word<S>>>("barrier", Protocol::Barrier, participants);
        let handle = Handle::new::<S>(device, Spec { waits: Waits::Everyone, ..spec })?;
        Ok(Self { handle, scope: PhantomData })
    }

    /// How many arrivals make a round.
    pub fn participants(&self) -> usize {
        self.handle.anchor.size
    }
}

impl Barrier<System> {
    #[inline]
    fn body(&self) -> &barrier::Barrier<Word<System>> {
        // SAFETY: `new` made the body with this type, and at system scope the host can access it.
        unsafe { self.handle.anchor.body() }
    }

    /// Arrives, and waits for the others. What each participant wrote before it arrived is then
    /// visible.
    #[inline]
    #[track_caller]
    pub fn wait(&mut self) -> Result<()> {
        self.arrive().and_then(|arrival| self.wait_for(arrival))
    }

    /// Arrives without waiting.
    #[inline]
    pub fn arrive(&mut self) -> Result<Arrival> {
        self.handle.check()?;
        let seat = self.handle.anchor.seat::<System>();
        let (end, _) =
            self.body().arrive(seat, self.participants() as u32, &self.handle.relays()[0]);
        self.handle.wake();
        Ok(Arrival::new(end))
    }

    /// Waits until all have arrived in the round of `arrival`.
    #[inline]
    #[track_caller]
    pub fn wait_for(&mut self, arrival: Arrival) -> Result<()> {
        self.wait_within(arrival, None)
    }

    /// Like [`wait_for`](Self::wait_for), but gives up with [`Timeout`](crate::ErrorKind::Timeout).
    /// The arrival still counts, and can be waited for again.
    #[track_caller]
    pub fn wait_for_timeout(&mut self, arrival: Arrival, timeout: Duration) -> Result<()> {
        self.wait_within(arrival, Some(timeout))
    }

    #[inline]
    #[track_caller]
    fn wait_within(&self, arrival: Arrival, timeout: Option<Duration>) -> Result<()> {
        let seat = self.handle.anchor.seat::<System>();
        self.handle.until(timeout, |_| {
            self.body().has_passed(seat, arrival.end(), &self.handle.relays()[0])
        })
    }
}
