//! Graphs and chains of tasks, in nanoseconds for each command.

use crate::latency::increment;
use crate::{Bench, timed};
use anyhow::{Result, ensure};
use crosslane::prelude::*;

/// Taskflow waits for each replay of the chain, and CUDA for the last.
pub(crate) fn graph_replay(bench: &Bench) -> Result<f64> {
    const NODES: u32 = 100;
    let (queue, replays) = (bench.device.queue()?, bench.pick(1000, 200));
    let mut counter = queue.zeroed(1)?;
    let graph = queue
        .record(|| (0..NODES).try_for_each(|_| queue.launch(increment(&mut counter)).map(drop)))?;
    let total = bench.median(|| {
        queue.fill(0, &mut counter)?.wait()?;
        let time = timed(|| {
            for _ in 0..replays {
                let replay = queue.replay(&graph)?;
                if bench.is_cpu() {
                    replay.wait()?;
                }
            }
            queue.wait()
        })?;
        ensure!(queue.download(&counter)? == [replays * NODES]);
        Ok(time)
    })?;
    Ok(total / f64::from(replays * NODES))
}

#[kernel(task, instances(<1>, <2>, <3>, <4>, <5>, <6>, <7>, <8>))]
fn add<const N: u32>(counter: &mut u32) {
    *counter = counter.wrapping_add(N);
}

pub(crate) fn eight_kernels(bench: &Bench) -> Result<f64> {
    let (queue, rounds) = (bench.device.queue()?, 2500);
    let total = bench.warm_median(|| {
        let x = &mut queue.zeroed(1)?;
        queue.wait()?;
        let time = timed(|| {
            for _ in 0..rounds {
                queue.launch(add::<1>(&mut *x))?;
                queue.launch(add::<2>(&mut *x))?;
                queue.launch(add::<3>(&mut *x))?;
                queue.launch(add::<4>(&mut *x))?;
                queue.launch(add::<5>(&mut *x))?;
                queue.launch(add::<6>(&mut *x))?;
                queue.launch(add::<7>(&mut *x))?;
                queue.launch(add::<8>(&mut *x))?;
            }
            queue.wait()
        })?;
        ensure!(queue.download(&*x)? == [36 * rounds]);
        Ok(time)
    })?;
    Ok(total / f64::from(8 * rounds))
}

#[kernel]
fn scale_and_shift(scale: f32, from: &f32, to: &mut f32) {
    *to = scale * from + 1.0;
}

/// Eight kernels, back and forth between two buffers of 256 MB. In nanoseconds for 1000 elements. `fuses`
/// is the graph's option, and `None` stands for plain launches.
pub(crate) fn chain(bench: &Bench, fuses: Option<bool>) -> Result<f64> {
    const LEN: usize = 64 << 20;
    let (queue, mut expected) = (bench.device.queue()?, 0.0);
    let (mut x, mut y) = (queue.zeroed(LEN)?, queue.zeroed(LEN)?);
    let mut submit = || {
        (0..4).try_for_each(|_| {
            queue.launch(scale_and_shift(2.0, &x, &mut y))?;
            queue.launch(scale_and_shift(0.5, &y, &mut x)).map(drop)
        })
    };
    let record = |fuses| {
        let mut builder = Graph::builder();
        builder.fusion(fuses);
        builder.record(&queue)?;
        submit().and_then(|()| builder.build())
    };
    let graph = fuses.map(record).transpose()?;
    let total = bench.median(|| {
        expected += 6.0;
        timed(|| {
            graph
                .as_ref()
                .map_or_else(&mut submit, |it| queue.replay(it).map(drop))
                .and_then(|()| queue.wait())
        })
    })?;
    ensure!(queue.download(&x)?.iter().all(|x| *x == expected));
    Ok(total / LEN as f64 * 1000.0)
}
