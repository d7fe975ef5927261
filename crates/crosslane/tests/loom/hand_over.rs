//! Whichever threads run a lane, each command starts once and in order, and none is left behind.

use crate::hal::Mode;
use crate::rig::{self, Rig};
use crate::timeline::Producer;

fn runs_as<const N: usize>(orders: &'static [&str], threads: [fn(&Rig); N]) {
    for mode in [Mode::Pooled, Mode::Inline, Mode::Queued] {
        rig::runs_as(mode, orders, threads, |_| {});
    }
}

#[test]
fn submitters_meet_the_thread_that_has_the_runner() {
    let twice = |it: &Rig| "ab".chars().for_each(|name| _ = it.submit(name, &[]));
    runs_as(&["abc", "acb", "cab"], [twice, |it| _ = it.submit('c', &[])]);
}

#[test]
fn a_held_command_runs_when_its_gate_opens() {
    let submit = |it: &Rig| {
        it.submit('a', &[it.gate]);
        it.submit('b', &[]);
    };
    runs_as(&["|ab"], [submit, Rig::open_gate]);
}

#[test]
fn a_waiter_leaves_a_host_task_to_a_worker() {
    let wait = |it: &Rig| {
        let event = it.submit('a', &[]);
        it.submit('b', &[]);
        it.submit('C', &[]);
        it.lanes[0].help(event.value);
        it.lanes[0].help(event.value + 2);
    };
    runs_as(&["abC"], [wait]);
}

#[test]
fn a_waiter_parks_the_lane_like_a_worker() {
    let wait = |it: &Rig| it.lanes[0].help(it.submit('a', &[it.gate]).value);
    runs_as(&["|a"], [wait, Rig::open_gate]);
}

#[test]
fn one_lane_wakes_another() {
    let submit = |it: &Rig| {
        let first = it.submit('a', &[it.gate]);
        it.submit_to(1, 'b', &[first]);
    };
    runs_as(&["|ab"], [submit, Rig::open_gate]);
}
