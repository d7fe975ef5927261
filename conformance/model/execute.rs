//! Runs a program on the runtime.

use crate::interpreter::{Causes, Expected};
use crate::judge::{Judge, cause};
use crate::kernels::{self, mixed};
use crate::program::{Action, Command, Program, Step, pattern};
use crate::views::Views;
use crosslane::event::{Status, UserEvent};
use crosslane::{Buffer, Event, Graph, Queue, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Barrier, Mutex, OnceLock};

type Buffers = BTreeMap<usize, Buffer<u32>>;

/// What the program's threads share.
struct World<'a> {
    program: &'a Program,
    expected: &'a Expected,
    judge: &'a Judge,
    queues: BTreeMap<usize, Queue>,
    graphs: BTreeMap<usize, Graph>,
    gates: Mutex<BTreeMap<usize, (UserEvent, Option<u32>)>>,
    /// By number, with the queue of a command.
    events: Vec<OnceLock<(Event, Option<usize>)>>,
}

/// Says how the run differs from `expected`, if it does.
pub fn execute(program: &Program, expected: &Expected) -> Result<(), String> {
    let (judge, events) = (Judge::new(program.numbers), vec![OnceLock::new(); program.numbers]);
    let (queues, graphs, gates, mut buffers) = Default::default();
    let mut world = World { program, expected, judge: &judge, queues, graphs, gates, events };
    for step in &program.steps {
        world.step(step, &mut buffers).map_err(|error| format!("{step:?} was refused: {error}"))?;
    }
    world.finish(&buffers).map_err(|error| format!("cannot read the buffers: {error}"))?;
    judge.verdict()
}

