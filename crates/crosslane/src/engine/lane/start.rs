//! Starts one command: on a host thread, on a CPU's stream, or by handing it to a driver.

use super::runner::{Role, Stop};
use super::{Cause, Lane, Outcome};
use crate::base::{Error, Priority, Result, abandon, contain};
use crate::command::{Action, Command, Receipt, Rest};
use crate::engine::host_replay;
use crate::facade::Spin;
use crate::hal::{Mode, Readiness, Started, Work, explain, host};
use crate::primitive::with_own_borrows;
use crate::timeline::{self, Dependency, Event, Producer};
use std::mem::{MaybeUninit, replace};
use std::time::Duration;

/// How long a worker polls a device for a dependency before it parks the lane.
const POLL: Duration = Duration::from_micros(100);

/// How many commands have been started. After 0, the same command is tried again.
type Count = Result<usize, Stop>;

/// An attempt to start the command whose end is `event`.
pub(super) struct Start<'a> {
    pub lane: &'a Lane,
    pub role: Role,
    pub event: Event,
    pub dependencies: &'a [Dependency],
    pub payload: &'a [MaybeUninit<u8>],
    /// The commands that follow this one in its batch.
    pub rest: Rest<'a>,
}

impl Start<'_> {
    /// Starts `command`, and perhaps some that follow it in one batch.
    #[inline(always)]
    pub fn run(&self, command: &mut Command) -> Count {
        match self.is_for_stream(&command.action) {
            true if command.receipt.links.is_none() => self.on_stream(command),
            is_for_stream => self.run_blocking(command, is_for_stream),
        }
    }

    /// Starts a command that may block, during which a snapshot can see the rest of the batch.
    #[inline(never)]
    fn run_blocking(&self, command: &mut Command, is_for_stream: bool) -> Count {
        self.lane.window.showing(self.event.value, (command, self.rest), |command| {
            if is_for_stream { self.on_stream(command) } else { self.on_host(command) }
        })
    }

    /// Whether the lane's stream runs `action`, and not a host thread. For a replay, this also has
    /// the stream prepare the plan.
    #[inline]
    fn is_for_stream(&self, action: &Action) -> bool {
        let Action::Replay(body) = action else { return action.work(self.payload).is_some() };
        let plan =
            body.plan().filter(|_| body.layout.device.as_ref() == Some(&self.lane.queue.device));
        plan.is_some_and(|plan| self.lane.stream().is_ok_and(|it| it.prepare(plan)))
    }

    /// Succeeds if `event` has finished, and otherwise stops the runner as blocked. If a device has
    /// the event's command, a worker or a waiter first polls it for up to `POLL`.
    fn require(&self, event: Event) -> Result<(), Stop> {
        if !event.is_finished()
            && let Some(other) = event.lane()
            && other.poll(event.value)
            && self.role != Role::Submitter
        {
            let workers = self.lane.queue.device.workers();
            Spin::new().until(POLL, || !other.poll(event.value) || workers.has_work(Priority::Low));
        }
        if event.is_finished() { Ok(()) } else { Err(Stop::Blocked(event)) }
    }

    /// The unfinished dependencies on other lanes.
    #[inline]
    fn elsewhere(&self) -> impl Iterator<Item = Event> {
        let events = self.dependencies.iter().map(|dependency| dependency.event);
        events.filter(|event| !event.is_on(self.lane.timeline) && !event.is_finished())
    }

    /// The cause of a dependency that is known to have failed.
    #[inline]
    fn upstream_failure(&self) -> Option<Error> {
        self.dependencies.iter().find_map(Dependency::inherited_failure)
    }

    #[inline]
    fn finish(&self, receipt: &mut Receipt, outcome: Outcome) -> Count {
        self.lane.finish(self.event.value, receipt, outcome);
        self.lane.timeline.notify();
        Ok(1)
    }

    /// Runs a command on this thread, once all earlier commands and its dependencies have finished.
    fn on_host(&self, command: &mut Command) -> Count {
        let device = &self.lane.queue.device;
        match (self.role, &command.action) {
            (Role::Worker, _) | (Role::Waiter, Action::Transfer(_) | Action::HostFill { .. }) => {}
            (Role::Submitter, Action::Replay(body)) if body.layout.is_open_ended => {
                return Err(Stop::NeedsWorker);
            }
            (Role::Submitter, _) if device.mode() == Mode::Inline => {}
            _ => return Err(Stop::NeedsWorker),
        }
        self.require(self.lane.event(self.event.value - 1))?;
        self.elsewhere().try_for_each(|event| self.require(event))?;

        let (action, failure) =
            (replace(&mut command.action, Action::Marker), self.upstream_failure());
        if let Some(probe) = &mut command.receipt.probe {
            probe.start();
        }
        let run = || match &failure {
            None => with_own_borrows(|| self.perform(action)),
            Some(cause) => {
                if let Action::Replay(body) = &action {
                    host_replay::break_primitives(body, cause);
                }
                abandon(action, cause);
                Ok(())
            }
        };
        let run = || timeline::running(self.event, command.receipt.site, run);
        let own = if self.role == Role::Worker { device.workers().blocking(run) } else { run() };
        let error = failure.map(Cause::Upstream).or(own.err().map(Cause::Own));
        self.finish(&mut command.receipt, Outcome { error, ..Outcome::default() })
    }

    /// Runs an action that no stream can run, and turns its panic into an error.
    fn perform(&self, action: Action) -> Result<()> {
        // SAFETY: the tracking of buffers gives the command the use of its addresses, and each
        // payload is what its action says, aligned to 16 bytes.
        let result = contain(|| unsafe {
            match action {
                Action::Replay(body) => host_replay::run(&body),
                Action::Transfer(transfer) => transfer.run(),
                Action::HostFill { to, bytes } => {
                    host::fill(to, bytes, self.payload.assume_init_ref(), None);
                    Ok(())
                }
                Action::Task(task) => task(),
                Action::Function(function) => function.lock()(self.payload.align_to().1),
                _ => unreachable!("a stream runs the others"),
            }
        });
        result.unwrap_or_else(|panic| {
            let (name, file, line) = (self.lane.queue.device.name(), &panic.file, panic.line);
            let message =
                format!("a host task on {name} panicked at {file}:{line}: {}", panic.message);
            Err(Error::panicked(message, *panic))
        })
    }

    #[inline(always)]
    fn on_stream(&self, command: &mut Command) -> Count {
        match self.lane.queue.device.mode() {
            Mode::Queued => self.hand_to_driver(command),
            _ => self.run_to_end(command),
        }
    }

    /// Gives the work to the stream, unless an input is known to have failed.
    #[inline(always)]
    fn submit<'a>(
        &self,
        work: &Work<'a>,
        receipt: &mut Receipt,
        more: &mut dyn Iterator<Item = Work<'a>>,
    ) -> Result<Started, Cause> {
        let timed = receipt.probe.as_mut().map(|probe| probe.start()).is_some();
        if timed
            && self.lane.queue.properties.profiling
            && let Work::Launch(launch, _) = work
        {
            explain(launch, "its queue has `profiling`, and so times each launch by itself");
        }
        self.upstream_failure().map_or(Ok(()), |cause| Err(Cause::Upstream(cause)))?;
        let stream = self.lane.stream().map_err(Cause::Own)?;
        // A submitter's own command starts at once.
        let may_hold = self.lane.is_repeating()
            && (self.role != Role::Submitter || self.rest.iter().next().is_some());
        // SAFETY: the queue validated the work; the tracking of buffers keeps its memory valid;
        // each conflicting use has finished or is earlier in the stream; the runner is this
        // thread's.
        unsafe {
            let window = may_hold.then(|| stream.window()).flatten();
            match window.map(|it| it.hold(&mut std::iter::once(*work).chain(&mut *more), timed)) {
                Some(tickets) if !tickets.is_empty() => Ok(Started::Tickets(tickets)),
                refused => {
                    if refused.is_some() && matches!(work, Work::Launch(..)) {
                        self.lane.stop_repeating();
                    }
                    let started = stream.submit(work, timed, more).map_err(Cause::Own);
                    if let (Some(probe), Work::Graph(plan)) = (&mut receipt.probe, work) {
                        probe.fused_runs = stream.fused_runs(plan);
                    }
                    started
                }
            }
        }
    }

    /// Runs a command to its end, on a stream that runs work on the calling thread.
    #[inline(always)]
    fn run_to_end(&self, Command { action, receipt, .. }: &mut Command) -> Count {
        let work = action.work(self.payload).expect("the command is for a stream");
        let waits = matches!(work, Work::Launch(launch, _) if launch.waits);
        if waits
            && (self.role == Role::Waiter || self.role == Role::Submitter && action.is_open_ended())
        {
            return Err(Stop::NeedsWorker);
        }
        self.elsewhere().try_for_each(|event| self.require(event))?;
        let mut submit = || self.submit(&work, receipt, &mut std::iter::empty());
        let started = match waits && self.role == Role::Worker {
            true => self.lane.queue.device.workers().blocking(submit),
            false => submit(),
        };
        let outcome = match started {
            Ok(Started::Done(report)) => self.lane.outcome(report, action.launched()),
            Ok(_) => unreachable!("only a device with a driver gives tickets"),
            Err(cause) => cause.into(),
        };
        action.release();
        self.finish(receipt, outcome)
    }

    /// Submits a command to a stream that runs work later, and adds it to the lane's flights.
    fn hand_to_driver(&self, Command { action, receipt, .. }: &mut Command) -> Count {
        let (lane, work) =
            (self.lane, action.work(self.payload).expect("the command is for a stream"));
        if lane.queue.device.caps().compiles_at_first_use
            && self.role != Role::Worker
            && self.needs_compiler(&work)
        {
            return Err(Stop::NeedsWorker);
        }
        let room = loop {
            match lane.room_for_batch(self.dependencies) {
                // A profiled queue gives each command times of its own.
                Ok(room) => break if lane.queue.properties.profiling { 0 } else { room },
                Err(earlier) => self.require(earlier)?,
            }
        };
        // A driver runs work even if its input has failed. Usually that only writes junk to buffers
        // that are poisoned anyway, but a kernel that prints or uses a primitive could pass the
        // junk on. Such work is held until its inputs are known to be good.
        if matches!(work, Work::Launch(launch, _) if launch.is_open || launch.kernel.prints()) {
            let mut inputs = self.dependencies.iter().filter(|it| it.inherits);
            inputs.try_for_each(|it| self.require(it.event))?;
        }
        self.elsewhere()
            .try_for_each(|it| if lane.follow(it) { Ok(()) } else { self.require(it) })?;

        while let Some(rival) = receipt.links.as_ref().and_then(|links| links.admit(self.event)) {
            self.require(rival)?;
        }

        let is_traced = receipt.probe.is_some();
        let tickets = match self.submit(&work, receipt, &mut self.batch(is_traced).take(room)) {
            Ok(Started::Tickets(tickets)) => Ok(tickets),
            Ok(Started::Full) => return self.require(lane.event(self.event.value - 1)).map(|()| 0),
            Ok(Started::Done(_)) => unreachable!("a device with a driver gives tickets"),
            Err(cause) => Err(cause),
        };
        let count = lane.add_flights(
            self.event.value,
            tickets,
            (action, receipt, self.dependencies),
            self.rest,
        );
        action.release();
        Ok(count)
    }

    /// Whether submitting `work` would wait for a driver's compiler.
    fn needs_compiler(&self, work: &Work<'_>) -> bool {
        match work {
            Work::Launch(launch, _) => self
                .lane
                .queue
                .device
                .backend()
                .load(launch.kernel)
                .is_ok_and(|it| it == Readiness::Uncompiled),
            Work::Graph(plan) => plan.steps.iter().any(|it| self.needs_compiler(&it.work)),
            _ => false,
        }
    }

    /// The plain launches right after this command that wait for nothing but the lane's own order, and that are
    /// traced if this one is.
    #[inline]
    fn batch(&self, is_traced: bool) -> impl Iterator<Item = Work<'_>> {
        let is_met = |it: &Dependency| {
            (it.event.is_on(self.lane.timeline) || it.event.is_finished())
                && it.inherited_failure().is_none()
        };
        self.rest.iter().map_while(move |(command, dependencies, args)| {
            let Action::Launch(launch) = &command.action else { return None };
            let is_plain = command.receipt.probe.is_some() == is_traced
                && !launch.waits
                && !launch.kernel.prints();
            (is_plain && dependencies.iter().all(is_met)).then_some(Work::Launch(launch, args))
        })
    }
}
