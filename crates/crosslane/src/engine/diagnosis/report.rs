//! Gathers a snapshot, and puts it in words.

use super::{Snapshot, cycle};
use crate::engine::{Label, Lane, Stage};
use crate::primitive::{LOOKING, Links, State};
use crate::timeline::{Event, Target, Wait, waits};
use std::sync::Arc;
use std::time::Duration;

/// The most lanes, threads or cycles that a snapshot shows.
const MOST: usize = 32;
/// The most commands that a snapshot shows of one lane.
const COMMANDS: usize = 8;
/// How far down a lane is searched for the launches that a primitive is waiting for.
const DEPTH: usize = 10_000;
/// How long a snapshot waits to learn the states of primitives.
const PATIENCE: Duration = Duration::from_secs(1);

struct Command {
    stage: Stage,
    label: Label,
    needs: Vec<Event>,
    links: Option<Arc<Links>>,
}

#[derive(Default)]
struct Report {
    causes: Vec<String>,
    details: Vec<String>,
    /// The primitives that a thread or a kernel may be waiting in.
    primitives: Vec<Arc<State>>,
    /// The launches that use primitives and have not started, each with its primitives.
    late: Vec<(Label, Vec<Arc<State>>)>,
}

/// Takes a snapshot of the process. `abandoned` is what this thread has just given up waiting for.
pub(crate) fn snapshot(abandoned: Option<Target>) -> Snapshot {
    let (_looking, mut report) = (LOOKING.read(), Report::default());
    let task_waits = cycle::task_waits();
    for (index, &(task, awaited)) in task_waits.iter().enumerate().take(MOST) {
        // The earlier tasks' waits are left out of the search, so that each cycle is named once.
        let path = cycle::between(awaited, task, &task_waits[index..]).ok();
        report.causes.extend(path.map(|path| format!("a cycle: {}", cycle::describe(&path))));
    }
    if let Some(target) = abandoned {
        let target = report.name(&target);
        report.details.push(format!("this thread waited for {target}"));
    }
    let waits = waits::collect(|wait| Some(wait.clone()));
    waits.iter().take(MOST).for_each(|wait| report.thread(wait));
    report.and_more(waits.len(), MOST, "", "threads");
    let lanes = Lane::busy();
    lanes.iter().take(MOST).for_each(|(lane, count)| report.lane(lane, *count as usize));
    report.and_more(lanes.len(), MOST, "", "lanes");
    report.primitives();
    Snapshot { causes: report.causes, details: report.details }
}

impl Report {
    fn and_more(&mut self, all: usize, shown: usize, indent: &str, what: &str) {
        self.details
            .extend((all > shown).then(|| format!("{indent}and {} more {what}", all - shown)));
    }

    fn note_primitive(&mut self, state: &Arc<State>) {
        if !self.primitives.iter().any(|it| Arc::ptr_eq(it, state)) {
            self.primitives.push(state.clone());
        }
    }

    /// Describes the target of a wait. A primitive or an unset user event is also noted as a cause.
    fn name(&mut self, target: &Target) -> String {
        let event = match target {
            Target::Event(event) => *event,
            Target::Primitive(state) => {
                let state: Arc<State> = state.clone().downcast().expect("it is a primitive's");
                self.note_primitive(&state);
                return state.to_string();
            }
        };
        if let Some(site) = event.timeline.maker().filter(|_| !event.is_finished()) {
            let name = format!("the user event made at {}:{}", site.file(), site.line());
            let cause = format!("{name} is not set");
            self.causes.extend((!self.causes.contains(&cause)).then_some(cause));
            return name;
        }
        let (Some(lane), mut label) = (event.lane(), None) else {
            return "a finished command".into();
        };
        lane.inspect(|command| {
            label = (command.value == event.value).then_some(command.label);
            command.value < event.value
        });
        let label = label.map_or("a command".into(), |label| label.to_string());
        format!("{label} (lane {})", lane.id)
    }

