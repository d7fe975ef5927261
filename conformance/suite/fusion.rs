//! Fusion on plain queues, which may change nothing that a program can see.

use crate::harness::{child, run};
use crate::support::*;
use crosslane::__private::counts::FUSED_RUNS;
use crosslane::trace::{CommandRecord, Subscriber, subscribe};
use std::sync::{Arc, Mutex};
use std::time::Instant;

cases! {
    Threaded: a_loop_gives_the_same_bits, each_launch_fails_by_itself, neighbours_are_not_fused;
    Once: a_trace_shows_what_was_fused, the_variables_explain_and_switch_off;
    OpenCl: launches_that_run_singly_are_explained;
    Child: count_fused_runs, launch_singly;
}

const LEN: usize = 20_003;

#[kernel]
fn push(dt: f32, rate: &f32, value: &mut f32) {
    *value += dt * rate;
}

#[kernel]
fn check_and_mix(item: Item, bad: usize, from: &u32, to: &mut u32) {
    assert!(item.index() != bad, "item {bad} is bad");
    *to = mixed(*to, *from);
}

#[kernel]
fn shift(item: Item, from: &[u32], to: &mut u32) {
    *to = from.get(item.index() + 1).map_or(0, |it| it.wrapping_add(1));
}

/// Submits all of `work` before the queue starts any of it.
pub fn held<R>(queue: &Queue, work: impl FnOnce() -> crosslane::Result<R>) -> crosslane::Result<R> {
    let gate = UserEvent::new();
    queue.depend_on(gate.event());
    let result = queue.barrier().and_then(|_| work());
    gate.complete();
    result
}

/// A GPU fuses a pattern once a thread has compiled it, so the loop goes on until that has happened.
fn a_loop_gives_the_same_bits(device: &Device) -> Outcome {
    let (queue, mut x, mut v) =
        (device.queue()?, Vec::from_iter((0..LEN).map(|it| it as f32)), vec![0.5; LEN]);
    let (mut places, mut speeds) = (queue.upload(&[&[9.0], &x[..]].concat())?, queue.upload(&v)?);
    let (start, before, mut step) = (Instant::now(), FUSED_RUNS.get(), 0);
    loop {
        held(&queue, || {
            for _ in 0..21 {
                let dt = 0.01 * (step % 7) as f32;
                queue.launch(push(-dt, places.slice(1..)?, &mut speeds))?;
                queue.launch(push(dt, &speeds, places.slice_mut(1..)?))?;
                for (x, v) in x.iter_mut().zip(&mut v) {
                    *v += -dt * *x;
                    *x += dt * *v;
                }
                step += 1;
            }
            Ok(())
        })?;
        assert!(queue.download(places.slice(1..)?)? == x && queue.download(&speeds)? == v);
        if FUSED_RUNS.get() > before {
            return Ok(());
        }
        assert!(start.elapsed() < Duration::from_secs(100), "nothing was fused");
    }
}

fn each_launch_fails_by_itself(device: &Device) -> Outcome {
    let (_path, queue) = (Fused::on(device), device.queue_builder().on_error(drop).build()?);
    let [mut a, mut b, mut c, mut d] = [1, 2, 3, 4].map(|it| queue.upload(&vec![it; LEN]).unwrap());
    let events = held(&queue, || {
        Ok([
            queue.mix(5, &mut a)?,
            queue.launch(check_and_mix(LEN - 2, &a, &mut b))?,
            // Its own panic comes in an earlier tile, but without fusion it would never have run.
            queue.launch(check_and_mix(0, &b, &mut c))?,
            queue.launch(check_and_mix(LEN, &a, &mut d))?,
            queue.mix(6, &mut a)?,
        ])
    })?;
    events[4].wait().and(events[0].wait()).and(events[3].wait())?;
    for failed in [events[1].wait(), events[2].wait(), queue.download(&c).map(drop)] {
        let error = fails(failed, ErrorKind::Panic, &format!("item {} is bad", LEN - 2));
        assert_eq!(
            error.panic().map(|it| (it.kernel, it.item)),
            Some((Some("check_and_mix"), Some(LEN - 2)))
        );
    }
    assert!(
        queue.download(&a)? == [mixed(mixed(1, 5), 6); LEN]
            && queue.download(&d)? == [mixed(4, mixed(1, 5)); LEN]
    );
    Ok(())
}

