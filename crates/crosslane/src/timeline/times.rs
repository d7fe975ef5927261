//! The times of a profiled queue's commands.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How many of a lane's latest commands keep their times.
pub(crate) const TIMES_KEPT: usize = 1 << 16;
/// How many times are kept once the lane is gone. The limit is low because a timeline is never
/// freed.
const TIMES_KEPT_AFTER_RELEASE: usize = 1 << 10;

/// When a command was submitted, and when its device ran it, on the host's clock.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Times {
    /// When the program submitted the command.
    pub submitted: Instant,
    /// When the command started to run.
    pub started: Instant,
    /// When the command ended.
    pub ended: Instant,
}

/// The times of consecutive commands.
#[derive(Default)]
pub(super) struct TimeLog {
    /// The value of the command after the last entry.
    end: u64,
    origin: Option<Instant>,
    /// Each command's submission, start and end, in nanoseconds since `origin`. An entry is half
    /// the size of a [`Times`].
    entries: VecDeque<[u64; 3]>,
}

impl TimeLog {
    /// Appends the times of the command `value`. A gap in the values discards the earlier entries.
    pub fn push(&mut self, value: u64, Times { submitted, started, ended }: Times) {
        if std::mem::replace(&mut self.end, value + 1) != value {
            (self.origin, self.entries) = Default::default();
        } else if self.entries.len() == TIMES_KEPT {
            self.entries.pop_front();
        }
        let origin = *self.origin.get_or_insert(submitted);
        self.entries
            .push_back([submitted, started, ended].map(|it| (it - origin).as_nanos() as u64));
    }

    pub fn get(&self, value: u64) -> Option<Times> {
        let from_end = usize::try_from(self.end.checked_sub(value + 1)?).ok()?;
        let (origin, entry) = (self.origin?, self.entries.iter().nth_back(from_end)?);
        let [submitted, started, ended] = entry.map(|it| origin + Duration::from_nanos(it));
        Some(Times { submitted, started, ended })
    }

    /// Discards all but the latest entries, when the timeline's lane is gone.
    pub fn release(&mut self) {
        self.entries.drain(..self.entries.len().saturating_sub(TIMES_KEPT_AFTER_RELEASE));
        self.entries.shrink_to_fit();
    }
}
