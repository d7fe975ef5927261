//! What the whole runtime is doing, and so why a program hangs.
//!
//! A [`snapshot`] is also part of the error of a wait that times out after 10 ms or more. With
//! `CROSSLANE_WATCHDOG=5s` one is printed whenever a lane or a thread has stood still for so long.
//!
//! ```
//! use crosslane::{Device, event::UserEvent};
//!
//! let (queue, gate) = (Device::open("cpu")?.queue()?, UserEvent::new());
//! queue.submit(|cmd| cmd.after(gate.event()).host_task((), |()| ()))?;
//! let snapshot = crosslane::runtime::snapshot();
//! assert!(snapshot.causes()[0].starts_with("the user event made at"));
//! println!("{snapshot}");
//! gate.complete();
//! # Ok::<(), crosslane::Error>(())
//! ```

mod cycle;
mod exit;
mod report;
mod waits;
mod watchdog;

pub(crate) use cycle::never_ends;
pub(crate) use exit::finish_at_exit;
pub(crate) use waits::{Target, Waiting};
pub(crate) use watchdog::start_from_environment;

use crate::{Error, ErrorKind};
use parking_lot::RwLock;
use std::fmt;
use std::time::Duration;

/// A shorter wait is a poll, which a snapshot would make many times as slow.
const WORTH_EXPLAINING: Duration = Duration::from_millis(10);

/// Read while a snapshot is taken, which keeps references to primitives and clears their marks.
pub(crate) static LOOKING: RwLock<()> = RwLock::new(());

/// What each lane is running, and what each held command, host thread and group is waiting for.
///
/// Its text is for people, and may change between releases.
#[derive(Clone)]
pub struct Snapshot {
    causes: Vec<String>,
    details: Vec<String>,
}

/// Looks at every queue, thread and primitive of the process, and stops none of them. That takes
/// 10 ms if a kernel may be waiting in a primitive, since its groups are asked.
pub fn snapshot() -> Snapshot {
    report::take(None)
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
        message += &indented(&report::take(Some(target)));
    }
    Error::new(ErrorKind::Timeout, message)
}

fn indented(snapshot: &Snapshot) -> String {
    snapshot.to_string().lines().flat_map(|line| ["\n  ", line]).collect()
}
