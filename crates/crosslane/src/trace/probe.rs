//! Collects the data of a traced or profiled command or of a wait, and publishes the record at its
//! end.

use super::{CommandRecord, WaitRecord, is_on, publish};
use crate::base::{Error, Properties, Site};
use crate::hal::{FusedRun, Joined};
use crate::storage::Device;
use crate::timeline::{Dependency, Event, Times};
use std::time::Instant;

/// What a traced or profiled command carries from its submission to its end.
#[derive(Clone)]
pub(crate) struct Probe {
    name: String,
    bytes: usize,
    dependencies: Vec<Event>,
    submitted: Instant,
    /// When the host started the command, or handed it to its device.
    pub started: Option<Instant>,
    fused: usize,
    pub fused_runs: Vec<FusedRun>,
}

/// Where a command ran, with the ids of its queue and its lane.
pub(crate) struct Origin<'a> {
    pub device: &'a Device,
    pub properties: &'a Properties,
    pub queue: u64,
    pub lane: u64,
}

impl Probe {
    #[cold]
    pub fn new(name: &str, bytes: usize, dependencies: &[Dependency]) -> Box<Self> {
        #[allow(clippy::mutable_key_type, reason = "an event is hashed by address and value")]
        let mut seen = std::collections::HashSet::new();
        let dependencies =
            dependencies.iter().map(|it| it.event).filter(|it| seen.insert(*it)).collect();
        Box::new(Self {
            name: name.into(),
            bytes,
            dependencies,
            submitted: Instant::now(),
            started: None,
            fused: 1,
            fused_runs: Vec::new(),
        })
    }

    pub fn start(&mut self) {
        self.started = Some(Instant::now());
    }

    /// Like `start`, for one of `count` launches that run as one.
    pub fn start_fused(&mut self, count: usize) {
        self.start();
        self.fused = count;
    }

    /// The probe of a command that a driver was handed together with an earlier one, at `started`.
    #[cold]
    pub fn handed_at(&self, started: Option<Instant>) -> Box<Self> {
        Box::new(Self { started, ..self.clone() })
    }

    #[cold]
    pub fn finish(
        &self,
        origin: Origin<'_>,
        event: Event,
        site: Site,
        (on_device, joined): (Option<(Instant, Instant)>, Joined),
        error: Option<&Error>,
    ) {
        let now = Instant::now();
        let handed = self.started.unwrap_or(now);
        let (started, ended) = on_device.unwrap_or((handed, now));
        // A device's clock is matched to the host's only to within microseconds.
        let started = started.clamp(handed, now);
        let times = Times { submitted: self.submitted, started, ended: ended.clamp(started, now) };
        let Origin { device, properties, queue, lane } = origin;
        if properties.profiling {
            event.timeline.record_times(event.value, times);
        }
        let record = CommandRecord {
            name: &self.name,
            event,
            device,
            queue,
            lane,
            bytes: self.bytes,
            site,
            times,
            fused: self
                .fused
                .max(joined.fused.into())
                .max(self.fused_runs.iter().map(|it| it.launches).sum()),
            replayed: joined.replayed.into(),
            fused_runs: &self.fused_runs,
            dependencies: &self.dependencies,
            error,
        };
        publish(|subscriber| subscriber.command(&record));
    }
}

/// Reports a wait when dropped.
pub(crate) struct HostWait(Site, Instant);

#[inline]
pub(crate) fn host_wait(site: Site) -> Option<HostWait> {
    is_on().then(|| HostWait(site, Instant::now()))
}

impl Drop for HostWait {
    fn drop(&mut self) {
        let record = WaitRecord { site: self.0, started: self.1, ended: Instant::now() };
        publish(|subscriber| subscriber.wait(&record));
    }
}
