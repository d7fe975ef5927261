//! Collects the commands that are submitted to recording queues, and derives the edges between
//! them.

use super::{History, MAX_DEPTH, MAX_NODES};
use crate::base::{Error, ErrorKind, Result, Site, bail};
use crate::command::{Action, Node, Payload, Usage, next_version};
use crate::primitive::RecordedLinks;
use crate::storage::{Access, Device};
use crate::timeline::{Event, Timeline};
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::mem::MaybeUninit;
use std::sync::Arc;

/// A valid command, on its way into a graph.
pub(crate) struct RecordedCommand<'a> {
    pub device: &'a Device,
    pub name: &'a str,
    pub site: Site,
    pub action: &'a Action,
    pub payload: &'a [MaybeUninit<u8>],
    pub accesses: &'a [Access<'a>],
    pub links: Option<RecordedLinks>,
    pub events: &'a [Event],
    /// The id of the command's queue.
    pub queue: u64,
    /// Whether the command follows all earlier commands of its queue.
    pub follows_all: bool,
    /// Whether all later commands of its queue follow the command.
    pub holds_all: bool,
    pub is_initial: bool,
}

/// The order within one recording queue: the latest command that all later ones follow (`fence`),
/// and the other commands that no `follows_all` command has followed yet (`loose`).
#[derive(Default)]
struct Order {
    fence: Option<usize>,
    loose: Vec<usize>,
}

/// The timelines of finished recordings with their `refusal` errors, by the place where the
/// recording began. A timeline keeps one entry for consecutive failures with one cause, so reusing
/// both lets a program record repeatedly without using more memory.
static SPARE: Mutex<BTreeMap<Site, Vec<(&Timeline, Error)>>> = Mutex::new(BTreeMap::new());

pub(crate) struct Recorder {
    site: Site,
    /// The event just before the first recorded command's. Each command's event is on the same
    /// timeline and has already failed with `refusal`, so a wait for it outside the recording gets
    /// an error that explains why.
    pub(crate) origin: Event,
    refusal: Error,
    pub(crate) nodes: Vec<(Arc<Node>, Vec<usize>)>,
    /// The history of each buffer, in the order of first use.
    pub(crate) histories: Vec<History>,
    /// The index in `histories` of each buffer, by the address of its storage.
    places: HashMap<usize, usize>,
    /// The events from outside the recording that commands depend on, and that were unfinished
    /// then.
    pub(crate) externals: Vec<Event>,
    orders: HashMap<u64, Order>,
    weight: usize,
    /// Whether some command may wait for another to which it has no edge. A needless edge could
    /// then cause a deadlock, so `join_writes` adds no more markers.
    can_wait: bool,
}

impl Recorder {
    pub(crate) fn new(site: Site) -> Self {
        let spare = SPARE.lock().get_mut(site).and_then(Vec::pop);
        let (timeline, refusal) = spare.unwrap_or_else(|| {
            let message = format!(
                "this command was recorded into the graph begun at {}:{}, so it has no event to \
                 wait for, and what it makes is not there until a replay",
                site.file(),
                site.line()
            );
            (Timeline::acquire(), Error::new(ErrorKind::Usage, message))
        });
        let (nodes, histories, places, externals, orders, weight) = Default::default();
        let origin = Event { timeline, value: timeline.finished() };
        Self {
            site,
            origin,
            refusal,
            nodes,
            histories,
            places,
            externals,
            orders,
            weight,
            can_wait: false,
        }
    }

    pub(crate) fn index_of(&self, event: Event) -> Option<usize> {
        index_of(event, self.origin, self.nodes.len())
    }

    pub fn add(&mut self, entry: RecordedCommand<'_>) -> Result<Event> {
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
            links: entry.links,
            name: entry.name.into(),
            site: entry.site,
            version: next_version(),
            is_initial: entry.is_initial,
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

        node.uses.iter().filter(|it| !it.writes()).for_each(|read| self.join_writes(read, &node));
        self.can_wait |= node.links.is_some()
            || matches!(node.action, Action::Function(_) | Action::Native(_) | Action::Replay(_));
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
        self.externals.append(&mut externals);
        Ok(self.push(node, after))
    }

    /// Adds a marker for `reader` to follow, if it would otherwise follow many writes.
    fn join_writes(&mut self, read: &Usage, reader: &Node) {
        let place = self.places.get(&Arc::as_ptr(&read.storage).addr());
        let place = place.filter(|_| !self.can_wait && self.weight + reader.weight() < MAX_NODES);
        let Some(writes) =
            place.and_then(|it| self.histories[*it].join(self.nodes.len(), &read.range))
        else {
            return;
        };
        self.push(Node::internal("join", Action::Marker, reader), writes);
    }

    fn push(&mut self, node: Node, after: Vec<usize>) -> Event {
        self.weight += node.weight();
        self.nodes.push((Arc::new(node), after));
        let event = Event { value: self.origin.value + self.nodes.len() as u64, ..self.origin };
        event.timeline.fail(event.value, self.refusal.clone(), None);
        event.timeline.advance(event.value);
        event
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        SPARE
            .lock()
            .entry(self.site)
            .or_default()
            .push((self.origin.timeline, self.refusal.clone()));
    }
}

/// The index of the command that returned `event`, if it is among the `len` commands after
/// `origin`.
pub(crate) fn index_of(event: Event, origin: Event, len: usize) -> Option<usize> {
    let index = usize::try_from(event.value.checked_sub(origin.value + 1)?).ok()?;
    (event.is_on(origin.timeline) && index < len).then_some(index)
}
