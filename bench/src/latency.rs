//! The cost of small commands, in nanoseconds each.

use crate::{Bench, timed};
use anyhow::{Result, ensure};
use crosslane::prelude::*;
use crosslane::queue::Order;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[kernel(task)]
pub(crate) fn increment(counter: &mut u32) {
    *counter = counter.wrapping_add(1);
}

fn chain(queue: &Queue, commands: u32) -> Result<std::time::Duration> {
    let mut counter = queue.zeroed(1)?;
    queue.wait()?;
    let time = timed(|| {
        (0..commands).try_for_each(|_| queue.launch(increment(&mut counter)).map(drop))?;
        queue.wait()
    })?;
    ensure!(queue.download(&counter)? == [commands]);
    Ok(time)
}

pub(crate) fn submit_chain(bench: &Bench, commands: u32) -> Result<f64> {
    let queue = bench.device.queue()?;
    Ok(bench.median(|| chain(&queue, commands))? / f64::from(commands))
}

/// One long chain, which also says how much the process grew.
pub(crate) fn ten_million(bench: &Bench) -> Result<f64> {
    let peak = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        status
            .lines()
            .find_map(|line| Some(line.strip_prefix("VmHWM:")?.trim().to_owned()))
            .unwrap_or_default()
    };
    let queue = bench.device.queue()?;
    chain(&queue, 100_000)?;
    let (before, time) = (peak(), chain(&queue, 10_000_000)?);
    eprintln!("peak memory: {before} after 10^5 commands, {} after 10^7 more", peak());
    Ok(time.as_nanos() as f64 / 1e7)
}

pub(crate) fn round_trip(bench: &Bench, wait: fn(Event) -> crosslane::Result<()>) -> Result<f64> {
    let queue = bench.device.queue()?;
    let trips = bench.pick(5000, 20_000);
    let total = bench.median(|| {
        let mut counter = queue.zeroed(1)?;
        queue.wait()?;
        let time =
            timed(|| (0..trips).try_for_each(|_| wait(queue.launch(increment(&mut counter))?)))?;
        ensure!(queue.download(&counter)? == [trips]);
        Ok(time)
    })?;
    Ok(total / f64::from(trips))
}

/// On a CPU the task triples the kernel's counter. On other devices it counts its calls, as CUDA's does.
pub(crate) fn host_task_chain(bench: &Bench, pairs: u32) -> Result<f64> {
    // Relaxed: the queue orders the tasks, and the wait orders the check.
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let queue = bench.device.queue()?;
    let (factor, calls) = if bench.is_cpu() { (3, 0) } else { (1, pairs) };
    let total = bench.median(|| {
        let mut counter = queue.zeroed(1)?;
        queue.wait()?;
        let time = timed(|| {
            for _ in 0..pairs {
                queue.launch(increment(&mut counter))?;
                match bench.is_cpu() {
                    true => queue.host_task(&mut counter, |x| x[0] = x[0].wrapping_mul(3))?,
                    false => {
                        queue.host_task((), |()| CALLS.store(CALLS.load(Relaxed) + 1, Relaxed))?
                    }
                };
            }
            queue.wait()
        })?;
        let expected = (0..pairs).fold(0_u32, |x, _| x.wrapping_add(1).wrapping_mul(factor));
        ensure!(queue.download(&counter)? == [expected] && CALLS.swap(0, Relaxed) == calls);
        Ok(time)
    })?;
    Ok(total / f64::from(pairs))
}

fn combined(left: u32, right: u32) -> u32 {
    left.wrapping_mul(2).wrapping_add(right).wrapping_add(1)
}

#[kernel(task)]
fn combine(left: &u32, right: &u32, out: &mut u32) {
    *out = combined(*left, *right);
}

/// Each cell is a buffer, so the dependencies are inferred.
pub(crate) fn fan_dag(bench: &Bench) -> Result<f64> {
    const WIDTH: usize = 8;
    const TASKS: usize = 4000;
    let inputs = |i: usize| (i - WIDTH, i - WIDTH - i % WIDTH + (i + 1) % WIDTH);
    let queue = bench.device.queue_builder().order(Order::OutOfOrder).build()?;
    let mut expected: Vec<u32> = (1..=WIDTH as u32).collect();
    for (left, right) in (WIDTH..WIDTH + TASKS).map(inputs) {
        expected.push(combined(expected[left], expected[right]));
    }
    let total = bench.median(|| {
        let start =
            (0..WIDTH + TASKS).map(|i| queue.upload(&[if i < WIDTH { expected[i] } else { 0 }]));
        let mut cells = start.collect::<Result<Vec<_>, _>>()?;
        queue.wait()?;
        let time = timed(|| {
            for i in WIDTH..WIDTH + TASKS {
                let ((left, right), (done, rest)) = (inputs(i), cells.split_at_mut(i));
                queue.launch(combine(&done[left], &done[right], &mut rest[0]))?;
            }
            queue.wait()
        })?;
        for (cell, expected) in cells.iter().zip(&expected) {
            ensure!(queue.download(cell)? == [*expected]);
        }
        Ok(time)
    })?;
    Ok(total / TASKS as f64)
}
