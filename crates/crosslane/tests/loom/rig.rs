//! Two shipped lanes on the model device, and a stand-in for the monitor's thread.

use crate::backend;
use crate::base::Properties;
use crate::command::{Action, Receipt};
use crate::engine::{Lane, Monitor, QueueShared};
use crate::hal::{Grid, Launch, Mode};
use crate::program::{Absence, Description, Form, Kernel};
use crate::threads::{Log, check_with_ticks};
use crate::timeline::{Dependency, Event, Timeline};
use std::any::TypeId;
use std::cell::RefCell;
use std::panic::Location;
use std::sync::{Arc, LazyLock};

static KERNEL: LazyLock<Kernel> = LazyLock::new(|| {
    Kernel::new(Description {
        name: "note",
        id: TypeId::of::<Rig>(),
        file: "",
        line: 0,
        form: Form::Task,
        fingerprint: 0,
        is_unsafe: false,
        joins: false,
        scalar: |_| None,
        cpu: None,
        absence: Absence::CpuOnly,
    })
});

impl Event {
    /// The first event of a new timeline.
    pub fn gate() -> Self {
        Self { timeline: Timeline::acquire(), value: 1 }
    }

    pub fn finish(self) {
        self.timeline.advance(self.value);
        self.timeline.notify();
    }
}

pub struct Rig {
    pub lanes: [Arc<Lane>; 2],
    pub gate: Event,
    pub ran: Log<char>,
    /// Every command that has been submitted.
    pub events: Log<Event>,
    /// The lanes on the monitor's list.
    watched: RefCell<Vec<Arc<Lane>>>,
}

impl Rig {
    fn new(mode: Mode) -> Self {
        let (ran, monitor) = (Log::default(), (mode == Mode::Queued).then(Arc::<Monitor>::default));
        let queue = QueueShared::new(
            backend::device(mode, &ran),
            Properties::default(),
            None,
            monitor,
            None,
        );
        let lanes = [Lane::new(queue.clone()), Lane::new(queue)];
        Self {
            lanes,
            gate: Event::gate(),
            ran,
            events: Log::default(),
            watched: RefCell::default(),
        }
    }

    /// Submits a launch, or a host task if the name is a capital letter.
    pub fn submit_to(&self, lane: usize, name: char, after: &[Event]) -> Event {
        let ran = self.ran.clone();
        let mut action = match name {
            'A'..='Z' => Action::Task(Box::new(move || {
                ran.push(name);
                Ok(())
            })),
            _ => Action::Launch(Launch::new(&KERNEL, [name as usize, 1, 1], Grid::default())),
        };
        let receipt = Receipt { serial: 0, site: Location::caller(), probe: None, links: None };
        let after: Vec<_> =
            after.iter().map(|&event| Dependency { event, inherits: true }).collect();
        let (event, start) = self.lanes[lane].push(&mut action, receipt, &after, &[]);
        self.events.push(event);
        start.into_iter().for_each(|it| it.run());
        event
    }

    pub fn submit(&self, name: char, after: &[Event]) -> Event {
        self.submit_to(0, name, after)
    }

    pub fn open_gate(&self) {
        self.ran.push('|');
        self.gate.finish();
    }

    /// One round of the monitor, which knows only the lanes that it has been told of. Returns whether
    /// there were any.
    pub fn monitor(&self) -> bool {
        let mut lanes = self.watched.take();
        lanes.extend(self.lanes[0].queue().monitor.iter().flat_map(|it| it.take_arrivals()));
        let has_lanes = !lanes.is_empty();
        lanes.retain(|lane| {
            lane.retire(Some(lane.timeline.finished() + 1));
            !lane.try_unwatch()
        });
        self.watched.borrow_mut().append(&mut lanes);
        has_lanes
    }
}

/// Every command finishes, those that run do so in one of the `orders`, and `end` holds.
pub fn runs_as<const N: usize>(
    mode: Mode,
    orders: &'static [&str],
    threads: [fn(&Rig); N],
    end: fn(&Rig),
) {
    check_with_ticks(
        2,
        move || Rig::new(mode),
        threads,
        Rig::monitor,
        move |it| {
            let ran = String::from_iter(it.ran.entries());
            assert!(orders.contains(&&*ran), "ran {ran:?}");
            assert!(
                it.events.entries().iter().all(|it| it.is_finished()),
                "a command is left behind"
            );
            end(it);
        },
    );
}
