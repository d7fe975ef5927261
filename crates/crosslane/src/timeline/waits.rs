//! The list of waiting threads, from which hangs are diagnosed. A wait is listed only once it has
//! outlasted its spin.

use super::{Event, caller};
use crate::base::Site;
use parking_lot::Mutex;
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Instant;

/// The listed waits by number, and the last number that was assigned.
static WAITS: Mutex<(BTreeMap<u64, Wait>, u64)> = Mutex::new((BTreeMap::new(), 0));

/// What a thread waits for.
#[derive(Clone)]
pub(crate) enum Target {
    Event(Event),
    /// A primitive's `State`. The type is erased because it belongs to a higher layer.
    Primitive(Arc<dyn Any + Send + Sync>),
}

#[derive(Clone)]
pub(crate) struct Wait {
    pub thread: Thread,
    /// The host task that the thread is running, if there is one.
    pub task: Option<Event>,
    pub site: Site,
    pub target: Target,
    pub since: Instant,
    pub is_timed: bool,
}

/// A wait in progress on this thread. Dropping it removes the wait from the list.
pub(crate) struct Waiting {
    site: Site,
    is_timed: bool,
    /// The wait's key in `WAITS`, or zero until the wait is listed.
    number: u64,
}

impl Waiting {
    #[inline]
    pub fn at(site: Site, is_timed: bool) -> Self {
        Self { site, is_timed, number: 0 }
    }

    pub fn is_listed(&self) -> bool {
        self.number != 0
    }

    /// Adds the wait to the list, unless it is already there.
    #[cold]
    pub fn list(&mut self, target: impl FnOnce() -> Target) {
        if self.number == 0 {
            let (site, is_timed, since) = (self.site, self.is_timed, Instant::now());
            let wait = Wait {
                thread: thread::current(),
                task: caller(),
                site,
                target: target(),
                since,
                is_timed,
            };
            let (waits, last) = &mut *WAITS.lock();
            (self.number, *last) = (*last + 1, *last + 1);
            waits.insert(self.number, wait);
        }
    }
}

impl Drop for Waiting {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn leave(number: u64) {
            WAITS.lock().0.remove(&number);
        }
        if self.number != 0 {
            leave(self.number);
        }
    }
}

/// Collects the results of `pick` for each listed wait, oldest first. `pick` runs with the list
/// locked.
pub(crate) fn collect<T>(pick: impl Fn(&Wait) -> Option<T>) -> Vec<T> {
    WAITS.lock().0.values().filter_map(pick).collect()
}
