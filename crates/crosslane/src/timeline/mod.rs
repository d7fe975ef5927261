//! Events, the counters behind them, and how a thread waits for one.
//!
//! An [`Event`] is a [`Timeline`] and a value, and has finished once the timeline's count has
//! reached that value. This layer knows whoever raises the count only as a [`Producer`].

mod counter;
mod event;
mod failures;
mod times;
mod user;
mod wait;
pub(crate) mod waits;

pub(crate) use counter::{Subscription, Timeline};
pub(crate) use event::Dependency;
pub use event::{Event, Status};
pub(crate) use times::TIMES_KEPT;
pub use times::Times;
pub use user::UserEvent;
pub(crate) use wait::{LISTED, Patience, caller, running};
pub(crate) use waits::{Target, Wait, Waiting};

use crate::base::Error;
use std::any::Any;

/// Runs the commands of a timeline. The engine's lanes are the only producers.
pub(crate) trait Producer: Any + Send + Sync {
    /// Starts the commands up to `value` on this thread, unless another thread is doing so.
    fn help(&self, value: u64);

    /// Asks the device about `value`, and completes the commands that the device has finished.
    /// Returns whether `value` is still on the device, in which case polling again will eventually
    /// see it finish.
    fn poll(&self, value: u64) -> bool;

    /// Whether a thread that polls for long would take a core from the device.
    fn shares_cores(&self) -> bool;

    /// Tells the producer that its timeline has a new subscriber, so that some thread polls the
    /// device on the subscriber's behalf.
    fn expedite(&self);

    /// Says that the command `value` is the last to use the memory at these addresses, whose buffer is dropped.
    fn note_last_use(&self, value: u64, addresses: std::ops::Range<usize>);
}

/// Reports a failure to the program, until the program has seen it. Queues are the only reporters.
pub(crate) trait Reporter: Send + Sync {
    /// Notes that the program has seen `error`, which then need not be reported.
    fn mark_seen(&self, error: &Error);
}
