//! Which lane a command goes on.
//!
//! An in-order queue has one lane. An out-of-order queue looks for a lane on which the command
//! would wait for nothing that it does not depend on. When all lanes are busy the command shares
//! one, but never one that waits for a host task or a user event: that lane is *set aside*, and a
//! new one takes its place.
//!
//! On a CPU, passing a dependency between threads takes longer than running a brief kernel. So
//! brief kernels that wait for nothing else have one lane to themselves.

use super::{QueueShared, Recording};
use crate::base::{Order, Result};
use crate::command::Action;
use crate::engine::Lane;
use crate::hal::{Mode, Stream};
use crate::timeline::{Dependency, Event, Timeline};
use smallvec::SmallVec;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::thread::ThreadId;

/// A submitter is slowed down when this many lanes have been set aside.
const MANY_ASIDE: usize = 1024;

pub(super) struct Lanes {
    /// The lanes that new commands are spread over.
    active: Vec<LaneTail>,
    /// The lane for brief kernels on a CPU.
    brief: Option<LaneTail>,
    /// The limit on the number of active lanes.
    width: usize,
    /// The lanes that have been set aside, by `key`.
    aside: HashMap<usize, LaneTail>,
    /// The size of `aside` at which its finished lanes are next removed.
    sweep_at: usize,
    /// The latest command that follows all earlier ones.
    pub latest_marker: Option<Event>,
    /// The keys of the lanes in `aside` that `latest_marker` may not cover: those that have been
    /// set aside, or have got a command while aside, since that marker.
    unmarked: HashSet<usize>,
    /// The index of the active lane that was last chosen for sharing, which goes round robin.
    turn: usize,
    /// On an out-of-order queue, the latest barrier.
    pub fence: Option<Event>,
    /// The events from `Queue::depend_on`, which the next command depends on.
    pub external: Vec<Event>,
    /// An empty vector that each submit reuses for its dependencies, to avoid allocating.
    pub scratch: Vec<Dependency>,
    pub last: Option<Event>,
    /// The event that a submitter last gave up waiting for; see `QueueCore::throttle`.
    pub stalled_on: Option<Event>,
    /// While the queue is recording, the graph that takes its commands, and the only thread that
    /// may submit, if there is such a limit.
    pub recording: Option<(Recording, Option<ThreadId>)>,
}

/// A lane, as its queue knows it.
#[repr(align(128))]
pub(super) struct LaneTail {
    pub lane: Arc<Lane>,
    /// The event of the lane's latest command.
    pub tail: Event,
}

impl LaneTail {
    fn new(queue: &Arc<QueueShared>) -> Self {
        let lane = Lane::new(queue.clone());
        Self { tail: Event { timeline: lane.timeline, value: lane.timeline.finished() }, lane }
    }
}

impl Drop for LaneTail {
    fn drop(&mut self) {
        if self.tail.is_finished() {
            self.lane.queue().monitor.iter().for_each(|monitor| monitor.forget(&self.lane));
        }
    }
}

/// Identifies an event's lane by the address of its timeline.
fn key(event: Event) -> usize {
    std::ptr::from_ref(event.timeline).addr()
}

impl Lanes {
    pub fn new(queue: &Arc<QueueShared>, adopted: Option<Box<dyn Stream>>) -> Result<Self> {
        let first = LaneTail::new(queue);
        adopted.into_iter().for_each(|stream| first.lane.adopt(stream));
        first.lane.stream()?;
        let is_ordered = queue.properties.order == Order::InOrder;
        let width = if is_ordered { 1 } else { queue.device.caps().width };
        let (brief, aside, turn, fence, external, scratch, last, stalled_on) = Default::default();
        Ok(Self {
            active: vec![first],
            brief,
            width,
            aside,
            sweep_at: width,
            latest_marker: None,
            unmarked: HashSet::new(),
            turn,
            fence,
            external,
            scratch,
            last,
            stalled_on,
            recording: None,
        })
    }

