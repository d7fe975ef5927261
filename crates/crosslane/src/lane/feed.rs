//! The short way to a resident queue's dispatcher: a run of launches that wait for nothing but
//! each other goes in under one hold of each lock. The locks would cost more than the commands.

use super::command::{Batch, Command};
use super::{Action, Dependency, Lane};
use crate::backend::Work;
use crate::workers::Spin;
use crosslane_abi::IN_FLIGHT;
use std::sync::Arc;
use std::time::Duration;

/// The flights are held for a few microseconds at a time, which is too short to sleep for.
const PATIENCE: Duration = Duration::from_micros(50);

impl Lane {
    /// Starts what it can of the batch from `index` on, whose first command is `value`, and returns
    /// how many. For the holder of the runner.
    pub(super) fn feed(self: &Arc<Self>, batch: &mut Batch, index: usize, value: u64) -> usize {
        let mut held = None;
        Spin::new().until(PATIENCE, || {
            held = self.flights.try_lock();
            if held.take_if(|flights| flights.room() < IN_FLIGHT / 8).is_some() {
                self.retire(None);
            }
            held.is_some()
        });
        let (Some(mut flights), Some(stream)) = (held, self.stream.get()) else { return 0 };

        let is_met = |&Dependency { event, inherits }: &Dependency| {
            let is_doomed = || match event.is_finished() {
                true => event.failure().is_some(),
                false => flights.is_refused(event.value),
            };
            (event.is_on(self.timeline) || event.is_finished()) && !(inherits && is_doomed())
        };
        let mut work = batch.iter_from(index).take(flights.room()).map_while(|command| {
            let (Command { action: Action::Launch(launch), receipt, .. }, needs, args) = command
            else {
                return None;
            };
            (receipt.probe.is_none() && needs.iter().all(is_met))
                .then_some(Work::Launch(launch, args))
        });
        // SAFETY: the queue validated the work; the tracking of buffers keeps its memory valid, and
        // what it depends on has finished or is earlier in the stream; the runner is this thread's.
        let tickets = unsafe { stream.run_many(&mut work) };
        drop(work);

        let mut count = 0;
        for ticket in tickets {
            let ((command, needs, _), _) = batch.get(index + count).expect("the stream took it");
            let launch = command.action.launched();
            flights.push(value + count as u64, Ok(ticket), launch, &mut command.receipt, needs);
            count += 1;
        }
        if count > 0 {
            self.take_off(flights, value + count as u64 - 1);
        }
        count
    }
}
