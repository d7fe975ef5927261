//! Jacobi-preconditioned conjugate gradients, for a right-hand side of all ones.

use super::arithmetic::{BROKE_DOWN, CONVERGED, GROUP, RUNNING, State};
use super::kernels::{self, iterate, multiply};
use anyhow::{Result, bail};
use crosslane::Listed;
use crosslane::device::Kind;
use crosslane::prelude::*;
use crosslane_examples::matrix::Matrix;
use std::time::{Duration, Instant};

pub const TOLERANCE: f64 = 1e-8;

/// How the kernels get to the device. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// Five launches an iteration.
    Queue,
    /// The five launches in a graph, which loops on the device.
    Graph,
    /// One cooperative kernel, with grid barriers.
    Persistent,
}

impl Mode {
    /// The fastest, by the figures in `docs/performance.md`.
    pub fn best(device: &Device, a: &Matrix) -> Self {
        let most_entries = match device.info().kind {
            _ if !device.info().capabilities.device_primitives => 0,
            _ if device.opencl().is_ok_and(|it| !it.is_gpu) => 0,
            // A grid barrier needs all the threads on cores at once.
            Kind::Cpu if device.info().units <= 2 || is_machine_busy() => 0,
            Kind::Cpu => 1 << 18,
            _ => 1 << 21,
        };
        if a.values.len() <= most_entries { Self::Persistent } else { Self::Graph }
    }
}

/// Whether another process takes this thread's core for a time slice when it is offered.
fn is_machine_busy() -> bool {
    let start = Instant::now();
    while start.elapsed() < Duration::from_micros(300) {
        std::thread::yield_now();
    }
    start.elapsed() > Duration::from_micros(600)
}

pub struct Solution {
    pub x: Vec<f64>,
    pub iterations: u32,
    /// The method's own, relative to b.
    pub residual: f64,
    /// Of the iterations alone.
    pub time: Duration,
}

struct Buffers {
    starts: Buffer<u32>,
    columns: Buffer<u32>,
    values: Buffer<f64>,
    inverse_diagonal: Buffer<f64>,
    p: Buffer<f64>,
    q: Buffer<f64>,
    x: Buffer<f64>,
    r: Buffer<f64>,
    pq: Buffer<[f64; 1]>,
    parts: Buffer<[f64; 2]>,
    state: Buffer<State>,
    is_over: Buffer<u32>,
}

impl Buffers {
    fn new(queue: &Queue, a: &Matrix, tile_rows: usize) -> Result<Self> {
        let n = a.rows();
        let inverse: Vec<f64> = (0..n).map(|row| 1.0 / a.at(row, row)).collect();
        if let Some(row) = inverse.iter().position(|value| !value.is_finite()) {
            bail!("the matrix is not positive definite: the diagonal is zero in row {}", row + 1);
        }
        let (rz, rr) = (inverse.iter().sum(), n as f64);
        let target = TOLERANCE * TOLERANCE * rr;
        let state = State { rz, rr, target, alpha: 0.0, beta: 0.0, iterations: 0, status: RUNNING };
        Ok(Self {
            starts: queue.upload(&a.starts)?,
            columns: queue.upload(&a.columns)?,
            values: queue.upload(&a.values)?,
            inverse_diagonal: queue.upload(&inverse)?,
            p: queue.upload(&inverse)?,
            q: queue.zeroed(n)?,
            x: queue.zeroed(n)?,
            r: queue.upload(&vec![1.0; n])?,
            pq: queue.zeroed(n.div_ceil(tile_rows))?,
            parts: queue.zeroed(n.div_ceil(GROUP))?,
            state: queue.upload(&[state])?,
            is_over: queue.zeroed(1)?,
        })
    }

    fn launch_five<const ROWS: usize>(&mut self, queue: &Queue) -> crosslane::Result<()>
    where
        multiply<ROWS>: Listed,
    {
        let Self {
            starts,
            columns,
            values,
            inverse_diagonal,
            p,
            q,
            x,
            r,
            pq,
            parts,
            state,
            is_over,
        } = self;
        queue.launch(multiply::<ROWS>(&*starts, &*columns, &*values, &*p, &mut *q, &mut *pq))?;
        queue.launch(kernels::step_length(&*pq, &mut *state))?;
        queue.launch(kernels::step(
            &*state,
            &*inverse_diagonal,
            &*p,
            &*q,
            x,
            &mut *r,
            &mut *parts,
        ))?;
        queue.launch(kernels::assess(&*parts, &mut *state, is_over))?;
        queue.launch(kernels::turn(&*state, &*inverse_diagonal, &*r, p)).map(drop)
    }

