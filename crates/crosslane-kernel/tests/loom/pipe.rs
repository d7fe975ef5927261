use crate::facade::{Checked, Data, pause, until};
use crate::traffic::Role::{self, *};
use crate::traffic::{self, Channel, Item, Log, pushed};
use crosslane_kernel::atomic::Ordering::Relaxed;
use crosslane_kernel::sync::anchor::Anchor;
use crosslane_kernel::sync::protocol::pipe::{Ends, Pipe, Shared};
use crosslane_kernel::sync::protocol::{GPU, Grant, HOST, POP, PUSH, Refusal, Word};

std::thread_local! {
    /// How many pops of this test got their item from a preview.
    static SHOWN: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

struct Memory {
    shared: Box<Shared<Checked>>,
    gpu: Box<Ends<Checked>>,
    slots: Vec<Data<Option<Item>>>,
    capacity: u64,
    is_contested: [bool; 2],
    previews: bool,
}

impl Memory {
    /// An empty pipe that `start` items have gone through.
    fn new(capacity: u64, start: u64, is_contested: [bool; 2], previews: bool) -> Self {
        let slots = (0..Anchor::slots(capacity as usize)).map(|_| Data::default()).collect();
        let (shared, gpu) = Default::default();
        let memory = Self { shared, gpu, slots, capacity, is_contested, previews };
        if start != 0 {
            for end in memory.shared.host.ends.iter().chain(&memory.gpu.ends) {
                end.position.set(start, Relaxed);
                end.limit.set(start, Relaxed);
            }
            memory.shared.counts.iter().for_each(|count| count.items.set(start, Relaxed));
            memory.pipe(HOST).show(start - 1, &[u32::MAX; 2]);
        }
        memory
    }

    fn pipe(&self, side: usize) -> Pipe<'_, Checked, Checked> {
        let Self { capacity, is_contested, .. } = *self;
        let mine = if side == GPU { &self.gpu } else { &self.shared.host };
        Pipe { shared: &self.shared, mine, side, capacity, is_contested }
    }

    fn places(&self, grant: Grant) -> impl Iterator<Item = &Data<Option<Item>>> {
        let slot = move |offset| (grant.first as usize).wrapping_add(offset) % self.slots.len();
        (0..grant.count).map(move |offset| &self.slots[slot(offset)])
    }
}

impl Channel for Memory {
    fn try_push(&self, side: usize, items: &[Item]) -> Result<usize, Refusal> {
        let pipe = self.pipe(side);
        let grant = pipe.claim((PUSH, items.len()), pause, || {})?;
        for (place, &item) in self.places(grant).zip(&items[..grant.count]) {
            assert_eq!(place.replace(Some(item)), None);
        }
        if self.previews {
            pipe.show(grant.first, &items[0]);
        }
        pipe.commit(PUSH, grant);
        Ok(grant.count)
    }

    fn try_pop(&self, side: usize, most: usize) -> Result<Vec<Item>, Refusal> {
        let (pipe, mut preview) = (self.pipe(side), None);
        let look = || preview = self.previews.then(|| pipe.preview::<Item>());
        let grant = pipe.claim((POP, most), pause, look)?;
        assert!((1..=most).contains(&grant.count));
        let items = Vec::from_iter(self.places(grant).map(|place| place.replace(None).unwrap()));
        if let Some(shown) = preview.and_then(|it| it.item::<Item>(grant.first)) {
            assert_eq!(shown, items[0]);
            SHOWN.set(SHOWN.get() + 1);
        }
        pipe.commit(POP, grant);
        Ok(items)
    }

    fn close(&self, side: usize) {
        // A real host stops the GPU's producers with copies, each of which ends before the next
        // starts.
        let stop_gpu = || {
            self.gpu.closing.set(1, Relaxed);
            Checked::fence();
            until(|| self.gpu.has_stopped());
            true
        };
        assert!(self.pipe(side).close(pause, stop_gpu));
    }

