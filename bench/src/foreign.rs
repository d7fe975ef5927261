//! Foreign kernels: the workloads of small commands.

use crate::{Bench, timed};
use anyhow::{Result, ensure};
use crosslane::device::Kind;
use crosslane::foreign::{Foreign, Language, Source, Writes};

const OPENCL: &str = "kernel void increment(global uint *x) { ++*x; }";
const CUDA: &str = "__global__ void increment(unsigned *x) { ++*x; }";

/// In nanoseconds for each of `commands` launches, with a wait for each or only for the last.
pub(crate) fn increments(bench: &Bench, commands: u32, waits: bool) -> Result<f64> {
    let source = match bench.device.info().kind {
        Kind::Cuda => Source::new(Language::CudaCpp, CUDA),
        _ => Source::new(Language::OpenClC, OPENCL),
    };
    // SAFETY: that is its parameter, and it gets one thread and one element.
    let increment: Foreign<(Writes<u32>,)> = unsafe { bench.device.foreign(source, "increment") }?;
    let queue = bench.device.queue()?;
    let total = bench.median(|| {
        let mut counter = queue.zeroed(1)?;
        queue.wait()?;
        let time = timed(|| {
            for _ in 0..commands {
                let event =
                    queue.launch(increment.call((&mut counter,)).grid([1; 3], [1; 3], 0))?;
                if waits {
                    event.wait()?;
                }
            }
            queue.wait()
        })?;
        ensure!(queue.download(&counter)? == [commands]);
        Ok(time)
    })?;
    Ok(total / f64::from(commands))
}
