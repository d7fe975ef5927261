//! The kernels of one step of a Llama model. Weights are `bf16`, and everything else is `f32`.
//!
//! A layer is five kernels. Each product of a matrix and a vector takes the rows in pairs, and also does what
//! follows it. A product that follows an RMS norm applies the norm's gains as it reads its input, and divides its
//! sums by the RMS at the end.
//!
//! A group of `N` items has `PAIRS` pairs of rows: either one that all items share, or one for each item.

use bytemuck::{Pod, Zeroable};
use crosslane::group::{Member, Private};
use crosslane::{bf16, math, prefetch, prelude::*, unroll};

/// Every row's length is a multiple of this.
pub const RUN: usize = 32;
/// How far ahead a CPU prefetches, which is 2 KiB of [`Weights`].
const AHEAD: usize = 128;

/// Eight neighbours in a row.
#[repr(C, align(16))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Weights([u32; 4]);

impl Weights {
    #[inline(always)]
    fn get(&self, lane: usize) -> f32 {
        let pair = self.0[lane / 2];
        f32::from_bits(if lane.is_multiple_of(2) { pair << 16 } else { pair & !0xffff })
    }
}

#[repr(C, align(16))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Values(pub [f32; 8]);

#[inline(always)]
fn widen(weight: bf16) -> f32 {
    f32::from_bits(u32::from(weight.to_bits()) << 16)
}

#[inline(always)]
pub fn add_products<const LANES: usize>(
    sums: &mut [f32; LANES],
    factors: impl Fn(usize) -> [f32; 2],
) {
    for (lane, sum) in sums.iter_mut().enumerate() {
        let [a, b] = factors(lane);
        *sum = a.mul_add(b, *sum);
    }
}

#[inline(always)]
pub fn total([a, b, c, d, e, f, g, h]: [f32; 8]) -> f32 {
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

/// The products of two rows and an input, and the sum of that input's squares.
type Sums = [f32; 3];

/// A whole product, for a CPU's vector registers. The input is `x` times any `gains`. Meanwhile it prefetches as
/// many of the `later` weights.
#[inline(always)]
fn dot([row, later]: [&[Weights]; 2], x: &[Values], gains: Option<&[Weights]>) -> f32 {
    let runs = bytemuck::cast_slice::<Weights, [bf16; RUN]>;
    let (x, gains, mut sums) =
        (bytemuck::cast_slice::<_, [f32; RUN]>(x), gains.map(runs), [0.0; RUN]);
    for (run, (row, x)) in runs(row).iter().zip(x).enumerate() {
        later.get(run * RUN / 8).into_iter().for_each(prefetch);
        let gains = gains.map(|it| &it[run]);
        let input = |lane: usize| gains.map_or(x[lane], |it| x[lane] * widen(it[lane]));
        add_products(&mut sums, |lane| [widen(row[lane]), input(lane)]);
    }
    for half in [16, 8, 4, 2, 1] {
        (0..half).for_each(|lane| sums[lane] += sums[lane + half]);
    }
    sums[0]
}

/// An item's part of the sums, for a GPU: every `step`-th run from `start` on. The loads of `TURNS` runs are in
/// flight together, of which the later ones may be past the end and count as zero.
#[inline(always)]
fn shared_dots<const TURNS: usize>(
    rows: [&[Weights]; 2],
    x: &[Values],
    gains: Option<&[Weights]>,
    [mut start, step]: [usize; 2],
) -> Sums {
    let mut sums = [0.0; 3];
    while start < x.len() {
        unroll::<TURNS>(
            0..TURNS,
            #[inline(always)]
            |turn| {
                let (run, mut own) = ((start + turn * step).min(x.len() - 1), [0.0; 3]);
                for (lane, x) in x[run].0.into_iter().enumerate() {
                    let input = gains.map_or(x, |it| x * it[run].get(lane));
                    let factors =
                        [[rows[0][run].get(lane), input], [rows[1][run].get(lane), input], [x, x]];
                    add_products(&mut own, |it| factors[it]);
                }
                add_products(&mut sums, |it| [own[it], f32::from(start + turn * step == run)]);
            },
        );
        start += TURNS * step;
    }
    sums
}

/// The products of `x` and each of the group's pairs of rows, in its first `PAIRS` items. A `norm` has the gains
/// and the epsilon of an RMS norm, through which `x` goes first.
#[inline(always)]
fn products<const N: usize, const PAIRS: usize, const TURNS: usize>(
    group: &mut Group<N>,
    matrix: &[Weights],
    x: &[Values],
    norm: Option<(&[Weights], f32)>,
) -> Private<[f32; 2], N> {
    let (first, gains) = (group.index() * PAIRS, norm.map(|it| &it.0[..x.len()]));
    let sums = group.private(
        #[inline(always)]
        |item: Member<'_>| {
            // Rows past the end repeat the last.
            let start = |half: usize| {
                ((2 * (first + item.local() % PAIRS) + half) * x.len()).min(matrix.len() - x.len())
            };
            let row = |half: usize| &matrix[start(half)..][..x.len()];
            if PAIRS == 1 {
                return shared_dots::<TURNS>([row(0), row(1)], x, gains, [item.local(), N]);
            }
            let mut squares = [0.0; 8];
            for x in x.iter().skip(item.local()).step_by(N) {
                add_products(&mut squares, |lane| [x.0[lane]; 2]);
            }
            let rows =
                |half: usize| [row(half), matrix.get(start(half) + AHEAD..).unwrap_or_default()];
            [dot(rows(0), x, gains), dot(rows(1), x, gains), total(squares)]
        },
    );
    let all = group.reduce(|item| sums[item], |a, b| [0, 1, 2].map(|it| a[it] + b[it]));
    let scale = norm.map_or(1.0, |it| 1.0 / (all[2] / (8 * x.len()) as f32 + it.1).sqrt());
    group.private(|item| [0, 1].map(|it| scale * if PAIRS == 1 { all[it] } else { sums[item][it] }))
}

