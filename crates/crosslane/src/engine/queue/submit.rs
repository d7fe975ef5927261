//! The one path that every command takes, once it is valid: derive its dependencies, choose its
//! lane, and note its uses of buffers; or hand it to the graph that its queue is recording.
//!
//! Locks are taken in this order: trackers by address, the queue's lanes, a lane's inbox.

use super::QueueCore;
use crate::base::{Order, Result, Site, bail, refuse_if_forked};
use crate::command::{Action, Receipt};
use crate::engine::diagnosis::{Blocker, blocker};
use crate::primitive::Links;
use crate::storage::{Access, Trackers};
use crate::timeline::{Dependency, Event, Patience, Timeline};
use crate::trace;
use crate::trace::Probe;
use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

/// A submitter this far ahead of a lane waits for it to catch up by `STRIDE`.
const BACKLOG: u64 = 8192;
const STRIDE: u64 = 1024;

/// How long a submitter waits before it asks what the lane in its way is waiting for.
const LOOK: Duration = Duration::from_millis(1);
/// How long a submitter that is far ahead waits for code that may be waiting for it in turn.
const OPAQUE_PATIENCE: Duration = Duration::from_millis(100);

/// What the program has said about a command besides its action.
pub(crate) struct Options<'a> {
    pub after: SmallVec<[Event; 4]>,
    pub name: Option<&'a str>,
    pub site: Site,
}

/// A validated command. It is passed by reference, and its action is moved only once, because
/// copies are much of a submit's cost.
pub(crate) struct Request<'a> {
    /// What traces call the command, unless the program has named it.
    pub label: &'static str,
    pub action: Action,
    pub accesses: &'a [Access<'a>],
    pub payload: &'a [MaybeUninit<u8>],
    pub reach: Reach,
    pub links: Option<Arc<Links>>,
}

/// How a command is ordered against the others of an out-of-order queue, and any special rule for
/// submitting it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// The command is ordered only by its dependencies and the latest barrier.
    Alone,
    /// The command follows all earlier ones.
    Marker,
    /// The command follows its explicit dependencies or, if it has none, all earlier commands. All
    /// later commands follow it.
    Barrier,
    /// Like `Alone`, but the command is submitted only if it could start at once.
    IfReady,
    /// Like `Alone`, but the submitter counts on the command running now, so it cannot be recorded.
    Awaited,
    /// Like `Alone`, but the submitter need not have borrowed the buffers, so they are checked
    /// against the host's loans.
    Unborrowed,
    /// Like `Alone`, for the fill that initialises a new buffer. No earlier command can know that buffer, so a graph
    /// may run the fill before those.
    Initial,
    /// A marker that the runtime adds, which depends on the writes of one range of a buffer and
    /// takes none of the program's explicit dependencies.
    Summary,
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(label: &'static str, action: Action, accesses: &'a [Access<'a>]) -> Self {
        Self { label, action, accesses, payload: &[], reach: Reach::Alone, links: None }
    }
}

/// Removes the dependencies that a command on `lane` need not check again: those that have
/// succeeded, and those implied by the lane's order or by a later dependency, unless the command
/// would inherit their failure. Returns whether any that is left is on another lane.
#[inline]
fn prune(dependencies: &mut Vec<Dependency>, lane: &Timeline) -> bool {
    let (mut has_foreign, mut kept, all) = (false, 0, &mut dependencies[..]);
    for index in 0..all.len() {
        let Dependency { event, inherits } = all[index];
        // The lane's own count is not read, since it is in the cache of whichever thread runs the
        // lane.
        let is_foreign = !event.is_on(lane);
        let matters = match is_foreign {
            true => !event.is_finished() || inherits && event.failure().is_some(),
            false => inherits,
        };
        has_foreign |= matters & is_foreign;
        all[kept] = Dependency { event, inherits };
        kept += usize::from(matters);
    }
    dependencies.truncate(kept);
    if has_foreign && dependencies.len() > 1 {
        let key = |it: &Dependency| {
            (std::ptr::from_ref(it.event.timeline), !it.event.value, !it.inherits)
        };
        dependencies.sort_unstable_by_key(key);
        dependencies.dedup_by(|it, later| {
            it.event == later.event || !it.inherits && it.event.is_on(later.event.timeline)
        });
    }
    has_foreign
}

