//! Who is waiting for whom: snapshots, cycles of waits, and the watchdog.

mod blocker;
mod cycle;
mod report;
mod watchdog;

pub(crate) use blocker::{Blocker, blocker};
pub(crate) use cycle::{Cycle, find_cycle};
pub(crate) use report::snapshot;
pub(crate) use watchdog::start_from_environment;

use crate::base::{Error, ErrorKind};
use crate::timeline::Target;
use std::fmt;
use std::time::Duration;

/// A timeout's error includes a snapshot only if the wait was at least this long. A shorter wait is
/// a poll, which a snapshot would make many times as slow.
const WORTH_EXPLAINING: Duration = Duration::from_millis(10);

/// What each lane is running, and what each held command, host thread and group is waiting for.
///
/// A snapshot's text is for people, and may change between releases.
#[derive(Clone)]
pub struct Snapshot {
    causes: Vec<String>,
    details: Vec<String>,
}

impl Snapshot {
    /// A line for each thing that others wait for and that only the program can bring about: a
    /// cycle of waits, a primitive with its state, or a user event that is not set.
    pub fn causes(&self) -> &[String] {
        &self.causes
    }

    /// Whether no command is unfinished and no thread is waiting.
    pub fn is_idle(&self) -> bool {
        self.details.is_empty()
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<&str> =
            self.causes.iter().chain(&self.details).map(String::as_str).collect();
        f.write_str(&if lines.is_empty() {
            "nothing is running or waiting".into()
        } else {
            lines.join("\n")
        })
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The error of a wait for `target` that has used up `timeout`.
#[cold]
pub(crate) fn timed_out(mut message: String, timeout: Duration, target: Target) -> Error {
    if timeout >= WORTH_EXPLAINING {
        message += &indented(&snapshot(Some(target)));
    }
    Error::new(ErrorKind::Timeout, message)
}

fn indented(snapshot: &Snapshot) -> String {
    snapshot.to_string().lines().flat_map(|line| ["\n  ", line]).collect()
}
