//! Follows the chain of commands that an event depends on, to learn whether a thread can wait for
//! the event without a time limit.

use crate::engine::Stage;
use crate::timeline::{Event, Target, waits};
use std::collections::HashSet;

/// What the first unfinished command in the way of an event is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blocker {
    /// The command finishes by itself.
    Nothing,
    /// The command runs code that the runtime cannot see into, such as a host task, and so may be
    /// waiting for anything.
    Opaque,
    /// The command needs the program to act: to set a user event, or to stop a persistent kernel. A
    /// command in a cycle of waits, which never finishes, also counts.
    Program,
}

/// Finds the first unfinished command of the event's lane, follows what that command waits for from
/// lane to lane, and classifies the command at the end of the chain.
pub(crate) fn blocker(mut event: Event) -> Blocker {
    let mut visited = HashSet::new();
    while !event.is_finished() {
        // An event without a lane is a user event, and a lane that is visited twice is in a cycle.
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
                // A held command whose dependencies are met is about to start.
                _ if command.stage == Stage::Held => Blocker::Nothing,
                Some(links) if links.is_persistent => Blocker::Program,
                Some(links) if links.is_open() => Blocker::Opaque,
                _ if command.stage == Stage::WithDevice && is_behind_others => Blocker::Opaque,
                _ if command.label.is_opaque() => Blocker::Opaque,
                _ => Blocker::Nothing,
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
