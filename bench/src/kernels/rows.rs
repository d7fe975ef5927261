//! Kernels with a group for each row of a matrix, whose width is known only at run time.

use super::{Noise, check, time};
use crate::Bench;
use anyhow::Result;
use crosslane::{bf16, math, prelude::*};

const ROWS: usize = 8192;
const VALUES: Noise = Noise::new(6, -4.0, 4.0);
const WEIGHTS: Noise = Noise::new(7, 0.5, 1.5);

#[kernel]
fn softmax_rows(group: &mut Group<256>, x: View<f32, 2>, mut out: PerRow<f32>) {
    let x = x.row(group.index());
    let max = group.map_reduce([x], f32::NEG_INFINITY, |[x]| x, f32::max);
    let scale = 1.0 / group.map_reduce([x], 0.0, |[x]| math::exp(x - max), |a, b| a + b);
    group.map([x], &mut out, |[x]| math::exp(x - max) * scale);
}

pub(crate) fn softmax(bench: &Bench, width: usize) -> Result<f64> {
    let (queue, extent) = (bench.device.queue()?, [width, ROWS]);
    let (x, mut out) = (VALUES.buffer(&queue, width * ROWS)?, queue.zeroed(width * ROWS)?);
    let time = time(bench, &queue, 10, || {
        queue.launch(softmax_rows(x.shaped(extent)?, out.shaped_mut(extent)?))
    })?;
    let expected = |i| VALUES.at(i).exp() / row_of(i, width).map(f64::exp).sum::<f64>();
    check(&queue, (&out, 500), [1e-12, 1e-4], expected).map(|()| time)
}

/// The row that has the element `index`.
fn row_of(index: usize, width: usize) -> impl Iterator<Item = f64> {
    (0..width).map(move |x| VALUES.at(index / width * width + x))
}

#[kernel]
fn rmsnorm_rows(group: &mut Group<256>, x: View<f32, 2>, weights: &[f32], mut out: PerRow<f32>) {
    let x = x.row(group.index());
    let squares = group.map_reduce([x], 0.0, |[x]| x * x, |a, b| a + b);
    let scale = math::rsqrt(squares / x.len() as f32 + 1e-6);
    group.map([x, weights], &mut out, |[x, weight]| x * scale * weight);
}

pub(crate) fn rmsnorm(bench: &Bench, width: usize) -> Result<f64> {
    let (queue, extent) = (bench.device.queue()?, [width, ROWS]);
    let (x, mut out) = (VALUES.buffer(&queue, width * ROWS)?, queue.zeroed(width * ROWS)?);
    let weights = WEIGHTS.buffer(&queue, width)?;
    let work = || queue.launch(rmsnorm_rows(x.shaped(extent)?, &weights, out.shaped_mut(extent)?));
    let time = time(bench, &queue, 10, work)?;
    let mean_square = |i| row_of(i, width).map(|it| it * it).sum::<f64>() / width as f64;
    let expected = |i| VALUES.at(i) * WEIGHTS.at(i % width) / (mean_square(i) + 1e-6).sqrt();
    check(&queue, (&out, 500), [1e-12, 1e-4], expected).map(|()| time)
}

/// `bf16::to_f32` also tests for NaN, to make it quiet.
#[inline(always)]
fn widen(x: bf16) -> f32 {
    f32::from_bits(u32::from(x.to_bits()) << 16)
}

#[kernel]
fn dot_rows(group: &mut Group<64>, matrix: View<bf16, 2>, x: &[bf16], y: PerGroup<bf16>) {
    let row = matrix.row(group.index());
    let dot = group.map_reduce([row, x], 0.0, |[a, b]| widen(a) * widen(b), |a, b| a + b);
    group.once(y, |_, y| *y = bf16::from_f32(dot));
}

pub(crate) fn matvec(bench: &Bench) -> Result<f64> {
    let (queue, width, noise) = (bench.device.queue()?, 2048, Noise::new(8, -1.0, 1.0));
    let values: Vec<_> =
        (0..width * (ROWS + 1)).map(|i| bf16::from_f32(noise.at(i) as f32)).collect();
    let (vector, rows) = values.split_at(width);
    let (matrix, x, mut y) = (queue.upload(rows)?, queue.upload(vector)?, queue.zeroed(ROWS)?);
    let time = time(bench, &queue, 100, || {
        queue.launch(dot_rows(matrix.shaped([width, ROWS])?, &x, &mut y))
    })?;
    let found = queue.upload(&queue.download(&y)?.into_iter().map(widen).collect::<Vec<_>>())?;
    let expected = |row: usize| {
        rows[row * width..].iter().zip(vector).map(|(a, b)| a.to_f64() * b.to_f64()).sum()
    };
    check(&queue, (&found, 1000), [1e-3, 5e-3], expected).map(|()| time)
}