#[kernel]
pub fn embed(row: &bf16, x: &mut f32) {
    *x = widen(*row);
}

/// The matrix has the rows for the queries, the keys and the values. The two rows of a pair are those that the
/// position's `turns` rotate into each other. The keys and the values go to `cached`.
#[kernel(max_registers = 96)]
#[allow(clippy::too_many_arguments, reason = "each is a buffer of its own")]
pub fn project_heads<const N: usize, const PAIRS: usize, const TURNS: usize>(
    group: &mut Group<N>,
    epsilon: f32,
    matrix: &[Weights],
    gains: &[Weights],
    x: &[Values],
    turns: &[[f32; 2]],
    queries: Scatter<[f32; 2]>,
    cached: Scatter<[f32; 2]>,
) {
    let first = group.index() * PAIRS;
    let turns = group.private(|item| turns[(first + item.local() % PAIRS) % turns.len()]);
    let sums = products::<N, PAIRS, TURNS>(group, matrix, x, Some((gains, epsilon)));
    group.phase((), |item, ()| {
        let (pair, [a, b]) = (first + item.local(), sums[item]);
        let is_value = pair >= queries.len() + cached.len() / 2;
        let [cos, sin] = if is_value { [1.0, 0.0] } else { turns[item] };
        let turned = [a * cos - b * sin, b * cos + a * sin];
        match pair.checked_sub(queries.len()) {
            _ if item.local() >= PAIRS => {}
            None => queries.put(item, pair, turned),
            Some(pair) => cached.put(item, pair, turned),
        }
    });
}

/// Adds a product to the residual stream.
#[kernel(max_registers = 96)]
pub fn project_back<const N: usize, const PAIRS: usize, const TURNS: usize>(
    group: &mut Group<N>,
    matrix: &[Weights],
    input: &[Values],
    mut x: PerGroup<[f32; 2], PAIRS>,
) {
    // The stream's load is in flight with the others.
    let mut old = group.private(|_| [0.0; 2]);
    group.phase((&mut x, &mut old), |_, (x, old)| *old = *x);
    let sums = products::<N, PAIRS, TURNS>(group, matrix, input, None);
    group.phase(x, |item, x| *x = [0, 1].map(|half| old[item][half] + sums[item][half]));
}

/// The rows of a pair are a gate and what it gates.
#[kernel(max_registers = 96)]
pub fn project_gates<const N: usize, const PAIRS: usize, const TURNS: usize>(
    group: &mut Group<N>,
    epsilon: f32,
    matrix: &[Weights],
    gains: &[Weights],
    x: &[Values],
    out: PerGroup<f32, PAIRS>,
) {
    let sums = products::<N, PAIRS, TURNS>(group, matrix, x, Some((gains, epsilon)));
    group.phase(out, |item, out| {
        let [gate, up] = sums[item];
        *out = gate / (1.0 + math::exp(-gate)) * up;
    });
}

#[kernel(max_registers = 96)]
pub fn project_out<const N: usize, const PAIRS: usize, const TURNS: usize>(
    group: &mut Group<N>,
    epsilon: f32,
    matrix: &[Weights],
    gains: &[Weights],
    x: &[Values],
    out: PerGroup<[f32; 2], PAIRS>,
) {
    let sums = products::<N, PAIRS, TURNS>(group, matrix, x, Some((gains, epsilon)));
    group.phase(out, |item, out| *out = sums[item]);
}