    fn thread(&mut self, Wait { thread, task, site, target, since, .. }: &Wait) {
        let who = match task {
            Some(task) => self.name(&Target::Event(*task)),
            None => format!("thread '{}'", thread.name().unwrap_or("<unnamed>").escape_debug()),
        };
        let (time, what) = (since.elapsed(), self.name(target));
        let line =
            format!("{who} has waited {time:.1?} at {}:{} for {what}", site.file(), site.line());
        self.details.push(line);
    }

    fn lane(&mut self, lane: &Lane, count: usize) {
        let (queue, mut commands, mut depth) = (lane.queue(), Vec::new(), 0);
        lane.inspect(|it| {
            if depth < COMMANDS || it.links.is_some() {
                let needs =
                    it.needs.iter().map(|it| it.event).filter(|it| !it.is_on(lane.timeline));
                let (needs, links) =
                    (needs.filter(|it| !it.is_finished()).collect(), it.links.cloned());
                commands.push(Command { stage: it.stage, label: it.label, needs, links });
            }
            depth += 1;
            depth < DEPTH
        });
        let device = queue.device.name();
        self.details.push(format!(
            "lane {} of queue {} on {device}: {count} unfinished",
            lane.id, queue.id
        ));
        for (place, Command { stage, label, needs, links }) in commands.iter().enumerate() {
            let states = links.as_ref().map(|links| links.states()).unwrap_or_default();
            if place == 0 && *stage != Stage::Held {
                states.iter().for_each(|state| self.note_primitive(state));
            } else if !states.is_empty() {
                self.late.push((*label, states));
            }
            if place < COMMANDS {
                let needs: Vec<_> =
                    needs.iter().take(4).map(|it| self.name(&Target::Event(*it))).collect();
                self.details.push(match stage {
                    _ if !needs.is_empty() => {
                        format!("  {label} waits for {}", needs.join(" and "))
                    }
                    _ if place > 0 => format!("  {label} waits for its turn"),
                    Stage::WithDevice => format!("  {label} is on the device"),
                    Stage::Running => format!("  {label} is running"),
                    Stage::Held => format!("  {label} waits for a thread"),
                });
            }
        }
        self.and_more(count, commands.len().min(COMMANDS), "  ", "commands");
    }

    fn primitives(&mut self) {
        let mut answers = ask(self.primitives.clone()).into_iter();
        for state in &self.primitives {
            let answer = answers.next().unwrap_or("its device does not answer".into());
            let mut line = format!("{state}: {answer}");
            let late = self
                .late
                .iter()
                .filter(|(_, states)| states.iter().any(|it| Arc::ptr_eq(it, state)));
            late.take(4)
                .for_each(|(label, _)| line += &format!("; {label} uses it and has not started"));
            self.causes.push(line);
        }
    }
}

/// Describes the state of each primitive, or returns an empty list after `PATIENCE`. Reading a
/// state takes copies from a GPU, whose driver may be part of the hang, so another thread reads.
fn ask(states: Vec<Arc<State>>) -> Vec<String> {
    if states.is_empty() {
        return Vec::new();
    }
    let (sender, answers) = std::sync::mpsc::channel();
    let describe = |(state, groups): (&Arc<State>, Vec<usize>)| match groups[..] {
        [] => state.progress(),
        _ => format!("{}; the groups that wait: #{}", state.progress(), runs(&groups)),
    };
    // If the thread cannot start, the sender is dropped and the list is empty.
    let _ = crate::facade::spawn(1, move || {
        let lines = states.iter().zip(State::waiting_groups(&states)).map(describe).collect();
        // The references are dropped before the answer is sent, while the snapshot still holds
        // `LOOKING`, so that `reset` does not take them for the program's clones.
        drop(states);
        let _ = sender.send(lines);
    });
    answers.recv_timeout(PATIENCE).unwrap_or_default()
}

/// Formats ascending numbers as ranges, such as `0-2, 5`.
fn runs(numbers: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(", ")
}
