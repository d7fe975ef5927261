//! Runs consecutive launches of a CPU's lane as one fused piece of work, and finishes each by itself.
//!
//! Only brief kernels are fused on a queue. Those are bound by memory, which is what fusion saves, and
//! they cannot keep an earlier launch's event waiting for long. The group kernel that ends a run may have loops.

use super::runner::{Role, Runner};
use super::{Cause, Lane, Outcome};
use crate::command::{Action, Command, Rest};
use crate::facade::Spin;
use crate::hal::{Fusion, Mode, Obstacle, Part, Report, Work, explain, is_fusion_on};
use crate::program::Form;
use crate::timeline::Dependency;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// A smaller launch stays in the cache anyway.
const MIN_ITEMS: usize = 1 << 13;
/// Each part has a bit in `Part::needs`.
const MAX_PARTS: usize = 64;
/// In a series of launches that take this long each, one waits for the next until `QUIET` passes without a
/// submit.
const LONG: Duration = Duration::from_micros(100);
const QUIET: Duration = Duration::from_micros(3);

/// A quick test of whether a command could start a run.
#[inline]
pub(super) fn may_fuse(lane: &Lane, command: &Command) -> bool {
    let (Action::Launch(launch), caps) = (&command.action, lane.queue.device.caps()) else {
        return false;
    };
    // A profiled queue gives each command times of its own.
    let fuses = caps.mode == Mode::Pooled
        && caps.tile_bytes.is_some()
        && !lane.queue.properties.profiling
        && is_fusion_on();
    let len = launch.count();
    if fuses && (2..MIN_ITEMS).contains(&len) && matches!(launch.kernel.form, Form::Elements { .. })
    {
        explain(launch, "its range has too few items to gain from it");
    }
    fuses && len >= MIN_ITEMS
}

/// The run that starts with the command `first`, and has at most `most` parts.
fn plan<'a>(lane: &Lane, commands: Rest<'a>, first: u64, most: usize) -> (Fusion, Vec<Part<'a>>) {
    let (mut fusion, mut parts) =
        (Fusion::new(lane.queue.device.caps().fusion), Vec::<Part<'_>>::new());
    for (command, dependencies, args) in commands.iter().take(most) {
        let Action::Launch(launch) = &command.action else { break };
        let is_pending = |it: &Dependency| {
            !it.event.is_on(lane.timeline) && !it.event.is_finished()
                || it.inherited_failure().is_some()
        };
        let added: Result<(), Obstacle> = match () {
            () if dependencies.iter().any(is_pending) => {
                Err("it waits for another queue, or its input has failed")
            }
            () => fusion
                .add(launch, args)
                .map_err(|why| fusion.share_for(launch, args).and_then(Result::err).unwrap_or(why))
                .and_then(|()| {
                    let has_groups = matches!(launch.kernel.form, Form::Groups { .. });
                    (has_groups || launch.kernel.is_brief())
                        .then_some(())
                        .ok_or("it is long, or has a loop")
                }),
        };
        if let Err(obstacle) = added {
            explain(launch, obstacle);
            break;
        }
        let inherited =
            dependencies.iter().filter(|it| it.inherits && it.event.is_on(lane.timeline));
        let inherited =
            inherited.filter_map(|it| parts.get(it.event.value.checked_sub(first)? as usize));
        let needs = inherited.fold(1 << parts.len(), |all, it| all | it.needs);
        parts.push(Part { launch, args, needs, panic: OnceLock::new() });
    }
    (fusion, parts)
}

impl Runner {
    /// Runs the next command and some that follow it as one piece of work, and returns how many. `None` if
    /// the next has to be started alone.
    #[inline(never)]
    pub(super) fn run_fused(&mut self, lane: &Lane, role: Role, limit: u64) -> Option<usize> {
        // An event that is being waited for does not wait for later commands.
        let first = self.next_value();
        let most = limit.min(lane.timeline.wanted()).saturating_sub(first).min(MAX_PARTS as u64 - 1)
            as usize
            + 1;
        let (_, parts) = plan(lane, self.rest(), first, most);
        // Relaxed: the cost is a guess.
        let cost = parts.first().map(|it| {
            it.launch
                .kernel
                .picoseconds_per_item
                .load(Relaxed)
                .saturating_mul(it.launch.count() as u64)
        })?;
        let (mut count, is_long) = (parts.len(), u128::from(cost / 1000) >= LONG.as_nanos());
        if count < most && self.next + count == self.batch.len() {
            let is_in_series = is_long && role == Role::Worker && self.last_long == Some(first - 1);
            self.top_up(lane, if is_in_series { first + most as u64 } else { 0 });
            count = plan(lane, self.rest(), first, most).1.len();
        }
        self.last_long = is_long.then_some(first + count.max(1) as u64 - 1);
        let stream = lane.stream().ok().filter(|_| count > 1)?;

        for index in self.next..self.next + count {
            self.batch
                .get(index)?
                .0
                .0
                .receipt
                .probe
                .iter_mut()
                .for_each(|it| it.start_fused(count));
        }
        let (fusion, parts) = plan(lane, self.rest(), first, count);
        let work = Work::Fused(&parts, fusion.tile(lane.queue.device.caps().tile_bytes?));
        // SAFETY: as in `Start::submit`, for each part. Their uses of each other's results are those that
        // the `Fusion` has accepted.
        let failure = unsafe { stream.submit(&work, false, &mut std::iter::empty()) }.err();
        let panics: Vec<_> = parts.into_iter().map(|it| it.panic.into_inner()).collect();
        for (index, panic) in panics.into_iter().enumerate() {
            let ((command, dependencies, _), _) =
                self.batch.get(self.next + index).expect("it was planned");
            let own =
                || lane.outcome(Report { panic, ..Report::default() }, command.action.launched());
            let upstream =
                dependencies.iter().find_map(Dependency::inherited_failure).map(Cause::Upstream);
            let outcome =
                upstream.or(failure.clone().map(Cause::Own)).map_or_else(own, Outcome::from);
            lane.finish(first + index as u64, &mut command.receipt, outcome);
        }
        lane.timeline.notify();
        Some(count)
    }

    /// Adds the inbox's commands to the batch. While they keep arriving, first waits for those before
    /// the value `wanted`.
    fn top_up(&mut self, lane: &Lane, wanted: u64) {
        let (mut inbox, mut seen) = (lane.inbox.lock(), 0);
        while inbox.submitted + 1 < wanted
            && std::mem::replace(&mut seen, inbox.submitted) < inbox.submitted
        {
            drop(inbox);
            Spin::new().until(QUIET, || lane.timeline.wanted() != u64::MAX);
            inbox = lane.inbox.lock();
        }
        if inbox.batch.len() > 0 {
            self.batch.join(std::mem::take(&mut self.next), &mut inbox.batch);
        }
    }
}
