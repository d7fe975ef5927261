//! Kernels that only move or count data.

use super::{Noise, check, hash, time};
use crate::Bench;
use anyhow::{Result, ensure};
use crosslane::atomic::Ordering::Relaxed;
use crosslane::prelude::*;

#[kernel]
fn transpose_tiles(group: &mut Group<256>, from: View<f32, 2>, mut to: PerTile<f32, 64, 64>) {
    let [left, top] = to.origin();
    let tile = group.load::<_, 64, 64>(from, [top, left]);
    group.store(&mut to, |item, [x, y], to| *to = tile.view(item)[x][y]);
}

pub(crate) fn transpose(bench: &Bench) -> Result<f64> {
    let (queue, n, noise) = (bench.device.queue()?, 8192, Noise::new(9, -1.0, 1.0));
    let (from, mut to) = (noise.buffer(&queue, n * n)?, queue.zeroed(n * n)?);
    let work = || queue.launch(transpose_tiles(from.shaped([n, n])?, to.shaped_mut([n, n])?));
    let time = time(bench, &queue, 10, work)?;
    check(&queue, (&to, 1 << 16), [0.0; 2], |i| noise.at(i % n * n + i / n)).map(|()| time)
}

#[kernel]
fn count_bytes(group: &mut Group<256>, x: &[Vector<u8>], bins: Atomics<u32>) {
    let (counts, stride) = (group.atomics::<u32, 256>(), 256 * group.count());
    group.phase((), |item, ()| {
        let mut index = item.global();
        while let Some(&bytes) = x.get(index) {
            bytes
                .iter()
                .for_each(|byte| _ = counts.view(item)[usize::from(*byte)].fetch_add(1, Relaxed));
            index += stride;
        }
    });
    group.phase((), |item, ()| {
        _ = bins.view(item)[item.local()].fetch_add(counts[item].load(Relaxed), Relaxed)
    });
}

pub(crate) fn histogram(bench: &Bench) -> Result<f64> {
    let (queue, words): (_, Vec<_>) =
        (bench.device.queue()?, (0..1 << 24).map(|i| hash(10, i)).collect());
    // A CPU runs a group's items one after another, so short strides suit its cache.
    let groups = bench.pick(4096, 8 * bench.device.info().units);
    let (x, mut bins) = (queue.upload(&words)?, queue.zeroed(256)?);
    let time = time(bench, &queue, 10, || {
        queue.fill(0, &mut bins)?;
        queue.launch(count_bytes(x.cast()?, &mut bins).groups(groups))
    })?;
    let mut expected = [0; 256];
    words.iter().flat_map(|it| it.to_le_bytes()).for_each(|byte| expected[usize::from(byte)] += 1);
    ensure!(queue.download(&bins)? == expected, "the histogram is wrong");
    Ok(time)
}