    fn len(&self) -> usize {
        self.pipe(HOST).len()
    }
}

#[derive(Clone, Copy)]
struct Setup {
    preemptions: usize,
    capacity: u64,
    previews: bool,
}

fn setup(preemptions: usize, capacity: u64) -> Setup {
    Setup { preemptions, capacity, previews: false }
}

impl Setup {
    /// An end is contested if `threads` use it from both sides.
    fn run<const N: usize>(self, threads: [(usize, Role); N], also: fn(&[Log; N])) {
        let uses = |side, end| {
            threads.iter().any(|&(at, role)| match role {
                Push(..) | TryPush(_) => (at, PUSH) == (side, end),
                Pop(..) | CloseAndDrain => (at, POP) == (side, end),
                Close => false,
            })
        };
        let is_contested = [PUSH, POP].map(|end| uses(HOST, end) && uses(GPU, end));
        let drain = if uses(GPU, POP) { GPU } else { HOST };
        // Starting at `u64::MAX` also wraps the 32-bit ticket in a preview.
        for start in [0, u64::MAX] {
            let new = move || Memory::new(self.capacity, start, is_contested, self.previews);
            traffic::run(self.preemptions, (new, drain), threads, also);
        }
    }
}

#[test]
fn laps_each_way() {
    setup(2, 1).run([(HOST, Push(3, 1)), (GPU, Pop(3, 1))], |_| {});
    setup(2, 2).run([(GPU, Push(3, 1)), (HOST, Pop(3, 1))], |_| {});
}

#[test]
fn batches() {
    setup(2, 3).run([(GPU, Push(6, 2)), (HOST, Pop(6, 3))], |_| {});
}

#[test]
fn two_producers_on_one_side() {
    setup(1, 2).run([(GPU, Push(2, 1)), (GPU, Push(1, 1)), (HOST, Pop(3, 2))], |_| {});
}

#[test]
fn two_consumers_on_one_side() {
    setup(1, 2).run([(HOST, Push(3, 2)), (GPU, Pop(2, 1)), (GPU, Pop(1, 1))], |_| {});
}

#[test]
fn contested_pushes() {
    setup(1, 2).run([(HOST, Push(2, 1)), (GPU, Push(1, 1)), (HOST, Pop(3, 2))], |_| {});
}

#[test]
fn contested_pops() {
    setup(1, 2).run([(HOST, Push(3, 2)), (GPU, Pop(2, 1)), (HOST, Pop(1, 1))], |_| {});
}

#[test]
fn holds_exactly_its_capacity() {
    let is_full = |logs: &[Log; 2]| assert_eq!(pushed(logs), 3);
    setup(2, 3).run([(HOST, TryPush(2)); 2], is_full);
    setup(2, 3).run([(HOST, TryPush(2)), (GPU, TryPush(2))], is_full);
}

#[test]
fn close_from_each_side_against_a_push() {
    for (producer, closer) in [(HOST, HOST), (HOST, GPU), (GPU, HOST), (GPU, GPU)] {
        setup(2, 2).run([(producer, Push(2, 1)), (closer, CloseAndDrain)], |_| {});
    }
}

#[test]
fn a_consumer_learns_of_the_other_sides_close() {
    for (closer, consumer) in [(HOST, GPU), (GPU, HOST)] {
        for producer in [HOST, GPU] {
            setup(1, 2)
                .run([(producer, Push(1, 1)), (closer, Close), (consumer, Pop(2, 1))], |_| {});
        }
    }
}

#[test]
fn a_preview_is_whole_or_absent() {
    let setup = Setup { previews: true, ..setup(2, 2) };
    Setup { preemptions: 1, ..setup }.run([(HOST, Push(2, 1)), (GPU, Pop(2, 1))], |_| {});
    setup.run([(HOST, Push(3, 2)), (GPU, Pop(3, 2))], |_| {});
    assert!(SHOWN.get() > 0);
}
