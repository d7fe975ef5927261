//! A matrix product that is split along K, and still gives the same bits on every run.

mod kernel;

use anyhow::{Result, ensure};
use clap::Parser;
use clap::builder::RangedU64ValueParser;
use crosslane::Device;
use crosslane::sync::Turnstile;
use kernel::{Block, GROUP, Shape, multiply};
use std::io::Write;
use std::time::{Duration, Instant};

/// The most entries of A, and of B. The limits on the options keep C within it too.
const MAX_ENTRIES: usize = 1 << 28;

/// How many products the host spends on its check.
const CHECK_WORK: usize = 1 << 25;

/// Multiplies an M by K matrix of random f32 with a K by N one, in slices of K that add up in
/// turn. Checks that all runs give the same bits, and that those match a plain loop.
#[derive(Parser)]
#[command(name = "split_k")]
struct Options {
    /// auto, cpu, cuda:0, ...
    #[arg(long, default_value = "auto")]
    device: String,
    /// The rows of the product, at most 16384.
    #[arg(short, long, default_value_t = 512, value_parser = between(1, 1 << 14))]
    m: usize,
    /// The columns of the product, at most 16384.
    #[arg(short, long, default_value_t = 512, value_parser = between(1, 1 << 14))]
    n: usize,
    /// The length of each sum, at most 2^20. Neither factor may have more than 2^28 entries.
    #[arg(short, long, default_value_t = 8192, value_parser = between(1, 1 << 20))]
    k: usize,
    /// How many groups share each tile, at most 1024.
    #[arg(long, default_value_t = 8, value_parser = between(1, 1024))]
    slices: usize,
    /// How often to multiply, from 2 to 1000.
    #[arg(long, default_value_t = 5, value_parser = between(2, 1000))]
    runs: usize,
}

fn between(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    (least..=most).into()
}

fn main() -> std::process::ExitCode {
    crosslane_examples::finish(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    let Options { m, n, k, slices, runs, .. } = *options;
    for (name, rows, columns) in [("A", m, k), ("B", k, n)] {
        ensure!(
            rows * columns <= MAX_ENTRIES,
            "{name} would have {rows} by {columns} entries; the limit is {MAX_ENTRIES}"
        );
    }
    let (device, mut report) = (Device::open(&options.device)?, std::io::stdout());
    writeln!(report, "device: {device}\nproduct: {m} by {k} times {k} by {n}, in {slices} slices")?;

    let (shape, mut random) = (Shape { m, n, k, slices }, Random(1));
    let (a, b) = (random.matrix(m * k), random.matrix(k * n));
    let (c, time) = repeat(&device, shape, &a, &b, runs)?;
    writeln!(report, "identical runs: {runs}")?;

    let places = places_to_check(shape, &mut random);
    for &(row, column) in &places {
        let (found, expected) =
            (shape.entry(&c, row, column), reference(shape, &a, &b, row, column));
        ensure!(
            found == expected,
            "C[{row}][{column}] is {found}, but a plain loop gives {expected}"
        );
    }
    writeln!(report, "entries equal to the reference: {} of {}", places.len(), m * n)?;
    writeln!(report, "checksum: {:016x}", checksum(shape, &c))?;
    let (seconds, operations) = (time.as_secs_f64(), 2.0 * (m * n * k) as f64);
    writeln!(report, "best time: {:.3} ms", seconds * 1e3)?;
    Ok(writeln!(report, "GFLOP/s: {:.1}", operations / seconds / 1e9)?)
}

/// The product that every run gave, and the shortest time.
fn repeat(
    device: &Device,
    shape: Shape,
    a: &[f32],
    b: &[f32],
    runs: usize,
) -> Result<(Vec<Block>, Duration)> {
    let queue = device.queue()?;
    let (a, b) = (queue.upload(a)?, queue.upload(b)?);
    let mut c = Turnstile::new(queue.zeroed(shape.tiles() * GROUP)?, GROUP)?;
    let mut once = || -> Result<_> {
        // Otherwise a run that wrote nothing would pass for the one before.
        queue.fill(Block([[f32::NAN; 8]; 8]), &mut c)?;
        queue.wait()?;
        let start = Instant::now();
        queue
            .launch(multiply(&mut c, &a, &b, shape).groups(shape.tiles() * shape.slices))?
            .wait()?;
        let time = start.elapsed();
        Ok((queue.download(&c)?, time))
    };
    let (first, mut best) = once()?;
    for run in 2..=runs {
        let (again, time) = once()?;
        let bits = bytemuck::cast_slice::<Block, u32>;
        ensure!(bits(&again) == bits(&first), "run {run} gave other bits than the first");
        best = best.min(time);
    }
    Ok((first, best))
}

/// Every entry of a small product; the corners and a sample of a large one.
fn places_to_check(Shape { m, n, k, slices }: Shape, random: &mut Random) -> Vec<(usize, usize)> {
    let count = (CHECK_WORK / (k + slices)).min(1 << 20);
    if m * n <= count {
        return (0..m * n).map(|entry| (entry / n, entry % n)).collect();
    }
    let mut places = vec![(0, 0), (0, n - 1), (m - 1, 0), (m - 1, n - 1)];
    places.resize_with(count, || (random.next() as usize % m, random.next() as usize % n));
    places.sort_unstable();
    places.dedup();
    places
}

/// One entry of C, rounded at the same points as in the kernel. The check can therefore be exact, and
/// so detects slices that were added out of order.
fn reference(shape: Shape, a: &[f32], b: &[f32], row: usize, column: usize) -> f32 {
    let add = |sum, depth| f32::mul_add(a[row * shape.k + depth], b[depth * shape.n + column], sum);
    (0..shape.slices).map(|turn| shape.slice(turn).fold(0.0, add)).sum()
}

/// FNV-1a over the entries' bits, a word at a time, row by row.
fn checksum(shape: Shape, c: &[Block]) -> u64 {
    let places = (0..shape.m).flat_map(|row| (0..shape.n).map(move |column| (row, column)));
    places.fold(0xcbf2_9ce4_8422_2325, |hash, (row, column)| {
        (hash ^ u64::from(shape.entry(c, row, column).to_bits())).wrapping_mul(0x100_0000_01b3)
    })
}

/// Knuth's linear congruential generator, whose upper bits are the good ones.
struct Random(u64);

impl Random {
    /// 24 bits, which an `f32` holds exactly.
    fn next(&mut self) -> u32 {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 40) as u32
    }

    /// Entries between -1 and 1.
    fn matrix(&mut self, entries: usize) -> Vec<f32> {
        (0..entries).map(|_| self.next() as f32 / (1 << 23) as f32 - 1.0).collect()
    }
}
