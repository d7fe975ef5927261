//! One iteration as five kernels, and many iterations as one.
//!
//! A tile of the product has 256 rows, one for each item, or 16 where rows are long.

#![allow(clippy::too_many_arguments)]

use super::arithmetic::{self, GROUP, RUNNING, Rows, State};
use crosslane::prelude::*;
use crosslane::sync::{Grid, Shares};

#[kernel(instances(<256>, <16>))]
pub fn multiply<const ROWS: usize>(
    group: &mut Group<GROUP>,
    starts: &[u32],
    columns: &[u32],
    values: &[f64],
    p: &[f64],
    q: PerGroup<f64, ROWS>,
    pq: PerGroup<[f64; 1]>,
) {
    let tile = (Rows { starts, columns, values }, p, group.index());
    let part = arithmetic::multiply::<ROWS>(group, tile, q);
    group.once(pq, |_, pq| *pq = [part]);
}

#[kernel]
pub fn step_length(group: &mut Group<GROUP>, pq: &[[f64; 1]], state: PerGroup<State>) {
    let [pq] = arithmetic::total(group, pq);
    group.once(state, |_, state| *state = state.with_step_length(pq));
}

#[kernel]
pub fn step(
    group: &mut Group<GROUP>,
    state: Uniform<State>,
    inverse_diagonal: &[f64],
    p: &[f64],
    q: &[f64],
    x: PerItem<f64>,
    r: PerItem<f64>,
    parts: PerGroup<[f64; 2]>,
) {
    let tile = (state.alpha, group.index());
    let sums = arithmetic::step(group, tile, [inverse_diagonal, p, q], (x, r));
    group.once(parts, |_, parts| *parts = sums);
}

/// Also sets `is_over`, which ends a graph's loop.
#[kernel]
pub fn assess(
    group: &mut Group<GROUP>,
    parts: &[[f64; 2]],
    state: PerGroup<State>,
    is_over: PerGroup<u32>,
) {
    let sums = arithmetic::total(group, parts);
    group.once((state, is_over), |_, (state, is_over)| {
        *state = state.assessed(sums);
        *is_over = u32::from(state.status != RUNNING);
    });
}

#[kernel]
pub fn turn(state: Uniform<State>, inverse_diagonal: &f64, r: &f64, p: &mut f64) {
    *p = arithmetic::turned(state.beta, *inverse_diagonal, *r, *p);
}

/// Up to `iterations`, with three grid barriers each. Every group works out the scalars for itself.
#[kernel(instances(<256>, <16>))]
pub fn iterate<const ROWS: usize>(
    group: &mut Group<GROUP>,
    grid: &mut Grid,
    iterations: u32,
    starts: &[u32],
    columns: &[u32],
    values: &[f64],
    inverse_diagonal: &[f64],
    mut p: Shares<f64, GROUP>,
    mut q: Shares<f64, ROWS>,
    mut x: Shares<f64, GROUP>,
    mut r: Shares<f64, GROUP>,
    mut pq: Shares<[f64; 1], 1>,
    mut parts: Shares<[f64; 2], 1>,
    mut kept: Shares<State, 1>,
) {
    let (a, mut state) = (Rows { starts, columns, values }, grid.sync(group, &kept)[0]);
    for _ in 0..iterations {
        let tiles = grid.tiles(q.tiles());
        let all_p = grid.sync(group, &p);
        for tile in tiles {
            let part = arithmetic::multiply::<ROWS>(group, (a, all_p, tile.index()), q.tile(tile));
            group.once(pq.tile(tile), |_, pq| *pq = [part]);
        }

        let tiles = grid.tiles(x.tiles());
        let (all_p, all_q, all_pq) = grid.sync(group, (&p, &q, &pq));
        state = state.with_step_length(arithmetic::total(group, all_pq)[0]);
        for tile in tiles {
            let (inputs, outputs) =
                ([inverse_diagonal, all_p, all_q], (x.tile(tile), r.tile(tile)));
            let sums = arithmetic::step(group, (state.alpha, tile.index()), inputs, outputs);
            group.once(parts.tile(tile), |_, parts| *parts = sums);
        }

        let all_parts = grid.sync(group, &parts);
        state = state.assessed(arithmetic::total(group, all_parts));
        for tile in grid.tiles(p.tiles()) {
            group.phase((p.tile(tile), r.tile(tile)), |item, (p, r)| {
                let inverse = inverse_diagonal[tile.index() * GROUP + item.local()];
                *p = arithmetic::turned(state.beta, inverse, *r, *p);
            });
        }
        if state.status != RUNNING {
            break;
        }
    }
    grid.sync(group, ());
    grid.tiles(1).for_each(|tile| group.once(kept.tile(tile), |_, kept| *kept = state));
}
