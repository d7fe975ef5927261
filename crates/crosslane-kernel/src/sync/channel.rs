//! A kernel's side of a channel, for a whole group and for single items.

use super::Refusal;
use super::anchor::Anchor;
use super::backoff::Halt;
use super::protocol::{POP, PUSH};
use super::raw_channel::RawChannel;
use crate::atomic::scope::{Scope, System, Wide};
use crate::group::{Group, Private, Slots};
use crate::item::AnyItem;
use bytemuck::Pod;
use core::time::Duration;

const AT_ONCE: Option<Duration> = Some(Duration::ZERO);

/// A kernel parameter: a `Channel`. The whole group pushes or pops together, or single items do
/// through [`view`](Self::view).
///
/// A push or a pop panics if the channel was built without kernels at that end. A single pop
/// hands its item to the group through group memory, so that item is aligned to at most 16 bytes.
///
/// ```
/// use crosslane::prelude::*;
/// use crosslane::sync::{Channel, ChannelRef};
///
/// #[kernel]
/// fn square(group: &mut Group<32>, requests: ChannelRef<u32>, replies: ChannelRef<u32>) {
///     while let Ok(x) = requests.pop(group) {
///         let _ = replies.push(group, x * x);
///     }
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut requests = Channel::new(queue.device(), 16)?;
/// let mut replies = Channel::new(queue.device(), 16)?;
/// let launch = queue.launch(square(&requests, &replies).groups(1))?;
/// requests.push(7)?;
/// assert_eq!(replies.pop()?, 49);
/// requests.close()?;
/// launch.wait()?;
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct ChannelRef<'a, T, S: Scope = System>(pub(super) RawChannel<'a, T, S>);

impl<'a, T: Pod + Send, S: Wide> ChannelRef<'a, T, S> {
    /// # Safety
    /// The anchor is that of a channel of this type and scope, which lives for `'a`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(anchor: &'a Anchor, halt: Halt<'a>) -> Self {
        // SAFETY: `RawChannel::new` has the same conditions as this function.
        Self(unsafe { RawChannel::new(anchor, halt) })
    }

    /// Waits for room, and adds `item`.
    #[inline(always)]
    #[track_caller]
    pub fn push<const N: usize>(&self, group: &mut Group<'_, N>, item: T) -> Result<(), Refusal> {
        self.push_within(group, item, None)
    }

    /// Like [`push`](Self::push), but gives up with [`Refusal::Full`].
    #[inline(always)]
    #[track_caller]
    pub fn push_timeout<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        item: T,
        timeout: Duration,
    ) -> Result<(), Refusal> {
        self.push_within(group, item, Some(timeout))
    }

    /// Waits for an item, and takes it.
    #[inline(always)]
    #[track_caller]
    pub fn pop<const N: usize>(&self, group: &mut Group<'_, N>) -> Result<T, Refusal> {
        self.pop_within(group, None)
    }

    /// Like [`pop`](Self::pop), but gives up with [`Refusal::Empty`].
    #[inline(always)]
    #[track_caller]
    pub fn pop_timeout<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        timeout: Duration,
    ) -> Result<T, Refusal> {
        self.pop_within(group, Some(timeout))
    }

    /// Adds the values of the first `count` items, in order, waiting for room as need be. Returns
    /// how many went in, which is fewer only if the channel closed meanwhile.
    #[inline(always)]
    #[track_caller]
    pub fn push_batch<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        values: &Private<T, N>,
        count: usize,
    ) -> Result<usize, Refusal> {
        self.push_batch_within(group, values, count, None)
    }

    /// Like [`push_batch`](Self::push_batch), but also ends after `timeout` without room.
    #[inline(always)]
    #[track_caller]
    pub fn push_batch_timeout<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        values: &Private<T, N>,
        count: usize,
        timeout: Duration,
    ) -> Result<usize, Refusal> {
        self.push_batch_within(group, values, count, Some(timeout))
    }

    /// Waits until the channel has an item, then takes up to `most`. They replace the `values` of
    /// the group's first items, in order. Returns how many it took.
    #[inline(always)]
    #[track_caller]
    pub fn pop_batch<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        values: &mut Private<T, N>,
        most: usize,
    ) -> Result<usize, Refusal> {
        self.pop_batch_within(group, values, most, None)
    }

    /// Like [`pop_batch`](Self::pop_batch), but gives up with [`Refusal::Empty`].
    #[inline(always)]
    #[track_caller]
    pub fn pop_batch_timeout<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        values: &mut Private<T, N>,
        most: usize,
        timeout: Duration,
    ) -> Result<usize, Refusal> {
        self.pop_batch_within(group, values, most, Some(timeout))
    }
}

