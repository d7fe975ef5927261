//! The example `solve`, in nanoseconds for each iteration.

#[path = "../../examples/solve/arithmetic.rs"]
mod arithmetic;
#[path = "../../examples/solve/kernels.rs"]
mod kernels;
#[path = "../../examples/solve/solver.rs"]
mod solver;

pub(crate) use solver::Mode;

use crate::Bench;
use anyhow::{Context, Result, ensure};
use crosslane_examples::{matrix::Matrix, matrix_market};
use std::path::PathBuf;
use std::time::Duration;

/// `problem` is `bcsstk13`, `1e4` or `1e6`.
pub(crate) fn matrix(problem: &str) -> Result<Matrix> {
    Ok(match problem {
        "1e4" => Matrix::poisson(100),
        "1e6" => Matrix::poisson(1000),
        _ => {
            let folder = std::env::var_os("CROSSLANE_MATRICES").map(PathBuf::from);
            let file = folder.context("set CROSSLANE_MATRICES to the folder of bcsstk13.mtx")?;
            matrix_market::read(std::fs::File::open(file.join("bcsstk13.mtx"))?)?.matrix
        }
    })
}

/// Without a mode it takes the default.
pub(crate) fn iteration(bench: &Bench, problem: &str, mode: Option<Mode>) -> Result<f64> {
    let a = matrix(problem)?;
    // The largest problem stops early on a CPU, as SciPy's does.
    let limit = if bench.is_cpu() && problem == "1e6" { 100 } else { 20_000 };
    let mode = mode.unwrap_or_else(|| Mode::best(&bench.device, &a));
    let run = || {
        let solution = solver::solve(&bench.device, &a, (mode, limit), |_, _| {})?;
        let residual = solver::true_residual(&a, &solution.x);
        ensure!(
            residual < 1e-6 || limit == 100 && (residual / solution.residual - 1.0).abs() < 1e-6
        );
        Ok::<Duration, _>(solution.time / solution.iterations)
    };
    if mode == Mode::Queue { bench.warm_median(run) } else { bench.median(run) }
}
