//! At the end of the process: finishes the commands that can finish, and names the rest.

use super::waits::{self, Target};
use crate::lane::{Lane, Stage};
use crate::queue::complain;
use crate::{Event, workers};
use std::time::{Duration, Instant};

/// How long the exit waits for some command to finish while any is running.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same while every command waits for a user event, a primitive or another such command.
const GRACE: Duration = Duration::from_millis(200);

/// Call after a device has opened. Exit handlers run last to first, so this one runs while that
/// device's driver still works.
pub(crate) fn finish_at_exit() {
    extern "C" fn handler() {
        // A host task that calls `exit` would wait for itself, and a child has none of the threads.
        if !workers::is_runtime_thread()
            && !workers::is_forked()
            && crate::event::caller().is_none()
        {
            let _ = workers::contain(finish);
        }
    }
    // SAFETY: `handler` does not unwind.
    unsafe { libc::atexit(handler) };
}

fn finish() {
    let (lanes, mut moved, mut last) = (Lane::all(), Instant::now(), 0);
    loop {
        let busy = Lane::busy();
        for (lane, count) in &busy {
            lane.poll(lane.timeline.finished() + count);
        }
        let counts =
            lanes.iter().chain(busy.iter().map(|it| &it.0)).map(|it| it.timeline.finished());
        let finished = counts.fold(0, u64::wrapping_add);
        if std::mem::replace(&mut last, finished) != finished {
            moved = Instant::now();
        }
        let is_over = || {
            moved.elapsed() > if busy.iter().any(|it| is_running(&it.0)) { PATIENCE } else { GRACE }
        };
        if busy.is_empty() || moved.elapsed() > GRACE && is_over() {
            busy.iter().for_each(|(lane, count)| name_unfinished(lane, *count));
            break;
        }
        std::thread::sleep(Duration::from_micros(200).max(moved.elapsed() / 16));
    }
    lanes.iter().for_each(|lane| lane.queue().errors.report_at_exit());
}

/// Whether the lane's first unfinished command has started, and is not known to be waiting.
fn is_running(lane: &Lane) -> bool {
    let mut first = None;
    lane.inspect(|command| {
        let is_ready =
            command.stage != Stage::Held || command.needs.iter().all(|it| it.event.is_finished());
        first = (is_ready && command.links.is_none()).then_some(command.value);
        false
    });
    let task = first.map(|value| Event { timeline: lane.timeline, value });
    let blocks = |wait: &waits::Wait| {
        let is_pending = !matches!(wait.target, Target::Event(event) if event.is_finished());
        (wait.task == task && !wait.is_timed && is_pending).then_some(())
    };
    task.is_some() && waits::collect(blocks).is_empty()
}

fn name_unfinished(lane: &Lane, count: u64) {
    let mut first = None;
    lane.inspect(|command| {
        // A persistent kernel is meant to end with the process.
        let is_persistent = command.links.is_some() && command.stage != Stage::Held;
        first = (!is_persistent).then_some(command.label);
        is_persistent
    });
    if let Some(label) = first {
        let device = lane.queue().device.name();
        complain(format_args!(
            "the process ends before {label} has finished; its lane on {device} has {count} unfinished"
        ));
    }
}
