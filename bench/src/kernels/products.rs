//! Matrix products and attention, on matrix tiles.

use super::{Noise, check, time};
use crate::Bench;
use anyhow::Result;
use core::f32::consts::LOG2_E;
use crosslane::matrix::{Accumulator, Column, Pipeline, Tile, Tiles};
use crosslane::{bf16, math, prelude::*};

const LEFT: Noise = Noise::new(11, -1.0, 1.0);
const RIGHT: Noise = Noise::new(12, -1.0, 1.0);
const VALUES: Noise = Noise::new(13, -1.0, 1.0);

#[kernel]
fn narrow(x: &f32, out: &mut bf16) {
    *out = bf16::from_f32(*x);
}

#[kernel]
fn widen(x: &bf16, out: &mut f32) {
    *out = x.to_f32();
}

fn narrow_buffer(noise: Noise, queue: &Queue, len: usize) -> Result<Buffer<bf16>> {
    let mut out = queue.zeroed(len)?;
    queue.launch(narrow(&noise.buffer(queue, len)?, &mut out))?;
    Ok(out)
}

fn narrow_at(noise: Noise, index: usize) -> f64 {
    bf16::from_f32(noise.at(index) as f32).into()
}

#[kernel(group_memory = 90_000)]
fn product_f32(
    group: &mut Group<128>,
    a: View<f32, 2>,
    b: View<f32, 2>,
    mut c: PerTile<f32, 64, 256>,
) {
    let ([left, top], steps) = (c.origin(), a.extent()[0].div_ceil(32));
    let tiles = (Tiles::<_, 32, 256>::across(a, [0, top]), Tiles::down(b, [left, 0]));
    let mut sum = Accumulator::zero(group);
    Pipeline::<2>::run(group, steps, tiles, |group, _, a, b| sum.add_product(group, a, b));
    sum.store(group, &mut c, |_, sum, c| *c = sum);
}

pub(crate) fn gemm_f32(bench: &Bench) -> Result<f64> {
    let (queue, n) = (bench.device.queue()?, bench.pick(2048, 4096));
    let (a, b) = (LEFT.buffer(&queue, n * n)?, RIGHT.buffer(&queue, n * n)?);
    let mut c = queue.zeroed(n * n)?;
    let time = time(bench, &queue, 3, || {
        queue.launch(product_f32(a.shaped([n, n])?, b.shaped([n, n])?, c.shaped_mut([n, n])?))
    })?;
    let expected =
        |i: usize| (0..n).map(|k| LEFT.at(i / n * n + k) * RIGHT.at(k * n + i % n)).sum();
    check(&queue, (&c, 500), [1e-3, 1e-4], expected).map(|()| time)
}

#[kernel(group_memory = 200_000)]
fn product_bf16(
    group: &mut Group<256>,
    a: View<bf16, 2>,
    b: View<bf16, 2>,
    mut c: PerTile<f32, 256, 128>,
) {
    let ([left, top], steps) = (c.origin(), a.extent()[0].div_ceil(64));
    let tiles = (Tiles::<_, 64, 128>::across(a, [0, top]), Tiles::down(b, [left, 0]));
    let mut sum = Accumulator::zero(group);
    Pipeline::<4>::run(group, steps, tiles, |group, _, a, b| sum.add_product(group, a, b));
    sum.store(group, &mut c, |_, sum, c| *c = sum);
}

pub(crate) fn gemm_bf16(bench: &Bench, n: usize) -> Result<f64> {
    let queue = bench.device.queue()?;
    let (a, b) = (narrow_buffer(LEFT, &queue, n * n)?, narrow_buffer(RIGHT, &queue, n * n)?);
    let mut c = queue.zeroed(n * n)?;
    let time = time(bench, &queue, 10, || {
        queue.launch(product_bf16(a.shaped([n, n])?, b.shaped([n, n])?, c.shaped_mut([n, n])?))
    })?;
    let term =
        |i: usize, k: usize| narrow_at(LEFT, i / n * n + k) * narrow_at(RIGHT, k * n + i % n);
    check(&queue, (&c, 500), [1e-2, 1e-3], |i| (0..n).map(|k| term(i, k)).sum()).map(|()| time)
}