impl QueueCore {
    /// Submits a command, or records it, and returns its event. Returns `None` if a
    /// [`Reach::IfReady`] command cannot start at once, or a [`Reach::Summary`] marker finds the
    /// queue recording.
    pub(crate) fn enqueue(
        &self,
        options: &Options<'_>,
        request: &mut Request<'_>,
    ) -> Result<Option<Event>> {
        refuse_if_forked()?;
        let shared = &self.shared;
        let _turn = self.turn.as_ref().and_then(|turn| self.take_turn(turn));

        let mut trackers = Trackers::lock(request.accesses);
        let mut lanes = self.lanes.lock();
        if let Some(recording) = lanes.recording.clone() {
            drop((lanes, trackers));
            return self.enter_graph(&recording, options, request);
        } else if request.reach == Reach::Unborrowed && trackers.clash_with_loans() {
            drop((lanes, trackers));
            bail!(
                Usage,
                "cannot replay a graph while the host borrows a buffer that it would race on"
            );
        } else if let Some(read) = trackers.worth_summarising(shared.id)
            && !matches!(request.reach, Reach::IfReady | Reach::Summary)
        {
            drop((lanes, trackers));
            return self.enqueue_after_summary(read, options, request);
        }
        let Request { label, ref mut action, accesses, payload, reach, ref mut links } = *request;
        let mut dependencies = std::mem::take(&mut lanes.scratch);
        trackers.dependencies(shared.id, |it| dependencies.push(it));
        if reach != Reach::Summary {
            for events in [&options.after[..], &lanes.external] {
                events
                    .iter()
                    .for_each(|&event| dependencies.push(Dependency { event, inherits: true }));
            }
        }
        let after_all =
            reach == Reach::Marker || reach == Reach::Barrier && options.after.is_empty();
        if shared.properties.order == Order::OutOfOrder {
            let mut follow = |event| dependencies.push(Dependency { event, inherits: false });
            if after_all {
                lanes.for_marker().into_iter().for_each(&mut follow);
            }
            lanes.fence.into_iter().for_each(follow);
        }
        let probe = (shared.properties.profiling | trace::is_on()).then(|| {
            let bytes =
                action.copied_bytes().unwrap_or_else(|| accesses.iter().map(|it| it.0.bytes).sum());
            Probe::new(options.name.unwrap_or(label), bytes, &dependencies)
        });

        let place = lanes.place(shared, action, &dependencies);
        let timeline = place.lane.timeline;
        let has_foreign = prune(&mut dependencies, timeline);
        if reach == Reach::IfReady
            && !(place.tail.is_finished() && dependencies.iter().all(|it| it.event.is_finished()))
        {
            return Ok(None);
        }
        let is_open_ended = action.is_open_ended()
            || has_foreign
                && dependencies
                    .iter()
                    .any(|it| !it.event.is_on(timeline) && it.event.is_open_ended());
        if is_open_ended {
            timeline.set_open_until(place.tail.value + 1);
        }
        let (serial, links) = (shared.errors.count_command(), links.take());
        let receipt = Receipt { serial, site: options.site, probe, links };
        let (event, start) = place.lane.push(action, receipt, &dependencies, payload);
        place.tail = event;
        lanes.last = Some(event);
        if reach != Reach::Summary {
            lanes.external.clear();
        }
        if after_all {
            lanes.latest_marker = Some(event);
        }
        dependencies.clear();
        lanes.scratch = dependencies;
        if reach == Reach::Barrier {
            lanes.fence = Some(event);
        }
        let is_due = event.value % STRIDE == 0 && event.value > BACKLOG;
        let overdue = is_due.then(|| Event { value: event.value - BACKLOG, ..event });
        let overdue = overdue.or_else(|| lanes.excess());
        drop(lanes);

        if reach == Reach::Summary {
            trackers.summarise(shared.id, event)
        } else {
            trackers.record(event)
        }
        if let Some(start) = start {
            start.run();
        }
        if let Some(overdue) = overdue {
            self.throttle(overdue);
        }
        Ok(Some(event))
    }

    /// Submits a marker that stands for all the writes that `read` depends on, and then the
    /// command. Without the marker, each of many reads would depend on each of many writes.
    #[cold]
    fn enqueue_after_summary(
        &self,
        read: Access<'_>,
        options: &Options<'_>,
        request: &mut Request<'_>,
    ) -> Result<Option<Event>> {
        let read = [read];
        self.enqueue(
            options,
            &mut Request { reach: Reach::Summary, ..Request::new("join", Action::Marker, &read) },
        )?;
        self.enqueue(options, request)
    }

    /// Waits until the commands of other submitters to `cpu:inline` have run. Gives up if one of
    /// those may be waiting for this thread, whose command then waits in the lane like any other.
    fn take_turn<'a>(&self, turn: &'a ReentrantMutex<()>) -> Option<ReentrantMutexGuard<'a, ()>> {
        let (mut before, mut waited) = (SmallVec::<[Event; 16]>::new(), Duration::ZERO);
        loop {
            if let Some(guard) = turn.try_lock_for(LOOK) {
                return Some(guard);
            }
            // On an out-of-order queue, the holder's command may be on any lane. The looks are counted
            // in place of the time, since on a busy machine the holder is as slow as this thread.
            let tails = self.lanes.lock().tails();
            waited = if tails == before { waited + LOOK } else { Duration::ZERO };
            let may_wait_for_us = |&tail: &Event| match blocker(tail) {
                Blocker::Nothing => false,
                Blocker::Opaque => waited >= OPAQUE_PATIENCE,
                Blocker::Program => true,
            };
            if tails.iter().any(may_wait_for_us) {
                return None;
            }
            before = tails;
        }
    }

    /// Waits for `overdue`, which keeps memory flat when the submitter outruns the device.
    ///
    /// The wait ends if the lane may be waiting for this very thread, and such a lane is not waited
    /// for again until it moves.
    #[cold]
    fn throttle(&self, overdue: Event) {
        let is_stalled = || self.lanes.lock().stalled_on.is_some_and(|it| !it.is_finished());
        let mut period = LOOK;
        while !overdue.is_finished() && !overdue.is_behind_caller() && !is_stalled() {
            let next = Event { value: overdue.timeline.finished() + 1, ..overdue };
            if overdue.finishes(Patience::within(period)) || next.is_finished() {
                continue;
            }
            let blocker = match blocker(next) {
                // The command may lack a thread until blocked host tasks end.
                Blocker::Nothing if self.shared.device.workers().is_crowded() => Blocker::Opaque,
                other => other,
            };
            match blocker {
                Blocker::Opaque if period < OPAQUE_PATIENCE => period = OPAQUE_PATIENCE,
                Blocker::Nothing => period = OPAQUE_PATIENCE,
                Blocker::Opaque | Blocker::Program => self.lanes.lock().stalled_on = Some(next),
            }
        }
    }
}