fn neighbours_are_not_fused(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (mut x, mut y, before) =
        (queue.upload(&Vec::from_iter(0..LEN as u32))?, queue.zeroed(LEN)?, FUSED_RUNS.get());
    held(&queue, || {
        (0..20).try_for_each(|_| {
            queue.launch(shift(&x, &mut y)).and(queue.launch(shift(&y, &mut x))).map(drop)
        })
    })?;
    assert!(queue.download(x.slice(..LEN - 40)?)?.into_iter().eq(80..LEN as u32 + 40));
    assert_eq!(FUSED_RUNS.get(), before);
    Ok(())
}

fn three_fused_and_one_not(device: &Device) -> Outcome {
    let queue = device.queue()?;
    let (mut x, mut y) = (queue.zeroed(LEN)?, queue.zeroed(LEN)?);
    queue.wait()?;
    held(&queue, || {
        (0..3).try_for_each(|k| queue.mix(k, &mut x).map(drop)).and(queue.launch(shift(&x, &mut y)))
    })?;
    Ok(queue.wait()?)
}

fn a_trace_shows_what_was_fused() -> Outcome {
    struct Counts(Mutex<Vec<usize>>);

    impl Subscriber for Counts {
        fn command(&self, record: &CommandRecord<'_>) {
            self.0
                .lock()
                .unwrap()
                .extend(["mix", "shift"].contains(&record.name).then_some(record.fused));
        }
    }
    let counts = Arc::new(Counts(Mutex::default()));
    let _subscription = subscribe(counts.clone());
    three_fused_and_one_not(&Device::open("cpu")?)?;
    assert_eq!(*counts.0.lock().unwrap(), [3, 3, 3, 1]);
    Ok(())
}

fn count_fused_runs(device: &Device) -> Outcome {
    three_fused_and_one_not(device).map(|()| print!("{}", FUSED_RUNS.get()))
}

/// A lone launch, a run that comes once, and a launch on a profiled queue.
fn launch_singly(device: &Device) -> Outcome {
    let (queue, profiled) = (device.queue()?, device.queue_builder().profiling(true).build()?);
    let mut x = queue.zeroed(LEN)?;
    queue.mix(1, &mut x)?.wait()?;
    three_fused_and_one_not(device)?;
    Ok(profiled.mix(2, &mut x)?.wait()?)
}

fn launches_that_run_singly_are_explained(device: &Device) -> Outcome {
    let (_, err) = run(child("launch_singly", device.name()).env("CROSSLANE_EXPLAIN", "1"));
    for reason in ["before another launch could join", "no fused kernel ready", "has `profiling`"] {
        assert!(err.lines().any(|it| it.contains("kernel `mix`") && it.contains(reason)), "{err}");
    }
    let switched_off = [("CROSSLANE_EXPLAIN", "1"), ("CROSSLANE_OPTIMISER", "off")];
    let (_, err) = run(child("launch_singly", device.name()).envs(switched_off));
    assert!(!err.contains("was not fused"), "{err}");
    Ok(())
}

fn the_variables_explain_and_switch_off() -> Outcome {
    let (out, err) = run(child("count_fused_runs", "cpu").env("CROSSLANE_EXPLAIN", "1"));
    assert!(
        out == "1"
            && err.contains("kernel `shift`")
            && err.contains("other than element by element"),
        "{out} {err}"
    );
    assert_eq!(
        run(child("count_fused_runs", "cpu").env("CROSSLANE_OPTIMISER", "off")),
        ("0".into(), String::new())
    );
    Ok(())
}
