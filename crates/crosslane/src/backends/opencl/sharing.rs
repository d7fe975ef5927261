//! Keeps two command queues from using one buffer at once if either writes it.
//!
//! The runtime lets commands on disjoint ranges run side by side, and the specification leaves
//! that undefined. Only commands that a queue already has are waited for, and those wait for the
//! program only behind someone else's work on the same queue.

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

/// By buffer.
#[derive(Default)]
pub struct Uses(Mutex<BTreeMap<Handle, List>>);

/// A buffer's latest read and write on each queue that may be unfinished. It has its own lock,
/// which is held while a native command's closure runs.
type List = Arc<Mutex<Vec<Use>>>;

/// It has a reference to the queue and to the event.
struct Use {
    queue: Handle,
    event: Handle,
    writes: bool,
}

impl Cl {
    /// Has `issue` put work on `queue`, and the event of its end in the place given. The work uses
    /// these addresses, and writes those that come with `true`. The caller releases the event.
    pub(super) fn in_turn(
        &self,
        queue: Handle,
        addresses: impl IntoIterator<Item = (*const u8, bool)>,
        issue: impl FnOnce(*mut Handle) -> Result<()>,
    ) -> Result<Handle> {
        let located =
            addresses.into_iter().filter_map(|(it, writes)| Some((locate(it)?.0, writes)));
        let (mut buffers, driver): (SmallVec<[_; 8]>, _) = (located.collect(), self.driver);
        // Locked in order, and once each; a write sorts first.
        buffers.sort_unstable_by_key(|&(buffer, writes)| (buffer, !writes));
        buffers.dedup_by_key(|it| it.0);
        let lists: SmallVec<[List; 8]> = {
            let mut all = self.uses.0.lock();
            buffers.iter().map(|it| all.entry(it.0).or_default().clone()).collect()
        };
        let mut lists: SmallVec<[_; 8]> = lists.iter().map(|it| it.lock()).collect();
        let mut event = Handle::NULL;
        // SAFETY: each use keeps its queue and its event alive, and the caller `queue`.
        unsafe {
            for (uses, &(_, writes)) in lists.iter_mut().zip(&buffers) {
                let is_over = |it: &mut Use| {
                    it.queue != queue
                        && info!(driver, clGetEventInfo(it.event, STATUS) -> Status)
                            .is_ok_and(|it| it <= 0)
                };
                uses.extract_if(.., is_over).for_each(|it| self.forget_use(&it));
                for other in uses.iter().filter(|it| it.queue != queue && (writes || it.writes)) {
                    cl!(driver, clFlush(other.queue))?;
                    cl!(
                        driver,
                        clEnqueueBarrierWithWaitList(queue, 1, &raw const other.event, null_mut())
                    )?;
                }
            }
            issue(&raw mut event)?;
            for (uses, &(_, writes)) in lists.iter_mut().zip(&buffers) {
                // These fail only for a handle that is not alive.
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
        Ok(event)
    }

    /// # Safety
    /// It is not used again.
    unsafe fn forget_use(&self, it: &Use) {
        // SAFETY: it has those references.
        let _ = unsafe {
            (
                cl!(self.driver, clReleaseEvent(it.event)),
                cl!(self.driver, clReleaseCommandQueue(it.queue)),
            )
        };
    }

    /// For a buffer that is about to be released.
    pub(super) fn forget_uses(&self, buffer: Handle) {
        let Some(list) = self.uses.0.lock().remove(&buffer) else { return };
        // SAFETY: they leave the list.
        list.lock().drain(..).for_each(|it| unsafe { self.forget_use(&it) });
    }
}
