//! Walks through a batch of a lane's commands, and starts each in turn.

use super::Lane;
use super::fuse::may_fuse;
use super::rhythm::Rhythm;
use super::start::Start;
use crate::command::{Action, Batch, Rest};
use crate::timeline::Event;

/// Why a thread holds the runner, which decides what it may start and how long it may wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Submitter,
    Waiter,
    Worker,
}

/// Why [`Runner::run`] has returned.
pub(super) enum Stop {
    /// The batch is used up.
    Empty,
    /// The limit is reached, or more urgent work is waiting.
    Paused,
    /// The next command cannot start before this event.
    Blocked(Event),
    /// The next command may block, which only a worker may do.
    NeedsWorker,
}

/// A lane's current batch, and the position in it. Holding the runner is the right to start
/// commands.
#[repr(align(128))]
pub(super) struct Runner {
    pub batch: Batch,
    /// The index in the batch of the first unstarted command.
    pub next: usize,
    /// The value of the last command started.
    started: u64,
    /// The value of the last command that was a long launch, which a run of fused ones may follow.
    pub last_long: Option<u64>,
    /// `None` if the lane never holds launches.
    rhythm: Option<Box<Rhythm>>,
}

impl Runner {
    /// An empty runner whose first command will come after `value`.
    pub fn after(value: u64, may_hold: bool) -> Self {
        let rhythm = may_hold.then(Rhythm::new);
        Self { batch: Batch::default(), next: 0, started: value, last_long: None, rhythm }
    }

    pub fn next_value(&self) -> u64 {
        self.started + 1
    }

    pub fn has_work(&self) -> bool {
        self.next < self.batch.len()
    }

    /// The unstarted commands of the batch.
    pub fn rest(&self) -> Rest<'_> {
        self.batch.rest(self.next)
    }

    /// How many commands the batch had when it was taken from the inbox.
    pub fn taken(&self) -> usize {
        self.batch.len()
    }

    /// Trades a used-up batch for the inbox's.
    pub fn refill(&mut self, inbox: &mut Batch) {
        if !self.has_work() && inbox.len() > 0 {
            self.batch.clear();
            self.next = 0;
            std::mem::swap(&mut self.batch, inbox);
        }
    }

    /// Starts commands until the value `limit` has been started, or one cannot be.
    pub fn run(&mut self, lane: &Lane, role: Role, limit: u64) -> Stop {
        let (workers, priority) = (lane.queue.device.workers(), lane.queue.properties.priority);
        while let Some(((command, ..), _)) = self.batch.get(self.next) {
            if self.started >= limit || role == Role::Worker && workers.has_work_above(priority) {
                return Stop::Paused;
            }
            let event = lane.event(self.started + 1);
            lane.window.note(event.value, command);
            let kernel = if let Action::Launch(launch) = &command.action {
                Some(std::ptr::from_ref(launch.kernel).addr())
            } else {
                None
            };
            let fused =
                may_fuse(lane, command).then(|| self.run_fused(lane, role, limit)).flatten();
            let alone = || {
                let ((command, dependencies, payload), rest) =
                    self.batch.get(self.next).expect("it was there");
                Start { lane, role, event, dependencies, payload, rest }.run(command)
            };
            match fused.map_or_else(alone, Ok) {
                Ok(count) => {
                    if let Some(rhythm) = self.rhythm.as_mut().filter(|_| count > 0) {
                        rhythm.note(
                            kernel.filter(|_| !lane.is_shared()),
                            count,
                            &lane.is_repeating,
                        );
                    }
                    (self.next, self.started) = (self.next + count, self.started + count as u64)
                }
                Err(stop) => return stop,
            }
        }
        Stop::Empty
    }
}
