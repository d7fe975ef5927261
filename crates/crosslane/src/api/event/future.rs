//! Awaiting an event from asynchronous code.

use crate::base::{Error, ErrorKind, Result, Site};
use crate::engine::LAST_LOOK;
use crate::engine::diagnosis::{Cycle, find_cycle};
use crate::timeline::{Event, Subscription, Target, Waiting, caller};
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// For this long the future asks to be polled again at once, because a short command ends sooner
/// than a sleeping executor wakes. Other tasks run in between.
const EAGER: Duration = Duration::from_micros(50);

/// Waits for an [`Event`] without blocking. Dropping or forgetting it does not affect the command.
#[must_use = "futures do nothing unless they are awaited"]
pub struct EventFuture {
    event: Event,
    first_poll: Option<Instant>,
    subscription: Option<Subscription>,
    site: Site,
    /// The entry in the list of waits while a host task awaits the event, so that other tasks can
    /// find a cycle through that task.
    waiting: Option<Waiting>,
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    #[track_caller]
    fn into_future(self) -> EventFuture {
        let site = Location::caller();
        EventFuture { event: self, first_poll: None, subscription: None, site, waiting: None }
    }
}

impl EventFuture {
    /// Searches for a cycle: the future never completes if the host task that polls it is one that
    /// the event has to wait for.
    fn find_cycle(&mut self) -> Cycle {
        let event = self.event;
        self.waiting = None;
        if caller().is_none() {
            return Cycle::None;
        } else if event.is_behind_caller() {
            return Cycle::Found("it is in a host task that comes first".into());
        }
        // The wait is listed before the search, so that of two tasks that close a cycle at once,
        // one finds it.
        self.waiting.insert(Waiting::at(self.site, false)).list(|| Target::Event(event));
        find_cycle(event)
    }

    fn unsubscribe(&mut self) {
        if let Some(subscription) = self.subscription.take() {
            self.event.timeline.unsubscribe(subscription);
        }
    }
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.unsubscribe();
        if !self.event.is_finished() {
            crate::base::refuse_if_forked()?;
        }
        if !self.event.refresh() {
            let waited = self.first_poll.get_or_insert_with(Instant::now).elapsed();
            let is_eager = waited < EAGER
                || match self.find_cycle() {
                    Cycle::None => false,
                    Cycle::Unknown => waited < LAST_LOOK,
                    Cycle::Found(cycle) => {
                        self.waiting = None;
                        let message =
                            format!("the `.await` at {} can never end: {cycle}", self.site);
                        return Poll::Ready(Err(Error::new(ErrorKind::Usage, message)));
                    }
                };
            if is_eager {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            self.subscription = self.event.subscribe(context.waker().clone());
            if self.subscription.is_some() {
                return Poll::Pending;
            }
        }
        self.waiting = None;
        Poll::Ready(self.event.outcome())
    }
}

impl Drop for EventFuture {
    fn drop(&mut self) {
        self.unsubscribe();
    }
}
