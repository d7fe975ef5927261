//! Finds a wait that waits for itself.
//!
//! Dependencies alone make no cycle, so each has a host task that waits for an event. A command
//! needs all before it on its lane, their dependencies, and what their tasks are waiting for.

use super::waits::{self, Target};
use crate::Event;
use crate::event;
use crate::lane::Label;
use std::collections::HashMap;

/// A host task's command, and the event that it waits for without a timeout.
pub(super) fn task_waits() -> Vec<(Event, Event)> {
    waits::collect(|wait| match wait.target {
        Target::Event(event) if !wait.is_timed => Some((wait.task?, event)),
        _ => None,
    })
}

/// If `awaited` cannot finish before `task` does, the commands in between and then the task.
pub(super) fn between(awaited: Event, task: Event, waits: &[(Event, Event)]) -> Option<Vec<Label>> {
    // Each event that is needed, and the step and the command that need it.
    let mut steps: Vec<(Event, Option<(usize, Label)>)> = vec![(awaited, None)];
    // By lane, how far it has been searched.
    let (mut searched, mut next) = (HashMap::new(), 0);
    while let Some(&(event, _)) = steps.get(next) {
        let step = next;
        next += 1;
        let Some(lane) = event.lane().filter(|_| !event.is_finished()) else { continue };
        let (from, mut found) = (searched.get(&lane.id).copied().unwrap_or(0), None);
        if from >= event.value {
            continue;
        }
        searched.insert(lane.id, event.value);
        lane.inspect(|command| {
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
            return Some(path);
        }
    }
    None
}

pub(super) fn describe(path: &[Label]) -> String {
    let names: Vec<_> = path.last().into_iter().chain(path).map(Label::to_string).collect();
    format!("{} waits for {}", names[0], names[1..].join(", which waits for "))
}

/// If this thread is a host task that `event` has to wait for, the cycle in words.
pub(crate) fn never_ends(event: Event) -> Option<String> {
    // A user event has no lane, and so needs no command.
    event.lane()?;
    between(event, event::caller()?, &task_waits()).map(|path| describe(&path))
}
