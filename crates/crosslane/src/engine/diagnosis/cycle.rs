//! Finds a wait that waits for itself.
//!
//! Dependencies alone make no cycle, so each has a host task that waits for an event. A command
//! needs all before it on its lane, their dependencies, and what their tasks are waiting for.

use crate::engine::Label;
use crate::timeline::{Event, Target, caller, waits};
use std::collections::HashMap;

/// A host task's command, and the event that it waits for without a timeout.
pub(super) fn task_waits() -> Vec<(Event, Event)> {
    waits::collect(|wait| match wait.target {
        Target::Event(event) if !wait.is_timed => Some((wait.task?, event)),
        _ => None,
    })
}

/// A search that has found no cycle.
pub(super) struct Searched {
    is_whole: bool,
}

/// If `awaited` cannot finish before `task` does, the commands in between and then the task.
pub(super) fn between(
    awaited: Event,
    task: Event,
    waits: &[(Event, Event)],
) -> Result<Vec<Label>, Searched> {
    // Each event that is needed, and the step and the command that need it.
    let mut steps: Vec<(Event, Option<(usize, Label)>)> = vec![(awaited, None)];
    // By lane, how far it has been searched.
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

pub(super) fn describe(path: &[Label]) -> String {
    let names: Vec<_> = path.last().into_iter().chain(path).map(Label::to_string).collect();
    format!("{} waits for {}", names[0], names[1..].join(", which waits for "))
}

/// The result of a search for a cycle.
pub(crate) enum Cycle {
    None,
    /// Some command in the way could not be inspected just then.
    Unknown,
    /// With the cycle in words.
    Found(String),
}

/// Whether this thread is a host task that `event` has to wait for.
pub(crate) fn find_cycle(event: Event) -> Cycle {
    // A user event has no lane, and so needs no command.
    let Some(task) = caller().filter(|_| event.lane().is_some()) else { return Cycle::None };
    match between(event, task, &task_waits()) {
        Ok(path) => Cycle::Found(describe(&path)),
        Err(Searched { is_whole: true }) => Cycle::None,
        Err(_) => Cycle::Unknown,
    }
}
