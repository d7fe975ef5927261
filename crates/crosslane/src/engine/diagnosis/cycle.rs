//! Detects deadlock: a host task that waits for an event which cannot finish before the task does.
//!
//! Dependencies point only to earlier commands, so every cycle includes a host task that waits for
//! an event. The search is breadth-first. A command needs all the commands before it on its lane,
//! their dependencies, and the events that the host tasks among them are waiting for.

use crate::engine::Label;
use crate::timeline::{Event, Target, caller, waits};
use std::collections::HashMap;

/// Lists the host tasks that wait for an event without a timeout, as pairs of the task's own event
/// and the awaited one.
pub(super) fn task_waits() -> Vec<(Event, Event)> {
    waits::collect(|wait| match wait.target {
        Target::Event(event) if !wait.is_timed => Some((wait.task?, event)),
        _ => None,
    })
}

/// A search that has found no cycle.
pub(super) struct Searched {
    /// Whether the search could inspect every unfinished command that it reached.
    is_whole: bool,
}

/// If `awaited` cannot finish before `task` does, returns the commands on the path from the one to
/// the other, with the task last. `waits` comes from [`task_waits`].
pub(super) fn between(
    awaited: Event,
    task: Event,
    waits: &[(Event, Event)],
) -> Result<Vec<Label>, Searched> {
    // The search's queue. Each needed event comes with the index of the step that found it and the
    // command that needs it, from which the path is rebuilt.
    let mut steps: Vec<(Event, Option<(usize, Label)>)> = vec![(awaited, None)];
    // `searched` maps a lane's id to the highest value that has been searched on that lane.
    let (mut searched, mut next, mut is_whole) = (HashMap::new(), 0, true);
    while let Some(&(event, _)) = steps.get(next) {
        let step = next;
        next += 1;
        let Some(lane) = event.lane().filter(|_| !event.is_finished()) else { continue };
        let (from, mut found) = (searched.get(&lane.id).copied().unwrap_or(0), None);
        if from >= event.value {
            continue;
        }
        searched.insert(lane.id, event.value);
        let mut seen = 0;
        lane.inspect(|command| {
            seen += u64::from(command.value <= event.value);
            let this = Event { value: command.value, ..event };
            if this == task && command.value <= event.value {
                found = Some(command.label);
            } else if (from + 1..=event.value).contains(&command.value) {
                let awaited = waits.iter().filter(|it| it.0 == this).map(|it| it.1);
                let needs =
                    command.needs.iter().map(|it| it.event).filter(|it| !it.is_on(event.timeline));
                steps.extend(needs.chain(awaited).map(|it| (it, Some((step, command.label)))));
            }
            found.is_none() && command.value < event.value
        });
        if let Some(task) = found {
            let back = std::iter::successors(steps[step].1, |(earlier, _)| steps[*earlier].1);
            let mut path: Vec<_> = [task].into_iter().chain(back.map(|it| it.1)).collect();
            path.reverse();
            return Ok(path);
        }
        is_whole &= seen >= event.value.saturating_sub(event.timeline.finished());
    }
    Err(Searched { is_whole })
}

/// Puts a path from [`between`] in words, starting and ending with the host task.
pub(super) fn describe(path: &[Label]) -> String {
    let names: Vec<_> = path.last().into_iter().chain(path).map(Label::to_string).collect();
    format!("{} waits for {}", names[0], names[1..].join(", which waits for "))
}

/// The result of a search for a cycle.
pub(crate) enum Cycle {
    None,
    /// No cycle was found, but some command could not be inspected just then.
    Unknown,
    /// There is a cycle, which the text describes.
    Found(String),
}

/// Searches for a cycle that this thread closes by waiting for `event`. There is one only if the
/// thread is running a host task that `event` has to wait for.
pub(crate) fn find_cycle(event: Event) -> Cycle {
    // A user event has no lane, and so needs no command.
    let Some(task) = caller().filter(|_| event.lane().is_some()) else { return Cycle::None };
    match between(event, task, &task_waits()) {
        Ok(path) => Cycle::Found(describe(&path)),
        Err(Searched { is_whole: true }) => Cycle::None,
        Err(_) => Cycle::Unknown,
    }
}
