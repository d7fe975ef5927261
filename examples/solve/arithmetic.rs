//! The steps of an iteration of conjugate gradients, which every mode's kernels share.

use bytemuck::{Pod, Zeroable};
use crosslane::group::Slots;
use crosslane::prelude::*;

pub const GROUP: usize = 256;
/// How many loads an item has under way at once, where a GPU would wait for each in turn.
const LOADS: usize = 8;

/// The scalars of the method, which stay on the device.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct State {
    /// r·z and r·r, where r is the residual and z is r preconditioned.
    pub rz: f64,
    pub rr: f64,
    /// The r·r at which to stop.
    pub target: f64,
    pub alpha: f64,
    pub beta: f64,
    pub iterations: u32,
    /// Once this is not `RUNNING`, further iterations change nothing.
    pub status: u32,
}

pub const RUNNING: u32 = 0;
pub const CONVERGED: u32 = 1;
pub const BROKE_DOWN: u32 = 2;

impl State {
    /// alpha = r·z / p·q.
    #[inline(always)]
    pub fn with_step_length(self, pq: f64) -> Self {
        let alpha = self.rz / pq;
        match self.status {
            RUNNING if alpha > 0.0 && alpha.is_finite() => Self { alpha, ..self },
            RUNNING => Self { alpha: 0.0, status: BROKE_DOWN, ..self },
            _ => Self { alpha: 0.0, ..self },
        }
    }

    /// beta = the new r·z over the old, and the test for convergence.
    #[inline(always)]
    pub fn assessed(self, [rz, rr]: [f64; 2]) -> Self {
        if self.status != RUNNING {
            return Self { beta: 0.0, ..self };
        }
        let status = if rr <= self.target { CONVERGED } else { RUNNING };
        Self { rz, rr, beta: rz / self.rz, iterations: self.iterations + 1, status, ..self }
    }
}

/// A matrix in compressed sparse rows.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub starts: &'a [u32],
    pub columns: &'a [u32],
    pub values: &'a [f64],
}

impl Rows<'_> {
    /// The sum over every `step`th entry of a row, from the `first`, of its product with `p`.
    #[inline(always)]
    fn product(&self, row: usize, (mut first, step): (usize, usize), p: &[f64]) -> f64 {
        let Some(&[start, end]) = self.starts.get(row..row + 2) else { return 0.0 };
        let (start, end) = (start as usize, end as usize);
        let (columns, values) = (&self.columns[start..end], &self.values[start..end]);
        // With no way out of the loop but its end, a GPU has several loads under way at once.
        let (last, mut sum) = (p.len().checked_sub(1).expect("p is not empty"), 0.0);
        let term = |entry: usize| values[entry] * p[last.min(columns[entry] as usize)];
        if step == 1 {
            return (first..columns.len()).fold(sum, |sum, entry| sum + term(entry));
        }
        while first < columns.len() {
            let terms: [f64; LOADS] =
                core::array::from_fn(|i| term((first + i * step).min(columns.len() - 1)));
            for (i, term) in terms.into_iter().enumerate() {
                sum += if first + i * step < columns.len() { term } else { 0.0 };
            }
            first += LOADS * step;
        }
        sum
    }
}

/// q = A p for a tile of `ROWS` rows, each shared by `GROUP / ROWS` items. Returns its part of p·q.
#[inline(always)]
pub fn multiply<const ROWS: usize>(
    group: &mut Group<GROUP>,
    (a, p, tile): (Rows, &[f64], usize),
    q: impl for<'p> Slots<GROUP, Mine<'p> = &'p mut f64>,
) -> f64 {
    let (lanes, first) = (GROUP / ROWS, tile * ROWS);
    let mut terms = group.private(|_| 0.0);
    if lanes == 1 {
        group.phase((q, &mut terms), |item, (q, term)| {
            *q = a.product(first + item.local(), (0, 1), p);
            *term = p[first + item.local()] * *q;
        });
    } else {
        let parts =
            group.local(|it| a.product(first + it.local() / lanes, (it.local() % lanes, lanes), p));
        group.phase((q, &mut terms), |item, (q, term)| {
            *q = parts.view(item)[item.local() * lanes..][..lanes].iter().sum();
            *term = p[first + item.local()] * *q;
        });
    }
    group.reduce(|item| terms[item], |a, b| a + b)
}

fn add<const N: usize>(a: [f64; N], b: [f64; N]) -> [f64; N] {
    core::array::from_fn(|i| a[i] + b[i])
}

/// Adds up the tiles' parts of `N` products.
#[inline(always)]
pub fn total<const N: usize>(group: &mut Group<GROUP>, parts: &[[f64; N]]) -> [f64; N] {
    let mine = |mut first: usize| {
        let mut sum = [0.0; N];
        while first < parts.len() {
            let some: [_; LOADS] =
                core::array::from_fn(|i| parts.get(first + i * GROUP).map_or([0.0; N], |it| *it));
            sum = some.into_iter().fold(sum, add);
            first += LOADS * GROUP;
        }
        sum
    };
    group.reduce(|item| mine(item.local()), add)
}

/// x += alpha p and r -= alpha q, for a tile of `GROUP` rows. Returns its parts of r·z and r·r.
#[inline(always)]
pub fn step<S: for<'p> Slots<GROUP, Mine<'p> = &'p mut f64>>(
    group: &mut Group<GROUP>,
    (alpha, tile): (f64, usize),
    [inverse_diagonal, p, q]: [&[f64]; 3],
    (x, r): (S, S),
) -> [f64; 2] {
    let mut terms = group.private(|_| [0.0; 2]);
    group.phase((x, r, &mut terms), |item, (x, r, terms)| {
        let row = tile * GROUP + item.local();
        let (inverse, p, q) = (inverse_diagonal[row], p[row], q[row]);
        let (new_x, new_r) = (*x + alpha * p, *r - alpha * q);
        (*x, *r, *terms) = (new_x, new_r, [new_r * new_r * inverse, new_r * new_r]);
    });
    group.reduce(|item| terms[item], add)
}

/// The next p, which is z + beta p.
#[inline(always)]
pub fn turned(beta: f64, inverse_diagonal: f64, r: f64, p: f64) -> f64 {
    inverse_diagonal * r + beta * p
}
