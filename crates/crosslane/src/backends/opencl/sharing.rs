//! Keeps two command queues from using one buffer at once if either writes it.
//!
//! The runtime lets commands on disjoint ranges of a buffer run side by side, but the OpenCL
//! specification leaves that undefined. So a command waits for the conflicting commands that other
//! queues already have. That adds no deadlock of the runtime's own: an enqueued command waits for
//! the program only if it is behind another library's work on its queue.
//!
//! Nothing waits for a launch that may itself wait for other commands, and its stream enqueues nothing
//! behind it. The only drivers that have primitives keep one copy of a buffer, whose ranges they let commands use at once.

use super::Cl;
use super::driver::{Status, cl, info};
use super::memory::locate;
use super::stream::STATUS;
use crate::base::Result;
use crate::hal::{Handle, Launch};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::Arc;

/// The uses of each buffer that may be unfinished.
#[derive(Default)]
pub struct Uses(Mutex<BTreeMap<Handle, List>>);

/// A buffer's latest read and latest write on each queue, if they may be unfinished. Each list has
/// its own lock, which is held while a native command's closure runs.
type List = Arc<Mutex<Vec<Use>>>;

/// One command's use of a buffer. It owns a reference to the queue and one to the event.
struct Use {
    queue: Handle,
    event: Handle,
    writes: bool,
}

/// Stands for all of a device's compute units, as if they were one buffer.
const ALL_UNITS: Handle = Handle::NULL;

/// The buffers that have these addresses, each with whether it is written.
fn buffers(
    addresses: impl IntoIterator<Item = (*const u8, bool)>,
) -> impl Iterator<Item = (Handle, bool)> {
    addresses.into_iter().filter_map(|(it, writes)| Some((locate(it)?.0, writes)))
}

/// How a command takes its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    /// It waits for the earlier commands, and later ones wait for it.
    Usual,
    /// Like `Usual`, but it is not enqueued if it would have to wait.
    IfFree,
    /// No later command waits for it.
    Unlisted,
}

impl Cl {
    /// Makes `queue` wait for conflicting uses on other queues, and then calls `issue`, which
    /// enqueues the work and stores the event of its end. The work uses `addresses`, and writes
    /// those that come with `true`. Returns the event, which the caller releases.
    pub(super) fn in_turn(
        &self,
        queue: Handle,
        addresses: impl IntoIterator<Item = (*const u8, bool)>,
        issue: impl FnOnce(*mut Handle) -> Result<()>,
    ) -> Result<Handle> {
        self.take_turn(queue, buffers(addresses), Turn::Usual, issue)
            .map(|it| it.unwrap_or(Handle::NULL))
    }

    /// Like [`in_turn`](Self::in_turn), for a launch. One whose groups may wait for each other also waits for
    /// the cooperative launches that end by themselves, so that the two never hold a part of the device each.
    /// Launches that may never end rely on the driver, which starts all of one launch's groups before the next's.
    pub(super) fn launch_in_turn(
        &self,
        (queue, kernel): (Handle, &Mutex<Handle>),
        launch: &Launch,
        addresses: impl IntoIterator<Item = (*const u8, bool)>,
        issue: impl FnOnce(*mut Handle) -> Result<()>,
    ) -> Result<Handle> {
        let used = buffers(addresses)
            .chain(self.turn_of(kernel))
            .chain((launch.is_cooperative || launch.is_open).then_some((ALL_UNITS, true)));
        let turn = if launch.is_open { Turn::Unlisted } else { Turn::Usual };
        self.take_turn(queue, used, turn, issue).map(|it| it.unwrap_or(Handle::NULL))
    }

    /// Like [`in_turn`](Self::in_turn), for a fused kernel. Does nothing and returns `None` if `queue` would have to wait.
    pub(super) fn if_in_turn(
        &self,
        (queue, kernel): (Handle, &Mutex<Handle>),
        addresses: impl IntoIterator<Item = (*const u8, bool)>,
        issue: impl FnOnce(*mut Handle) -> Result<()>,
    ) -> Result<Option<Handle>> {
        self.take_turn(queue, buffers(addresses).chain(self.turn_of(kernel)), Turn::IfFree, issue)
    }

