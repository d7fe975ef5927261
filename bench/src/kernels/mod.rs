//! Common kernels, written as the manual teaches, in ns for each call. Their twins are in
//! `peers/kernels.py` and `peers/sycl_kernels.cpp`.

#![forbid(unsafe_code)]

pub mod bytes;
pub mod physics;
pub mod products;
pub mod rows;

use crate::{Bench, timed};
use anyhow::{Result, ensure};
use crosslane::prelude::*;

/// The time for one call of `work`. CUDA's peers run `calls` of them before each wait, and the others one.
pub(crate) fn time<R>(
    bench: &Bench,
    queue: &Queue,
    calls: usize,
    work: impl FnMut() -> crosslane::Result<R>,
) -> Result<f64> {
    time_calls(bench, queue, bench.pick(1, calls), work)
}

/// The time for one call of `work`, with that many `calls` before each wait.
pub(crate) fn time_calls<R>(
    bench: &Bench,
    queue: &Queue,
    calls: usize,
    mut work: impl FnMut() -> crosslane::Result<R>,
) -> Result<f64> {
    let run = || {
        queue.wait()?;
        timed(|| (0..calls).try_for_each(|_| work().map(drop)).and_then(|()| queue.wait()))
    };
    Ok(bench.median(run)? / calls as f64)
}

fn hash(seed: u64, index: usize) -> u32 {
    let mix = |z: u64| (z ^ z >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (mix(mix((index as u64 + (seed << 40)).wrapping_mul(0x9e37_79b9_7f4a_7c15))) >> 32) as u32
}

/// Uniform random numbers, of which the host and a device can each compute any one.
#[derive(Clone, Copy)]
struct Noise {
    seed: u64,
    low: f32,
    high: f32,
}

#[kernel]
fn fill_with_noise(item: Item, noise: Noise, x: &mut f32) {
    *x = noise.at(item.index()) as f32;
}

impl Noise {
    const fn new(seed: u64, low: f32, high: f32) -> Self {
        Self { seed, low, high }
    }

    /// An `f32`, widened for the host's reference results.
    fn at(self, index: usize) -> f64 {
        (self.low + (self.high - self.low) * (hash(self.seed, index) >> 8) as f32 / 16_777_216.0)
            .into()
    }

    fn buffer(self, queue: &Queue, len: usize) -> Result<Buffer<f32>> {
        let mut x = queue.zeroed(len)?;
        queue.launch(fill_with_noise(self, &mut x))?;
        Ok(x)
    }
}

#[kernel]
fn pick(from: &[f32], index: &usize, to: &mut f32) {
    *to = from[*index];
}

/// Compares the ends of `found`, and `count` of its other elements, with their expected values.
fn check(
    queue: &Queue,
    (found, count): (&Buffer<f32>, usize),
    [absolute, relative]: [f64; 2],
    expected: impl Fn(usize) -> f64,
) -> Result<()> {
    let places: Vec<_> =
        (0..count).map(|i| hash(0, i) as usize % found.len()).chain([0, found.len() - 1]).collect();
    let mut sample = queue.zeroed(places.len())?;
    queue.launch(pick(found, &queue.upload(&places)?, &mut sample))?;
    for (place, found) in places.into_iter().zip(queue.download(&sample)?) {
        let expected = expected(place);
        let is_near = (f64::from(found) - expected).abs() <= absolute + relative * expected.abs();
        ensure!(is_near, "element {place} is {found}, not {expected}");
    }
    Ok(())
}
