//! Solves a sparse symmetric system on any device.

mod arithmetic;
mod kernels;
mod solver;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use crosslane::Device;
use crosslane_examples::matrix::Matrix;
use crosslane_examples::{matrix_market, output};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Rounding lets the true residual lag the method's own; past this it is no solution.
const WORST_RESIDUAL: f64 = 100.0 * solver::TOLERANCE;

/// Solves A x = (1, ..., 1) by Jacobi-preconditioned conjugate gradients, to a relative residual
/// of 1e-8.
#[derive(Parser)]
#[command(name = "solve")]
struct Options {
    /// A symmetric positive definite matrix, as a Matrix Market file (at most 10^8
    /// rows and 10^9 entries). Without one, a 2-D Poisson problem is solved.
    file: Option<PathBuf>,
    /// auto, cpu, cuda:0, ...
    #[arg(long, default_value = "auto")]
    device: String,
    /// How the kernels get to the device [default: the fastest for the problem]
    #[arg(long)]
    mode: Option<solver::Mode>,
    /// Writes x here, one value a line.
    #[arg(long)]
    out: Option<PathBuf>,
    /// The side of the Poisson problem's grid.
    #[arg(long, default_value_t = 256, conflicts_with = "file", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    size: u32,
    /// Gives up after this many iterations [default: 10 for each row, and at least 1000]
    #[arg(long)]
    max_iterations: Option<u32>,
}

fn main() -> std::process::ExitCode {
    crosslane_examples::finish(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    let (device, mut report) = (Device::open(&options.device)?, std::io::stdout());
    if let Some(out) = &options.out {
        output::check(out, options.file.as_deref())?;
    }
    let a = match &options.file {
        Some(path) => load(path).with_context(|| path.display().to_string())?,
        None => Matrix::poisson(options.size),
    };
    writeln!(report, "device: {device}\nmatrix: {} rows, {} entries", a.rows(), a.values.len())?;

    let mode = options.mode.unwrap_or_else(|| solver::Mode::best(&device, &a));
    writeln!(report, "mode: {}", format!("{mode:?}").to_lowercase())?;
    let limit = options.max_iterations.unwrap_or((10 * a.rows() as u32).max(1000));
    let (start, mut next_report) = (Instant::now(), Duration::from_secs(1));
    let solution = solver::solve(&device, &a, (mode, limit), |iterations, residual| {
        if start.elapsed() >= next_report {
            next_report = start.elapsed() + Duration::from_secs(1);
            eprintln!("iteration {iterations}: residual {residual:.2e}");
        }
    })?;
    let (seconds, iterations) = (solution.time.as_secs_f64(), solution.iterations);
    ensure!(
        iterations < limit || solution.residual <= solver::TOLERANCE,
        "no convergence after {limit} iterations: the relative residual is {:.2e}; see --max-iterations",
        solution.residual
    );
    let residual = solver::true_residual(&a, &solution.x);
    ensure!(
        residual <= WORST_RESIDUAL,
        "no convergence: the true residual is {residual:.2e} after {iterations} iterations, so the matrix is singular or nearly so"
    );
    if let Some(out) = &options.out {
        output::save(out, solution.x.iter().map(|value| format!("{value:e}")))?;
    }
    let (each, sum) = (seconds * 1e6 / f64::from(iterations), solution.x.iter().sum::<f64>());
    writeln!(
        report,
        "iterations: {iterations}\ntrue residual: {residual:.3e}\nsum of x: {sum:.7e}"
    )?;
    Ok(writeln!(report, "time: {seconds:.3} s ({each:.2} µs an iteration)")?)
}

fn load(path: &Path) -> Result<Matrix> {
    let matrix_market::Contents { matrix, is_pattern } = matrix_market::read(File::open(path)?)?;
    ensure!(!is_pattern, "the header says `pattern`, so the file has no values to solve with");
    if let Some((row, column)) = matrix.asymmetry() {
        let (here, there) = (matrix.at(row, column), matrix.at(column, row));
        let (row, column) = (row + 1, column + 1);
        bail!(
            "the matrix is not symmetric: ({row}, {column}) is {here}, but ({column}, {row}) is {there}"
        );
    }
    Ok(matrix)
}
