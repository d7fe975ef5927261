//! Keeps driver calls that can wait for the whole GPU away from kernels that may never end.
//!
//! Freeing memory, loading a module, instantiating a graph and, every few dozen times, creating a
//! stream are such *device-wide* calls. Beside a kernel that waits for the program they would
//! deadlock. So each such kernel has a *hold* until it ends, device-wide calls are made only while
//! there is none, and streams are put in reserve before the first hold is given.

use super::Gpu;
use super::context::Context;
use super::driver::Handle;
use super::memory::OrderedPool;
use crate::base::{Priority, Result, bail};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// How many streams of each priority are in reserve when the first hold is given.
const RESERVE: [usize; 3] = [8, 112, 8];

/// A GPU's count of holds, and its reserve of streams.
#[derive(Default)]
pub struct Holds {
    state: Mutex<State>,
    /// Whether there is a hold, for a reader that may not wait for the lock. Relaxed: it is written under the
    /// lock, and orders nothing.
    is_held: AtomicBool,
}

#[derive(Default)]
struct State {
    holds: usize,
    /// The streams with unfinished work that the runtime cannot see into, and that may wait for anything.
    opaque: usize,
    streams: [Vec<Handle>; 3],
}

/// One hold, which ends when it is dropped.
pub struct Hold(&'static Gpu);

impl Hold {
    pub(super) fn new(gpu: &'static Gpu) -> Result<Self> {
        let mut state = gpu.holds.state.lock();
        if state.holds == 0 {
            for (urgency, streams) in state.streams.iter_mut().enumerate() {
                while streams.len() < RESERVE[urgency] {
                    streams.push(gpu.context.stream(urgency as i32)?);
                }
            }
            gpu.ordered_pool.get_or_init(|| OrderedPool::new(&gpu.context).ok());
        }
        state.holds += 1;
        gpu.holds.is_held.store(true, Relaxed);
        Ok(Self(gpu))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut state = self.0.holds.state.lock();
        state.holds -= 1;
        self.0.holds.is_held.store(state.holds > 0, Relaxed);
        if let (0, Some(pool)) = (state.holds, self.0.ordered_pool()) {
            pool.trim(&self.0.context);
        }
    }
}

impl Holds {
    /// Runs `work`, which may wait for the whole GPU, and blocks new holds meanwhile. Returns
    /// `None` without running it if there is a hold.
    pub fn try_device_wide<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        let state = self.state.lock();
        (state.holds == 0).then(work)
    }

    /// Whether there is a hold.
    pub fn any(&self) -> bool {
        self.is_held.load(Relaxed)
    }

    /// Like [`try_device_wide`](Self::try_device_wide), for work that the program has not asked for. That also
    /// keeps away from `unsafe` and foreign kernels and native commands.
    pub fn try_unasked<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        let state = self.state.lock();
        (state.holds == 0 && state.opaque == 0).then(work)
    }

    /// Notes that a stream is about to get such work, or has none left.
    pub fn count_opaque(&self, change: isize) {
        let mut state = self.state.lock();
        state.opaque = state.opaque.wrapping_add_signed(change);
    }

    /// Creates a stream. During a hold it takes one from the reserve instead, of another priority
    /// if need be.
    pub fn stream(&self, context: &Context, priority: Priority) -> Result<Handle> {
        let mut state = self.state.lock();
        if state.holds == 0 {
            return context.stream(priority as i32);
        }
        let wanted = state.streams[priority as usize].pop();
        let Some(stream) = wanted.or_else(|| state.streams.iter_mut().find_map(Vec::pop)) else {
            let most: usize = RESERVE.iter().sum();
            bail!(
                Limit,
                "a GPU gives at most {most} new streams while a kernel waits for the program, one \
                 for each lane of a queue; make the queues before that kernel starts"
            );
        };
        Ok(stream)
    }
}
