//! What the whole runtime is doing, and so why a program hangs.
//!
//! A [`snapshot`] is also part of the error of a wait that times out after 10 ms or more. With
//! `CROSSLANE_WATCHDOG=5s` one is printed whenever a lane or a thread has stood still for so long.
//!
//! ```
//! use crosslane::{Device, event::UserEvent};
//!
//! let (queue, gate) = (Device::open("cpu")?.queue()?, UserEvent::new());
//! let task = queue.submit(|cmd| cmd.after(gate.event()).host_task((), |()| ()))?;
//! assert!(task.wait_timeout(std::time::Duration::from_millis(200)).is_err());
//! let snapshot = crosslane::runtime::snapshot();
//! assert!(snapshot.causes()[0].starts_with("the user event made at"));
//! println!("{snapshot}");
//! gate.complete();
//! # Ok::<(), crosslane::Error>(())
//! ```

pub use crate::engine::diagnosis::Snapshot;

/// Inspects every queue, thread and primitive of the process, and stops none of them. That takes 10
/// ms if a kernel may be waiting in a primitive, since the snapshot asks which of its groups are
/// waiting. Commands that a thread is just taking from their queue are counted, but not described.
pub fn snapshot() -> Snapshot {
    crate::engine::diagnosis::snapshot(None)
}

/// Does now what the end of the process does: waits for the queued commands that can finish, and
/// names on standard error those that cannot and any failure that nobody has seen. It also waits
/// until the owners of adopted objects that no command uses any more have been dropped.
///
/// An extension of an interpreter calls this before the interpreter shuts down, since host tasks
/// and such owners may need it.
pub fn finish() {
    crate::engine::exit::finish();
}
