//! Whichever threads poll a lane, each flight is retired once and in order, and none is forgotten.
//! The model stream itself checks the order and the depths.

use crate::backend::{EXCLUSIVE, REFUSED};
use crate::hal::Mode::Queued;
use crate::rig::{Rig, runs_as};
use crate::timeline::Producer;

fn submit_all(rig: &Rig, names: &str) {
    names.chars().for_each(|name| _ = rig.submit(name, &[]));
}

#[test]
fn a_new_flight_meets_the_monitor_leaving_its_lane() {
    runs_as(Queued, &["ab"], [|it| submit_all(it, "ab"), |it| _ = it.monitor()], |_| {});
}

#[test]
fn two_pollers_meet_a_submitter() {
    let submit = |it: &Rig| {
        submit_all(it, "ab");
        it.lanes[0].poll(2);
    };
    runs_as(Queued, &["ab"], [submit, |it| _ = it.lanes[0].poll(1)], |_| {});
}

#[test]
fn a_backlog_goes_in_batches_that_fit() {
    let submit = |it: &Rig| {
        it.submit('a', &[it.gate]);
        submit_all(it, "bcde");
        it.open_gate();
    };
    runs_as(Queued, &["|abcde"], [submit, |it| _ = it.lanes[0].poll(2)], |_| {});
}

#[test]
fn a_full_stream_is_offered_its_work_again() {
    let submit = |it: &Rig| submit_all(it, &format!("a{EXCLUSIVE}b"));
    runs_as(Queued, &["axb"], [submit, |it| _ = it.lanes[0].poll(1)], |_| {});
}

#[test]
fn what_needs_a_refused_command_never_reaches_the_driver() {
    let submit = |it: &Rig| {
        let refused = it.submit(REFUSED, &[it.gate]);
        it.submit('a', &[]);
        it.submit('b', &[refused]);
        it.open_gate();
    };
    runs_as(Queued, &["|a"], [submit, |it| _ = it.lanes[0].poll(1)], |it| {
        let failures = it.events.entries().into_iter().map(|it| it.outcome().is_err());
        assert_eq!(Vec::from_iter(failures), [true, false, true]);
    });
}
