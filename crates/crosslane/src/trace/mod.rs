//! Records of what ran when: to a file that Perfetto opens, or to your own code.
//!
//! `CROSSLANE_TRACE=out.json` traces a whole program. With no subscriber, a submit pays one branch.

mod file;
mod probe;
#[cfg(feature = "tracing")]
mod spans;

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
/// Relaxed: a command submitted on another thread while this changes may go either way.
static IS_ON: AtomicBool = AtomicBool::new(false);

/// Hears of every command and host wait.
///
/// The calls come from the threads that finish commands, so they should be quick, and must not
/// call the runtime.
pub trait Subscriber: Send + Sync + 'static {
    /// A command has finished. Its event completes after this returns.
    fn command(&self, _record: &CommandRecord<'_>) {}

    /// A thread has stopped waiting. This is called on that thread.
    fn wait(&self, _record: &WaitRecord) {}
}

/// A finished command.
#[derive(Debug)]
#[non_exhaustive]
pub struct CommandRecord<'a> {
    /// The name it was given, else the kernel's or the action's.
    pub name: &'a str,
    /// Its event.
    pub event: Event,
    /// The device of its queue.
    pub device: &'a Device,
    /// The [`id`](crate::Queue::id) of its queue.
    pub queue: u64,
    /// A number for its lane, on which commands run one after another.
    pub lane: u64,
    /// The bytes that it copied or filled, or the size of the buffers that it took.
    pub bytes: usize,
    /// Where it was submitted.
    pub site: &'static Location<'static>,
    /// When it was submitted and ran.
    pub times: Times,
    /// The events that it had to come after, explicit and inferred.
    pub dependencies: &'a [Event],
    /// Why it failed.
    pub error: Option<&'a Error>,
}

/// A time that a thread spent blocked on the runtime.
#[derive(Debug)]
#[non_exhaustive]
pub struct WaitRecord {
    /// Where it waited.
    pub site: &'static Location<'static>,
    /// When it began.
    pub started: Instant,
    /// When it went on.
    pub ended: Instant,
}

/// Keeps a [`Subscriber`] subscribed.
#[must_use = "dropping it ends the subscription"]
pub struct Subscription(Arc<dyn Subscriber>);

/// Tells `subscriber` of the commands that are submitted from now on.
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
