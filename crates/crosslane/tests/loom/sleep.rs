//! No job is left in the pool while all its threads sleep.

use crate::base::{Job, Priority, Workers};
use crate::facade::{Mutex, MutexGuard};
use crate::threads::{Log, Sleepers, check, time_out};
use std::sync::Arc;

#[derive(Clone)]
struct State {
    workers: &'static Workers,
    ran: Log<char>,
    /// Whether a job has come to where two meet.
    meeting: Arc<(Mutex<bool>, Sleepers)>,
}

struct Task(State, char, fn(&State));

impl Job for Task {
    fn run(self: Arc<Self>) {
        let Self(state, name, work) = &*self;
        work(state);
        state.ran.push(*name);
    }
}

impl State {
    fn push(&self, name: char, work: fn(&Self)) {
        self.workers.push(Arc::new(Task(self.clone(), name, work)), Priority::Normal);
    }

    /// Returns when a second job has called it, or at the model's end.
    fn meet(&self) {
        let (has_come, sleepers) = &*self.meeting;
        let mut has_come = has_come.lock();
        if std::mem::replace(&mut *has_come, true) {
            sleepers.wake_one();
        } else {
            MutexGuard::unlocked(&mut has_come, || sleepers.sleep());
        }
    }
}

/// With that many seats, and idle threads that end, each of the named jobs runs once.
fn runs<const N: usize>(names: &'static str, [seats, ends]: [usize; 2], threads: [fn(&State); N]) {
    let new = move || {
        time_out(ends);
        State { workers: Workers::new(seats), ran: Log::default(), meeting: Arc::default() }
    };
    check(3, new, threads, move |it| {
        let mut ran = it.ran.entries();
        ran.sort_unstable();
        assert_eq!(String::from_iter(ran), names);
    });
}

fn push_three(state: &State) {
    "abc".chars().for_each(|name| state.push(name, |_| {}));
}

#[test]
fn a_push_meets_a_thread_on_its_way_to_sleep() {
    runs("abc", [1, 0], [push_three]);
    runs("ab", [2, 0], [|it| it.push('a', |_| {}), |it| it.push('b', |_| {})]);
}

#[test]
fn a_push_meets_a_thread_on_its_way_to_end() {
    runs("abc", [1, 1], [push_three]);
}

#[test]
fn every_seat_is_filled_while_jobs_wait() {
    runs("ab", [2, 0], [|it| "ab".chars().for_each(|name| it.push(name, State::meet))]);
}

#[test]
fn a_blocked_job_gives_up_its_seat() {
    let push = |it: &State| {
        "ab".chars().for_each(|name| it.push(name, |it| it.workers.blocking(|| it.meet())));
        it.push('c', |_| {});
    };
    runs("abc", [1, 0], [push]);
}
