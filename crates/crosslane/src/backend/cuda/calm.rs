//! Keeps driver calls that can wait for the whole GPU away from kernels that may never end.
//!
//! Freeing memory, loading a module, instantiating a graph and, every few dozen times, creating a
//! stream all do that. So they run only while no such kernel is unfinished, and streams are put by
//! before the first one starts.

use super::context::Context;
use super::driver::Handle;
use crate::Result;
use crate::error::bail;
use crate::queue::Priority;
use parking_lot::Mutex;

/// By priority.
const RESERVE: [usize; 3] = [8, 112, 8];

#[derive(Default)]
pub struct Calm(Mutex<State>);

#[derive(Default)]
struct State {
    /// Unfinished launches that may be waiting for the program.
    open: usize,
    streams: [Vec<Handle>; 3],
}

impl Calm {
    pub fn open_launch(&self, context: &Context) -> Result<()> {
        let mut state = self.0.lock();
        if state.open == 0 {
            for (urgency, streams) in state.streams.iter_mut().enumerate() {
                while streams.len() < RESERVE[urgency] {
                    streams.push(context.stream(urgency as i32)?);
                }
            }
        }
        state.open += 1;
        Ok(())
    }

    pub fn close_launch(&self) {
        self.0.lock().open -= 1;
    }

    /// Runs `work` unless a launch is open, and keeps new ones out meanwhile.
    pub fn during<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        let state = self.0.lock();
        (state.open == 0).then(work)
    }

    pub fn stream(&self, context: &Context, priority: Priority) -> Result<Handle> {
        let mut state = self.0.lock();
        if state.open == 0 {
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
