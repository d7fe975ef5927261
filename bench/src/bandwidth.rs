//! Kernels and copies that are bound by memory, in GB/s.

use crate::{Bench, timed};
use anyhow::{Result, ensure};
use crosslane::memory::Memory;
use crosslane::prelude::*;

const COPY_BYTES: usize = 256 << 20;

/// Times `command`, which moves `bytes`. After each run `check` tests its output and spoils it.
fn rate<S>(
    bench: &Bench,
    (queue, state): (&Queue, &mut S),
    bytes: usize,
    command: impl Fn(&mut S) -> crosslane::Result<Event>,
    check: impl Fn(&mut S) -> Result<()>,
) -> Result<f64> {
    let repeats = bench.pick(1, 10);
    let time = bench.median(|| {
        queue.wait()?;
        let time = timed(|| {
            (0..repeats).try_for_each(|_| command(state).map(drop)).and_then(|()| queue.wait())
        })?;
        check(state).map(|()| time)
    })?;
    Ok((bytes * repeats) as f64 / time)
}

/// Small integers, so that results are exact.
#[kernel]
fn cycle(item: Item, period: usize, x: &mut f32) {
    *x = (item.index() % period) as f32;
}

fn cycled(queue: &Queue, len: usize, period: usize) -> Result<Buffer<f32>> {
    let mut x = queue.zeroed(len)?;
    queue.launch(cycle(period, &mut x))?;
    Ok(x)
}

/// Counts the elements that differ from the repeating `expected`, and spoils all.
#[kernel]
fn audit(item: Item, expected: &[f32], wrong: &Atomic<u32>, x: &mut f32) {
    if *x != expected[item.index() % expected.len()] {
        wrong.fetch_add(1, Ordering::Relaxed);
    }
    *x = -1.0;
}

fn check(
    queue: &Queue,
    x: &mut Buffer<f32>,
    period: usize,
    expected: impl Fn(usize) -> usize,
) -> Result<()> {
    let expected: Vec<_> = (0..period).map(|i| expected(i) as f32).collect();
    let mut wrong = queue.zeroed(1)?;
    queue.launch(audit(&queue.upload(&expected)?, &mut wrong, x))?;
    ensure!(queue.download(&wrong)? == [0]);
    Ok(())
}

#[kernel]
fn scale_and_add(s: f32, b: &f32, c: &f32, a: &mut f32) {
    *a = b + s * c;
}

pub(crate) fn triad(bench: &Bench) -> Result<f64> {
    let (queue, len) = (bench.device.queue()?, bench.pick(32 << 20, 1 << 28));
    let (mut a, b, c) = (queue.zeroed(len)?, cycled(&queue, len, 7)?, cycled(&queue, len, 5)?);
    let command = |a: &mut Buffer<f32>| queue.launch(scale_and_add(3.0, &b, &c, a));
    rate(bench, (&queue, &mut a), 12 * len, command, |a| {
        check(&queue, a, 35, |i| i % 7 + 3 * (i % 5))
    })
}

#[kernel]
fn tree_sums(group: &mut Group<256>, x: &[f32], sum: PerGroup<f32>) {
    let mut tile = group.local(|item| x.get(item.global()).copied().unwrap_or(0.0));
    let mut half = 128;
    while half > 0 {
        let (low, high) = tile.split_at(half);
        group.phase(low, |item, mine| *mine += high[item]);
        half /= 2;
    }
    group.once(sum, |item, sum| *sum = tile[item]);
}

pub(crate) fn group_reduce(bench: &Bench) -> Result<f64> {
    let (queue, len) = (bench.device.queue()?, bench.pick(16 << 20, 1 << 28));
    let (x, mut sums) = (cycled(&queue, len, 7)?, queue.zeroed(len / 256)?);
    let expected = |group: usize| (0..256).map(|i| (group * 256 + i) % 7).sum();
    let command = |sums: &mut Buffer<f32>| queue.launch(tree_sums(&x, sums));
    rate(bench, (&queue, &mut sums), 4 * len, command, |sums| check(&queue, sums, 7, expected))
}

const ROWS: usize = 32;
const TILE: usize = 256 * ROWS;

