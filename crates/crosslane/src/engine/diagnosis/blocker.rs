//! Follows what an event is waiting for, to learn whether it is safe to wait for it without a limit.

use crate::engine::Stage;
use crate::timeline::{Event, Target, waits};
use std::collections::HashSet;

/// What the first unfinished command in the way of an event is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blocker {
    /// The command finishes by itself.
    Nothing,
    /// It runs code that the runtime cannot see into, such as a host task, which may wait for
    /// anything.
    Opaque,
    /// Only the program can make it go on: by a user event, through a primitive, or not at all.
    Program,
}

pub(crate) fn blocker(mut event: Event) -> Blocker {
    let mut visited = HashSet::new();
    while !event.is_finished() {
        // An event without a lane is a user event, and a lane that comes twice is in a cycle.
        let Some(lane) = event.lane().filter(|lane| visited.insert(lane.id)) else {
            return if event.is_finished() { Blocker::Nothing } else { Blocker::Program };
        };
        let mut head: Option<(Event, Blocker)> = None;
        let mut needed = None;
        lane.inspect(|command| {
            let mut needs = command.needs.iter().map(|it| it.event);
            needed = needs.find(|it| !it.is_on(lane.timeline) && !it.is_finished());
            let is_behind_others = lane.is_shared() || lane.queue().device.is_held();
            let own = match command.links {
                // It is about to start.
                _ if command.stage == Stage::Held => Blocker::Nothing,
                Some(links) if links.is_persistent => Blocker::Program,
                Some(links) if links.is_open() => Blocker::Opaque,
                _ if command.stage == Stage::WithDevice && is_behind_others => Blocker::Opaque,
                _ if command.label.is_checked_kernel() => Blocker::Nothing,
                _ => Blocker::Opaque,
            };
            head = Some((Event { value: command.value, ..event }, own));
            false
        });
        // If the event has finished meanwhile, the head is a later command, and says nothing.
        let finished = event.timeline.finished();
        if finished >= event.value {
            break;
        }
        // A driver call can hide the lane's first commands, and may itself be blocked.
        let head = head.filter(|(task, _)| task.value <= finished + 1);
        let Some((task, own)) = head else { return Blocker::Opaque };
        let awaited = waits::collect(|wait| {
            (wait.task == Some(task) && !wait.is_timed).then(|| wait.target.clone())
        });
        event = match (needed, awaited.last()) {
            (Some(needed), _) | (None, Some(&Target::Event(needed))) => needed,
            _ => return own,
        };
    }
    Blocker::Nothing
}
