//! What a traced or profiled command carries.

use super::{CommandRecord, WaitRecord, is_on, publish};
use crate::error::Site;
use crate::event::Times;
use crate::lane::{Action, Dependency, Lane};
use crate::memory::{Region, Use};
use crate::{Error, Event};
use std::time::Instant;

pub(crate) struct Probe {
    name: String,
    bytes: usize,
    dependencies: Vec<Event>,
    submitted: Instant,
    /// When the host started it, or handed it to its device.
    started: Option<Instant>,
}

impl Probe {
    #[cold]
    pub fn new(
        name: &str,
        action: &Action,
        accesses: &[(Region<'_>, Use)],
        dependencies: &[Dependency],
    ) -> Box<Self> {
        let sizes = accesses.iter().map(|(region, _)| region.bytes);
        let bytes = match action {
            Action::Copy(copy) => copy.bytes(),
            Action::Transfer(transfer) => transfer.copy.bytes(),
            _ => sizes.sum(),
        };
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
        })
    }

    pub fn start(&mut self) {
        self.started = Some(Instant::now());
    }

    #[cold]
    pub fn finish(
        &self,
        lane: &Lane,
        value: u64,
        site: Site,
        on_device: Option<(Instant, Instant)>,
        error: Option<&Error>,
    ) {
        let now = Instant::now();
        let handed = self.started.unwrap_or(now);
        let (started, ended) = on_device.unwrap_or((handed, now));
        // A device's clock is matched to the host's only to within microseconds.
        let started = started.clamp(handed, now);
        let times = Times { submitted: self.submitted, started, ended: ended.clamp(started, now) };
        let queue = lane.queue();
        if queue.properties.profiling {
            lane.timeline.record_times(value, times);
        }
        let record = CommandRecord {
            name: &self.name,
            event: Event { timeline: lane.timeline, value },
            device: &queue.device,
            queue: queue.id,
            lane: lane.id,
            bytes: self.bytes,
            site,
            times,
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