impl World<'_> {
    fn event(&self, number: usize) -> Event {
        self.events[number].get().expect("the event was made").0
    }

    fn step(&mut self, step: &Step, buffers: &mut Buffers) -> Result<()> {
        match step {
            Step::Queue { queue, device, order } => {
                let mut builder = device.queue_builder().order(*order);
                // Without a handler, a dropped queue prints its failures.
                if self
                    .program
                    .steps
                    .iter()
                    .any(|it| matches!(it, Step::DropQueue(n) if n == queue))
                {
                    builder = builder.on_error(drop);
                }
                self.queues.insert(*queue, builder.build()?);
            }
            Step::Buffer { buffer, queue, memory, len, seed } => {
                let made = match seed {
                    Some(seed) => self.queues[queue].upload(&pattern(*seed, *len)),
                    None => self.queues[queue].zeroed_in(*memory, *len),
                };
                buffers.insert(*buffer, made?);
            }
            Step::Gate { event, tag } => {
                let gate = UserEvent::new();
                self.events[*event] = (gate.event(), None).into();
                self.gates.lock().unwrap().insert(*event, (gate, *tag));
            }
            Step::Record { graph, commands } => {
                let (mut builder, mut views) = (Graph::builder(), Views::deal(buffers, &[], 1)?);
                let queues: BTreeSet<_> = commands.iter().map(|command| command.queue).collect();
                queues.iter().try_for_each(|queue| builder.record(&self.queues[queue]))?;
                commands.iter().try_for_each(|command| self.submit(command, &mut views[0]))?;
                self.graphs.insert(*graph, builder.build()?);
            }
            Step::Threads { shared, threads } => {
                let (world, start) = (&*self, &Barrier::new(threads.len()));
                let views = Views::deal(buffers, shared, threads.len())?;
                std::thread::scope(|scope| {
                    let spawned = threads.iter().zip(views).map(|(steps, mut views)| {
                        scope.spawn(move || {
                            start.wait();
                            steps.iter().try_for_each(|step| world.shared_step(step, &mut views))
                        })
                    });
                    spawned.collect::<Vec<_>>().into_iter().try_for_each(|it| it.join().unwrap())
                })?;
            }
            Step::DropQueue(queue) => drop(self.queues.remove(queue)),
            Step::DropBuffer(buffer) => drop(buffers.remove(buffer)),
            Step::DropGraph(graph) => drop(self.graphs.remove(graph)),
            _ => self.shared_step(step, &mut Views::deal(buffers, &[], 1)?[0])?,
        }
        Ok(())
    }

    /// A step that any thread can take.
    fn shared_step(&self, step: &Step, views: &mut Views<'_>) -> Result<()> {
        match step {
            Step::Submit(command) => self.submit(command, views)?,
            Step::Open { gate, held } => {
                let has_ended = |it: &&usize| !matches!(self.event(**it).status(), Status::Pending);
                if let Some(early) = held.iter().find(has_ended) {
                    self.judge
                        .object(format_args!("event {early} ended before gate {gate} opened"));
                }
                let gate = self.gates.lock().unwrap().remove(gate).expect("a gate opens once");
                match gate {
                    (gate, None) => gate.complete(),
                    (gate, Some(tag)) => gate.fail(format_args!("cause #{tag}#")),
                }
            }
            Step::Read { read, queue, from } => {
                let found = self.queues[queue].download(views.source(from)?);
                self.judge.read(format_args!("read {read}"), found, &self.expected.reads[read]);
            }
            Step::Wait { event } => {
                let (found, expected) = (self.event(*event).wait(), self.expected.events[event]);
                self.judge.wait(format_args!("event {event}"), found.err().as_ref(), expected);
            }
            _ => unreachable!("only the main thread takes {step:?}"),
        }
        Ok(())
    }

    fn submit(&self, command: &Command, views: &mut Views<'_>) -> Result<()> {
        let queue = &self.queues[&command.queue];
        let is_recording = queue.is_recording();
        let mut after: Vec<_> = command.after.iter().map(|event| self.event(*event)).collect();
        if command.by_queue {
            after.drain(..).for_each(|event| queue.depend_on(event));
        }
        let event = queue.submit(|cmd| {
            let cmd = cmd.after_all(after);
            match &command.action {
                Action::Fill { value, to } => cmd.fill(*value, views.target(to)?),
                Action::Write { seed, to } => {
                    cmd.write(&pattern(*seed, to.range.len()), views.target(to)?)
                }
                Action::Copy { from, to } => {
                    views.with_pair(from, to, |from, to| cmd.copy(from, to))
                }
                Action::Mix { k, to } => cmd.launch(kernels::mix_scalar(*k, views.target(to)?)),
                Action::Blend { from, to } => {
                    views.with_pair(from, to, |from, to| cmd.launch(kernels::mix_element(from, to)))
                }
                Action::HostBlend { from, to } => views.with_pair(from, to, |from, to| {
                    if is_recording {
                        cmd.host_fn((from, to), |(from, to)| blend(from, to))
                    } else {
                        cmd.host_task((from, to), |(from, to)| blend(from, to))
                    }
                }),
                Action::Panic { tag, to } => cmd.launch(kernels::explode(*tag, views.target(to)?)),
                Action::HostPanic { tag, to } => {
                    kernels::fail_on_host(cmd, *tag, views.target(to)?)
                }
                Action::Barrier => cmd.barrier(),
                Action::Marker => cmd.marker(),
                Action::Replay { graph } => cmd.replay(&self.graphs[graph]),
            }
        })?;
        self.events[command.event]
            .set((event, Some(command.queue)))
            .expect("its number is its own");
        Ok(())
    }

    /// Checks every event, what each queue reports, and every buffer that is left.
    fn finish(self, buffers: &Buffers) -> Result<()> {
        let drain = |queue: &Queue| {
            std::iter::from_fn(|| queue.wait().err()).fold(0, |all, error| all | cause(&error))
        };
        let mut queues: BTreeMap<usize, (Causes, [Causes; 2])> =
            self.queues.iter().map(|(number, queue)| (*number, (drain(queue), [0; 2]))).collect();
        for (number, expected) in &self.expected.events {
            let (event, queue) = self.events[*number].get().expect("the event was made");
            let reports = queue.and_then(|queue| queues.get_mut(&queue));
            if reports.is_some() && matches!(event.status(), Status::Pending) {
                self.judge.object(format_args!("event {number} outlasted a wait for its queue"));
            }
            let error = event.wait().err();
            self.judge.outcome(format_args!("event {number}"), error.as_ref(), *expected);
            if let Some(((_, [failed, lost]), error)) = reports.zip(error) {
                *failed |= cause(&error);
                *lost |= if self.judge.has_lost_cause(&error) { *expected } else { 0 };
            }
        }
        for (number, (reported, failed)) in queues {
            self.judge.reports(number, reported, failed);
        }
        buffers.iter().try_for_each(|(number, buffer)| {
            let queue = match self.queues.values().find(|it| it.device() == buffer.device()) {
                Some(queue) => queue.clone(),
                None => buffer.device().queue()?,
            };
            self.judge.contents(&queue, (*number, buffer), &self.expected.buffers[number])
        })
    }
}

fn blend(from: &[u32], to: &mut [u32]) {
    to.iter_mut().zip(from).for_each(|(x, k)| *x = mixed(*x, *k));
}
