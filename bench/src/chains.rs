//! Plain loops of small kernels, in ns for each kernel. `peers/chains.cu` defines the workloads.

#![forbid(unsafe_code)]

use crate::{Bench, timed};
use anyhow::{Result, ensure};
use crosslane::prelude::*;
use std::time::{Duration, Instant};

const KERNELS: usize = 4000;
const DT: f32 = 0.01;
const WARM_UP: Duration = Duration::from_secs(1);

#[kernel]
fn accelerate(x: &f32, v: &f32, a: &mut f32) {
    *a = -x - 0.1 * v;
}

#[kernel]
fn advance(rate: &f32, value: &mut f32) {
    *value += DT * rate;
}

#[kernel]
fn tally(x: &f32, v: &f32, e: &mut f32) {
    *e += x * v;
}

#[inline(always)]
fn smoothed(from: &[f32], i: usize) -> f32 {
    let at = |i: usize| from.get(i.min(from.len().wrapping_sub(1))).copied().unwrap_or(0.0);
    (at(i.saturating_sub(1)) + 2.0 * at(i) + at(i + 1)) * 0.25
}

#[kernel]
fn smooth(item: Item, from: &[f32], to: &mut f32) {
    *to = smoothed(from, item.index());
}

fn submit(
    queue: &Queue,
    is_stencil: bool,
    [x, v, a, e]: &mut [Buffer<f32>; 4],
) -> crosslane::Result<()> {
    for kernel in 0..KERNELS {
        match (is_stencil, kernel % 4) {
            (true, 0 | 2) => queue.launch(smooth(&*x, &mut *v)),
            (true, _) => queue.launch(smooth(&*v, &mut *x)),
            (_, 0) => queue.launch(accelerate(&*x, &*v, &mut *a)),
            (_, 1) => queue.launch(advance(&*a, &mut *v)),
            (_, 2) => queue.launch(advance(&*v, &mut *x)),
            (_, _) => queue.launch(tally(&*x, &*v, &mut *e)),
        }?;
    }
    Ok(())
}

/// `x` at the end, for the first elements. A stencil's reach one further with each kernel.
fn expected(start: &[f32], is_stencil: bool) -> Vec<f32> {
    let mut x = start[..start.len().min(if is_stencil { 2 * KERNELS } else { 256 })].to_vec();
    if is_stencil {
        (0..KERNELS).for_each(|_| x = (0..x.len()).map(|i| smoothed(&x, i)).collect());
    } else {
        let step =
            |(x, v): (f32, f32), _| (x + DT * (v + DT * (-x - 0.1 * v)), v + DT * (-x - 0.1 * v));
        x.iter_mut().for_each(|x| *x = (0..KERNELS / 4).fold((*x, 0.0), step).0);
    }
    x[..256].into()
}

pub(crate) fn chain(bench: &Bench, len: usize, is_stencil: bool, is_recorded: bool) -> Result<f64> {
    let (queue, start) = (
        bench.device.queue()?,
        Vec::from_iter((0..len).map(|i| (i * 7919 % 1000) as f32 / 1000.0)),
    );
    let (mut arrays, expected) = (
        [queue.zeroed(len)?, queue.zeroed(len)?, queue.zeroed(len)?, queue.zeroed(len)?],
        expected(&start, is_stencil),
    );
    let graph = is_recorded
        .then(|| queue.record(|| submit(&queue, is_stencil, &mut arrays)))
        .transpose()?;
    let mut run = || {
        arrays.iter_mut().try_for_each(|it| queue.fill(0.0, it).map(drop))?;
        queue.write(&start, &mut arrays[0])?.wait()?;
        let time = timed(|| match &graph {
            Some(graph) => queue.replay(graph)?.wait(),
            None => submit(&queue, is_stencil, &mut arrays).and_then(|()| queue.wait()),
        })?;
        ensure!(
            queue.download(arrays[0].slice(..expected.len())?)? == expected,
            "the result is wrong"
        );
        Ok(time)
    };
    let begin = Instant::now();
    while begin.elapsed() < WARM_UP {
        run()?;
    }
    Ok(bench.median(run)? / KERNELS as f64)
}
