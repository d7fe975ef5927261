//! Describes the state of a primitive and finds its waiting groups, to explain a hang.

use super::State;
use crate::base::Result;
use crosslane_kernel::atomic::Ordering::Relaxed;
use crosslane_kernel::sync::anchor::{Near, Signals, WAITING_WORDS};
use crosslane_kernel::sync::backoff_cpu as backoff;
use crosslane_kernel::sync::protocol::{Line, grid, ring};
use std::mem::offset_of;
use std::sync::Arc;
use std::time::Duration;

/// How long a waiting group is given to set its mark again after the marks have been cleared.
const ROLL_CALL: Duration = Duration::from_millis(10);
const WAITING: usize = offset_of!(Near, signals) + offset_of!(Signals, waiting);

/// The protocol of a primitive's body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Barrier,
    Grid,
    Permits,
    Jobs,
    Mutex,
    Channel,
    Semaphores,
    Turnstile,
}

impl Protocol {
    /// Whether a waiter waits only for a holder, which is already running.
    pub(super) fn is_lock(self) -> bool {
        matches!(self, Self::Mutex | Self::Permits | Self::Turnstile)
    }
}

impl State {
    /// Reads the first word of a cache line of the body.
    fn line(&self, number: usize) -> Result<u64> {
        let (offset, mut word) = (number * size_of::<Line<u64>>(), [0]);
        assert!(offset + 8 <= self.spec.zeroed);
        // SAFETY: in bounds, and each line that is asked for starts with an atomic word.
        unsafe { self.body.load_words(offset, &mut word) }.map(|()| word[0])
    }

    /// The value of the tally that starts at `line`, which is the sum of two consecutive lines.
    fn tally(&self, line: usize) -> Result<u64> {
        Ok(self.line(line)?.wrapping_add(self.line(line + 1)?))
    }

    /// For a channel, a word for each end that changes whenever an item passes it. At system scope
    /// the word counts those items. Relaxed: the values publish no data.
    pub(crate) fn positions(&self) -> Result<[u64; 2]> {
        assert!(self.spec.protocol == Protocol::Channel);
        if !self.is_system {
            return Ok([self.line(0)?, self.line(1)?]);
        }
        // SAFETY: a channel at system scope has a pipe.
        Ok(unsafe { self.anchor().pipe() }
            .shared
            .counts
            .each_ref()
            .map(|it| it.items.load(Relaxed)))
    }

    /// Describes the primitive's current state in a phrase, such as "3 of 4 arrived".
    pub(crate) fn progress(&self) -> String {
        let size = self.spec.size as u64;
        // The initial count plus the first tally, less `spent`, and never below zero.
        let left = |spent: u64| {
            self.tally(0).map(|it| (it.wrapping_add(size).wrapping_sub(spent) as i64).max(0))
        };
        let describe = || -> Result<String> {
            Ok(match self.spec.protocol {
                Protocol::Barrier => format!(
                    "{} of {size} arrived",
                    self.tally(0)?.wrapping_sub(self.line(2)?) % size
                ),
                Protocol::Grid => match grid::arrived(self.line(0)?) {
                    Some(count) => format!("{count} arrived, but not the first"),
                    None => "the first group has arrived".into(),
                },
                Protocol::Permits => format!("{} permits are left", left(self.line(2)?)?),
                Protocol::Jobs => format!("{} jobs are open", left(self.tally(2)?)?),
                Protocol::Mutex => {
                    let locks = [self.host_lock(), self.gpu_word(offset_of!(Near, lock))?];
                    if locks == [0, 0] { "it is free" } else { "it is held" }.into()
                }
                Protocol::Channel if self.is_system => {
                    // SAFETY: a channel at system scope has a pipe.
                    format!("it holds {} of {size} items", unsafe { self.anchor().pipe() }.len())
                }
                Protocol::Channel => format!(
                    "it holds {} of {size} items",
                    ring::len(self.positions()?, size as u32)
                ),
                Protocol::Semaphores => {
                    let values = (0..self.spec.size.min(8)).map(|it| self.line(it));
                    let more = if size > 8 { " and on" } else { "" };
                    format!("it stands at {:?}{more}", values.collect::<Result<Vec<_>>>()?)
                }
                Protocol::Turnstile => "its groups take turns".into(),
            })
        };
        let progress = describe().unwrap_or_else(|error| format!("it cannot be read ({error})"));
        if self.is_broken() { format!("it is broken, and {progress}") } else { progress }
    }

    /// For each of `states`, the indices of the groups that are waiting in it. A waiting group sets
    /// its mark repeatedly, so the marks are cleared, and read after a pause. Errors from copies
    /// are ignored: a copy fails only if the GPU's context is lost.
    pub(crate) fn waiting_groups(states: &[Arc<Self>]) -> Vec<Vec<usize>> {
        static CALLING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let asked = || states.iter().filter(|state| state.has_users());
        // Many waits that time out together must not queue up here.
        let Some(_calling) = asked().next().and_then(|_| CALLING.try_lock_for(2 * ROLL_CALL))
        else {
            return vec![Vec::new(); states.len()];
        };
        for state in asked() {
            // Relaxed: the marks are only for diagnosis, and order nothing.
            state.signals().waiting.iter().for_each(|word| word.store(0, Relaxed));
            backoff::wake(state.signals());
            if let Some(near) = &state.gpu_near {
                // SAFETY: the marks are in bounds and are atomics, and no kernel reads them.
                let _ = unsafe { near.store_words(WAITING, &[0; WAITING_WORDS]) };
            }
        }
        std::thread::sleep(ROLL_CALL);
        let groups = |state: &Arc<Self>| {
            let mut on_gpu = [0_u64; WAITING_WORDS];
            if let Some(near) = &state.gpu_near {
                // SAFETY: the words are in bounds, and are atomics.
                let _ = unsafe { near.load_words(WAITING, &mut on_gpu) };
            }
            let word = |index: usize| on_gpu[index] | state.signals().waiting[index].load(Relaxed);
            (0..64 * WAITING_WORDS).filter(|it| word(it / 64) >> (it % 64) & 1 == 1).collect()
        };
        states.iter().map(|it| if it.has_users() { groups(it) } else { Vec::new() }).collect()
    }
}