    /// The kernel as if it were a buffer that each of its launches writes, if the driver needs that.
    fn turn_of(&self, kernel: &Mutex<Handle>) -> Option<(Handle, bool)> {
        self.traits.kernels_take_turns.then(|| (*kernel.lock(), true))
    }

    fn take_turn(
        &self,
        queue: Handle,
        used: impl Iterator<Item = (Handle, bool)>,
        turn: Turn,
        issue: impl FnOnce(*mut Handle) -> Result<()>,
    ) -> Result<Option<Handle>> {
        let (mut buffers, driver): (SmallVec<[_; 8]>, _) = (used.collect(), self.driver);
        // The buffers' lists are locked in the order of their handles, and once each. A write sorts
        // before a read, so it is the one that is kept.
        buffers.sort_unstable_by_key(|&(buffer, writes)| (buffer, !writes));
        buffers.dedup_by_key(|it| it.0);
        let lists: SmallVec<[List; 8]> = {
            let mut all = self.uses.0.lock();
            buffers.iter().map(|it| all.entry(it.0).or_default().clone()).collect()
        };
        let mut lists: SmallVec<[_; 8]> = lists.iter().map(|it| it.lock()).collect();
        let mut event = Handle::NULL;
        // SAFETY: each use keeps its queue and its event alive, and the caller keeps `queue` alive.
        unsafe {
            for (uses, &(_, writes)) in lists.iter_mut().zip(&buffers) {
                let is_over = |it: &mut Use| {
                    let status = || info!(driver, clGetEventInfo(it.event, STATUS) -> Status);
                    let is_over = it.queue != queue && status().is_ok_and(|it| it <= 0);
                    // The query is no synchronisation point. This wait is one, and returns at once.
                    is_over.then(|| cl!(driver, clWaitForEvents(1, &raw const it.event))).is_some()
                };
                uses.extract_if(.., is_over).for_each(|it| self.forget_use(&it));
                for other in uses.iter().filter(|it| it.queue != queue && (writes || it.writes)) {
                    if turn == Turn::IfFree {
                        return Ok(None);
                    }
                    cl!(driver, clFlush(other.queue))?;
                    cl!(
                        driver,
                        clEnqueueBarrierWithWaitList(queue, 1, &raw const other.event, null_mut())
                    )?;
                }
            }
            issue(&raw mut event)?;
            if turn == Turn::Unlisted {
                return Ok(Some(event));
            }
            for (uses, &(_, writes)) in lists.iter_mut().zip(&buffers) {
                // Retaining and releasing fail only for a handle that is not alive.
                let _ = cl!(driver, clRetainEvent(event));
                match uses.iter_mut().find(|it| it.queue == queue && it.writes == writes) {
                    Some(mine) => {
                        let earlier = std::mem::replace(&mut mine.event, event);
                        let _ = cl!(driver, clReleaseEvent(earlier));
                    }
                    None => {
                        let _ = cl!(driver, clRetainCommandQueue(queue));
                        uses.push(Use { queue, event, writes });
                    }
                }
            }
        }
        Ok(Some(event))
    }

    /// # Safety
    /// The use's queue and event handles are not used through it again.
    unsafe fn forget_use(&self, it: &Use) {
        // SAFETY: the use owns both references.
        let _ = unsafe {
            (
                cl!(self.driver, clReleaseEvent(it.event)),
                cl!(self.driver, clReleaseCommandQueue(it.queue)),
            )
        };
    }

    /// Drops the uses of a buffer that is about to be released.
    pub(super) fn forget_uses(&self, buffer: Handle) {
        let Some(list) = self.uses.0.lock().remove(&buffer) else { return };
        // SAFETY: each use is removed from the list, so it is not used again.
        list.lock().drain(..).for_each(|it| unsafe { self.forget_use(&it) });
    }
}