    /// The timeline that every command goes on, if the queue is in order.
    pub fn only(&self) -> Option<&'static Timeline> {
        self.only_lane().map(|it| it.tail.timeline)
    }

    pub fn only_lane(&self) -> Option<&LaneTail> {
        (self.width == 1).then(|| &self.active[0])
    }

    /// The event of each lane's latest command, if that is unfinished.
    #[inline]
    pub fn tails(&mut self) -> SmallVec<[Event; 16]> {
        if !self.aside.is_empty() {
            self.sweep();
        }
        let tails =
            self.active.iter().chain(&self.brief).chain(self.aside.values()).map(|it| it.tail);
        tails.filter(|tail| !tail.is_finished()).collect()
    }

    /// Events that together follow every command so far, for the next marker to depend on.
    pub fn for_marker(&mut self) -> SmallVec<[Event; 16]> {
        let aside =
            std::mem::take(&mut self.unmarked).into_iter().filter_map(|key| self.aside.get(&key));
        let tails = self.active.iter().chain(&self.brief).chain(aside).map(|it| it.tail);
        tails.chain(self.latest_marker).filter(|tail| !tail.is_finished()).collect()
    }

    pub fn forget_external(&mut self, events: &[Event]) {
        let events: HashSet<_> = events.iter().map(|it| (key(*it), it.value)).collect();
        self.external.retain(|it| !events.contains(&(key(*it), it.value)));
    }

    /// Chooses the lane for a command; see the module's header.
    #[inline]
    pub fn place(
        &mut self,
        queue: &Arc<QueueShared>,
        action: &Action,
        dependencies: &[Dependency],
    ) -> &mut LaneTail {
        if self.width == 1 {
            return &mut self.active[0];
        }
        let mut events = dependencies.iter().map(|dependency| dependency.event);
        if queue.device.mode() == Mode::Pooled && action.is_brief() {
            let lane = self.brief.as_ref().map(|it| it.tail.timeline);
            if events.clone().all(|it| lane.is_some_and(|lane| it.is_on(lane)) || it.is_finished())
            {
                return self.brief.get_or_insert_with(|| LaneTail::new(queue));
            }
        }
        let behind =
            events.clone().find_map(|event| self.active.iter().position(|it| it.tail == event));
        if behind.is_none()
            && !self.aside.is_empty()
            && let Some(event) =
                events.find(|&it| self.aside.get(&key(it)).is_some_and(|lane| lane.tail == it))
        {
            self.unmarked.insert(key(event));
            return self.aside.entry(key(event)).or_insert_with(|| LaneTail::new(queue));
        }
        let index = behind.or_else(|| self.active.iter().position(|it| it.tail.is_finished()));
        let index = index.unwrap_or_else(|| self.widen_or_share(queue));
        &mut self.active[index]
    }

    fn widen_or_share(&mut self, queue: &Arc<QueueShared>) -> usize {
        if self.active.len() < self.width {
            self.active.push(LaneTail::new(queue));
            return self.active.len() - 1;
        }
        self.turn = (self.turn + 1) % self.width;
        if self.active[self.turn].tail.is_open_ended() {
            let held = std::mem::replace(&mut self.active[self.turn], LaneTail::new(queue));
            self.unmarked.insert(key(held.tail));
            self.aside.insert(key(held.tail), held);
        }
        self.turn
    }

    fn sweep(&mut self) {
        self.aside.retain(|_, it| !it.tail.is_finished());
        self.unmarked.retain(|key| self.aside.contains_key(key));
        self.sweep_at = (2 * self.aside.len()).max(self.width);
    }

    /// If `MANY_ASIDE` lanes are set aside, the last event of the newest, for the submitter to wait
    /// for.
    #[inline]
    pub fn excess(&mut self) -> Option<Event> {
        if self.aside.len() < self.sweep_at {
            return None;
        }
        self.sweep();
        let newest = self.aside.values().max_by_key(|it| it.lane.id);
        newest.filter(|_| self.aside.len() >= MANY_ASIDE).map(|it| it.tail)
    }
}
