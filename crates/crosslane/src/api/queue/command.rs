//! A command's options, and its route to a queue or to that queue's fallback.

use crate::Queue;
use crate::base::{Error, Result, Site, bail};
use crate::command::Action;
use crate::engine::{Options, Reach, Request};
use crate::storage::{Device, Region};
use crate::timeline::Event;
use smallvec::SmallVec;
use std::cell::Cell;
use std::panic::Location;

thread_local! {
    /// The site of the `submit` whose closure this thread is in.
    static DESCRIBING: Cell<Option<Site>> = const { Cell::new(None) };
}

/// One command, as [`Queue::submit`] describes it: any options, then the action that submits it.
///
/// Each action has a shortcut on [`Queue`]. Sources come before targets throughout.
#[must_use = "a command is submitted by its action, such as `launch`"]
pub struct Command<'q> {
    queue: &'q Queue,
    fallback: Option<&'q Queue>,
    options: Options<'q>,
    /// The `submit` that this one is nested in.
    outer: Option<Site>,
}

impl<'q> Command<'q> {
    #[track_caller]
    #[inline]
    pub(super) fn new(queue: &'q Queue) -> Self {
        let (site, outer) = (Location::caller(), DESCRIBING.get());
        let options = Options { after: SmallVec::new(), name: None, site };
        Self { queue, fallback: None, options, outer }
    }

    #[inline]
    pub(super) fn describe(self, describe: impl FnOnce(Self) -> Result<Event>) -> Result<Event> {
        self.check_nesting().map_err(|error| error.at(self.site()))?;
        let _restore = Describing::set(Some(self.site()));
        describe(self)
    }

    /// The device of the command's queue.
    pub fn device(&self) -> &'q Device {
        self.queue.device()
    }

    /// Also waits for `event`, from any queue or device, and fails if it does.
    #[inline]
    pub fn after(mut self, event: Event) -> Self {
        self.options.after.push(event);
        self
    }

    /// Calls [`after`](Self::after) for each of `events`.
    pub fn after_all(mut self, events: impl IntoIterator<Item = Event>) -> Self {
        self.options.after.extend(events);
        self
    }

    /// Sets the command's name in traces.
    pub fn name(mut self, name: &'q str) -> Self {
        self.options.name = Some(name);
        self
    }

    /// Sends the command to `queue` if the first queue refuses it, say because its buffers are on
    /// another device or its device cannot run the kernel.
    pub fn fallback(mut self, queue: &'q Queue) -> Self {
        self.fallback = Some(queue);
        self
    }

    /// Holds back all later commands of the queue until the events given to
    /// [`after`](Self::after) have finished or, if there are none, all earlier commands.
    ///
    /// If a listed event fails, so does the barrier's. Later commands are only delayed.
    pub fn barrier(self) -> Result<Event> {
        self.nothing("barrier", Reach::Barrier)
    }

    /// Submits a marker, whose event follows all earlier commands of the queue and holds back none.
    pub fn marker(self) -> Result<Event> {
        self.nothing("marker", Reach::Marker)
    }

    /// Exempts the command from the check for nested submits. The runtime's own commands may arise
    /// inside a `submit`.
    pub(crate) fn unnested(self) -> Self {
        Self { outer: None, ..self }
    }

    #[inline]
    pub(crate) fn site(&self) -> Site {
        self.options.site
    }

    pub(super) fn without_fallback(self) -> Self {
        Self { fallback: None, ..self }
    }

    /// Submits a command that does no work, and only orders others.
    fn nothing(self, label: &'static str, reach: Reach) -> Result<Event> {
        self.route(|queue| {
            self.send(queue, &mut Request { reach, ..Request::new(label, Action::Marker, &[]) })
        })
    }

    #[inline]
    fn check_nesting(&self) -> Result<()> {
        if let Some(outer) = self.outer {
            bail!(
                Usage,
                "cannot submit inside the closure of the `submit` at {outer}; use its `cmd`"
            );
        }
        Ok(())
    }

    /// Tries the queue, then the fallback. `attempt` either refuses or submits.
    #[inline]
    pub(crate) fn route<T>(&self, mut attempt: impl FnMut(&'q Queue) -> Result<T>) -> Result<T> {
        let result = self.check_nesting().and_then(|()| attempt(self.queue));
        let result = result.or_else(|first| {
            let Some(fallback) = self.fallback else { return Err(first) };
            attempt(fallback).map_err(|second| {
                let (first, kind, second) = (first.message(), second.kind(), second.message());
                Error::new(kind, format!("{first}\n  and its fallback refused too: {second}"))
            })
        });
        result.map_err(|error| error.at(self.site()))
    }

    #[inline]
    pub(crate) fn send(&self, queue: &Queue, request: &mut Request<'_>) -> Result<Event> {
        match self.try_send(queue, request)? {
            Some(event) => Ok(event),
            None => bail!(Usage, "the command could not start at once"),
        }
    }

    #[inline]
    pub(super) fn try_send(
        &self,
        queue: &Queue,
        request: &mut Request<'_>,
    ) -> Result<Option<Event>> {
        // On `cpu:inline` a host task runs inside `enqueue`, and is free to submit.
        let _restore = Describing::set(None);
        queue.0.enqueue(&self.options, request)
    }
}

/// Puts `DESCRIBING` back when dropped.
struct Describing(Option<Site>);

impl Describing {
    #[inline]
    fn set(site: Option<Site>) -> Self {
        Self(DESCRIBING.replace(site))
    }
}

impl Drop for Describing {
    #[inline]
    fn drop(&mut self) {
        DESCRIBING.set(self.0);
    }
}

/// Refuses a buffer of another device.
#[inline]
pub(super) fn check_device(
    region: &Region<'_>,
    device: &Device,
    what: impl Fn() -> String,
) -> Result<()> {
    let owner = &region.storage.device;
    if owner != device {
        let (what, owner, device) = (what(), owner.name(), device.name());
        bail!(Mismatch, "{what} is on {owner}, but the queue is on {device}; copy it there first");
    }
    Ok(())
}
