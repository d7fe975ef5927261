use crate::facade::{Checked, Data, check, pause, seat};
use crosslane_kernel::sync::protocol::lock::{Bridge, Lock};
use crosslane_kernel::sync::protocol::{GPU, HOST, Seat};

#[derive(Default)]
pub struct Locks {
    local: [Checked; 2],
    bridge: Bridge<Checked>,
}

impl Locks {
    pub fn at(&self, Seat { side, crosses }: Seat) -> Lock<'_, Checked, Checked> {
        Lock { local: &self.local[side], bridge: crosses.then_some((&self.bridge, side)) }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Take,
    Try,
    ReleaseUnchanged,
}
use Step::*;

fn contend<const N: usize>(preemptions: usize, sides: [usize; N], steps: [&'static [Step]; N]) {
    type State = (Locks, Data<usize>);
    let thread = move |(locks, count): &State, me: usize| {
        let (lock, mut seen) = (locks.at(seat(&sides, me)), Vec::new());
        for &step in steps[me] {
            if !lock.take(|| step != Try && pause()) {
                assert!(step == Try);
            } else if step == ReleaseUnchanged {
                lock.release_unchanged();
            } else {
                seen.push(count.replace(count.get() + 1));
                lock.release();
            }
        }
        seen
    };
    let end = move |(locks, count): &State, seen: [Vec<usize>; N]| {
        let mut seen = seen.concat();
        seen.sort();
        assert_eq!(seen, Vec::from_iter(0..count.get()));
        for me in 0..N {
            let lock = locks.at(seat(&sides, me));
            assert!(lock.take(|| false), "the lock was left taken");
            lock.release();
        }
    };
    check(preemptions, sides, State::default, thread, end);
}

#[test]
fn one_side() {
    contend(3, [HOST; 2], [&[Take, Take]; 2]);
    contend(2, [GPU; 3], [&[Take]; 3]);
}

#[test]
fn across_the_bridge() {
    contend(5, [HOST, GPU], [&[Take]; 2]);
    contend(2, [HOST, GPU], [&[Take, Take]; 2]);
}

#[test]
fn within_a_side_and_across() {
    contend(2, [HOST, GPU, GPU], [&[Take]; 3]);
}

#[test]
fn giving_up() {
    contend(3, [HOST; 2], [&[Try, Try], &[Take, Try]]);
    contend(2, [HOST, GPU], [&[Try, Try], &[Take, Try]]);
    contend(3, [GPU, HOST], [&[Try, Take], &[Take]]);
    contend(2, [HOST, GPU, GPU], [&[Take], &[Try], &[Take]]);
}

#[test]
fn an_unchanged_release_carries_the_last_release_on() {
    contend(2, [GPU; 3], [&[Take], &[ReleaseUnchanged], &[Take]]);
    contend(2, [HOST, GPU], [&[Take, ReleaseUnchanged], &[ReleaseUnchanged, Take]]);
}