impl<'a, T: Pod + Send, S: Scope> ChannelRef<'a, T, S> {
    /// A view of the channel for a single item of the launch. None of its calls waits for room or
    /// for data.
    #[inline(always)]
    pub fn view<'v>(&self, _item: impl AnyItem<'v>) -> ItemChannel<'v, T, S>
    where
        'a: 'v,
    {
        ItemChannel(self.0)
    }

    /// Adds `item` if there is room.
    #[inline(always)]
    #[track_caller]
    pub fn try_push<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        item: T,
    ) -> Result<(), Refusal> {
        self.push_within(group, item, AT_ONCE)
    }

    /// Takes an item if there is one.
    #[inline(always)]
    #[track_caller]
    pub fn try_pop<const N: usize>(&self, group: &mut Group<'_, N>) -> Result<T, Refusal> {
        self.pop_within(group, AT_ONCE)
    }

    /// Like [`push_batch`](Self::push_batch), for as many as there is room for now.
    #[inline(always)]
    #[track_caller]
    pub fn try_push_batch<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        values: &Private<T, N>,
        count: usize,
    ) -> Result<usize, Refusal> {
        self.push_batch_within(group, values, count, AT_ONCE)
    }

    /// Like [`pop_batch`](Self::pop_batch), for the items that are there now.
    #[inline(always)]
    #[track_caller]
    pub fn try_pop_batch<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        values: &mut Private<T, N>,
        most: usize,
    ) -> Result<usize, Refusal> {
        self.pop_batch_within(group, values, most, AT_ONCE)
    }

    /// The most items that the channel can hold.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// How many items the channel holds.
    #[inline(always)]
    pub fn len<const N: usize>(&self, group: &mut Group<'_, N>) -> usize {
        self.0.monitor.on_leader(group, |_| self.0.len())
    }

    /// Whether the channel holds no item.
    #[inline(always)]
    pub fn is_empty<const N: usize>(&self, group: &mut Group<'_, N>) -> bool {
        self.len(group) == 0
    }

    /// Whether the channel has no room.
    #[inline(always)]
    pub fn is_full<const N: usize>(&self, group: &mut Group<'_, N>) -> bool {
        self.len(group) == self.capacity()
    }

    /// Refuses all later pushes. The items that the channel holds can still be popped.
    ///
    /// # Panics
    /// In a CPU kernel, if the channel is a GPU's.
    #[inline(always)]
    pub fn close<const N: usize>(&self, group: &mut Group<'_, N>) {
        self.0.monitor.on_leader(group, |waiter| self.0.close(waiter));
    }

    #[inline(always)]
    #[track_caller]
    fn push_within<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        item: T,
        timeout: Option<Duration>,
    ) -> Result<(), Refusal> {
        self.0.check(PUSH);
        self.0.monitor.on_leader(group, |waiter| self.0.push(waiter, item, timeout))
    }

    #[inline(always)]
    #[track_caller]
    fn pop_within<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        timeout: Option<Duration>,
    ) -> Result<T, Refusal> {
        self.0.check(POP);
        self.0.monitor.on_leader(group, |waiter| self.0.pop(waiter, timeout))
    }

    #[inline(always)]
    #[track_caller]
    fn push_batch_within<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        values: &Private<T, N>,
        count: usize,
        timeout: Option<Duration>,
    ) -> Result<usize, Refusal> {
        assert!(count <= N, "a batch has at most one value for each item of the group");
        self.0.check(PUSH);
        let mut done = 0;
        while done < count {
            let claimed = self.0.monitor.on_leader(group, |waiter| {
                self.0.claim(waiter, (PUSH, count - done), timeout).map(|(grant, _)| grant)
            });
            let grant = match claimed {
                Ok(grant) => grant,
                Err(refusal) if done == 0 => return Err(refusal),
                Err(_) => break,
            };
            group.each(done + grant.count, |item| {
                if let Some(offset) = item.local().checked_sub(done) {
                    // SAFETY: `offset` is below `grant.count` and differs for each item, so each
                    // granted ticket has one visit.
                    unsafe { self.0.write(grant.first.wrapping_add(offset as u64), values[item]) };
                }
            });
            self.0.commit_batch(group, PUSH, grant);
            done += grant.count;
        }
        Ok(done)
    }

    #[inline(always)]
    #[track_caller]
    fn pop_batch_within<const N: usize>(
        &self,
        group: &mut Group<'_, N>,
        values: &mut Private<T, N>,
        most: usize,
        timeout: Option<Duration>,
    ) -> Result<usize, Refusal> {
        self.0.check(POP);
        if most == 0 {
            return Ok(0);
        }
        // On a GPU only the leader's copy of this is set, and only the leader needs it.
        let mut previewed = None;
        let grant = self.0.monitor.on_leader(group, |waiter| {
            let (grant, first) = self.0.claim(waiter, (POP, most.min(N)), timeout)?;
            previewed = first;
            Ok(grant)
        })?;
        group.each(grant.count, |item| {
            let (previewed, ticket) = (
                previewed.filter(|_| item.local() == 0),
                grant.first.wrapping_add(item.local() as u64),
            );
            // SAFETY: each item below `grant.count` visits a granted ticket of its own, and writes
            // its own slot of `values`.
            unsafe {
                *values.slot(item.local()) = previewed.unwrap_or_else(|| self.0.read(ticket))
            };
        });
        self.0.commit_batch(group, POP, grant);
        Ok(grant.count)
    }
}

