//! Keeps two command queues from using one buffer at once if either writes it.
//!
//! The runtime lets commands on disjoint ranges of a buffer run side by side, but the OpenCL
//! specification leaves that undefined. So a command waits for the conflicting commands that other
//! queues already have. That adds no deadlock of the runtime's own: an enqueued command waits for
//! the program only if it is behind another library's work on its queue.

use super::Cl;
use super::driver::{Status, cl, info};
use super::memory::locate;
use super::stream::STATUS;
use crate::base::Result;
use crate::hal::Handle;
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
        self.take_turn(queue, addresses, true, issue).map(|it| it.unwrap_or(Handle::NULL))
    }

    /// Like [`in_turn`](Self::in_turn), but does nothing and returns `None` if `queue` would have to wait.
    pub(super) fn if_in_turn(
        &self,
        queue: Handle,
        addresses: impl IntoIterator<Item = (*const u8, bool)>,
        issue: impl FnOnce(*mut Handle) -> Result<()>,
    ) -> Result<Option<Handle>> {
        self.take_turn(queue, addresses, false, issue)
    }

    fn take_turn(
        &self,
        queue: Handle,
        addresses: impl IntoIterator<Item = (*const u8, bool)>,
        may_wait: bool,
        issue: impl FnOnce(*mut Handle) -> Result<()>,
    ) -> Result<Option<Handle>> {
        let located =
            addresses.into_iter().filter_map(|(it, writes)| Some((locate(it)?.0, writes)));
        let (mut buffers, driver): (SmallVec<[_; 8]>, _) = (located.collect(), self.driver);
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
                    if !may_wait {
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
