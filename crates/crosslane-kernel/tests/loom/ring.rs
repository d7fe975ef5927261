use crate::facade::{Checked, Data, pause};
use crate::traffic::Role::{self, *};
use crate::traffic::{self, Channel, Item, Log, pushed};
use crosslane_kernel::atomic::Ordering::Relaxed;
use crosslane_kernel::sync::anchor::Anchor;
use crosslane_kernel::sync::protocol::ring::{End, Ring};
use crosslane_kernel::sync::protocol::{GPU, POP, PUSH, Refusal, Word};

struct Memory {
    ends: [Checked; 2],
    stamps: Vec<Checked>,
    slots: Vec<Data<Option<Item>>>,
    capacity: u32,
}

impl Memory {
    /// An empty ring whose next ticket is `start`.
    fn new(capacity: u32, start: u32) -> Self {
        let count = Anchor::slots(capacity as usize);
        let memory = Self {
            ends: Default::default(),
            stamps: (0..count).map(|_| Checked::default()).collect(),
            slots: (0..count).map(|_| Data::default()).collect(),
            capacity,
        };
        let end = End { limit: start, left: 0, is_closed: false };
        memory.ends.iter().for_each(|word| word.set(end.word(), Relaxed));
        for ticket in (0..count).map(|it| start.wrapping_add(it as u32) as usize) {
            memory.stamps[ticket % count].set((ticket - ticket % count) as u64, Relaxed);
        }
        memory
    }

    fn ring(&self) -> Ring<'_, Checked> {
        Ring { ends: self.ends.each_ref(), stamps: &self.stamps, capacity: self.capacity }
    }

    fn exchange(&self, end: usize, ticket: u64, item: Option<Item>) -> Option<Item> {
        self.ring().visit((end, ticket), pause, |slot| self.slots[slot].replace(item)).unwrap()
    }
}

impl Channel for Memory {
    fn try_push(&self, _: usize, items: &[Item]) -> Result<usize, Refusal> {
        let grant = self.ring().claim((PUSH, items.len()), || false)?;
        for (ticket, &item) in (grant.first..).zip(&items[..grant.count]) {
            assert_eq!(self.exchange(PUSH, ticket, Some(item)), None);
        }
        Ok(grant.count)
    }

    fn try_pop(&self, _: usize, most: usize) -> Result<Vec<Item>, Refusal> {
        let grant = self.ring().claim((POP, most), || false)?;
        assert!((1..=most).contains(&grant.count));
        let tickets = (grant.first..).take(grant.count);
        Ok(tickets.map(|ticket| self.exchange(POP, ticket, None).unwrap()).collect())
    }

    fn close(&self, _: usize) {
        self.ring().close();
        assert!(self.ring().is_closed());
    }

    fn len(&self) -> usize {
        self.ring().len()
    }
}

fn run<const N: usize>(preemptions: usize, capacity: u32, roles: [Role; N], also: fn(&[Log; N])) {
    for start in [0, u32::MAX] {
        let new = move || Memory::new(capacity, start);
        traffic::run(preemptions, (new, GPU), roles.map(|role| (GPU, role)), also);
    }
}

#[test]
fn laps() {
    run(2, 1, [Push(3, 1), Pop(3, 1)], |_| {});
    run(1, 2, [Push(4, 1), Pop(4, 1)], |_| {});
}

#[test]
fn batches() {
    run(1, 3, [Push(5, 3), Pop(5, 2)], |_| {});
}

#[test]
fn two_producers() {
    run(1, 2, [Push(2, 2), Push(1, 1), Pop(3, 3)], |_| {});
}

#[test]
fn two_consumers() {
    run(1, 2, [Push(3, 2), Pop(2, 2), Pop(1, 1)], |_| {});
}

#[test]
fn two_of_each() {
    run(0, 1, [Push(1, 1), Push(1, 1), Pop(1, 1), Pop(1, 1)], |_| {});
}

#[test]
fn holds_exactly_its_capacity() {
    run(2, 3, [TryPush(2); 3], |logs| assert_eq!(pushed(logs), 3));
    run(2, 1, [TryPush(1); 2], |logs| assert_eq!(pushed(logs), 1));
}

#[test]
fn close_against_push() {
    run(2, 2, [Push(3, 1), CloseAndDrain], |_| {});
    run(1, 2, [Push(2, 1), Close, Pop(3, 1)], |_| {});
    run(1, 3, [Push(1, 1), TryPush(2), CloseAndDrain], |_| {});
}
