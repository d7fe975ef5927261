//! At the end of the process: finishes the commands that can finish, and names the rest.

use super::diagnosis::{Blocker, blocker};
use super::{Label, Lane, Stage};
use crate::base::{Error, ErrorKind, complain};
use crate::facade::Spin;
use crate::storage::Keeper;
use crate::timeline::{Event, Producer, caller};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long the exit waits without progress while a command runs opaque code, which may be waiting
/// for the program.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long the exit waits without progress when every lane is known to wait for the program, whose
/// other threads still run.
const GRACE: Duration = Duration::from_millis(200);

/// Waits for the commands that can finish, and reports the others and all unseen failures. Then
/// waits for the owners of adopted objects to be dropped.
pub(crate) fn finish() {
    // A host task would wait for itself, and a forked child has none of the runtime's threads.
    if caller().is_some() || crate::base::is_forked() {
        return;
    }
    let lanes = Lane::all();
    for (lane, count) in drain() {
        if let Some(label) = first_unfinished(&lane) {
            let device = lane.queue().device.name();
            complain(format_args!(
                "the process ends before {label} has finished; its lane on {device} has {count} unfinished"
            ));
        }
    }
    lanes.iter().for_each(|lane| lane.queue().errors.report_at_exit());
    lanes.iter().for_each(|lane| stop_kernels_on_host(lane));
    drop(lanes);
    let mut spin = Spin::new();
    while !Keeper::is_idle() && Lane::busy().is_empty() && spin.patiently() < PATIENCE {}
}

/// Breaks the primitives of the kernels that run on a driver's own threads, which that driver's exit handler
/// may wait for. Their failures are not reported.
fn stop_kernels_on_host(lane: &Lane) {
    if !lane.queue().device.caps().uses_host_cores {
        return;
    }
    let mut running = Vec::new();
    lane.inspect(|command| {
        running.extend(command.links.filter(|_| command.stage == Stage::WithDevice).cloned());
        true
    });
    let error = Error::new(ErrorKind::Cancelled, "the process is ending");
    error.mark_seen(lane.queue().id, lane.queue().errors.submitted());
    running.iter().for_each(|links| links.fail(&error));
}

/// Waits while commands can finish. Returns the lanes that are left, with their unfinished counts.
fn drain() -> Vec<(Arc<Lane>, u64)> {
    let (mut moved, mut before, mut has_explained) = (Instant::now(), Vec::new(), false);
    loop {
        let busy = Lane::busy();
        let head = |(lane, count): &(Arc<Lane>, u64)| {
            lane.poll(lane.timeline.finished() + count);
            Event { timeline: lane.timeline, value: lane.timeline.finished() + 1 }
        };
        let heads: Vec<_> = busy.iter().map(head).collect();
        if heads != before {
            (moved, before) = (Instant::now(), heads);
        } else if moved.elapsed() > GRACE {
            let blockers: Vec<_> = heads.into_iter().map(blocker).collect();
            let is_late = moved.elapsed() > PATIENCE;
            match blockers.iter().position(|it| *it == Blocker::Nothing) {
                None if is_late || !blockers.contains(&Blocker::Opaque) => return busy,
                Some(index) if is_late && !std::mem::replace(&mut has_explained, true) => {
                    let label = first_unfinished(&busy[index].0);
                    label.iter().for_each(|it| complain(format_args!("the exit waits for {it}")));
                }
                _ => {}
            }
        }
        if busy.is_empty() {
            return busy;
        }
        std::thread::sleep((moved.elapsed() / 16).clamp(Duration::from_micros(200), GRACE / 4));
    }
}

/// The lane's first unfinished command, other than a running persistent kernel, which is meant to
/// end with the process.
fn first_unfinished(lane: &Lane) -> Option<Label> {
    let mut first = None;
    lane.inspect(|command| {
        let is_persistent =
            command.stage != Stage::Held && command.links.is_some_and(|it| it.is_persistent);
        first = (!is_persistent).then_some(command.label);
        is_persistent
    });
    first
}
