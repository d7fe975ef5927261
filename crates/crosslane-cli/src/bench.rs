//! `crosslane bench`: a few seconds' look at a device. Every result is checked.

use crate::kernels::accumulate;
use anyhow::{Result, ensure};
use crosslane::{Buffer, Device, Queue};
use std::io::Write;
use std::time::Instant;

const RUNS: u32 = 5;

pub fn run(out: &mut dyn Write, names: Vec<String>) -> Result<()> {
    let names = if names.is_empty() { Device::names() } else { names };
    for device in names.iter().map(|name| Device::open(name)).collect::<Result<Vec<_>, _>>()? {
        writeln!(out, "{device}")?;
        let queue = device.queue()?;
        let mut show =
            |what: &str, value: f64, unit: &str| writeln!(out, "  {what:<32}{value:>10.1} {unit}");
        let chain = |queue: &Queue, waits: bool| {
            adding(queue, 1, 5000, |x, sum| {
                let launch = |_| {
                    queue
                        .launch(accumulate(&*x, &mut *sum))
                        .and_then(|it| if waits { it.wait() } else { Ok(()) })
                };
                (0..5000).try_for_each(launch)
            })
        };
        show("a launch in a chain", chain(&queue, false)?, "ns")?;
        show("a launch and a wait", chain(&queue, true)?, "ns")?;
        let mut graph = None;
        let replayed = adding(&queue, 1, 5000, |x, sum| {
            let record = || {
                queue.record(|| {
                    (0..100).try_for_each(|_| queue.launch(accumulate(&*x, &mut *sum)).map(drop))
                })
            };
            let recorded = graph.take().map_or_else(record, Ok)?;
            let graph = graph.insert(recorded);
            (0..50).try_for_each(|_| queue.replay(&*graph).map(drop))
        })?;
        show("a launch in a graph", replayed, "ns")?;

        let len = (device.info().memory / 64).min(1 << 25);
        let kernel = adding(&queue, len, 2, |x, sum| {
            (0..2).try_for_each(|_| queue.launch(accumulate(&*x, &mut *sum)).map(drop))
        })?;
        show("a streaming kernel", 12.0 * len as f64 / kernel, "GB/s")?;
        let (data, mut x, mut back) = (vec![7_u32; len], queue.zeroed(len)?, vec![0; len]);
        show(
            "an upload",
            4.0 * len as f64 / median(|| queue.write(&data, &mut x)?.wait())?,
            "GB/s",
        )?;
        show(
            "a download",
            4.0 * len as f64 / median(|| queue.read(&x, &mut back).map(drop))?,
            "GB/s",
        )?;
        ensure!(back == data, "a copy gave a wrong result");
    }
    Ok(())
}

/// The median time of `work` in nanoseconds, after one run to warm up.
fn median(mut work: impl FnMut() -> crosslane::Result<()>) -> Result<f64> {
    let mut run = |_| {
        let start = Instant::now();
        work().map(|()| start.elapsed())
    };
    let mut times = run(0).and_then(|_| (0..RUNS).map(run).collect::<Result<Vec<_>, _>>())?;
    times.sort();
    Ok(times[times.len() / 2].as_nanos() as f64)
}

/// The time of each of the `launches` by which `work` adds `len` ones to a sum.
fn adding(
    queue: &Queue,
    len: usize,
    launches: u32,
    mut work: impl FnMut(&Buffer<u32>, &mut Buffer<u32>) -> crosslane::Result<()>,
) -> Result<f64> {
    let (mut ones, mut sum) = (queue.zeroed(len)?, queue.zeroed(len)?);
    queue.fill(1, &mut ones)?;
    let time = median(|| work(&ones, &mut sum).and_then(|()| queue.wait()))?;
    ensure!(
        queue.download(&sum)?.iter().all(|it| *it == (RUNS + 1) * launches),
        "a kernel gave a wrong result"
    );
    Ok(time / f64::from(launches))
}
