//! Records of what ran when: to a file that Perfetto opens, or to your own code.
//!
//! `CROSSLANE_TRACE=out.json` traces a whole program. With no subscriber, a submit pays one branch.

mod file;
mod probe;
#[cfg(feature = "tracing")]
mod spans;

pub use crate::hal::FusedRun;
pub use file::TraceFile;
pub(crate) use file::start_from_environment;
pub(crate) use probe::{Origin, Probe, host_wait};

use crate::base::{Error, contain};
use crate::storage::Device;
use crate::timeline::{Event, Times};
use parking_lot::RwLock;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

static SUBSCRIBERS: RwLock<Vec<Arc<dyn Subscriber>>> = RwLock::new(Vec::new());
/// Whether there is any subscriber. Relaxed: a command that another thread submits while this
/// changes may or may not be traced.
static IS_ON: AtomicBool = AtomicBool::new(false);

/// Receives a record of every finished command and of every wait by a host thread.
///
/// The calls come from the threads that finish commands, so they should be quick, and must not
/// call the runtime.
pub trait Subscriber: Send + Sync + 'static {
    /// Called when a command has finished. The command's event completes after this returns.
    fn command(&self, _record: &CommandRecord<'_>) {}

    /// Called on a thread that has just stopped waiting.
    fn wait(&self, _record: &WaitRecord) {}
}

/// A finished command.
#[derive(Debug)]
#[non_exhaustive]
pub struct CommandRecord<'a> {
    /// The name that the command was given, or else the name of its kernel or action.
    pub name: &'a str,
    /// The command's event.
    pub event: Event,
    /// The device of the command's queue.
    pub device: &'a Device,
    /// The [`id`](crate::Queue::id) of the command's queue.
    pub queue: u64,
    /// The id of the command's lane. Commands on one lane run one after another.
    pub lane: u64,
    /// The number of bytes that the command copied or filled, or the total size of its buffers.
    pub bytes: usize,
    /// Where the command was submitted.
    pub site: &'static Location<'static>,
    /// When the command was submitted, started and ended.
    pub times: Times,
    /// How many launches were fused into the work that ran this command, which is usually 1. All of
    /// them have the times of the whole. For a graph's replay, it counts the launches of all `fused_runs`.
    pub fused: usize,
    /// How many of a queue's launches the runtime replayed as one native graph with this one, or else 0.
    /// All of them have the times of the whole.
    pub replayed: usize,
    /// For a graph's replay, the runs of its launches that were fused.
    pub fused_runs: &'a [FusedRun],
    /// The command's dependencies, both explicit and inferred.
    pub dependencies: &'a [Event],
    /// Why the command failed, if it did.
    pub error: Option<&'a Error>,
}

/// An interval that a thread spent blocked on the runtime.
#[derive(Debug)]
#[non_exhaustive]
pub struct WaitRecord {
    /// Where the program called the wait.
    pub site: &'static Location<'static>,
    /// When the wait began.
    pub started: Instant,
    /// When the wait ended.
    pub ended: Instant,
}

/// Keeps a [`Subscriber`] subscribed.
#[must_use = "dropping it ends the subscription"]
pub struct Subscription(Arc<dyn Subscriber>);

/// Sends `subscriber` a record of each command that is submitted from now on.
pub fn subscribe(subscriber: Arc<dyn Subscriber>) -> Subscription {
    let mut subscribers = SUBSCRIBERS.write();
    subscribers.push(subscriber.clone());
    IS_ON.store(true, Relaxed);
    Subscription(subscriber)
}

/// Gives each command and host wait a span of the `tracing` crate, at the debug level.
#[cfg(feature = "tracing")]
pub fn subscribe_tracing() -> Subscription {
    subscribe(Arc::new(spans::Spans))
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut subscribers = SUBSCRIBERS.write();
        if let Some(index) = subscribers.iter().position(|it| Arc::ptr_eq(it, &self.0)) {
            subscribers.remove(index);
        }
        IS_ON.store(!subscribers.is_empty(), Relaxed);
    }
}

#[inline]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

fn publish(tell: impl Fn(&dyn Subscriber)) {
    for subscriber in SUBSCRIBERS.read().iter() {
        // A subscriber's panic must not stop a lane.
        let _ = contain(|| tell(&**subscriber));
    }
}