    fn launch_one<const ROWS: usize>(
        &mut self,
        queue: &Queue,
        iterations: u32,
    ) -> crosslane::Result<()>
    where
        iterate<ROWS>: Listed,
    {
        let groups = queue.device().resident_groups::<iterate<ROWS>>()?.min(self.pq.len());
        let Self {
            starts, columns, values, inverse_diagonal, p, q, x, r, pq, parts, state, ..
        } = self;
        let launch = iterate::<ROWS>(
            iterations,
            &*starts,
            &*columns,
            &*values,
            &*inverse_diagonal,
            p,
            q,
            x,
            r,
            pq,
            parts,
            state,
        );
        queue.launch(launch.groups(groups)).map(drop)
    }
}

/// Stops at the tolerance, or after `limit` iterations. `progress` gets the number of iterations and the relative residual.
pub fn solve(
    device: &Device,
    a: &Matrix,
    (mode, limit): (Mode, u32),
    progress: impl FnMut(u32, f64),
) -> Result<Solution> {
    // On a GPU, one item would take too long over a long row.
    if device.info().kind != Kind::Cpu && a.values.len() >= 16 * a.rows() {
        solve_in_tiles::<16>(device, a, (mode, limit), progress)
    } else {
        solve_in_tiles::<256>(device, a, (mode, limit), progress)
    }
}

fn solve_in_tiles<const ROWS: usize>(
    device: &Device,
    a: &Matrix,
    (mode, limit): (Mode, u32),
    mut progress: impl FnMut(u32, f64),
) -> Result<Solution>
where
    multiply<ROWS>: Listed,
    iterate<ROWS>: Listed,
{
    let queue = device.queue()?;
    let mut buffers = Buffers::new(&queue, a, ROWS)?;
    // A GPU takes as long to go round a loop as to start several kernels.
    let unrolled = if device.info().kind == Kind::Cpu { 1 } else { 10 };
    let record = || (0..unrolled).try_for_each(|_| buffers.launch_five::<ROWS>(&queue));
    let graph = (mode == Mode::Graph).then(|| queue.record(record)).transpose()?;
    queue.wait()?;
    // The host looks at the state after so many iterations. Launches go on past the end.
    let batch = match mode {
        Mode::Queue => 25,
        _ => (2_000_000_000 / a.values.len()).clamp(20, 10_000) as u32,
    };
    let (start, mut iterations) = (Instant::now(), 0);
    loop {
        let count = batch.min(limit - iterations);
        match graph.as_ref().filter(|_| count >= unrolled) {
            Some(graph) => {
                _ = queue
                    .replay(graph.replay().until(&buffers.is_over, (count / unrolled).into()))?
            }
            None if mode == Mode::Persistent => buffers.launch_one::<ROWS>(&queue, count)?,
            None => (0..count).try_for_each(|_| buffers.launch_five::<ROWS>(&queue))?,
        }
        let state = queue.download(&buffers.state)?[0];
        let residual = (state.rr / a.rows() as f64).sqrt();
        iterations = state.iterations;
        if state.status == BROKE_DOWN {
            bail!(
                "no convergence: the method broke down in iteration {}, so the matrix is singular or not positive definite",
                iterations + 1
            );
        } else if state.status == CONVERGED || iterations >= limit {
            let time = start.elapsed();
            return Ok(Solution { x: queue.download(&buffers.x)?, iterations, residual, time });
        }
        progress(iterations, residual);
    }
}

/// |b - A x| / |b|, worked out on the host.
pub fn true_residual(a: &Matrix, x: &[f64]) -> f64 {
    let miss = |row| 1.0 - a.row(row).map(|(column, value)| value * x[column]).sum::<f64>();
    ((0..a.rows()).map(|row| miss(row).powi(2)).sum::<f64>() / a.rows() as f64).sqrt()
}