/// Each item adds up a column of its group's tile, and the group adds up the columns.
#[kernel]
fn tile_sums(group: &mut Group<256>, x: &[f32], sum: PerGroup<f32>) {
    let rest = x.get(group.index() * TILE..).unwrap_or_default();
    let column = |first: usize| match rest.first_chunk::<TILE>() {
        Some(tile) => (0..ROWS).map(|row| tile[row * 256 + first % 256]).sum(),
        None => rest.iter().skip(first).step_by(256).sum(),
    };
    let total = group.reduce(|item| column(item.local()), |a: f32, b| a + b);
    group.once(sum, |_, sum| *sum = total);
}

pub(crate) fn sum(bench: &Bench) -> Result<f64> {
    let (queue, len) = (bench.device.queue()?, bench.pick(16 << 20, 1 << 28));
    let mut levels = vec![cycled(&queue, len, 7)?];
    while let Some(len @ 2..) = levels.last().map(Buffer::len) {
        levels.push(queue.zeroed(len.div_ceil(TILE))?);
    }
    let command = |levels: &mut Vec<Buffer<f32>>| {
        let mut last = None;
        for level in 1..levels.len() {
            let (done, rest) = levels.split_at_mut(level);
            last = Some(queue.launch(tile_sums(&done[level - 1], &mut rest[0]))?);
        }
        last.map_or_else(|| queue.barrier(), Ok)
    };
    rate(bench, (&queue, &mut levels), 4 * len, command, |levels| {
        let total = levels.last_mut().expect("there is a first level");
        ensure!((f64::from(queue.download(&*total)?[0]) / (3.0 * len as f64) - 1.0).abs() < 1e-5);
        Ok(queue.fill(-1.0, total).map(drop)?)
    })
}

/// A copy to or from the device of `COPY_BYTES`, which are all 1 at the source.
struct Ends {
    queue: Queue,
    device: Buffer<u8>,
    pinned: Buffer<u8>,
    plain: Vec<u8>,
}

fn copy(
    bench: &Bench,
    is_upload: bool,
    memory: Memory,
    command: fn(&mut Ends) -> crosslane::Result<Event>,
) -> Result<f64> {
    let (queue, on_host) = (bench.device.queue()?, u8::from(is_upload));
    let pinned =
        queue.zeroed_in(Memory::Pinned, if memory == Memory::Pinned { COPY_BYTES } else { 0 })?;
    let plain = vec![1; COPY_BYTES - pinned.len()];
    let mut ends = Ends { queue: queue.clone(), device: queue.zeroed(COPY_BYTES)?, pinned, plain };
    let reset = |ends: &mut Ends| {
        queue.fill(1 - on_host, &mut ends.device)?;
        ends.pinned.on_host_mut()?.fill(on_host);
        ends.plain.fill(on_host);
        Ok(())
    };
    reset(&mut ends)?;
    rate(bench, (&queue, &mut ends), COPY_BYTES, command, |ends| {
        let is_ones = |bytes: &[u8]| bytes.iter().fold(true, |all, byte| all & (*byte == 1));
        ensure!(
            is_ones(&queue.download(&ends.device)?)
                && is_ones(&ends.pinned.on_host()?)
                && is_ones(&ends.plain)
        );
        reset(ends)
    })
}

pub(crate) fn upload_pageable(bench: &Bench) -> Result<f64> {
    copy(bench, true, Memory::Device, |ends| ends.queue.write(&ends.plain, &mut ends.device))
}

pub(crate) fn download_pageable(bench: &Bench) -> Result<f64> {
    copy(bench, false, Memory::Device, |ends| ends.queue.read(&ends.device, &mut ends.plain))
}

pub(crate) fn upload_pinned(bench: &Bench) -> Result<f64> {
    copy(bench, true, Memory::Pinned, |ends| ends.queue.copy(&ends.pinned, &mut ends.device))
}

pub(crate) fn download_pinned(bench: &Bench) -> Result<f64> {
    copy(bench, false, Memory::Pinned, |ends| ends.queue.copy(&ends.device, &mut ends.pinned))
}
