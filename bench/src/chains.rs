//! Plain loops of small kernels, in ns for each kernel. `peers/chains.cu` defines the workloads.

#![forbid(unsafe_code)]

use crate::{Bench, timed};
use anyhow::{Result, ensure};
use crosslane::prelude::*;

const KERNELS: usize = 4000;
const DT: f32 = 0.01;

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
fn smoothed(from: &[f32], i: usize, weight: f32) -> f32 {
    let at = |i: usize| from.get(i.min(from.len().wrapping_sub(1))).copied().unwrap_or(0.0);
    (at(i.saturating_sub(1)) + 2.0 * at(i) + at(i + 1)) * weight
}

#[kernel]
fn smooth(item: Item, from: &[f32], to: &mut f32) {
    *to = smoothed(from, item.index(), 0.25);
}

#[kernel]
fn smooth_by(item: Item, weight: f32, from: &[f32], to: &mut f32) {
    *to = smoothed(from, item.index(), weight);
}

/// The kernels of a loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Chain {
    Elements,
    Stencil,
    /// A stencil with a scalar that is new at each launch, in every run.
    Changing,
}

/// The weight of a stencil's kernel, counted over all runs.
fn weight(chain: Chain, kernel: usize) -> f32 {
    if chain == Chain::Changing { 0.25 + (kernel % 1009) as f32 * 1e-7 - 5e-5 } else { 0.25 }
}

fn submit(
    queue: &Queue,
    (chain, first): (Chain, usize),
    [x, v, a, e]: &mut [Buffer<f32>; 4],
) -> crosslane::Result<()> {
    for kernel in 0..KERNELS {
        let weight = || weight(chain, first + kernel);
        match (chain, kernel % 4) {
            (Chain::Stencil, 0 | 2) => queue.launch(smooth(&*x, &mut *v)),
            (Chain::Stencil, _) => queue.launch(smooth(&*v, &mut *x)),
            (Chain::Changing, 0 | 2) => queue.launch(smooth_by(weight(), &*x, &mut *v)),
            (Chain::Changing, _) => queue.launch(smooth_by(weight(), &*v, &mut *x)),
            (_, 0) => queue.launch(accelerate(&*x, &*v, &mut *a)),
            (_, 1) => queue.launch(advance(&*a, &mut *v)),
            (_, 2) => queue.launch(advance(&*v, &mut *x)),
            (_, _) => queue.launch(tally(&*x, &*v, &mut *e)),
        }?;
    }
    Ok(())
}

/// `x` at the end, for the first elements. A stencil's reach one further with each kernel.
fn expected(start: &[f32], (chain, first): (Chain, usize)) -> Vec<f32> {
    let is_stencil = chain != Chain::Elements;
    let mut x = start[..start.len().min(if is_stencil { 2 * KERNELS } else { 256 })].to_vec();
    if is_stencil {
        for weight in (first..first + KERNELS).map(|it| weight(chain, it)) {
            x = (0..x.len()).map(|i| smoothed(&x, i, weight)).collect();
        }
    } else {
        let step =
            |(x, v): (f32, f32), _| (x + DT * (v + DT * (-x - 0.1 * v)), v + DT * (-x - 0.1 * v));
        x.iter_mut().for_each(|x| *x = (0..KERNELS / 4).fold((*x, 0.0), step).0);
    }
    x[..256].into()
}

fn arrays(queue: &Queue, len: usize) -> crosslane::Result<[Buffer<f32>; 4]> {
    Ok([queue.zeroed(len)?, queue.zeroed(len)?, queue.zeroed(len)?, queue.zeroed(len)?])
}

pub(crate) fn chain(bench: &Bench, len: usize, chain: Chain, is_recorded: bool) -> Result<f64> {
    let (queue, start) = (
        bench.device.queue()?,
        Vec::from_iter((0..len).map(|i| (i * 7919 % 1000) as f32 / 1000.0)),
    );
    let (mut arrays, mut first) = (arrays(&queue, len)?, 0);
    let graph = is_recorded
        .then(|| queue.record(|| submit(&queue, (chain, 0), &mut arrays)))
        .transpose()?;
    let run = || {
        first += KERNELS;
        arrays.iter_mut().try_for_each(|it| queue.fill(0.0, it).map(drop))?;
        queue.write(&start, &mut arrays[0])?.wait()?;
        timed(|| match &graph {
            Some(graph) => queue.replay(graph)?.wait(),
            None => submit(&queue, (chain, first), &mut arrays).and_then(|()| queue.wait()),
        })
    };
    let (time, expected) = (bench.warm_median(run)?, expected(&start, (chain, first)));
    ensure!(queue.download(arrays[0].slice(..expected.len())?)? == expected, "the result is wrong");
    Ok(time / KERNELS as f64)
}

/// Launches `count` of the element kernels on a new queue, in an order that never repeats or in a loop.
pub(crate) fn without_warm_up(bench: &Bench, count: usize, is_random: bool) -> Result<f64> {
    let (random, mut drawn) = (crosslane_algorithms::Random::new(1), 0);
    let run = || {
        let queue = bench.device.queue()?;
        let [mut x, mut v, mut a, mut e] = arrays(&queue, 4096)?;
        let order = (drawn..drawn + count)
            .map(|it| if is_random { random.words(it)[0] as usize } else { it });
        let order = Vec::from_iter(order);
        drawn += count;
        queue.wait()?;
        let launch = |kernel: &usize| match kernel % 4 {
            0 => queue.launch(accelerate(&x, &v, &mut a)).map(drop),
            1 => queue.launch(advance(&a, &mut v)).map(drop),
            2 => queue.launch(advance(&v, &mut x)).map(drop),
            _ => queue.launch(tally(&x, &v, &mut e)).map(drop),
        };
        timed(|| order.iter().try_for_each(launch).and_then(|()| queue.wait()))
    };
    Ok(bench.median(run)? / count as f64)
}
