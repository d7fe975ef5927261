//! The waits that need to know about lanes: those that refuse a cycle, or explain a timeout.

use super::Lane;
use super::diagnosis::{self, Cycle};
use crate::base::{Result, bail, refuse_if_forked};
use crate::facade::Spin;
use crate::hal::Ticket;
use crate::timeline::{Event, LISTED, Patience, Producer, Target, Waiting, caller};
use crate::trace;
use std::any::Any;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

/// For about this long, a host task that has begun to wait keeps searching for a cycle of waits.
pub(crate) const LAST_LOOK: Duration = Duration::from_millis(500);

impl Event {
    /// The lane that the command was submitted to, if that still exists.
    pub(crate) fn lane(self) -> Option<Arc<Lane>> {
        (self.producer()? as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// Whether the caller is a host task that this command has to wait for, or is part of a replay
    /// that it has to wait for.
    pub(crate) fn is_behind_caller(self) -> bool {
        std::iter::successors(caller(), |task| *task.lane()?.queue().replay.lock())
            .any(|task| self.is_on(task.timeline) && self.value >= task.value)
    }

    /// Waits for the command to finish, whether or not it succeeds.
    #[track_caller]
    pub(crate) fn block(self, patience: Patience) -> Result<()> {
        if self.is_finished() {
            return Ok(());
        }
        refuse_if_forked()?;
        let site = Location::caller();
        if self.is_behind_caller() {
            bail!(Usage, "the wait at {site} can never end: it is in a host task that comes first");
        }
        let _span = trace::host_wait(site);
        let mut waiting = Waiting::at(site, patience.left().is_some());
        // Only the start of a host task's wait can close a cycle, so each task searches for one at
        // first. It searches a few times, since `Lane::inspect` can miss a command for a moment.
        let mut period = Duration::from_millis(1);
        while caller().is_some() && patience.left().is_none() && period < LAST_LOOK {
            if self.finishes_as(Patience::within(period), &mut waiting) {
                return Ok(());
            } else if let Cycle::Found(cycle) = diagnosis::find_cycle(self) {
                bail!(Usage, "the wait at {site} can never end: {cycle}");
            }
            period *= 4;
        }
        match (self.finishes_as(patience, &mut waiting), patience) {
            (false, Patience::Until(_, timeout)) => {
                drop(waiting);
                Err(diagnosis::timed_out(
                    format!("the wait at {site} timed out"),
                    timeout,
                    Target::Event(self),
                ))
            }
            _ => Ok(()),
        }
    }

    /// Waits until a driver has the command, and returns its ticket. Returns `None` if the command
    /// finishes first.
    #[track_caller]
    pub(crate) fn hand_over(self) -> Result<Option<Ticket>> {
        let (mut spin, mut next_look) = (Spin::new(), LISTED);
        let mut waiting = Waiting::at(Location::caller(), false);
        while let Some(lane) =
            self.lane().filter(|_| !self.is_finished() && !self.is_behind_caller())
        {
            lane.help(self.value);
            if let Some(ticket) = lane.ticket(self.value) {
                return Ok(Some(ticket));
            }
            lane.poll(self.value);
            let waited = spin.patiently();
            if waited > next_look {
                waiting.list(|| Target::Event(self));
                next_look = waited + waited.min(Duration::from_secs(1));
                if matches!(diagnosis::find_cycle(self), Cycle::Found(_)) {
                    break;
                }
            }
        }
        drop(waiting);
        self.block(Patience::Forever).map(|()| None)
    }
}