/// A channel as one item uses it; see [`ChannelRef::view`].
///
/// ```
/// use crosslane::prelude::*;
/// use crosslane::sync::{Channel, ChannelRef};
///
/// #[kernel]
/// fn keep_odd(item: Item, x: &u32, odd: ChannelRef<u32>) {
///     if x % 2 == 1 {
///         odd.view(item).try_push(*x).expect("the channel has room");
///     }
/// }
///
/// let queue = Device::open("cpu")?.queue()?;
/// let mut odd = Channel::new(queue.device(), 4)?;
/// queue.launch(keep_odd(&queue.upload(&[2, 3, 4])?, &odd))?.wait()?;
/// assert_eq!(odd.pop()?, 3);
/// # Ok::<(), crosslane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct ItemChannel<'a, T, S: Scope>(RawChannel<'a, T, S>);

impl<T: Pod + Send, S: Scope> ItemChannel<'_, T, S> {
    /// Adds `item` if there is room.
    #[inline(always)]
    #[track_caller]
    pub fn try_push(&self, item: T) -> Result<(), Refusal> {
        self.0.check(PUSH);
        self.0.monitor.run(true, |waiter| self.0.push(waiter, item, AT_ONCE))
    }

    /// Takes an item if there is one.
    #[inline(always)]
    #[track_caller]
    pub fn try_pop(&self) -> Result<T, Refusal> {
        self.0.check(POP);
        self.0.monitor.run(true, |waiter| self.0.pop(waiter, AT_ONCE))
    }
}
