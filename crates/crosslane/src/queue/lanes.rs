//! Which lane a command goes on.
//!
//! An in-order queue has one. An out-of-order queue looks for a lane on which the command would
//! wait for nothing that it does not depend on. When all are busy it shares one, but never one
//! that waits for a host task or a user event: that lane is set aside and a new one made.
//!
//! On a CPU, passing a dependency between threads takes longer than running a brief kernel. So
//! brief kernels that wait for nothing else have one lane to themselves.

use super::{Order, Recording, Shared};
use crate::backend::Stream;
use crate::device::Mode;
use crate::event::Timeline;
use crate::lane::{Action, Dependency, Lane};
use crate::{Event, Result};
use smallvec::SmallVec;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::thread::ThreadId;

/// CUDA runs this many streams side by side by default.
const WIDTH: usize = 8;
/// A submitter is slowed down when this many lanes have been set aside.
const MANY_ASIDE: usize = 1024;

pub(super) struct Lanes {
    active: Vec<Slot>,
    brief: Option<Slot>,
    /// The most active lanes.
    width: usize,
    /// By the address of the timeline.
    aside: HashMap<usize, Slot>,
    sweep_at: usize,
    /// The latest command that follows all earlier ones, and the keys of the lanes that have been
    /// set aside, or have had a command while aside, since.
    pub latest_marker: Option<Event>,
    unmarked: HashSet<usize>,
    turn: usize,
    /// On an out-of-order queue, the latest barrier.
    pub fence: Option<Event>,
    /// What the next command depends on.
    pub external: Vec<Event>,
    /// Empty, with room for a command's dependencies.
    pub scratch: Vec<Dependency>,
    pub last: Option<Event>,
    /// What the submitter gave up waiting for; see `Queue::throttle`.
    pub stalled_on: Option<Event>,
    /// Takes the commands in place of the lanes, from that thread if one is given.
    pub recording: Option<(Recording, Option<ThreadId>)>,
}

#[repr(align(128))]
pub(super) struct Slot {
    pub lane: Arc<Lane>,
    /// The end of its latest command.
    pub tail: Event,
}

impl Slot {
    fn new(queue: &Arc<Shared>) -> Self {
        let lane = Lane::new(queue.clone());
        Self { tail: Event { timeline: lane.timeline, value: lane.timeline.finished() }, lane }
    }
}

fn key(event: Event) -> usize {
    std::ptr::from_ref(event.timeline).addr()
}

impl Lanes {
    pub fn new(queue: &Arc<Shared>, adopted: Option<Box<dyn Stream>>) -> Result<Self> {
        let first = Slot::new(queue);
        adopted.into_iter().for_each(|stream| first.lane.adopt(stream));
        first.lane.stream()?;
        let width = match (queue.properties.order, queue.device.mode()) {
            (Order::InOrder, _) => 1,
            (_, Mode::Pooled) => WIDTH.max(queue.device.info().units),
            _ => WIDTH,
        };
        let (brief, aside, turn, fence, external, scratch, last, stalled_on) = Default::default();
        Ok(Self {
            active: vec![first],
            brief,
            width,
            aside,
            sweep_at: WIDTH,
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
        self.only_slot().map(|slot| slot.tail.timeline)
    }

    pub fn only_slot(&self) -> Option<&Slot> {
        (self.width == 1).then(|| &self.active[0])
    }

    /// The unfinished ends of the lanes.
    #[inline]
    pub fn tails(&mut self) -> SmallVec<[Event; 16]> {
        if !self.aside.is_empty() {
            self.sweep();
        }
        let tails =
            self.active.iter().chain(&self.brief).chain(self.aside.values()).map(|slot| slot.tail);
        tails.filter(|tail| !tail.is_finished()).collect()
    }

    /// Events that together follow every command so far, for the next marker to depend on.
    pub fn for_marker(&mut self) -> SmallVec<[Event; 16]> {
        let aside =
            std::mem::take(&mut self.unmarked).into_iter().filter_map(|key| self.aside.get(&key));
        let tails = self.active.iter().chain(&self.brief).chain(aside).map(|slot| slot.tail);
        tails.chain(self.latest_marker).filter(|tail| !tail.is_finished()).collect()
    }

    pub fn forget_external(&mut self, events: &[Event]) {
        let events: HashSet<_> = events.iter().map(|it| (key(*it), it.value)).collect();
        self.external.retain(|it| !events.contains(&(key(*it), it.value)));
    }

    #[inline]
    pub fn place(
        &mut self,
        queue: &Arc<Shared>,
        action: &Action,
        dependencies: &[Dependency],
    ) -> &mut Slot {
        if self.width == 1 {
            return &mut self.active[0];
        }
        let mut events = dependencies.iter().map(|dependency| dependency.event);
        if queue.device.mode() == Mode::Pooled && action.is_brief() {
            let lane = self.brief.as_ref().map(|slot| slot.tail.timeline);
            if events.clone().all(|it| lane.is_some_and(|lane| it.is_on(lane)) || it.is_finished())
            {
                return self.brief.get_or_insert_with(|| Slot::new(queue));
            }
        }
        let behind =
            events.clone().find_map(|event| self.active.iter().position(|it| it.tail == event));
        if behind.is_none()
            && !self.aside.is_empty()
            && let Some(event) =
                events.find(|&it| self.aside.get(&key(it)).is_some_and(|slot| slot.tail == it))
        {
            self.unmarked.insert(key(event));
            return self.aside.entry(key(event)).or_insert_with(|| Slot::new(queue));
        }
        let index = behind.or_else(|| self.active.iter().position(|it| it.tail.is_finished()));
        let index = index.unwrap_or_else(|| self.widen_or_share(queue));
        &mut self.active[index]
    }

    fn widen_or_share(&mut self, queue: &Arc<Shared>) -> usize {
        if self.active.len() < self.width {
            self.active.push(Slot::new(queue));
            return self.active.len() - 1;
        }
        self.turn = (self.turn + 1) % self.width;
        if self.active[self.turn].tail.is_open_ended() {
            let held = std::mem::replace(&mut self.active[self.turn], Slot::new(queue));
            self.unmarked.insert(key(held.tail));
            self.aside.insert(key(held.tail), held);
        }
        self.turn
    }

    fn sweep(&mut self) {
        self.aside.retain(|_, slot| !slot.tail.is_finished());
        self.unmarked.retain(|key| self.aside.contains_key(key));
        self.sweep_at = (2 * self.aside.len()).max(WIDTH);
    }

    /// If very many lanes have been set aside, the end of the newest.
    #[inline]
    pub fn excess(&mut self) -> Option<Event> {
        if self.aside.len() < self.sweep_at {
            return None;
        }
        self.sweep();
        let newest = self.aside.values().max_by_key(|slot| slot.lane.id);
        newest.filter(|_| self.aside.len() >= MANY_ASIDE).map(|slot| slot.tail)
    }
}
