//! Breadth-first search in one cooperative kernel.

mod kernel;

use anyhow::{Context, Result};
use clap::Parser;
use crosslane::Device;
use crosslane::sync::Channel;
use crosslane_examples::matrix::Matrix;
use crosslane_examples::{matrix_market, output};
use kernel::{FIRST_SIZES, GROUP, UNREACHED, search};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Searches a graph breadth first from its first vertex, following each stored entry of a matrix
/// from its row to its column.
#[derive(Parser)]
#[command(name = "bfs")]
struct Options {
    /// A square matrix, as a Matrix Market coordinate file (at most 10^8 rows and 10^9 entries).
    file: PathBuf,
    /// auto, cpu, cuda:0, ...
    #[arg(long, default_value = "auto")]
    device: String,
    /// Writes each vertex's level here, one a line; -1 where it is not reached.
    #[arg(long)]
    out: Option<PathBuf>,
}

fn main() -> std::process::ExitCode {
    crosslane_examples::finish(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    let (device, mut report) = (Device::open(&options.device)?, std::io::stdout());
    if let Some(out) = &options.out {
        output::check(out, Some(&options.file))?;
    }
    let graph = load(&options.file).with_context(|| options.file.display().to_string())?;
    let (vertices, edges) = (graph.rows(), graph.columns.len());
    writeln!(report, "device: {device}\ngraph: {vertices} vertices, {edges} edges")?;

    let (levels, time) = find_levels(&device, &graph)?;
    if let Some(out) = &options.out {
        output::save(out, &levels)?;
    }
    let reached = || levels.iter().filter_map(|&level| u64::try_from(level).ok());
    let (count, depth) = (reached().count(), reached().max().unwrap_or(0));
    writeln!(
        report,
        "reached: {count}\ndepth: {depth}\nsum of levels: {}",
        reached().sum::<u64>()
    )?;
    Ok(writeln!(report, "time: {:.3} ms", time.as_secs_f64() * 1e3)?)
}

fn load(path: &Path) -> Result<Matrix> {
    Ok(matrix_market::read(File::open(path)?)?.matrix)
}

/// The level of each vertex, and the time that the kernel took.
fn find_levels(device: &Device, graph: &Matrix) -> Result<(Vec<i32>, Duration)> {
    let (queue, edges) = (device.queue()?, graph.columns.len());
    let mut levels = vec![UNREACHED; graph.rows()];
    levels[0] = 0;
    let (starts, columns) = (queue.upload(&graph.starts)?, queue.upload(&graph.columns)?);
    let (mut levels, mut sizes) = (queue.upload(&levels)?, queue.upload(&FIRST_SIZES)?);
    // A push that had to wait for room could wait for good: every group may be pushing.
    let frontier = Channel::new(device, graph.rows().min(edges + 1))?;
    // Groups that could get no edges would only slow the barrier.
    let groups = edges.div_ceil(GROUP).clamp(1, device.resident_groups::<search>()?);
    queue.wait()?;

    let launch = search(&frontier, &starts, &columns, &mut levels, &mut sizes).groups(groups);
    let start = Instant::now();
    queue.launch(launch)?.wait()?;
    let time = start.elapsed();
    Ok((queue.download(&levels)?, time))
}
