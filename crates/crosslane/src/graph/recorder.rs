//! Takes the commands of recording queues in place of their lanes.

use super::history::History;
use super::node::{Node, Usage, next_version};
use super::{MAX_DEPTH, MAX_NODES, index_of};
use crate::error::{Site, bail};
use crate::event::Timeline;
use crate::lane::{Action, Payload};
use crate::memory::Access;
use crate::sync::Ties;
use crate::{Device, Error, ErrorKind, Event, Result};
use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::sync::{Arc, Weak};

/// A valid command, on its way into a graph.
pub(crate) struct Entry<'a> {
    pub device: &'a Device,
    pub name: &'a str,
    pub site: Site,
    pub action: &'a Action,
    pub payload: &'a [MaybeUninit<u8>],
    pub accesses: &'a [Access<'a>],
    pub ties: Option<Ties>,
    pub events: &'a [Event],
    /// Its queue; whether it follows all earlier commands there, and holds back all later ones.
    pub queue: u64,
    pub follows_all: bool,
    pub holds_all: bool,
}

/// A queue's latest command that holds back the later ones, and the others that nothing follows.
#[derive(Default)]
struct Order {
    fence: Option<usize>,
    loose: Vec<usize>,
}

pub(crate) struct Recorder {
    /// Each command's event is on this timeline, and has failed with `refusal`. So whatever waits
    /// for it outside the recording learns why it cannot.
    pub(super) origin: Event,
    refusal: Error,
    pub(super) nodes: Vec<(Arc<Node>, Vec<usize>)>,
    /// In the order of their first use, and by their storage's address.
    pub(super) histories: Vec<History>,
    places: HashMap<usize, usize>,
    pub(super) externals: Vec<Event>,
    orders: HashMap<u64, Order>,
    weight: usize,
}

impl Recorder {
    pub(super) fn new(site: Site) -> Self {
        let timeline = Timeline::acquire();
        let message = format!(
            "this command was recorded into the graph begun at {}:{}, so it has no event to wait \
             for, and what it makes is not there until a replay",
            site.file(),
            site.line()
        );
        let (nodes, histories, places, externals, orders, weight) = Default::default();
        let (origin, refusal) =
            (Event { timeline, value: timeline.finished() }, Error::new(ErrorKind::Usage, message));
        Self { origin, refusal, nodes, histories, places, externals, orders, weight }
    }

    pub(super) fn index_of(&self, event: Event) -> Option<usize> {
        index_of(event, self.origin, self.nodes.len())
    }

    pub fn add(&mut self, entry: Entry<'_>) -> Result<Event> {
        let Some(action) = entry.action.again() else {
            bail!(Usage, "a host task runs once, so a graph cannot have it; use `host_fn`");
        };
        let elsewhere =
            if let Action::Replay(body) = &action { body.layout.device.clone() } else { None };
        let node = Node {
            device: elsewhere.unwrap_or_else(|| entry.device.clone()),
            action,
            payload: Payload::new(entry.payload),
            uses: entry.accesses.iter().map(Usage::new).collect(),
            ties: entry.ties,
            name: entry.name.into(),
            site: entry.site,
            version: next_version(),
        };
        if self.weight + node.weight() > MAX_NODES {
            bail!(Limit, "a graph has at most {MAX_NODES} commands, with those of its subgraphs");
        } else if node.body().is_some_and(|body| body.layout.depth >= MAX_DEPTH) {
            bail!(Limit, "graphs are nested at most {MAX_DEPTH} deep");
        }
        let (mut after, mut externals) = (Vec::new(), Vec::new());
        for &event in entry.events {
            match self.index_of(event) {
                Some(index) => after.push(index),
                None if event.is_finished() => event.outcome()?,
                None => externals.push(event),
            }
        }

        let index = self.nodes.len();
        for usage in &node.uses {
            let place =
                *self.places.entry(Arc::as_ptr(&usage.storage).addr()).or_insert_with(|| {
                    self.histories.push(History::new(usage.storage.clone()));
                    self.histories.len() - 1
                });
            self.histories[place].note(index, usage, &mut after);
        }
        let order = self.orders.entry(entry.queue).or_default();
        after.extend(order.fence);
        if entry.follows_all {
            after.append(&mut order.loose);
        }
        if entry.holds_all {
            order.fence = Some(index)
        } else {
            order.loose.push(index)
        }
        after.retain(|earlier| *earlier != index);
        self.weight += node.weight();
        self.externals.append(&mut externals);
        self.nodes.push((Arc::new(node), after));

        let event = Event { value: self.origin.value + self.nodes.len() as u64, ..self.origin };
        event.timeline.fail(event.value, self.refusal.clone(), Weak::new());
        event.timeline.advance(event.value);
        Ok(event)
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.origin.timeline.release();
    }
}
