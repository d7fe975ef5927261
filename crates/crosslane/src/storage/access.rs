//! A command's uses of buffers.

use super::{Region, Storage, Tracker, Use};
use crate::timeline::{Dependency, Event};
use smallvec::SmallVec;

pub(crate) type Access<'a> = (Region<'a>, Use);

/// The locked trackers of all of a command's buffers. With all the locks held, finding the
/// command's dependencies and recording the command are one atomic step.
///
/// The lock guards are forgotten and `drop` unlocks by hand, because a command can have any number
/// of buffers and a submit must not allocate.
pub(crate) struct Trackers<'a> {
    accesses: &'a [Access<'a>],
    /// Whether each storage is known to occur only once in `accesses`.
    are_distinct: bool,
}

impl<'a> Trackers<'a> {
    #[inline]
    pub fn lock(accesses: &'a [Access<'a>]) -> Self {
        // `try_lock` cannot deadlock, so the fast path needs no lock order. It fails under
        // contention, or if a storage occurs twice.
        let try_lock = |(region, _): &&Access<'_>| {
            region.storage.tracker.try_lock().map(std::mem::forget).is_some()
        };
        let locked = accesses.iter().take_while(try_lock).count();
        let tried = Self { accesses: &accesses[..locked], are_distinct: true };
        if locked == accesses.len() {
            return tried;
        }
        drop(tried);
        by_address(accesses, |storage| std::mem::forget(storage.tracker.lock()));
        Self { accesses, are_distinct: false }
    }

    #[inline]
    fn each(&mut self, mut visit: impl FnMut(&mut Tracker, &Access<'_>)) {
        for access in self.accesses {
            // SAFETY: `self` holds the lock, and the reference ends with the call.
            visit(unsafe { &mut *access.0.storage.tracker.data_ptr() }, access);
        }
    }

    #[inline]
    pub fn dependencies(&mut self, queue: u64, mut add: impl FnMut(Dependency)) {
        self.each(|tracker, (region, how)| {
            tracker.dependencies(&region.range(), *how, Some(queue), &mut add)
        });
    }

    /// Finds a read that would depend on many writes and that repeats an earlier read of the same
    /// range.
    #[inline]
    pub fn worth_summarising(&self, queue: u64) -> Option<Access<'a>> {
        self.accesses.iter().copied().find(|(region, how)| {
            // SAFETY: `self` holds the lock, and the reference ends with the call.
            *how == Use::Read
                && unsafe { &*region.storage.tracker.data_ptr() }
                    .wants_summary(&region.range(), queue)
        })
    }

    pub fn summarise(mut self, queue: u64, marker: Event) {
        self.each(|tracker, (region, _)| tracker.summarise(region.range(), queue, marker));
    }

    /// Whether any access would race with the host's borrow of its buffer.
    pub fn clash_with_loans(&mut self) -> bool {
        let mut clashes = false;
        self.each(|Tracker { loans, .. }, (_, how)| {
            clashes |= loans[1] > 0 || loans[0] > 0 && *how != Use::Read
        });
        clashes
    }

    #[inline]
    pub fn record(mut self, event: Event) {
        self.each(|tracker, (region, how)| tracker.record(&region.range(), *how, event));
    }
}

impl Drop for Trackers<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `lock` locked each storage once, and forgot the guard.
        let unlock = |storage: &Storage| unsafe { storage.tracker.force_unlock() };
        if self.are_distinct {
            self.accesses.iter().for_each(|(region, _)| unlock(region.storage));
        } else {
            by_address(self.accesses, unlock);
        }
    }
}

/// Visits each storage once, in address order, which is the order in which all threads lock them.
fn by_address(accesses: &[Access<'_>], visit: impl Fn(&Storage)) {
    let mut storages: SmallVec<[&Storage; 32]> = accesses.iter().map(|it| it.0.storage).collect();
    storages.sort_unstable_by_key(|it| std::ptr::from_ref(*it));
    storages.dedup_by_key(|it| std::ptr::from_ref(*it));
    storages.into_iter().for_each(visit);
}
