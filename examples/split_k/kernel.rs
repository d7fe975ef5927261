//! C = A B. A group multiplies one slice of K for one tile of C, and adds it in on its turn.

use bytemuck::{Pod, Zeroable};
use core::ops::Range;
use crosslane::prelude::*;
use crosslane::sync::Turn;

/// The side of a tile.
pub const TILE: usize = 128;
/// A tile has a `Block` for each item of a group.
pub const GROUP: usize = SIDE * SIDE;
const SIDE: usize = TILE / 8;
/// How much of K is in group memory at once: one `Quad` of A and one of B for each item.
const DEPTH: usize = 4 * GROUP / TILE;

type Quad = Vector<f32>;

/// An item's 8 by 8 entries of a tile: a run of four rows from each half, and the same of columns.
/// Neighbouring items then read neighbouring quads, which keeps them off each other's memory banks.
#[repr(C, align(16))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Block(pub [[f32; 8]; 8]);

/// A is `m` by `k`, and B is `k` by `n`, both stored by rows.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub slices: usize,
}

impl Shape {
    pub fn tiles(self) -> usize {
        self.m.div_ceil(TILE) * self.n.div_ceil(TILE)
    }

    /// The part of K that a turn covers.
    pub fn slice(self, turn: usize) -> Range<usize> {
        self.k * turn / self.slices..self.k * (turn + 1) / self.slices
    }

    /// An entry of C, which is stored tile by tile.
    pub fn entry(self, c: &[Block], row: usize, column: usize) -> f32 {
        let tile = row / TILE * self.n.div_ceil(TILE) + column / TILE;
        let place = |index: usize| (index / 4 % SIDE, index % TILE / (TILE / 2) * 4 + index % 4);
        let ((y, i), (x, j)) = (place(row), place(column));
        c[tile * GROUP + y * SIDE + x].0[i][j]
    }
}

/// Takes `shape.slices` groups for each tile.
#[kernel]
pub fn multiply(
    group: &mut Group<GROUP>,
    turn: &mut Turn<Block>,
    a: &[f32],
    b: &[f32],
    shape: Shape,
) {
    let Shape { m, n, k, .. } = shape;
    let across = n.div_ceil(TILE);
    let (top, left) = (turn.tile() / across * TILE, turn.tile() % across * TILE);
    let Range { start, end } = shape.slice(turn.number());
    // Past an edge there are zeros. The mapping makes neighbouring items read neighbouring floats.
    let fetch = |local: usize, first: usize| {
        let (row, a_depth) = (top + local / DEPTH * 4, first + local % DEPTH);
        let (column, b_depth) = (left + local % (TILE / 4) * 4, first + local / (TILE / 4));
        [
            Quad::from_fn(|i| or_zero(a, (row + i) * k + a_depth, (row + i < m) & (a_depth < end))),
            Quad::from_fn(|j| {
                or_zero(b, b_depth * n + column + j, (column + j < n) & (b_depth < end))
            }),
        ]
    };

    let mut sums = group.private(|_| Block([[0.0; 8]; 8]));
    let mut next = group.private(|item| fetch(item.local(), start));
    let (mut a_panel, mut b_panel) =
        (group.local(|_| Quad::zeroed()), group.local(|_| Quad::zeroed()));
    for first in (start..end).step_by(DEPTH) {
        group.phase((&mut a_panel, &mut b_panel), |item, (a, b)| [*a, *b] = next[item]);
        group.phase((&mut sums, &mut next), |item, (sums, next)| {
            // Prefetch: the loads' latency then overlaps with the arithmetic.
            *next = fetch(item.local(), first + DEPTH);
            accumulate(sums, a_panel.view(item), b_panel.view(item), item.local());
        });
    }

    // The first turn overwrites, so C needs no clearing between launches.
    let is_first = turn.number() == 0;
    let tile = turn.wait(group);
    group.phase(tile, |item, total| {
        let mut sum = sums[item];
        if !is_first {
            // Copied whole, which lets a GPU read it in quads.
            let before = *total;
            let pairs = sum.0.as_flattened_mut().iter_mut().zip(before.0.as_flattened());
            pairs.for_each(|(sum, before)| *sum += before);
        }
        *total = sum;
    });
}

/// Unlike a panic, a zero needs no branch between one load and the next.
#[inline(always)]
fn or_zero(values: &[f32], index: usize, is_inside: bool) -> f32 {
    if is_inside & (index < values.len()) { values[index] } else { 0.0 }
}

#[inline(always)]
fn accumulate(sums: &mut Block, a: &[Quad; GROUP], b: &[Quad; GROUP], local: usize) {
    let (y, x) = (local / SIDE % SIDE, local % SIDE);
    let join = |a: Quad, b: Quad| [a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]];
    let mut block = sums.0;
    for depth in 0..DEPTH {
        let a = join(a[y * DEPTH + depth], a[(y + SIDE) * DEPTH + depth]);
        let b = join(b[depth * 2 * SIDE + x], b[depth * 2 * SIDE + x + SIDE]);
        for i in 0..8 {
            for j in 0..8 {
                block[i][j] = a[i].mul_add(b[j], block[i][j]);
            }
        }
    }
    sums.0 = block;
}