/// The length of a sequence, and the width of a head.
const TOKENS: usize = 4096;
const WIDTH: usize = 128;

/// Each input has the rows of one head after another. A group has 128 queries, and keeps a running
/// softmax over the keys up to its own.
#[kernel(fast_math, group_memory = 200_000)]
fn attend(
    group: &mut Group<256>,
    q: View<bf16, 2>,
    k: View<bf16, 2>,
    v: View<bf16, 2>,
    mut out: PerTile<bf16, WIDTH, 128>,
) {
    let (top, scale) = (out.origin()[1], LOG2_E / (WIDTH as f32).sqrt());
    let (head, last) = ([0, top - top % TOKENS], top % TOKENS / 128);
    let tiles = (Tiles::<_, WIDTH, 128>::down(k, head), Tiles::down(v, head));
    let (q, mut sum) = (Tile::load(group, q, [0, top]), Accumulator::zero(group));
    let (mut max, mut total) = (Column::splat(group, f32::MIN), Column::splat(group, 0.0));
    Pipeline::<2>::run(group, last + 1, tiles, |group, step, k, v| {
        let mut scores = Accumulator::zero(group);
        scores.add_product_transposed(group, &q, k);
        if step == last {
            scores.map(group, |[key, query], score| if key > query { f32::MIN } else { score });
        }
        let new_max =
            scores.reduce_rows(group, f32::max).zip(group, &max, |new, old| old.max(new * scale));
        let decay = max.zip(group, &new_max, |old, new| math::exp2(old - new));
        scores.map_rows(group, &new_max, |score, max| math::exp2(score * scale - max));
        let kept = total.zip(group, &decay, |total, decay| total * decay);
        (max, total) =
            (new_max, scores.reduce_rows(group, |a, b| a + b).zip(group, &kept, |a, b| a + b));
        sum.map_rows(group, &decay, |sum, decay| sum * decay);
        let weights = Tile::round(group, &scores);
        sum.add_product(group, &weights, v);
    });
    sum.map_rows(group, &total, |sum, total| sum / total);
    sum.store(group, &mut out, |_, sum, out| *out = bf16::from_f32(sum));
}

pub(crate) fn attention(bench: &Bench) -> Result<f64> {
    let (queue, extent) = (bench.device.queue()?, [WIDTH, bench.pick(2, 32) * TOKENS]);
    let (len, queries) = (extent[0] * extent[1], Noise { low: -8.0, high: 8.0, ..LEFT });
    let [q, k, v] = [queries, RIGHT, VALUES].map(|it| narrow_buffer(it, &queue, len));
    let (q, k, v, mut out, mut found) = (q?, k?, v?, queue.zeroed(len)?, queue.zeroed(len)?);
    let time = time(bench, &queue, 10, || {
        let (q, k, v) = (q.shaped(extent)?, k.shaped(extent)?, v.shaped(extent)?);
        queue.launch(attend(q, k, v, out.shaped_mut(extent)?))
    })?;
    queue.launch(widen(&out, &mut found))?;
    let expected = |i: usize| {
        let (query, mut sums) = (i / WIDTH, [0.0; 2]);
        for key in query - query % TOKENS..=query {
            let term =
                |x| narrow_at(queries, query * WIDTH + x) * narrow_at(RIGHT, key * WIDTH + x);
            let weight = ((0..WIDTH).map(term).sum::<f64>() / (WIDTH as f64).sqrt()).exp();
            sums =
                [sums[0] + weight * narrow_at(VALUES, key * WIDTH + i % WIDTH), sums[1] + weight];
        }
        sums[0] / sums[1]
    };
    check(&queue, (&found, 64), [2e-3, 1e-2], expected).map(|()| time)
}
